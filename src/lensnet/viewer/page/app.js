// Keeps the page in step with the server. Text from files goes in through textContent alone.
import "./stage.js";

const $ = (id) => document.getElementById(id);
const STOPPED = "The viewer has stopped. Run lensnet view again.";
let state = { camera: null, captures: [] };
const panes = { main: {}, other: {} };

function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(STOPPED);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? "The viewer failed. Its terminal says why.");
}

const reporting = (action) => async (...values) => {
  try {
    await action(...values);
  } catch (error) {
    if (error.name !== "AbortError") showError(error.message);
  }
};

function fillList(list, texts) {
  list.replaceChildren(...texts.map((text) => Object.assign(document.createElement("li"), { textContent: text })));
}

function fillSelect(select, entries) {
  const chosen = select.value, signature = JSON.stringify(entries);
  if (select.dataset.signature === signature) return;
  select.dataset.signature = signature;
  select.replaceChildren(...entries.map(([value, text]) => new Option(text, value)));
  if (entries.some(([value]) => String(value) === chosen)) select.value = chosen;
}

const strength = () => Number((10 ** $("strength").value).toPrecision(2));
const currentCapture = () => state.captures.find(({ id }) => String(id) === $("capture").value);

function query(method) {
  const values = Object.fromEntries(["capture", "flip", "turn", "gamma"].map((id) => [id, $(id).value]));
  return new URLSearchParams({ ...values, method, strength: strength(), crop: $("crop").checked });
}

function show(name, update) {
  if (update.error) {
    $(name).removeAttribute("src");
    if (name === "main") $("status").textContent = "";
    return showError(update.error);
  }
  if (update.command) return void ($("command").textContent = update.command);
  $(name).src = update.image;
  panes[name].answered = true;
  if (name !== "main") return;
  $("progress").value = update.done;
  $("status").textContent = update.final ? `Done in ${update.seconds.toFixed(2)} s` : "Solving…";
  fillList($("notes"), update.notes);
}

