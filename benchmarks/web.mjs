// The Node half of web.py: `node web.mjs ours|peer FOLDER PROMPTS` prints its figures as JSON.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const TOKENS = 3000;
const [way, folder, typed] = process.argv.slice(2);

async function ours() {
  const { load } = await import(pathToFileURL(`${folder}/site/rnnlm.mjs`));
  const model = await load(readFileSync(`${folder}/site/model.rnnlm`));
  const loadedAt = Date.now() / 1000;
  const milliseconds = JSON.parse(readFileSync(typed, "utf-8")).map((prompt) => {
    const began = performance.now();
    model.complete(prompt, { count: 3 });
    return performance.now() - began;
  });
  const began = performance.now();
  let tokens = 0;
  for (let seed = 0; tokens < TOKENS; seed++) tokens += [...model.generate("", { seed })].length;
  return {
    loaded_at: loadedAt,
    tokens_a_second: (1000 * tokens) / (performance.now() - began),
    suggestion_ms: milliseconds.sort((a, b) => a - b)[milliseconds.length >> 1],
  };
}

/** It only steps the graph, on one thread. It neither draws tokens nor makes text of them. */
async function peer() {
  const ort = createRequire(`${folder}/`)("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(readFileSync(`${folder}/model.onnx`));
  const loadedAt = Date.now() / 1000;
  const [layers, , width] = session.inputMetadata[1].shape;
  const zeros = new ort.Tensor(new Float32Array(layers * width), [layers, 1, width]);
  let state = { h0: zeros, c0: zeros };
  const began = performance.now();
  for (let token = 0; token < TOKENS; token++) {
    const x = new ort.Tensor(BigInt64Array.of(BigInt(token % 1000)), [1, 1]);
    const { next_h0, next_c0 } = await session.run({ x, ...state });
    state = { h0: next_h0, c0: next_c0 };
  }
  return { loaded_at: loadedAt, tokens_a_second: (1000 * TOKENS) / (performance.now() - began) };
}

console.log(JSON.stringify(await { ours, peer }[way]()));
