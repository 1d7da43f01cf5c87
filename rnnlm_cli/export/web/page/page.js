// The page. It asks the worker for everything, and shows all text as text, never as HTML.

/** @typedef {{word: string, probability: number, toAdd: string}} Suggestion */

const STRONGEST_BITS = 20; // the surprisal that gets the full colour
// These scripts are typed in other letters, which an input method then converts.
const CONVERTED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u;
const REST_OF_WORD = /^[\p{L}\p{M}\p{N}]* ?/u; // which a suggestion replaces

/** @param {string} id @returns {any} */
const element = (id) => document.getElementById(id);
/** @type {HTMLTextAreaElement} */
const box = element("text");
/** @type {HTMLButtonElement[]} */
const buttons = [...element("suggestions").children];
const sources = JSON.parse(element("sources").textContent);

// The worker

const worker = new Worker(
  URL.createObjectURL(new Blob([element("worker").textContent], { type: "text/javascript" })),
);
/** The newest request for each job. @type {Record<string, {id: number, show: (result: any) => void}>} */
const requests = {};

/** @param {string} job @param {object} details @param {(result: any) => void} show */
function ask(job, details, show = () => {}) {
  requests[job] = { id: (requests[job]?.id ?? 0) + 1, show };
  worker.postMessage({ job, id: requests[job].id, ...details });
}

worker.onmessage = ({ data: { job, id, result, error } }) => {
  if (id !== requests[job].id) return;
  if (error) showStatus(error, true);
  else requests[job].show(result);
};
worker.onerror = () => showStatus("This browser cannot run the model. Use a newer one.", true);

/** @param {string} message */
function showStatus(message, isError = false) {
  element("status").textContent = message;
  element("status").classList.toggle("error", isError);
}

// Suggestions

/** @type {Suggestion[]} */
let suggestions = [];
/** The text before the caret when they were last asked for. @type {string | null} */
let askedFor = null;
let areFresh = false;
let marked = 0;
/** One that was chosen before it had arrived. @type {number | null} */
let chosenEarly = null;
/** The place of the caret, if a suggestion has just added a space there. @type {number | null} */
let afterAddedSpace = null;
let isComposing = false;
let isInserting = false;

function suggest() {
  const isConverting = isComposing && suggestions.some(({ word }) => CONVERTED_SCRIPT.test(word));
  if (isConverting || isWriting || box.selectionStart !== box.selectionEnd) {
    askedFor = null;
    for (const button of buttons) button.disabled = true;
    return;
  }
  const prompt = box.value.slice(0, box.selectionStart);
  if (prompt === askedFor) return;
  [askedFor, areFresh, chosenEarly] = [prompt, false, null];
  ask("suggest", { prompt }, (result) => prompt === askedFor && showSuggestions(result));
}

/** @param {Suggestion[]} result */
function showSuggestions(result) {
  [suggestions, areFresh] = [result, true];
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
  chosenEarly = areFresh ? null : index;
  if (!areFresh || !suggestions[index]) return;
  const { toAdd } = suggestions[index];
  if (isComposing) box.blur(); // A phone's keyboard holds each word open. This closes it.
  box.focus();
  const addsSpace = toAdd.endsWith(" ");
  const place = box.selectionStart;
  if (addsSpace && /\S/.test(box.value[place - 1] ?? "")) {
    box.selectionEnd += REST_OF_WORD.exec(box.value.slice(place))?.[0].length ?? 0;
  }
  insert(toAdd);
  afterAddedSpace = addsSpace ? box.selectionStart : null;
}

/** At the caret. Unlike a change of `value`, this can be undone. @param {string} text */
function insert(text) {
  isInserting = true;
  document.execCommand("insertText", false, text);
  isInserting = false;
}

// As on a phone, a comma or a full stop takes the place of the space that a suggestion added.
box.onbeforeinput = ({ data }) => {
  if (box.selectionStart === afterAddedSpace && /^[,.;:!?]$/.test(data ?? "")) box.selectionStart--;
  afterAddedSpace = null;
};

/** The text box keeps the keyboard when a button is pressed. @param {Event} event */
const keepFocus = (event) => event.preventDefault();

buttons.forEach((button, i) => {
  button.onmousedown = keepFocus;
  button.onclick = () => take(i);
});

box.onkeydown = (event) => {
  const isForInputMethod = event.isComposing || event.keyCode === 229;
  if (isForInputMethod || event.shiftKey || event.ctrlKey || event.altKey || event.metaKey) return;
  const hasSuggestions = askedFor !== null && (!areFresh || suggestions.length > 0);
  if (event.key === "Tab" && hasSuggestions && !element("write").disabled) {
    take(areFresh ? marked : 0);
  } else if (event.key === "ArrowDown" && hasSuggestions && askedFor === box.value) {
    mark((marked + 1) % Math.max(1, suggestions.length));
  } else if (event.key === "Escape" && !isWriting) {
    [...buttons, element("write")].find((button) => !button.disabled)?.focus();
  } else {
    return;
  }
  event.preventDefault();
};

