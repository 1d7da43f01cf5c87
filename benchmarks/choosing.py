"""`choose` on pinyin and on capitals, with the recipes of docs/choosing.md."""

import contextlib
import gzip
import re
from pathlib import Path

from benchmarks.bench import DOCS, FP32, Bench, Table, rnnlm, run_module
from rnnlm_cli.recognition.error_rates import exact_errors

_MOST_KEYS = 10_000
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
# A section of the manual, its text, the time to learn it, and the map that its recipe writes.
_TASKS = {
    "Pinyin": ("zh/three_kingdoms.utf8.txt", "2m", "pinyin.map"),
    "Capitals": ("novels/train.txt.gz", "3m", "capitals.map"),
}


def recipe(section: str) -> str:
    page = (DOCS / "choosing.md").read_text("utf-8")
    found = re.search(f"## {section}\n.*?```python\n(.*?)```", page, re.DOTALL)
    assert found
    return found[1]


def beside_a_trigram(bench: Bench) -> Table:
    table: Table = [("Task", "Keys", "Model", "Errors", "Milliseconds a key")]
    for task, (name, time, map_name) in _TASKS.items():
        folder = bench.folder / task
        (folder / "runs").mkdir(parents=True, exist_ok=True)
        source = bench.corpus(name)
        text = folder / "text.txt"
        data = source.read_bytes()
        text.write_bytes(gzip.decompress(data) if source.suffix == ".gz" else data)
        run = folder / "runs" / "text"
        rnnlm("train", text, *FP32, "--time", time, "--resume", "--out", run)
        with contextlib.chdir(folder):
            exec(recipe(task), {})

        keys = (folder / "keys.txt").read_text("utf-8").split("\n")[:-1]
        right = (folder / "right.txt").read_text("utf-8").split("\n")[:-1]
        step = 1 + sum(len(line.split()) for line in keys) // _MOST_KEYS
        keys, right = keys[::step], right[::step]
        key_count = sum(len(line.split()) for line in keys)
        typed = bench.write("keys.txt", "\n".join(keys))

        models = {"A trigram": _trigram(text, run), f"`--time {time}`": run}
        for label, model in models.items():
            command = ("choose", typed, "--map", folder / map_name, "--model", model, "--json")
            chosen = run_module("rnnlm_cli", *command, env=_ONE_THREAD)
            errors, total, _ = exact_errors([row["text"] for row in chosen.rows], right)
            milliseconds = 1000 * chosen.seconds / key_count
            table.append(
                (task, f"{key_count:,}", label, f"{errors / total:.2%}", f"{milliseconds:.1f}")
            )
    return table


def _trigram(text: Path, run: Path) -> Path:
    out = run.with_name("trigram")
    if not out.exists():
        rnnlm("ngram", text, "--tokenizer", run, "--out", out)
    assert (out / "test.txt").read_bytes() == (run / "test.txt").read_bytes()
    return out
