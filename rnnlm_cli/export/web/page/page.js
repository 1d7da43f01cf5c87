// Starts the page, and keeps what a person wrote over a reload.
// Every file of the page shows text as text, never as HTML.

import { colour } from "./colours.js";
import { box, setText } from "./editor.js";
import { ask, element, showStatus, sources } from "./requests.js";
import { suggest } from "./suggestions.js";
import { stopWriting } from "./writing.js";

/** In this tab alone. @param {string} name @param {string} text */
function keep(name, text) {
  try {
    sessionStorage.removeItem(`${location.pathname} ${name}`); // in case the new text does not fit
    if (text) sessionStorage.setItem(`${location.pathname} ${name}`, text);
  } catch {
    // The storage is refused or full. Only a reload needs it.
  }
}

/** @param {string} name */
function kept(name) {
  try {
    return sessionStorage.getItem(`${location.pathname} ${name}`) ?? "";
  } catch {
    return "";
  }
}

/** @param {string} label */
function useLabel(label) {
  ask("label", { label }, (/** @type {{labels: string[], label: string}} */ loaded) => {
    showStatus("The model runs in this tab. Your text stays here.");
    element("write").disabled = false;
    element("label").parentElement.hidden = !loaded.labels.length;
    element("label").replaceChildren(...loaded.labels.map((name) => new Option(name, name)));
    element("label").value = loaded.label;
  });
  askAgain();
}

/** It takes the place of what the model remembered before. @param {string} text */
function remember(text) {
  element("own-writing").value = text;
  keep("own writing", text);
  ask("remember", { text }, () => {
    const count = [...text].length.toLocaleString("en");
    element("remembered").textContent = text && `(${count} characters remembered)`;
  });
  askAgain();
}

/** After the model has changed. */
function askAgain() {
  stopWriting();
  suggest();
  colour();
}

/** @param {string} url */
function absolute(url) {
  return url.startsWith("data:") ? url : new URL(url, location.href).href;
}

function start() {
  const { library, model, block, label } = sources;
  ask("load", { library: absolute(library), model: absolute(model), block });
  useLabel(label);
  remember(kept("own writing"));
  box.focus(); // or WebKit would do so later, and put the cursor at the start
  setText(box.value || kept("text")); // A person may have typed while a large page was loading.
}

element("about").textContent = sources.about;
element("label").onchange = () => useLabel(element("label").value);
element("remember").onclick = () => remember(element("own-writing").value);
element("forget").onclick = () => remember("");
box.addEventListener("input", () => keep("text", box.value));

if (location.protocol === "file:" && !sources.model.startsWith("data:")) {
  showStatus(
    "This page needs a web server. Run `python -m http.server` in its folder, or export with " +
      "--format html.",
    true,
  );
  for (const id of ["text", "colour", "remember", "forget"]) element(id).disabled = true;
} else {
  start();
}
