import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".venv", "build", "export", "runs"] },
  js.configs.recommended,
  // Control characters are part of the texts that we read.
  { rules: { "no-control-regex": "off" } },
  // The library may use only what browsers, workers and Node all have.
  { languageOptions: { globals: globals["shared-node-browser"] } },
  {
    files: ["**/page/*.js"],
    ignores: ["**/worker.js"],
    languageOptions: { globals: globals.browser },
  },
  { files: ["**/page/worker.js"], languageOptions: { globals: globals.worker } },
  { files: ["tests/**", "benchmarks/**"], languageOptions: { globals: globals.nodeBuiltin } },
];