// Writing on

let isWriting = false;

/** @param {boolean} writes */
function setWriting(writes) {
  isWriting = writes;
  element("write").textContent = writes ? "Stop" : "Write on";
  if (writes) {
    const temperature = Number(element("temperature").value);
    ask("write", { prompt: box.value, temperature }, showWritten);
  } else {
    ask("write", { stop: true });
  }
  suggest();
}

/** @param {{text: string, isLast?: boolean}} written */
function showWritten({ text, isLast }) {
  box.setSelectionRange(box.value.length, box.value.length);
  if (document.activeElement === box) insert(text);
  else box.setRangeText(text, box.value.length, box.value.length, "end");
  box.scrollTop = box.scrollHeight;
  colour();
  if (isLast) setWriting(false);
}

function showTemperature() {
  element("temperature-value").textContent = Number(element("temperature").value).toFixed(1);
}

element("write").onmousedown = keepFocus;
element("write").onclick = () => {
  if (matchMedia("(pointer: fine)").matches) box.focus(); // on a phone, it would open the keyboard
  setWriting(!isWriting);
};
element("temperature").oninput = showTemperature;
document.onkeydown = (event) => {
  if (event.key === "Escape" && isWriting) setWriting(false);
};

// Colours

/** Each has an element, which also holds the spaces before its word. @type {number[][]} */
let spans = [];
let colouredText = "";

function colour() {
  const text = element("colour").checked ? box.value : "";
  element("legend").hidden = !element("colour").checked;
  let same = 0;
  while (same < text.length && text[same] === colouredText[same]) same++;
  showColours(
    text,
    spans.filter(([, end]) => end <= same),
  );
  ask("colour", { text }, (result) => showColours(text, result));
}

/** Only the words from the first change on are drawn again. @param {string} text @param {number[][]} newSpans */
function showColours(text, newSpans) {
  const layer = element("colours");
  let kept = 0;
  while (spans[kept]?.every((number, i) => number === newSpans[kept]?.[i])) kept++;
  for (let i = kept; i < spans.length; i++) layer.lastChild.remove();
  for (let i = kept; i < newSpans.length; i++) {
    const [start, end, bits] = newSpans[i];
    const word = document.createElement("mark");
    word.textContent = text.slice(start, end);
    word.style.setProperty("--share", String(Math.min(1, bits / STRONGEST_BITS) ** 1.5));
    const holder = layer.appendChild(document.createElement("span"));
    holder.append(text.slice(newSpans[i - 1]?.[1] ?? 0, start), word);
  }
  [spans, colouredText] = [newSpans, text];
  layer.scrollTop = box.scrollTop;
  showBitsAtCaret();
}

function showBitsAtCaret() {
  const [start, end, bits] = spans.findLast(([start]) => start < box.selectionStart) ?? [];
  const word = colouredText.slice(start, end);
  element("bits").textContent = end ? `“${word}”: ${bits.toFixed(1)} bits` : "";
}

element("colour").onchange = colour;
box.onscroll = () => (element("colours").scrollTop = box.scrollTop);

// Typing and starting

box.oninput = () => {
  if (isWriting && !isInserting) setWriting(false);
  suggest();
  colour();
};
box.addEventListener("compositionstart", () => (isComposing = true));
box.addEventListener("compositionend", () => {
  isComposing = false;
  suggest();
});
document.addEventListener("selectionchange", () => {
  suggest();
  showBitsAtCaret();
});

/** The first request also loads the model. @param {string} label */
function useLabel(label) {
  const [library, model] = [sources.library, sources.model].map((url) =>
    url.startsWith("data:") ? url : new URL(url, location.href).href,
  );
  ask("label", { library, model, label }, (loaded) => {
    showStatus("The model runs in this page. Your text stays on your device.");
    element("write").disabled = false;
    element("label").parentElement.hidden = !loaded.labels.length;
    element("label").replaceChildren(
      ...loaded.labels.map((/** @type {string} */ name) => new Option(name, name)),
    );
    element("label").value = loaded.label;
  });
  askedFor = null;
  setWriting(false);
  colour();
}

element("label").onchange = () => useLabel(element("label").value);
showTemperature();
if (location.protocol === "file:" && !sources.model.startsWith("data:")) {
  showStatus(
    "This page needs a web server. Run `python -m http.server` in its folder, or export with " +
      "--format html.",
    true,
  );
  box.disabled = element("colour").disabled = true;
} else {
  useLabel(sources.label);
}
