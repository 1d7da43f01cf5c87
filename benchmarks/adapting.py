"""Writing in a category, and training a finished model for longer."""

import json
import re
from pathlib import Path

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, rnnlm

_SAMPLES = 500  # of each form
_FORMS = {
    "five-quatrain": (5, 2), "seven-quatrain": (7, 2),
    "five-octave": (5, 4), "seven-octave": (7, 4),
}  # fmt: skip


def _form(poem: str) -> str | None:
    """Every verse must have the right length and the right mark after it."""
    verses = {
        f: f"([^，。]{{{n}}}，[^，。]{{{n}}}。){{{pairs}}}" for f, (n, pairs) in _FORMS.items()
    }
    return next((form for form, pattern in verses.items() if re.fullmatch(pattern, poem)), None)


def labels(bench: Bench) -> Table:
    by_length = {2 * (n + 1) * pairs: form for form, (n, pairs) in _FORMS.items()}
    poems = bench.corpus("zh/tang_poems.txt").read_text("utf-8").split()
    records = ({"text": poem, "form": by_length[len(poem)]} for poem in poems)
    (corpus := bench.folder / "poems.jsonl").write_text("\n".join(map(json.dumps, records)))
    model = rnnlm_cli.load(
        bench.train("forms", corpus, "--label", "form", *FP32, "--time", "2m")["run"]
    )
    right = [
        sum(_form(s.text) == form for s in model.sample(count=_SAMPLES, seed=0, label=form))
        for form in _FORMS
    ]
    shares = [*(n / _SAMPLES for n in right), sum(right) / _SAMPLES / len(right)]
    return [
        ("Tang poems", *_FORMS, "All", "Target"),
        ("Samples in that form", *(f"{share:.1%}" for share in shares), "≥ 95%"),
    ]


def longer(bench: Bench) -> Table:
    first = bench.train("minute", bench.ptb, *FP32, "--time", "1m")
    runs = {
        "`--time 1m`": first,
        "Then `--init-from` it, `--time 1m`": bench.train(
            "more", "--init-from", first["run"], *FP32, "--time", "1m"
        ),
        "`--time 2m`": bench.train("minutes", bench.ptb, *FP32, "--time", "2m"),
    }
    found = [
        rnnlm("eval", Path(run["run"], "valid.txt"), "--model", run["run"])["perplexity"]
        for run in runs.values()
    ]
    targets = "", f"≤ {1.05 * found[-1]:.1f}, which is 5% over the next row", ""
    rows = zip(runs, (f"{perplexity:.1f}" for perplexity in found), targets, strict=True)
    return [("PTB `line`", "Valid", "Target"), *rows]
