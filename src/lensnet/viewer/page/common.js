// What both pages use. Text from files goes in through textContent alone.
export const $ = (id) => document.getElementById(id);

export class Stopped extends Error {}

export async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Stopped();
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? "lensnet failed. Its terminal says why.");
}

export async function send(path, body, options) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), ...options });
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Text that stays the same is left alone, so that it can be selected and is not read out again.
export function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

export function showMessage(id, text) {
  setText(id, text);
  $(id).hidden = !text;
}

export function fillList(id, texts) {
  if ($(id).textContent === texts.join("")) return;
  $(id).replaceChildren(...texts.map((text) => Object.assign(document.createElement("li"), { textContent: text })));
}

$("copy").onclick = async () => {
  getSelection().selectAllChildren($("command"));
  await navigator.clipboard.writeText($("command").textContent).catch(() => {}); // it stays selected, for Ctrl-C
};
