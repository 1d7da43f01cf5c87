"""What a model of the novels gains from an n-gram part, and what it loses when it is shrunk."""

import functools
from pathlib import Path

from benchmarks.bench import FP32, Bench, Table, Timed, as_size, rnnlm, validation

SHRUNK_SIZES = ("4MB", "1MB")
TRAINING = ("--time", "2m")


@functools.cache
def _trained(bench: Bench, *flags: str) -> Timed:
    texts = bench.corpus("novels/train.txt.gz"), "--valid", bench.corpus("novels/valid.txt")
    usual = ("--sequence", "stream", "--time", "2m", *FP32)
    return bench.train(f"novels{''.join(flags)}", *texts, *usual, *flags)


def with_ngram(bench: Bench) -> Table:
    table: Table = [("Novels, `--time 2m`", "Seconds", "Bits a character", "Size")]
    for flags in [(), ("--with-ngram",)]:
        run = _trained(bench, *flags)
        bits = f"{validation(run)['bits_per_character']:.3f}"
        name = f"`{flags[0]}`" if flags else "The network alone"
        table.append((name, f"{run.seconds:.0f}", bits, as_size(run["saved_bytes"])))
    return table


def shrinking(bench: Bench) -> Table:
    run = Path(_trained(bench)["run"])
    valid, small = bench.corpus("novels/valid.txt"), bench.folder / "small.rnnlm"
    before = rnnlm("eval", valid, "--model", run)["bits_per_character"]
    cases = {
        "The run, which finds its corpus": (run,),
        "The model file alone": (run / "model.rnnlm",),
        f"The run, with `{' '.join(TRAINING)}`": (run, *TRAINING),
    }
    table: Table = [("Source", *(f"To {size}" for size in SHRUNK_SIZES), "Seconds")]
    for name, flags in cases.items():
        changes, seconds = [], 0.0
        for size in SHRUNK_SIZES:
            shrunk = rnnlm("shrink", "--model", *flags, "--max-size", size, "--out", small)
            after = rnnlm("eval", valid, "--model", small)["bits_per_character"]
            changes.append(f"{after / before - 1:+.1%}")
            seconds = max(seconds, shrunk.seconds)
        table.append((name, *changes, f"{seconds:.0f}"))
    return table
