// Each word's surprisal, as a colour on an invisible copy of the text that lies behind the text box.
// The copy is one text node with highlights. An element for each word would wrap in other places.

import { box } from "./editor.js";
import { ask, element } from "./requests.js";

/** A word's place in the text, and its surprisal. @typedef {{start: number, end: number, bits: number}} Span */

const STRONGEST_BITS = 20; // the surprisal that gets the full colour

const copy = element("colours").appendChild(new Text());
/** @type {Span[]} */
let spans = [];

export function colour() {
  const isOn = element("colour").checked;
  element("legend").hidden = !isOn;
  const text = isOn ? box.value : "";
  if (!text && !copy.data) return;
  spans = spansAfterEdit(copy.data, text);
  copy.data = text;
  paint();
  ask("colour", { text }, (/** @type {Span[]} */ scored) => {
    // A long text is scored in parts. The rest keeps its colours until then.
    const scoredUpTo = scored.at(-1)?.end ?? 0;
    spans = [...scored, ...spans.filter(({ start }) => start >= scoredUpTo)];
    paint();
  });
}

/** The words before an edit stay, and those after it move. @param {string} old @param {string} text */
function spansAfterEdit(old, text) {
  const shorter = Math.min(old.length, text.length);
  let sameAtStart = 0;
  while (sameAtStart < shorter && old[sameAtStart] === text[sameAtStart]) sameAtStart++;
  let sameAtEnd = 0;
  const mostAtEnd = shorter - sameAtStart;
  while (sameAtEnd < mostAtEnd && old.at(-1 - sameAtEnd) === text.at(-1 - sameAtEnd)) sameAtEnd++;
  const shift = text.length - old.length;
  const moved = spans
    .filter(({ start }) => start >= old.length - sameAtEnd)
    .map(({ start, end, bits }) => ({ start: start + shift, end: end + shift, bits }));
  return [...spans.filter(({ end }) => end <= sameAtStart), ...moved];
}

/** Only the words in view, since thousands of highlights make typing slow. */
function paint() {
  if (!CSS.highlights) return;
  element("colours").scrollTop = box.scrollTop;
  const { top, bottom, height } = box.getBoundingClientRect();
  // Also those of the next screenful, one of which may begin in view.
  const inView = spans.slice(countSpansAbove(top), countSpansAbove(bottom + height));
  const byBits = Array.from({ length: STRONGEST_BITS + 1 }, () => new Highlight());
  for (const { start, end, bits } of inView) {
    const range = { startContainer: copy, startOffset: start, endContainer: copy, endOffset: end };
    byBits[Math.min(STRONGEST_BITS, Math.round(bits))].add(new StaticRange(range));
  }
  byBits.forEach((highlight, bits) => CSS.highlights.set(`bits-${bits}`, highlight));
  showBitsAtCursor();
}

/** By binary search. @param {number} y on the screen */
function countSpansAbove(y) {
  const word = new Range();
  let [low, high] = [0, spans.length];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    word.setStart(copy, spans[middle].start);
    word.setEnd(copy, spans[middle].end);
    if (word.getBoundingClientRect().bottom < y) low = middle + 1;
    else high = middle;
  }
  return low;
}

function showBitsAtCursor() {
  const span = spans.findLast(({ start }) => start < box.selectionStart);
  const word = span && copy.data.slice(span.start, span.end);
  element("bits").textContent = span ? `“${word}”: ${span.bits.toFixed(1)} bits` : "";
}

for (let bits = 0; bits <= STRONGEST_BITS; bits++) {
  const opacity = 0.7 * (bits / STRONGEST_BITS) ** 1.5;
  const rule = `#colours::highlight(bits-${bits}) { background-color: rgb(235 110 15 / ${opacity}) }`;
  element("style").append(rule);
}
element("colour").parentElement.hidden = !CSS.highlights;
element("colour").onchange = colour;
box.addEventListener("input", colour);
box.addEventListener("scroll", paint);
new ResizeObserver(paint).observe(box);
document.addEventListener("selectionchange", showBitsAtCursor);
