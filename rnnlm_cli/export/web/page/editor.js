// The text box, and its own undo. That of a browser breaks when a script changes the text.

import { element } from "./requests.js";

/** @typedef {{text: string, cursor: number}} Version */

const MOST_UNDO_STEPS = 500;

/** @type {HTMLTextAreaElement} */
export const box = element("text");
/** @type {Version[]} */
const undoable = [];
/** @type {Version[]} */
const redoable = [];
/** The kind of the last edit, and where it left the cursor. */
let lastEdit = { inputType: "", cursor: 0 };

/** Like typing, this sends an input event. @param {string} text */
export function setText(text, cursor = text.length) {
  const { scrollTop } = box;
  box.value = text;
  box.setSelectionRange(cursor, cursor);
  box.scrollTop = cursor === text.length ? box.scrollHeight : scrollTop;
  box.dispatchEvent(new InputEvent("input"));
}

/** The next undo comes back to the text as it is now. */
export function beginUndoStep() {
  if (undoable.at(-1)?.text !== box.value) undoable.push(currentVersion());
  if (undoable.length > MOST_UNDO_STEPS) undoable.shift();
  redoable.length = 0;
}

const currentVersion = () => ({ text: box.value, cursor: box.selectionEnd });
const undo = () => restore(undoable, redoable);
const redo = () => restore(redoable, undoable);

/** @param {Version[]} from @param {Version[]} to */
function restore(from, to) {
  const version = from.pop();
  if (!version) return;
  to.push(currentVersion());
  setText(version.text, version.cursor);
}

box.addEventListener("beforeinput", (event) => {
  const { inputType, data, isComposing } = event;
  if (inputType.startsWith("history")) {
    event.preventDefault(); // It came from a menu, or from a shake of the phone.
    return inputType === "historyUndo" ? undo() : redo();
  }
  // The letters of a word are one step, and so is a row of deletions.
  const goesOn = inputType === lastEdit.inputType && box.selectionStart === lastEdit.cursor;
  if (!isComposing && (!goesOn || data === " ")) beginUndoStep();
});
box.addEventListener("compositionstart", beginUndoStep);
box.addEventListener("input", (event) => {
  lastEdit = { inputType: event.inputType, cursor: box.selectionEnd };
  element("undo").disabled = !undoable.length;
  element("redo").disabled = !redoable.length;
});

document.addEventListener("keydown", (event) => {
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.altKey;
  if (!isShortcut || event.target === element("own-writing")) return;
  const letter = String.fromCharCode(event.keyCode); // which is Latin on a Greek keyboard too
  if (letter === "Z" && !event.shiftKey) undo();
  else if (letter === "Z" || (letter === "Y" && event.ctrlKey)) redo();
  else return;
  event.preventDefault();
});
element("undo").onclick = undo;
element("redo").onclick = redo;

// The text box keeps the keyboard when one of these is pressed.
for (const button of document.querySelectorAll("#suggestions button, .controls button")) {
  button.addEventListener("mousedown", (event) => event.preventDefault());
}
