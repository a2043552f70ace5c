// Zooming, panning and the wipe.
import { $ } from "./common.js";

const stage = $("stage");
let scale = 1, x = 0, y = 0;

function move(across, down) {
  x = Math.min(0, Math.max(x + across, stage.clientWidth * (1 - scale)));
  y = Math.min(0, Math.max(y + down, stage.clientHeight * (1 - scale)));
  stage.style.setProperty("--view", `translate(${x}px, ${y}px) scale(${scale})`);
  stage.classList.toggle("zoomed", scale > 1);
  $("zoom-reset").textContent = `${Math.round(100 * scale)}%`;
}

function zoom(factor, atX = stage.clientWidth / 2, atY = stage.clientHeight / 2) {
  const change = Math.min(32, Math.max(1, scale * factor)) / scale;
  scale *= change;
  move((x - atX) * (change - 1), (y - atY) * (change - 1));
}

const keys = {
  "+": () => zoom(1.5), "=": () => zoom(1.5), "-": () => zoom(1 / 1.5), "0": () => zoom(0),
  ArrowLeft: () => move(40, 0), ArrowRight: () => move(-40, 0), ArrowUp: () => move(0, 40), ArrowDown: () => move(0, -40),
};
$("zoom-in").onclick = keys["+"];
$("zoom-out").onclick = keys["-"];
$("zoom-reset").onclick = keys["0"];
stage.onkeydown = (event) => {
  if (!keys[event.key] || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  keys[event.key]();
};
stage.onwheel = (event) => {
  event.preventDefault();
  const box = stage.getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / 400), event.clientX - box.left, event.clientY - box.top);
};

$("wipe").oninput = () => stage.style.setProperty("--wipe", `${$("wipe").value}%`);
stage.onpointerdown = (event) => stage.setPointerCapture(event.pointerId);
stage.onpointermove = (event) => {
  if (!event.buttons) return;
  if (scale > 1) return move(event.movementX, event.movementY);
  $("wipe").value = (100 * (event.clientX - stage.getBoundingClientRect().left)) / stage.clientWidth;
  $("wipe").oninput();
};
