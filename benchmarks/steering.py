"""Suggesting words, and sampling under a pattern."""

import re

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, rnnlm, run_module
from benchmarks.inference import Work, median_rates

_TYPED_CHARACTERS = 8000
ACROSTIC = "春.{4}，江.{4}。花.{4}，月.{4}。"


def keyboard(bench: Bench) -> Table:
    text = bench.corpus("novels")
    lines = (text / "valid.txt").read_text("utf-8").splitlines(keepends=True)
    step = round(sum(map(len, lines)) / _TYPED_CHARACTERS)
    (typed := bench.folder / "typed.txt").write_text("".join(lines[::step]), "utf-8")
    runs = {
        "A word trigram": rnnlm(
            "ngram", text, "--tokenizer", "word", "--order", 3, "--out", bench.folder / "trigram"
        ),
        "`--time 2m`": bench.train("keyboard", text, *FP32, "--time", "2m"),
    }
    table: Table = [("Model", "Words typed", "Keystrokes saved", "Median time", "Target")]
    for name, run in runs.items():
        flags = ("--model", run["run"], "--simulate", typed, "--count", 3, "--json")
        found = run_module("rnnlm_cli", "complete", *flags, env={"OPENBLAS_NUM_THREADS": "1"})
        figures = f"{found['keystroke_savings']:.1f}%", f"{found['median_milliseconds']:.1f} ms"
        target = "more than the trigram; ≤ 10 ms" * (len(table) > 1)
        table.append((name, f"{found['words']:,}", *figures, target))
    return table


def acrostic(bench: Bench) -> Table:
    run = bench.train("poems", bench.corpus("zh/tang_poems.txt"), *FP32, "--time", "30s")
    model = rnnlm_cli.load(run["run"])

    def sampling(**options: str) -> Work:
        return lambda: sum(
            s.tokens for s in model.sample(count=100, max_tokens=25, seed=0, **options)
        )

    free, steered = median_rates(sampling(), sampling(pattern=ACROSTIC))
    samples = model.sample(count=100, seed=0, pattern=ACROSTIC)
    matches = sum(bool(re.fullmatch(ACROSTIC, sample.text)) for sample in samples)
    return [
        ("Tang poems", "Matches", "Tokens a second", "Over free sampling"),
        ("Result", f"{matches} of 100", f"{steered:,.0f}", f"{steered / free:.0%}"),
        ("Target", "100 of 100", "", "≥ 50%"),
    ]
