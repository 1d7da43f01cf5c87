// "Write on": the model adds to the end of the text, until it is done or a person takes over.

import { beginUndoStep, box, setText } from "./editor.js";
import { ask, element } from "./requests.js";

export let isWriting = false;
let writtenSoFar = ""; // with the text that was there before

function startWriting() {
  isWriting = true;
  element("write").textContent = "Stop";
  beginUndoStep();
  askToWrite();
}

export function stopWriting() {
  if (!isWriting) return;
  isWriting = false;
  element("write").textContent = "Write on";
  ask("write", { stop: true });
  box.dispatchEvent(new Event("writingend"));
}

function askToWrite() {
  writtenSoFar = box.value;
  const temperature = element("temperature").valueAsNumber;
  ask("write", { prompt: box.value, temperature }, ({ text, isDone }) => {
    if (isDone) return stopWriting();
    writtenSoFar += text.replaceAll("\r", ""); // which a text box cannot hold
    setText(writtenSoFar);
  });
}

element("write").onclick = () => (isWriting ? stopWriting() : startWriting());
element("temperature").oninput = () => {
  element("temperature-value").textContent = element("temperature").valueAsNumber.toFixed(1);
  if (isWriting) askToWrite();
};

box.addEventListener("pointerdown", stopWriting);
box.addEventListener("input", () => {
  if (box.value !== writtenSoFar) stopWriting();
});
document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" || target === box) stopWriting();
});
