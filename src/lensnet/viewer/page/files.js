// Files that are dropped or chosen, folders included.
const MOST_FILES = 1000;

async function* walk(entry, readable) {
  if (entry.isFile) {
    if (readable(entry.name)) yield [entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))];
    return;
  }
  const reader = entry.createReader(), entries = [];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) entries.push(...some);
  entries.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  for (const inner of entries) if (!inner.name.startsWith(".")) yield* walk(inner, readable);
}

// Pairs of a name and a file. Within folders, only files with one of the `suffixes` count.
async function dropped({ items }, suffixes) {
  const readable = (name) => suffixes.some((suffix) => name.toLowerCase().endsWith(suffix)), files = [];
  // The items are emptied at the first await.
  const tops = [...items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  for (const [entry, file] of tops) {
    const before = files.length;
    if (!entry?.isDirectory) files.push([file.name, file]);
    else for await (const found of walk(entry, readable)) if (files.push(found) > MOST_FILES) break;
    if (files.length === before) throw new Error(`${entry.name} holds no images. Drop a folder of captures or of pairs.`);
    if (files.length > MOST_FILES) throw new Error(`That is over ${MOST_FILES} files. Give the folder to lensnet view instead.`);
  }
  return files;
}

// `receive` is given a promise of the files, and the role of the zone that took them, if one did.
export function acceptFiles(suffixes, receive) {
  for (const zone of document.querySelectorAll(".drop")) {
    const input = zone.querySelector("input");
    input.onchange = () => {
      receive([...input.files].map((file) => [file.name, file]), zone.dataset.role);
      input.value = "";
    };
    zone.ondragenter = zone.ondragover = () => zone.classList.add("over");
    zone.ondragleave = zone.ondrop = () => zone.classList.remove("over");
  }
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    receive(dropped(event.dataTransfer, suffixes()), event.target.closest?.(".drop")?.dataset.role);
  };
}
