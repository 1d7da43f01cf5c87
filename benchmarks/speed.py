"""Wall-clock time of the whole command to a perplexity, beside the baseline."""

import functools
import itertools
import math
import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.bench import DOCS, FP32, Bench, Table, Timed, rnnlm, run_module

PUBLISHED_CURVE = (217.8, 159.7, 140.7, 130.0, 123.5, 118.7)  # of the example itself
_TIMED_BATCHES = 300
_STREAM = ("--sequence", "stream")
_HEADER = ("Work", "Budget, in baseline epochs", "Seconds", "Valid", "Target")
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


def _score(run: Timed, *arguments: object) -> float:
    return rnnlm("eval", "--model", run["run"], *arguments)["perplexity"]


def _add_row(
    bench: Bench, table: Table, work: str, epochs: float, target: str, *flags: object, repeats: int
) -> tuple[float, float]:
    """Returns the longest time and the median perplexity."""
    flags += ("--time", f"{epochs * _epoch_seconds(bench):.1f}s")
    runs = [bench.train(f"speed-{next(_NAMES)}", *flags) for _ in range(repeats)]
    found = sorted(_score(run, Path(run["run"], "valid.txt")) for run in runs)
    shown = (f"{math.log(p):.3f}" if "nats" in target else f"{p:.1f}" for p in found)
    seconds = max(run.seconds for run in runs)
    table.append((work, f"{epochs:g}", f"{seconds:.1f}", ", ".join(shown), target))
    return seconds, statistics.median(found)


def time_to_perplexity(bench: Bench) -> Table:
    table: Table = [_HEADER]
    add, ptb = functools.partial(_add_row, bench, table), (bench.ptb, *_STREAM, *FP32)
    curve = [add("PTB `stream`", 6 / 50, "≤ 118.7", *ptb, repeats=bench.repeats)]
    if bench.quick:
        return table
    curve += [add("PTB `stream`", epochs, "", *ptb, repeats=1) for epochs in (6 / 25, 3 / 4)]
    unit = _epoch_seconds(bench)
    _plot([(unit * n, valid) for n, valid in enumerate(PUBLISHED_CURVE, 1)], curve)
    if bench.corpora:
        training, valid = bench.shakespeare()
        flags = (training, "--valid", valid, "--tokenizer", "char", *_STREAM, *FP32)
        add("Tiny Shakespeare, `char`", 1 / 4, "≤ 1.47 nats", *flags, repeats=bench.repeats)
    return table


def with_bf16(bench: Bench) -> Table:
    table: Table = [_HEADER]
    for precision, target in [("fp32", "≤ 118.7"), ("bf16", "")]:
        work, flags = f"PTB `stream`, {precision}", (*_STREAM, "--precision", precision)
        _add_row(bench, table, work, 6 / 50, target, bench.ptb, *flags, repeats=bench.repeats)
    return table


def long_run(bench: Bench) -> Table:
    seconds = 8 * _epoch_seconds(bench)
    run = bench.train("long", bench.ptb, *_STREAM, *FP32, "--time", f"{seconds:.0f}s")
    results = _score(run, bench.ptb / "valid.txt"), _score(run), _score(run, "--cache")
    return [
        ("PTB `stream`, 8 baseline epochs", "Seconds", "Valid", "Test", "Test with `--cache`"),
        ("Result", f"{run.seconds:.0f}", *(f"{result:.1f}" for result in results)),
        ("Target", "", "", "≤ 72", "≤ 64"),
    ]


def _plot(baseline: list[tuple[float, float]], ours: list[tuple[float, float]]) -> None:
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
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)
