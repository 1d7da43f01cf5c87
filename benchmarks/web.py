"""rnnlm.mjs in Node, beside Python and onnxruntime-web. It needs Node and npm."""

import gzip
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import rnnlm_cli
from benchmarks.bench import FP32, ROOT, Bench, Table, rnnlm

TYPED_LINES, TYPED_KEYS = 12, 50
ROUNDS = 3
PEER = "onnxruntime-web"
PEER_FILES = ["ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"]
NODE = ["node", ROOT / "benchmarks" / "web.mjs"]
PYTHON = [sys.executable, "-m", "benchmarks.web"]


def in_node(bench: Bench) -> Table:
    novels, folder = bench.corpus("novels"), bench.folder
    run = bench.train("web", novels, *FP32, "--time", "2m", "--max-size", "1MB", "--resume")["run"]
    site = rnnlm("export", "--model", run, "--format", "web", "--out", folder / "site")
    graph = rnnlm("export", "--model", run, "--int8", "--out", folder / "model.onnx")
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, PEER], check=True)
    peer = folder / "node_modules" / PEER
    peer_version = json.loads((peer / "package.json").read_text())["version"]

    lines = [line for line in (novels / "valid.txt").read_text("utf-8").split("\n") if line]
    lines = lines[:: len(lines) // TYPED_LINES]
    prompts = [line[:keys] for line in lines for keys in range(min(len(line), TYPED_KEYS))]
    typed = bench.write("prompts.json", json.dumps(prompts))

    ways = {
        "`rnnlm.mjs`": ([*NODE, "ours", folder, typed], site["files"][1:]),
        f"{PEER} {peer_version}, `--int8`": (
            [*NODE, "peer", folder, typed],
            [graph["graph"], folder / "model.spm.model", *(peer / "dist" / n for n in PEER_FILES)],
        ),
        "Python": ([*PYTHON, folder / "site" / "model.rnnlm", typed], []),
    }
    rounds = [{name: _measure(way[0]) for name, way in ways.items()} for _ in range(ROUNDS)]
    table: Table = [
        ("Runtime", "Download", "With gzip", "Loading", "Tokens a second", "Median suggestion")
    ]
    for name, (_, files) in ways.items():
        found = {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]}
        contents = [Path(file).read_bytes() for file in files]
        sizes = sum(map(len, contents)), sum(len(gzip.compress(data)) for data in contents)
        table.append(
            (
                name,
                *(f"{size / 1e6:.2f} MB" if size else "" for size in sizes),
                f"{found['loading_seconds']:.2f} s",
                f"{found['tokens_a_second']:,.0f}",
                f"{found['suggestion_ms']:.1f} ms" if "suggestion_ms" in found else "",
            )
        )
    return table


def _measure(command: list[object]) -> dict[str, float]:
    """Loading is timed from the start of the process."""
    began = time.time()
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    found = json.loads(subprocess.check_output(list(map(str, command)), env=one_thread, cwd=ROOT))
    return {"loading_seconds": found.pop("loaded_at") - began} | found


def _measure_python(model_file: str, typed: str) -> dict[str, float]:
    """The twin of `ours` in web.mjs."""
    model = rnnlm_cli.load(model_file)
    loaded_at = time.time()
    milliseconds = []
    for prompt in json.loads(Path(typed).read_text()):
        began = time.perf_counter()
        model.complete(prompt, count=3)
        milliseconds.append(1000 * (time.perf_counter() - began))
    began, tokens, seed = time.perf_counter(), 0, 0
    while tokens < 3000:
        tokens += model.sample(seed=seed)[0].tokens
        seed += 1
    return {
        "loaded_at": loaded_at,
        "tokens_a_second": tokens / (time.perf_counter() - began),
        "suggestion_ms": statistics.median(milliseconds),
    }


if __name__ == "__main__":
    print(json.dumps(_measure_python(*sys.argv[1:])))
