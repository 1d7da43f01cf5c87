// The weights of the gate. `rnnlm export` copies them here from models/recall/gates.json.

/** @type {{scale: number, layers: number[][][]}} */
export const GATE = { scale: 1, layers: [] };
