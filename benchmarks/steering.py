"""Suggesting words, and sampling under a pattern."""

import re

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, rnnlm, run_module
from benchmarks.inference import median_rates, sampling

TYPED_CHARACTERS = 8000
SAMPLES = 100
ACROSTIC = "春.{4}，江.{4}。花.{4}，月.{4}。"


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


def acrostic(bench: Bench) -> Table:
    run = bench.train("poems", bench.corpus("zh/tang_poems.txt"), *FP32, "--time", "30s")
    model = rnnlm_cli.load(run["run"])
    options = {"count": SAMPLES, "max_tokens": 25}
    free, steered = median_rates(
        sampling(model, **options), sampling(model, pattern=ACROSTIC, **options)
    )
    samples = model.sample(count=SAMPLES, seed=0, pattern=ACROSTIC)
    matches = [sample for sample in samples if re.fullmatch(ACROSTIC, sample.text)]
    return [
        ("Matches", "Tokens a second", "Speed against free sampling"),
        (f"{len(matches)} of {SAMPLES}", f"{steered:,.0f}", f"{steered / free:.0%}"),
    ]
