// Three words for the place of the cursor, and the keys that choose one.

import { beginUndoStep, box, setText } from "./editor.js";
import { ask, element } from "./requests.js";
import { isWriting } from "./writing.js";

/**
 * `accepted` is the text before the cursor once the word is taken.
 * @typedef {{word: string, probability: number, accepted: string}} Suggestion
 */

// These scripts are typed in other letters, which an input method then converts.
const CONVERTED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u;
const CLOSING_SIGN = /[\p{Terminal_Punctuation}\p{Close_Punctuation}\p{Final_Punctuation}…']/u;

/** @type {HTMLButtonElement[]} */
const buttons = [...element("suggestions").children];
/** @type {Suggestion[]} */
let suggestions = [];
/** The text around the cursor when they were asked for. @type {{prompt: string, after: string} | null} */
let askedFor = null;
let haveArrived = false;
let marked = 0;
/** One that was chosen before it had arrived. @type {number | null} */
let chosenEarly = null;
/** The text around the space that a suggestion has just added. @type {{before: string, after: string} | null} */
let addedSpace = null;
let isComposing = false;

export function suggest() {
  const isConverting = isComposing && suggestions.some(({ word }) => CONVERTED_SCRIPT.test(word));
  if (isConverting || isWriting || box.selectionStart !== box.selectionEnd) {
    askedFor = null;
    for (const button of buttons) button.disabled = true;
    return;
  }
  const prompt = box.value.slice(0, box.selectionStart);
  const request = { prompt, after: box.value.slice(prompt.length) };
  askedFor = request;
  haveArrived = false;
  chosenEarly = null;
  ask("suggest", request, (result) => {
    if (request === askedFor) showSuggestions(result);
  });
}

/** @param {Suggestion[]} result */
function showSuggestions(result) {
  suggestions = result;
  haveArrived = true;
  buttons.forEach((button, i) => {
    const { word = "", probability = 0 } = suggestions[i] ?? {};
    const percent = probability < 0.01 ? "<1%" : `${Math.round(100 * probability)}%`;
    button.disabled = !word;
    button.children[0].textContent = button.title = word;
    button.children[1].textContent = word && percent;
  });
  mark(0);
  if (chosenEarly !== null) take(chosenEarly);
}

/** @param {number} index */
function mark(index) {
  marked = index;
  buttons.forEach((button, i) => button.classList.toggle("marked", i === marked));
}

/** @param {number} index */
function take(index) {
  chosenEarly = haveArrived ? null : index;
  if (!haveArrived || !askedFor || !suggestions[index]) return;
  const { accepted } = suggestions[index];
  const { after } = askedFor;
  if (isComposing) box.blur(); // A phone's keyboard holds each word open. This closes it.
  box.focus();
  beginUndoStep();
  setText(accepted + after, accepted.length);
  if (accepted.endsWith(" ")) addedSpace = { before: accepted.slice(0, -1), after };
}

/** An added space gives way to the next key, if a person would type that straight after a word. */
function withdrawAddedSpace() {
  if (!addedSpace) return;
  const { before, after } = addedSpace;
  addedSpace = null;
  const typed = box.value[before.length + 1];
  if (box.value !== `${before} ${typed}${after}`) return;
  const quotesBefore = before.split('"').length - 1;
  const closes = CLOSING_SIGN.test(typed) || (typed === '"' && quotesBefore % 2 === 1);
  if (!closes && !/\s/.test(typed)) return;
  const gap = closes && /^\S/.test(after) ? " " : ""; // The next word still needs the space.
  setText(before + typed + gap + after, before.length + 1);
}

buttons.forEach((button, i) => (button.onclick = () => take(i)));

box.addEventListener("keydown", (event) => {
  const isForInputMethod = event.isComposing || event.keyCode === 229;
  const hasModifier = event.shiftKey || event.ctrlKey || event.altKey || event.metaKey;
  if (isForInputMethod || hasModifier || isWriting || element("write").disabled) return;
  followCursor();
  const hasSuggestions = askedFor && (!haveArrived || suggestions.length > 0);
  if (event.key === "Tab" && hasSuggestions) {
    take(haveArrived ? marked : 0);
  } else if (event.key === "ArrowDown" && hasSuggestions && !askedFor?.after) {
    if (suggestions[marked + 1]) mark(marked + 1);
  } else if (event.key === "ArrowUp" && hasSuggestions && haveArrived && marked > 0) {
    mark(marked - 1);
  } else if (event.key === "Escape") {
    [...buttons, element("write")].find((button) => !button.disabled).focus();
  } else {
    return;
  }
  event.preventDefault();
});

function followCursor() {
  const place = askedFor?.prompt.length;
  if (place !== box.selectionStart || place !== box.selectionEnd) suggest();
}

document.addEventListener("selectionchange", followCursor);
box.addEventListener("writingend", suggest);
box.addEventListener("input", (event) => {
  isComposing = event.isComposing;
  withdrawAddedSpace();
  suggest();
});
box.addEventListener("compositionend", () => {
  isComposing = false;
  suggest();
});