// A request is cancelled by the next, but only once it has shown something: else a moving slider would show nothing.
const draw = reporting(async (name, method) => {
  const pane = panes[name], capture = currentCapture();
  const wanted = `${query(method)} ${capture.changed} ${capture.scene} ${state.camera.version}`;
  if (pane.wanted === wanted || (pane.running && !pane.answered)) return;
  pane.running?.abort();
  const running = new AbortController();
  Object.assign(pane, { wanted, running, answered: false });
  if (name === "main") {
    showError("");
    $("status").textContent = "Solving…";
  }
  try {
    const response = await request(`picture?pane=${name}&${query(method)}`, { signal: running.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", part; !(part = await reader.read()).done; ) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop();
      lines.forEach((line) => show(name, JSON.parse(line)));
      render();
    }
  } finally {
    if (pane.running === running) pane.running = null;
    render();
  }
});

function render() {
  const capture = currentCapture(), ready = Boolean(state.camera && capture), compare = $("compare").value;
  $("welcome").hidden = ready;
  $("result").hidden = $("controls").disabled = !ready;
  $("sample").hidden = Boolean(state.camera || state.captures.length || state.following);
  if (state.camera) $("next-step").textContent = state.following ? "Waiting for captures." : "Now drop in a capture.";
  else if (capture) $("next-step").textContent = "Now drop in a picture of a point source, or a model file.";
  if (!ready) return;
  const needsScene = compare === "scene" && !capture.scene, comparing = Boolean(compare) && !needsScene;
  $("scene-row").hidden = !needsScene;
  $("other-pane").hidden = $("other-tag").hidden = $("wipe").hidden = !comparing;
  $("main-tag").textContent = $("method").selectedOptions[0].text;
  $("other-tag").textContent = $("compare").selectedOptions[0].text;
  $("strength").disabled = $("method").value === "model" && ["", "model", "scene", "capture"].includes(compare);
  $("strength-value").textContent = strength();
  $("gamma-value").textContent = $("gamma").value;
  draw("main", $("method").value);
  if (comparing) draw("other", compare);
}

async function showCamera({ name, methods, presentation, notes }) {
  $("camera-name").textContent = name;
  fillList($("camera-notes"), notes);
  fillSelect($("method"), Object.entries(methods));
  $("method").selectedIndex = $("strength").value = 0;
  fillSelect($("compare"), [["", "nothing"], ["scene", "true scene"], ["capture", "capture"], ...Object.entries(methods)]);
  for (const id of ["flip", "turn", "gamma"]) $(id).value = presentation[id];
  $("crop").checked = presentation.crop;
  const psf = await request("psf").then((response) => response.json(), () => null); // not every network has one
  $("psf").hidden = !psf;
  if (!psf) return;
  $("psf-image").src = psf.image;
  $("psf-spectrum").src = psf.spectrum;
  $("psf-shape").textContent = `${psf.shape[0]} × ${psf.shape[1]}, ${psf.shape[2] === 1 ? "grey" : "colour"}`;
  const { width, height } = $("histogram"), pen = $("histogram").getContext("2d");
  const heights = psf.histogram.map(Math.log1p), step = width / heights.length;
  pen.clearRect(0, 0, width, height);
  pen.fillStyle = "#6cb6ff";
  heights.forEach((value, bin) => pen.fillRect(bin * step, height, step - 1, (-height * value) / Math.max(...heights)));
}

async function refresh(select) {
  const next = await (await request("state")).json(), last = state;
  state = next;
  if ($("error").textContent === STOPPED) showError("");
  fillSelect($("capture"), state.captures.map(({ id, name }) => [id, name]));
  if (state.captures.length) $("capture-count").textContent = `${state.captures.length} here; drop or choose more`;
  $("follow-row").hidden = !state.following;
  if (select !== undefined) $("capture").value = select;
  else if (state.following && $("follow").checked && state.captures.length)
    $("capture").value = state.captures.reduce((newest, one) => (one.changed >= newest.changed ? one : newest)).id;
  const shown = state.camera && state.camera.version !== last.camera?.version ? showCamera(state.camera) : null;
  render();
  await shown;
}

const looksLikeCamera = ({ name }) => /psf|\.safetensors$/i.test(name);

const upload = reporting(async (files, role) => {
  const errors = [], guessed = files.some(looksLikeCamera) || state.camera ? looksLikeCamera : (file) => file === files[0];
  let capture;
  for (const file of files) {
    const kind = role ?? (guessed(file) ? "camera" : "capture");
    const names = new URLSearchParams({ name: file.name, capture: currentCapture()?.id ?? -1 });
    try {
      const answer = await (await request(`files/${kind}?${names}`, { method: "PUT", body: file })).json();
      if (kind === "capture") capture ??= answer.capture;
    } catch (error) {
      errors.push(error.message);
    }
  }
  showError("");
  await refresh(capture);
  if (errors.length) showError(errors.join("\n"));
});

const download = reporting(async (kind, name) => {
  const blob = await (await request(`save/${kind}?${query($("method").value)}`)).blob();
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: `${name}.${kind}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
});

for (const zone of document.querySelectorAll(".drop")) {
  const input = zone.querySelector("input");
  input.onchange = () => {
    upload([...input.files], zone.dataset.role);
    input.value = "";
  };
  zone.ondragenter = zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = zone.ondrop = () => zone.classList.remove("over");
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  upload([...event.dataTransfer.files], event.target.closest?.(".drop")?.dataset.role);
};
$("controls").oninput = (event) => {
  if (event.target === $("capture")) $("follow").checked = false;
  render();
};
$("sample").onclick = reporting(async () => {
  await request("sample", { method: "POST" });
  await refresh();
});
$("save").onclick = () => download($("format").value, `${currentCapture().name.replace(/\.[^.]*$/, "")}-picture`);
$("save-model").onclick = () => download("safetensors", "camera");
$("copy").onclick = reporting(async () => {
  await navigator.clipboard.writeText($("command").textContent);
  $("status").textContent = "Copied";
});

(async function poll() {
  await reporting(refresh)();
  setTimeout(poll, state.following ? 400 : 3000);
})();
