// Runs the calls that the tests send as JSON, and prints each one's result or error.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { load } = await import(pathToFileURL(process.argv[2]));
const failure = (error) => ({ error: `${error.name}: ${error.message}` });

if (process.env.NO_WASM) delete globalThis.WebAssembly;

const results = [];
for (const { file, options, calls } of JSON.parse(readFileSync(0, "utf-8"))) {
  const model = await load(readFileSync(file), options).catch(failure);
  const run = ([method, ...args]) => {
    try {
      return model.error ? model : model[method](...args);
    } catch (error) {
      return failure(error);
    }
  };
  results.push(calls.map(run));
}
console.log(JSON.stringify(results));
