// The container of a .rnnlm file.

import { decodeUtf8 } from "../text/normalise.js";

const FORMAT_VERSION = 4;
// A file may unpack to so many times its size, or to so many bytes.
const MOST_GROWTH = 200;
const ALWAYS_ALLOWED_BYTES = 50e6;

/** An error whose message is written for people. */
export class RnnlmError extends Error {
  name = "RnnlmError";
}

/** @param {Uint8Array} file */
export async function openModelFile(file) {
  if (!decodeUtf8(file.subarray(0, 300)).includes("rnnlm model")) {
    throw new RnnlmError("This is not a model file of rnnlm, or its beginning is damaged.");
  }
  const headerEnd = 8 + new DataView(file.buffer, file.byteOffset).getUint32(0, true);
  const header = JSON.parse(decodeUtf8(file.subarray(8, headerEnd)));
  const facts = JSON.parse(header.__metadata__.rnnlm);
  if (facts.format_version > FORMAT_VERSION) {
    throw new RnnlmError(
      `The model has format version ${facts.format_version}, and this rnnlm.mjs reads up to ` +
        `${FORMAT_VERSION}. Export it again, to get a newer rnnlm.mjs.`,
    );
  }
  const body = file.subarray(headerEnd);
  const parts = ["description", "ngram", "weights"].map((name) =>
    body.subarray(...header[name].data_offsets),
  );
  if (crc32(parts) !== parseInt(facts.checksum, 16)) throw new Error("wrong checksum");

  const [description, ngram, weights] = parts;
  if (ngram.length) {
    throw new RnnlmError("rnnlm.mjs cannot run an n-gram part. Export with --part recurrent.");
  }
  if (!globalThis.DecompressionStream) {
    throw new RnnlmError("This browser cannot unpack the model. Use a newer one.");
  }
  const mostBytes = Math.max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * file.length);
  return {
    description: JSON.parse(decodeUtf8(await inflate(description, mostBytes))),
    weightBytes: await inflate(weights, mostBytes),
  };
}

/** @param {Uint8Array[]} parts */
function crc32(parts) {
  const table = new Int32Array(256).map((_, entry) => {
    for (let bit = 0; bit < 8; bit++) entry = (entry >>> 1) ^ (entry & 1 ? 0xedb88320 : 0);
    return entry;
  });
  let crc = -1;
  for (const part of parts) {
    for (let i = 0; i < part.length; i++) crc = table[(crc ^ part[i]) & 255] ^ (crc >>> 8);
  }
  return ~crc >>> 0;
}

/** @param {Uint8Array} packed @param {number} mostBytes */
async function inflate(packed, mostBytes) {
  // In WebKit, the worker of a page that was opened from a file cannot read a Blob's stream.
  const stream = new ReadableStream({
    start(controller) {
      controller.enqueue(packed);
      controller.close();
    },
  });
  const reader = stream.pipeThrough(new DecompressionStream("deflate")).getReader();
  const pieces = [];
  let size = 0;
  for (let piece; (piece = (await reader.read()).value); size += piece.length) {
    if (size > mostBytes) throw new Error("too long");
    pieces.push({ piece, start: size });
  }
  const bytes = new Uint8Array(size);
  for (const { piece, start } of pieces) bytes.set(piece, start);
  return bytes;
}
