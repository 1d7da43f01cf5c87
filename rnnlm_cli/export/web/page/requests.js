// The page asks the worker for all that the model does.

/** @param {string} id @returns {any} */
export const element = (id) => document.getElementById(id);

/** What the export put into the page. @type {{library: string, model: string, label: string, block: string[], about: string}} */
export const sources = JSON.parse(element("sources").textContent);

const worker = new Worker(
  URL.createObjectURL(new Blob([element("worker").textContent], { type: "text/javascript" })),
);
/** The newest request for each job. @type {Record<string, {id: number, show: (result: any) => void}>} */
const requests = {};

/** @param {string} job @param {object} details @param {(result: any) => void} show */
export function ask(job, details, show = () => {}) {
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
export function showStatus(message, isError = false) {
  element("status").textContent = message;
  element("status").classList.toggle("error", isError);
}
