"""Wall-clock time of the whole command to a perplexity, beside the baseline."""

import functools
import itertools
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.bench import FP32, Bench, Table, Timed, rnnlm, run_module, validation
from rnnlm_cli.storage.run import Run

PUBLISHED_CURVE = (217.8, 159.7, 140.7, 130.0, 123.5, 118.7)  # of the example itself
_TIMED_BATCHES = 300
_SHORTEST = 0.06  # epochs of the baseline: a hundredth of its run
_STREAM = ("--sequence", "stream")
_HEADER = ("Work", "Budget, in baseline epochs", "Seconds", "Valid")
_NAMES = itertools.count()


def baseline(bench: Bench) -> Table:
    run = run_module("benchmarks.baseline", bench.ptb)
    curve = ", ".join(f"{row['valid']:.1f}" for row in run.rows)
    return [
        ("Seconds", "Valid, after each epoch", "The example itself"),
        (f"{run['seconds']:.0f}", curve, ", ".join(map(str, PUBLISHED_CURVE))),
    ]


@functools.cache
def _epoch_seconds(bench: Bench) -> float:
    return run_module("benchmarks.baseline", bench.ptb, _TIMED_BATCHES)["seconds"] / 6


def _budget(bench: Bench, epochs: float) -> str:
    """The time of that many epochs of the baseline, rounded up to a tenth of a second."""
    return f"{math.ceil(10 * epochs * _epoch_seconds(bench)) / 10}s"


def _score(run: Timed, *arguments: object) -> float:
    return rnnlm("eval", "--model", run["run"], *arguments)["perplexity"]


@dataclass(frozen=True)
class _Result:
    """Of one or more runs with the same budget."""

    epochs: float  # the budget, in epochs of the baseline
    seconds: float  # of the longest run
    perplexities: list[float]

    def row(self, work: str, in_nats: bool = False) -> tuple[str, ...]:
        shown = [f"{math.log(p):.3f}" if in_nats else f"{p:.1f}" for p in self.perplexities]
        return work, f"{self.epochs:g}", f"{self.seconds:.1f}", ", ".join(shown)


def _measure(bench: Bench, epochs: float, repeats: int, *flags: object) -> _Result:
    flags += (*_STREAM, "--time", _budget(bench, epochs))
    runs = [bench.train(f"speed-{next(_NAMES)}", *flags) for _ in range(repeats)]
    perplexities = sorted(validation(run)["perplexity"] for run in runs)
    return _Result(epochs, max(run.seconds for run in runs), perplexities)


def time_to_perplexity(bench: Bench) -> Table:
    results = [_measure(bench, _SHORTEST, bench.repeats, bench.ptb, *FP32)]
    if not bench.quick:
        results += [_measure(bench, epochs, 1, bench.ptb, *FP32) for epochs in (0.24, 0.75)]
        unit = _epoch_seconds(bench)
        theirs = [(unit * epoch, valid) for epoch, valid in enumerate(PUBLISHED_CURVE, 1)]
        ours = [(result.seconds, statistics.median(result.perplexities)) for result in results]
        _plot(theirs, ours, bench.docs / "images" / "speed.png")
    table: Table = [_HEADER, *(result.row("PTB `stream`") for result in results)]
    if bench.corpora and not bench.quick:
        training, valid = bench.shakespeare()
        flags = (training, "--valid", valid, "--tokenizer", "char", *FP32)
        result = _measure(bench, 0.25, 1, *flags)
        table.append(result.row("Tiny Shakespeare, `char`, in nats", in_nats=True))
    return table


def with_more_time(bench: Bench) -> Table:
    text = bench.corpus("novels/train.txt.gz"), "--valid", bench.corpus("novels/valid.txt")
    table: Table = [("Novels, `--time`", "Seconds", "Width", "Epochs", "Bits a character")]
    for time in ("30s", "1m", "2m", "4m", "8m"):
        run = bench.train(f"more-{time}", *text, *FP32, "--time", time)
        width = Run.open(Path(run["run"])).settings().hidden
        bits = validation(run)["bits_per_character"]
        table.append(
            (time, f"{run.seconds:.1f}", str(width), f"{run['epochs']:.2f}", f"{bits:.3f}")
        )
    return table


def long_run(bench: Bench) -> Table:
    run = bench.train("long", bench.ptb, *_STREAM, *FP32, "--time", _budget(bench, 8))
    results = _score(run, bench.ptb / "valid.txt"), _score(run), _score(run, "--cache")
    return [
        ("Seconds", "Valid", "Test", "Test with `--cache`"),
        (f"{run.seconds:.0f}", *(f"{result:.1f}" for result in results)),
    ]


def _plot(baseline: list[tuple[float, float]], ours: list[tuple[float, float]], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*baseline, strict=True), "o-", color="#777777", label="baseline, by epoch")
    axes.plot(*zip(*ours, strict=True), "o-", color="#0072b2", label="rnnlm, a run for each --time")
    axes.axhline(baseline[-1][1], color="#777777", linestyle=":")
    axes.set(xscale="log", xlabel="seconds", ylabel="validation perplexity", title="Penn Treebank")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
