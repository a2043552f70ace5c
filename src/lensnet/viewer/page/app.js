// Keeps the page in step with the server. The server holds the files; each tab holds its own view of them.
import "./stage.js";
import { $, Stopped, fillList, request, send, setText, showMessage, sleep } from "./common.js";
import { Control, choose, fillSelect, valuesOf } from "./controls.js";
import { acceptFiles } from "./files.js";
import { Pane } from "./panes.js";
import { showPsf } from "./psf.js";

const STOPPED = "The viewer has stopped. Run lensnet view again.";
const RESTARTED = "The viewer was started again, and no longer has the files that were dropped in.";
const USUAL = ["strength", "flip", "turn", "gamma", "crop"];
const DEPTH = ["plane", "projection"];
const RANGE = ["mask_distance", "psf_distance", "focus", "near", "far", "planes"];
const MOVING = ["live", "newest"];

let state = { captures: [] }, controls = [], readers = [], guess = null;
let failure = ""; // of the user's last action
let stopped = false, refreshes = 0;
const main = new Pane("main", showPanes), other = new Pane("other", showPanes);

const currentCapture = () => state.captures.find(({ id }) => id === $("capture").value);
const controlOf = (name) => controls.find((control) => control.name === name);
const viewOf = (method) => ({ capture: $("capture").value, method, options: valuesOf(controls) });
const remembered = () => JSON.parse(sessionStorage.getItem("view")) ?? {};

function showPanes() {
  const { last } = main, error = main.error || other.error;
  showMessage("error", stopped ? STOPPED : failure || error);
  // On a phone, a message can push the control that is in use off the screen.
  if (error && document.activeElement.matches("input, select")) document.activeElement.scrollIntoView({ block: "nearest" });
  $("progress").value = last?.done ?? 0;
  const done = last?.final && `Done in ${last.seconds.toFixed(2)} s${$("capture").value === "newest" ? `: ${last.name}` : ""}`;
  setText("status", stopped || (main.error && !last) ? "" : done || "Solving…");
  fillList("notes", [...new Set([state.fault, last?.notes, other.last?.notes].flat().filter(Boolean))]);
  setText("command", last?.command ?? "");
  $("command-row").hidden = !last?.command;
  if (!last) return;
  $("depth-options").hidden = $("save-volume").hidden = last.planes < 2;
  $("plane").max = last.planes - 1;
  controlOf("plane").value = controlOf("plane").value; // the slider's range may have held it back
}

function nextStep(capture) {
  if (state.camera) return state.following ? "Waiting for captures." : "Now drop in a capture.";
  if (capture) return "Now drop in a picture of a point source, or a model file.";
  return "Drop in a picture of a point source or a model file, then your captures.";
}

function render() {
  const { camera } = state, capture = currentCapture(), ready = Boolean(camera && capture);
  const method = $("method").value, compare = $("compare").value, moving = MOVING.includes(capture?.id);
  const visible = ready || capture?.id === "live"; // a live camera is aimed before it has a PSF
  $("welcome").hidden = visible;
  $("result").hidden = !visible;
  $("controls").disabled = !ready;
  $("save-psf").disabled = !camera;
  $("chooser").disabled = !capture;
  $("remove").disabled = $("swap").disabled = moving;
  $("sample").hidden = Boolean(camera || capture || state.following);
  setText("next-step", nextStep(capture));

  const comparing = ready && Boolean(compare) && (compare !== "scene" || Boolean(capture.scene));
  $("scene-row").hidden = compare !== "scene" || capture?.id === "live";
  setText("scene-hint", capture?.scene ? "Drop or choose another" : "Drop or choose this capture's scene");
  $("other-pane").hidden = $("other-tag").hidden = $("wipe").hidden = !comparing;
  setText("main-tag", ready ? $("method").selectedOptions[0].text : "Show the camera a point of light, and press Take PSF");
  setText("other-tag", $("compare").selectedOptions[0]?.text ?? "");
  const taken = [method, compare].flatMap((name) => camera?.methods[name]?.options ?? []);
  for (const control of controls) control.input.disabled = !taken.includes(control.name);

  const wanted = (name) => {
    const view = viewOf(name), scene = name === "scene" && capture.scene;
    return { view, moving, key: JSON.stringify([view, capture.version, state.version, scene]) };
  };
  main.show(visible ? wanted(ready ? method : "capture") : null);
  other.show(comparing ? wanted(compare) : null);
  showPanes();
  sessionStorage.setItem("view", JSON.stringify({ ...viewOf(method), compare, camera: camera?.id }));
}

// A camera opens with the settings in its file, or with those that this tab last gave it.
function showCamera(camera, saved) {
  const methods = Object.entries(camera?.methods ?? {}).map(([name, { label }]) => [name, label]);
  const view = camera && saved.camera === camera.id ? saved : camera;
  fillSelect($("method"), methods);
  fillSelect($("compare"), [["", "nothing"], ["scene", "true scene"], ["capture", "capture"], ...methods]);
  choose($("method"), view?.method);
  choose($("compare"), saved.compare);
  for (const control of controls) control.value = view?.options[control.name] ?? null;
}

function makeControls() {
  controls = state.options.map((option) => new Control(option, adjusted));
  const row = (name) => controlOf(name).row;
  $("depth-options").replaceChildren(...DEPTH.map(row));
  $("distances").replaceChildren(...RANGE.map(row));
  $("usual-options").replaceChildren(...USUAL.map(row));
  $("more-options").replaceChildren(...controls.filter(({ name }) => ![...USUAL, ...DEPTH, ...RANGE].includes(name)).map(({ row }) => row));
  readers = state.reading.map((option) => new Control(option, act(() => send("reader", valuesOf(readers)))));
  $("reader").replaceChildren(...readers.map(({ row }) => row));
}

