// The network, one token at a time.

/** @import { Vector } from "./matrix.js" */
import { IntegerReader } from "../storage/integers.js";
import { CELLS } from "./cells.js";
import { LookupTable } from "./lookup.js";
import { add, Matrix, softmax } from "./matrix.js";
import { speedUp } from "./simd.js";

/**
 * What the network remembers after a token.
 * @typedef {{recent: number[], layers: {h: Vector, c: Vector}[], output: Vector,
 *   id?: number, probs?: Float32Array | null}} State
 */

/**
 * What reading, sampling and searching need of a network, with or without recall.
 * @typedef {Pick<Network, "zeroState" | "step" | "restart"> &
 *   {predict: (state: State, temperature?: number) => Vector}} Predictor
 */

export class Network {
  /**
   * Reads the weights, in the order of the file.
   * @param {Uint8Array} bytes @param {any} shape @param {number} vocab @param {number[]} neverPredicted
   */
  constructor(bytes, shape, vocab, neverPredicted) {
    const { hidden, embedding: width, textbook } = shape;
    const reader = new IntegerReader(bytes);
    /** @param {number} rows @param {number} columns */
    const matrix = (rows, columns) => new Matrix(reader, rows, columns);

    this.textbook = textbook;
    this.cell = CELLS[shape.cell];
    this.embedding = matrix(vocab, width);
    this.bias = matrix(1, vocab).row(0);
    for (const token of neverPredicted) this.bias[token] = -Infinity;
    this.output = textbook ? matrix(vocab, hidden) : this.embedding;
    if (!textbook) this.gain = matrix(1, hidden).row(0);
    if (!textbook && shape.direct_path === "on") this.direct = matrix(width, width).transpose();
    if (!textbook && shape.lookup_rows) {
      const rowWidth = shape.lookup_width || 2 * width;
      this.lookup = new LookupTable(reader, shape.lookup_rows, rowWidth, shape.lookup_order);
      if (shape.lookup_width) this.spread = matrix(rowWidth, 2 * width).transpose();
    }
    const rows = this.cell.gates * hidden;
    this.layers = Array.from({ length: shape.layers }, (_, depth) => ({
      W: matrix(rows, depth ? hidden : width),
      U: matrix(rows, hidden),
      b: matrix(1, rows).row(0),
      bRecurrent: matrix(1, rows).row(0),
    }));
    if (!textbook && width !== hidden) this.projection = matrix(width, hidden);
    this.lookup?.readKeys(reader);
    const others = [this.output, this.direct, this.spread, this.projection];
    speedUp([...this.layers.flatMap(({ W, U }) => [W, U]), ...others.filter((each) => !!each)]);

    const zeros = new Float32Array(hidden);
    /** @type {State} */
    this.zeroState = {
      recent: Array(shape.lookup_order).fill(0),
      layers: this.layers.map(() => ({ h: zeros, c: zeros })),
      output: zeros,
    };
  }

  /** @param {State} state @param {number} token @returns {State} */
  step(state, token) {
    let x = this.embedding.row(token);
    const rms = Math.sqrt(x.reduce((total, v) => total + v * v, 0) / x.length + 1e-6);
    if (!this.textbook) x = x.map((v) => v / rms);
    // The first half of the lookup rows goes to the input, and the second to the output.
    const recent = [...state.recent.slice(1), token + 1];
    /** @type {Vector | undefined} */
    let rows = this.lookup?.summedRows(recent);
    if (rows && this.spread) rows = this.spread.times(rows);
    if (rows) add(x, rows);

    let output = x;
    const layers = state.layers.map((before, depth) => {
      const after = this.#throughLayer(depth, output, before.h, before.c);
      const isResidual = depth > 0 && !this.textbook;
      output = isResidual ? add(output, after.h) : after.h.slice();
      return after;
    });

    const { gain, projection, direct } = this;
    if (gain) output = output.map((value, i) => value * gain[i]);
    if (projection) output = projection.times(output).slice();
    if (direct) add(output, direct.times(x));
    if (rows) add(output, rows.subarray(x.length));
    return { recent, layers, output };
  }

  /** After a token that ends a text. @param {State} _state @param {number} _token @param {State} first */
  restart(_state, _token, first) {
    return first;
  }

  /** The probability of each token coming next: softmax(V h + b). @param {State} state */
  predict(state) {
    return softmax(this.output.times(state.output), this.bias);
  }

  /** @param {number} depth @param {Vector} x @param {Vector} h @param {Vector} c */
  #throughLayer(depth, x, h, c) {
    const { W, U, b, bRecurrent } = this.layers[depth];
    const wx = add(W.times(x), b);
    const uh = add(U.times(h), bRecurrent);
    const next = { h: h.slice(), c: c.slice() };
    const wxOfUnit = Array(this.cell.gates).fill(0);
    const uhOfUnit = [...wxOfUnit];
    for (let unit = 0; unit < h.length; unit++) {
      for (let gate = 0; gate < this.cell.gates; gate++) {
        wxOfUnit[gate] = wx[gate * h.length + unit];
        uhOfUnit[gate] = uh[gate * h.length + unit];
      }
      [next.h[unit], next.c[unit]] = this.cell.step(wxOfUnit, uhOfUnit, h[unit], c[unit]);
    }
    return next;
  }
}
