"""Suggesting words, and writing poems in the form that a label names."""

import json
import re
import statistics

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, rnnlm, run_module

TYPED_CHARACTERS = 8000
SAMPLES = 500  # of each form
# The characters in a verse, and the pairs of verses.
_FORMS = {
    "five-quatrain": (5, 2), "seven-quatrain": (7, 2),
    "five-octave": (5, 4), "seven-octave": (7, 4),
}  # fmt: skip


def keyboard(bench: Bench) -> Table:
    text = bench.corpus("novels")
    lines = (text / "valid.txt").read_text("utf-8").splitlines(keepends=True)
    step = max(1, round(sum(map(len, lines)) / TYPED_CHARACTERS))
    typed = bench.write("typed.txt", "".join(lines[::step]))
    runs = {
        "A word trigram": rnnlm(
            "ngram", text, "--tokenizer", "word", "--order", 3, "--out", bench.folder / "trigram"
        ),
        "`--time 2m`": bench.train("keyboard", text, *FP32, "--time", "2m"),
    }
    table: Table = [("Model", "Words typed", "Keystrokes saved", "Median time")]
    for name, run in runs.items():
        flags = ("--model", run["run"], "--simulate", typed, "--count", 3, "--json")
        found = run_module("rnnlm_cli", "complete", *flags, env={"OPENBLAS_NUM_THREADS": "1"})
        figures = f"{found['keystroke_savings']:.1f}%", f"{found['median_milliseconds']:.1f} ms"
        table.append((name, f"{found['words']:,}", *figures))
    return table


def _form(poem: str) -> str | None:
    """Every verse must have the right length and the right mark after it."""
    for form, (length, pairs) in _FORMS.items():
        verse = f"[^，。]{{{length}}}"
        if re.fullmatch(f"({verse}，{verse}。){{{pairs}}}", poem):
            return form
    return None


def labels(bench: Bench) -> Table:
    by_length = {2 * (length + 1) * pairs: form for form, (length, pairs) in _FORMS.items()}
    poems = bench.corpus("zh/tang_poems.txt").read_text("utf-8").split()
    records = [json.dumps({"text": poem, "form": by_length[len(poem)]}) for poem in poems]
    corpus = bench.write("poems.jsonl", "\n".join(records))
    run = bench.train("forms", corpus, "--label", "form", *FP32, "--time", "2m")
    model = rnnlm_cli.load(run["run"])
    shares = []
    for form in _FORMS:
        samples = model.sample(count=SAMPLES, seed=0, label=form)
        shares.append(sum(_form(sample.text) == form for sample in samples) / SAMPLES)
    shares.append(statistics.mean(shares))
    return [
        ("Tang poems", *_FORMS, "All"),
        ("Samples in that form", *(f"{share:.1%}" for share in shares)),
    ]
