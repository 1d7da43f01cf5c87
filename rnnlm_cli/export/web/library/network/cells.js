// The equations of each recurrent cell, for one of its units.
// A cell takes wx = W x + b and uh = U h + b', with a number for each of its gates, and the unit's
// last h and c. It returns the next h and c. Only an LSTM uses c.

/** @typedef {(wx: number[], uh: number[], h: number, c: number) => number[]} Cell */

/** @param {number} x */
const sigmoid = (x) => 1 / (1 + Math.exp(-x));

/** @type {Cell} */
function elman(wx, uh) {
  return [Math.tanh(uh[0] + wx[0]), 0];
}

/** @type {Cell} */
function gru(wx, uh, h) {
  const reset = sigmoid(wx[0] + uh[0]);
  const keep = sigmoid(wx[1] + uh[1]);
  const proposal = Math.tanh(wx[2] + reset * uh[2]);
  return [keep * h + (1 - keep) * proposal, 0];
}

/** @type {Cell} */
function lstm(wx, uh, _h, c) {
  const write = sigmoid(wx[0] + uh[0]);
  const keep = sigmoid(wx[1] + uh[1]);
  const proposal = Math.tanh(wx[2] + uh[2]);
  const read = sigmoid(wx[3] + uh[3]);
  c = keep * c + write * proposal;
  return [read * Math.tanh(c), c];
}

/** @type {Record<string, {step: Cell, gates: number}>} */
export const CELLS = {
  elman: { step: elman, gates: 1 },
  gru: { step: gru, gates: 3 },
  lstm: { step: lstm, gates: 4 },
};
