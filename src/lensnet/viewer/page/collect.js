// Draws the scenes that the server asks for, and says when each is on the screen, or no longer is.
import { $, Stopped, fillList, send, setText, showMessage } from "./common.js";

const STOPPED = "lensnet collect has stopped. Your pairs are kept: run the same command again to go on.";
const page = crypto.randomUUID();
let run = 0, running = false, ticket = -1, scene = 0, wakeLock;

const nextFrame = () => new Promise(requestAnimationFrame);

async function draw(picture) {
  const image = Object.assign(new Image(), { id: "scene", alt: "", src: picture });
  await image.decode();
  $("scene").replaceWith(image);
  await nextFrame(); // comes before the paint
  await nextFrame();
}

function pause() {
  if (!running) return;
  running = false;
  wakeLock?.release();
  if (document.body.dataset.phase === "running") document.body.dataset.phase = "aiming";
}

function showCamera(camera, { signal_to_noise: signal, centre, advice }) {
  if (camera.fault) return setText("advice", "");
  $("frame").src = camera.image;
  $("centre").hidden = !centre;
  if (centre) [$("centre").style.top, $("centre").style.left] = centre.map((share) => `${100 * share}%`);
  $("peak").value = camera.peak;
  $("signal").value = signal ?? 0;
  const percent = (share) => `${Math.round(100 * share)}%`;
  setText("peak-value", camera.saturated > 0.01 ? `${percent(camera.saturated)} clipped` : percent(camera.peak));
  setText("signal-value", signal === null ? "none" : `${Math.round(signal)} dB`);
  setText("advice", advice || "Exposure and signal are good.");
  $("advice").classList.toggle("good", !advice);
}

function show({ status, camera, result }) {
  const { phase, pairs, wanted, fault, notes } = status, over = ["calibrating", "done"].includes(phase);
  document.body.dataset.phase = over ? phase : running ? "running" : "aiming";
  showMessage("error", camera?.fault ?? (fault && `Collecting was paused. ${fault}`));
  fillList("notes", notes);
  setText("caption", `${phase === "collecting" ? `${pairs} of ${wanted}` : "Measuring the camera"} · Esc pauses`);
  setText("count", pairs ? `${pairs} of ${wanted} pairs are stored.` : `${wanted} scenes.`);
  setText("start", pairs ? "Go on" : "Start");
  $("start").disabled = Boolean(camera?.fault);
  if (camera) showCamera(camera, status);
  if (over) setText("title", `${pairs} pairs are stored${result ? "" : ". Calibrating…"}`);
  if (over && document.fullscreenElement) document.exitFullscreen();
  if (!result) return;
  setText("command", result.command);
  $("pictures").hidden = !result.pictures.shown;
  for (const [id, picture] of Object.entries(result.pictures)) $(id).src = picture;
}

$("start").onclick = async () => {
  await document.documentElement.requestFullscreen?.().catch(() => {}); // a window serves too
  document.body.dataset.phase = "running";
  run += 1;
  running = true;
  wakeLock = await navigator.wakeLock?.request().catch(() => {});
};
document.onkeydown = (event) => event.key === "Escape" && pause();
document.onfullscreenchange = () => document.fullscreenElement || pause();
document.onvisibilitychange = window.onblur = pause;

function sync() {
  const { clientHeight: height, clientWidth: width } = $("scene");
  return send("sync", { state: { page, height, width, run, running }, ticket, scene });
}

try {
  for (let done = false; !done; ) {
    const asked = running && run, answer = await (await sync()).json();
    if (asked === run && !answer.started) pause();
    show(answer);
    if (answer.picture) await draw(answer.picture);
    ({ ticket, scene } = answer);
    done = Boolean(answer.result);
  }
  sync().catch(() => {}); // lets the command end
} catch (error) {
  pause();
  document.body.dataset.phase = "stopped";
  showMessage("error", error instanceof Stopped ? STOPPED : error.message);
}
