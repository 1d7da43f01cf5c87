// `Matrix.times` in WebAssembly, which multiplies four numbers at once.
// Where a browser or a page's policy forbids it, the plain loop stays.

/**
 * @file You need not read this to understand the network: the plain loop in matrix.js does the same.
 * PROGRAM is WebAssembly with short names. For each row, it adds up row[i] * x[i]:
 * - x is at address 0, and zeros fill it up to a multiple of four.
 * - `get` pushes a variable on the stack, `set` pops into one, and a number pushes itself.
 * - `load4`, `times4` and `plus4` work on four floats at once. `splat` makes four copies of a
 *   number, and `lane` picks one of the four.
 * - `repeat` goes back to the start of its `loop` if the top of the stack is true.
 * The numbers below are from the binary format: https://webassembly.github.io/spec/core/binary/
 * A module is a header and then sections, each with its id and its size. 127 is the type i32.
 */

/** @import { Matrix } from "./matrix.js" */

const PROGRAM = `
loop
  0 set i  0 splat set sum
  loop
    get i load4  get row get i + load4  times4  get sum plus4  set sum
    get i 16 + set i  get i get width < repeat
  end
  get out  get sum lane 0  get sum lane 1 plus  get sum lane 2 plus  get sum lane 3 plus  store
  get row get width + set row  get out 4 + set out  get out get stop < repeat
end end`;
const VARIABLES = ["row", "width", "out", "stop", "i", "sum"]; // all but the last count bytes
/** @type {Record<string, number[]>} */
const OPCODES = {
  loop: [3, 64],
  repeat: [13, 0],
  end: [11],
  "+": [106],
  "<": [73],
  plus: [146],
  store: [56, 2, 0],
  splat: [253, 17],
  load4: [253, 0, 2, 0],
  times4: [253, 230, 1],
  plus4: [253, 228, 1],
};

/** A module with the function "f" and the memory "m". */
function assembled() {
  const code = PROGRAM.match(/(get|set|lane) \w+|\S+/g)?.flatMap((instruction) => {
    const [name, operand] = instruction.split(" ");
    if (name === "lane") return [253, 31, Number(operand)];
    if (operand) return [name === "get" ? 32 : 33, VARIABLES.indexOf(operand)];
    return OPCODES[name] ?? [65, Number(name)];
  });
  /** @param {number[]} bytes */
  const sized = (bytes) => [128 | bytes.length, bytes.length >> 7, ...bytes];
  return Uint8Array.of(
    ...[0, 97, 115, 109, 1, 0, 0, 0],
    ...[1, ...sized([1, 96, 4, 127, 127, 127, 127, 0])], // its type
    ...[2, ...sized([1, 1, 109, 1, 109, 2, 0, 0])], // the imported memory
    ...[3, ...sized([1, 0]), 7, ...sized([1, 1, 102, 0, 0])], // its name
    ...[10, ...sized([1, ...sized([2, 1, 127, 1, 123, ...(code ?? [])])])],
  );
}

/** @param {Matrix[]} matrices */
export function speedUp(matrices) {
  let free = 4 * Math.max(...matrices.map(({ width }) => width));
  const size = matrices.reduce((total, { rows, width }) => total + rows * (width + 1) + 8, free);
  let memory;
  /** @type {any} */
  let multiply;
  try {
    memory = new WebAssembly.Memory({ initial: Math.ceil(size / 16384) });
    const module = new WebAssembly.Module(assembled());
    multiply = new WebAssembly.Instance(module, { m: { m: memory } }).exports.f;
  } catch {
    return;
  }
  const floats = new Float32Array(memory.buffer);
  for (const matrix of matrices) {
    const { rows, width, values } = matrix;
    const [start, out] = [free, free + values.length + 4];
    free = 4 * Math.ceil((out + rows) / 4);
    floats.set(values, start);
    matrix.values = floats.subarray(start, start + values.length);
    matrix.times = (x) => {
      floats.fill(0, width, width + 3).set(x);
      multiply(4 * start, 4 * width, 4 * out, 4 * (out + rows));
      return floats.subarray(out, out + rows);
    };
  }
}
