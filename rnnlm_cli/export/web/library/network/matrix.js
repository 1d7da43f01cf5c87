// Vectors and matrices.

/** @import { IntegerReader } from "../storage/integers.js" */
/** @typedef {Float32Array} Vector */

export class Matrix {
  /** @param {IntegerReader} reader @param {number} rows @param {number} width */
  constructor(reader, rows, width) {
    this.rows = rows;
    this.width = width;
    this.values = new Float32Array(rows * width);
    reader.readRounded(this.values, rows, width).forEach((step, row) => {
      for (let i = row * width; i < (row + 1) * width; i++) this.values[i] *= step;
    });
  }

  /** @param {number} row @returns {Vector} */
  row(row) {
    return this.values.slice(row * this.width, (row + 1) * this.width);
  }

  /** M x. Its next call may overwrite the result. @param {Vector} x @returns {Vector} */
  times(x) {
    const { rows, width, values } = this;
    const product = new Float32Array(rows);
    for (let row = 0; row < rows; row++) {
      let total = 0;
      for (let i = 0; i < width; i++) total += values[row * width + i] * x[i];
      product[row] = total;
    }
    return product;
  }

  transpose() {
    const { rows, width, values } = this;
    this.values = values.map((_, i) => values[(i % rows) * width + Math.floor(i / rows)]);
    [this.rows, this.width] = [width, rows];
    return this;
  }
}

/** Adds `b` to `a`, in place. @param {Vector} a @param {Vector} b */
export function add(a, b) {
  for (let i = 0; i < a.length; i++) a[i] += b[i];
  return a;
}

/** In place. @param {Vector} a @param {number} factor */
export function scale(a, factor) {
  for (let i = 0; i < a.length; i++) a[i] *= factor;
  return a;
}

/** @param {Vector | Float64Array} a */
export function sum(a) {
  let total = 0;
  for (let i = 0; i < a.length; i++) total += a[i];
  return total;
}

/** @param {Vector} a */
export function argmax(a) {
  let best = 0;
  for (let i = 1, peak = a[0]; i < a.length; i++) if (a[i] > peak) peak = a[(best = i)];
  return best;
}

/** It stops at exp(-80), near the least that 32 bits hold. @param {number} x */
const exp = (x) => (x === -Infinity ? 0 : Math.exp(Math.max(x, -80)));

/** softmax(z + bias). @param {Vector} z @param {Vector} bias */
export function softmax(z, bias) {
  let peak = -Infinity;
  for (let i = 0; i < z.length; i++) if (z[i] + bias[i] > peak) peak = z[i] + bias[i];
  const probs = new Float32Array(z.length);
  let total = 0;
  for (let i = 0; i < z.length; i++) total += probs[i] = exp(z[i] + bias[i] - peak);
  return scale(probs, 1 / total);
}

/** The places of the largest values above `floor`. @param {Float64Array} values @param {number} count */
export function largest(values, count, floor = 0) {
  /** @type {number[]} */
  const best = [];
  for (let i = 0; i < values.length; i++) {
    if (values[i] <= floor) continue;
    let place = best.length;
    while (place && values[best[place - 1]] < values[i]) place--;
    best.splice(place, 0, i);
    if (best.length > count) best.pop();
    if (best.length === count) floor = values[best[count - 1]];
  }
  return best;
}
