"""Writing in a category, and training a finished model for longer."""

import json
import re
import statistics

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, validation

SAMPLES = 500  # of each form
# The characters in a verse, and the pairs of verses.
_FORMS = {
    "five-quatrain": (5, 2), "seven-quatrain": (7, 2),
    "five-octave": (5, 4), "seven-octave": (7, 4),
}  # fmt: skip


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


def longer(bench: Bench) -> Table:
    first = bench.train("minute", bench.ptb, *FP32, "--time", "1m")
    continued = bench.train("more", "--init-from", first["run"], *FP32, "--time", "1m")
    at_once = bench.train("minutes", bench.ptb, *FP32, "--time", "2m")
    table: Table = [("PTB `line`", "Valid")]
    for name, run in [
        ("`--time 1m`", first),
        ("Then `--init-from` it, `--time 1m`", continued),
        ("`--time 2m`", at_once),
    ]:
        table.append((name, f"{validation(run)['perplexity']:.1f}"))
    return table