async function refresh(select) {
  const own = ++refreshes, next = await (await request("state")).json();
  if (own !== refreshes && !select) return; // an answer that was overtaken
  const last = state, saved = remembered();
  [state, stopped] = [next, false];
  if (!last.server) makeControls();
  if (last.server && last.server !== state.server) {
    failure = RESTARTED;
    showGuess(null);
  }
  if (JSON.stringify(last.reader) !== JSON.stringify(state.reader))
    for (const control of readers) control.value = state.reader[control.name] || null;

  const { captures, camera } = state, files = captures.filter(({ id }) => !MOVING.includes(id));
  const stream = captures.find(({ id }) => MOVING.includes(id) && !last.captures.some((one) => one.id === id));
  fillSelect($("capture"), captures.map(({ id, label }) => [id, label]));
  const fallback = captures.find(({ id }) => MOVING.includes(id)) ?? captures.at(-1);
  [select, last.server && stream?.id, saved.capture, fallback?.id].some((id) => choose($("capture"), id));
  setText("capture-count", files.length ? `${files.length} here; drop or choose more` : "Drop or choose files");
  setText("camera-name", camera?.name ?? "Drop or choose a file");
  setText("dark-name", state.dark ?? "Drop or choose a frame taken in the dark");
  fillList("camera-notes", camera?.notes ?? []);
  $("forget-dark").hidden = !state.dark;
  $("live").hidden = !state.live;
  $("lock").checked = Boolean(state.live?.locked);
  if (!last.server || camera?.id !== last.camera?.id) showCamera(camera, saved);
  render();
  if (state.version !== last.version) showPsf(camera);
}

function fail(error) {
  if (error instanceof Stopped) stopped = true;
  else failure = error.message;
  showPanes();
}

// Something that the user asked of the server, which may answer with a capture to show, and with errors.
const act = (action) => async (...values) => {
  try {
    failure = "";
    const answer = (await (await action(...values))?.json()) ?? {};
    failure = answer.errors?.join("\n") ?? "";
    showGuess(answer.guess ?? null);
    await refresh(answer.capture);
  } catch (error) {
    fail(error);
  }
};

// A plane and a projection exclude each other, and neither outlasts the range of distances that it was chosen in.
function adjusted({ name }) {
  if (["projection", ...RANGE].includes(name)) controlOf("plane").value = null;
  if (["plane", ...RANGE].includes(name)) controlOf("projection").value = "sum";
  failure = "";
  render();
}

function showGuess(given) {
  guess = given;
  $("guess").hidden = !guess;
  if (!guess) return;
  const { psf, capture } = guess;
  setText("guess-text", `Took ${[psf && `${psf.name} as the PSF`, capture && `${capture.name} as a capture`].filter(Boolean).join(", and ")}.`);
  setText("guess-swap", psf && capture ? "Swap" : psf ? "It is a capture" : "It is the PSF");
}

async function upload(files, role) {
  const uploads = [], errors = [];
  for (const [name, file] of await files) {
    try {
      uploads.push(await (await request(`files?${new URLSearchParams({ name })}`, { method: "PUT", body: file })).json());
    } catch (error) {
      // A file that the browser cannot read fails just as a server that has stopped does.
      if (error instanceof Stopped) await request("state");
      errors.push(error instanceof Stopped ? `${name} cannot be read. Check that it is still there.` : error.message);
    }
  }
  const answer = await (await send("place", { uploads, role: role ?? "guess", capture: $("capture").value })).json();
  return Response.json({ ...answer, errors: [...errors, ...answer.errors] });
}

async function download(kind, name, method = $("method").value, route = "save") {
  const blob = await (await send(`${route}/${kind}`, viewOf(method))).blob();
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: `${name}.${kind}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

acceptFiles(() => state.suffixes ?? [], act(upload));
for (const id of ["capture", "method", "compare"]) $(id).onchange = adjusted;
for (const button of document.querySelectorAll("[data-take]")) button.onclick = act(() => send(`take/${button.dataset.take}`));
$("lock").onchange = act(() => send("lock", $("lock").checked));
$("sample").onclick = act(() => send("sample"));
$("remove").onclick = act(() => request(`captures/${$("capture").value}`, { method: "DELETE" }));
$("forget-dark").onclick = act(() => request("dark", { method: "DELETE" }));
$("swap").onclick = act(() => send("swap", { psf: true, capture: $("capture").value }));
$("guess-swap").onclick = act(() => send("swap", { psf: Boolean(guess.psf), capture: guess.capture?.id }));
$("guess-close").onclick = () => showGuess(null);
const stem = () => (main.last?.name ?? "").replace(/\.[^.]*$/, "");
$("save").onclick = act(() => download($("format").value, `${stem()}-picture`));
$("save-volume").onclick = act(() => download($("format").value.replace("png", "tiff"), `${stem()}-volume`, undefined, "volume"));
$("save-psf").onclick = act(() => download("tiff", "psf", "psf"));
$("save-capture").onclick = act(() => download("tiff", "capture", "capture"));
$("save-model").onclick = act(() => download("safetensors", "camera"));

for (;;) {
  await refresh().catch(fail);
  await sleep(state.following ? 500 : 1500);
}
