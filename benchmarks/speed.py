"""Wall-clock time of the whole command to a perplexity, beside the baseline."""

import math

from matplotlib.figure import Figure

from benchmarks.bench import DOCS, Bench, Table, Timed, rnnlm, run_module

PUBLISHED_CURVE = (217.8, 159.7, 140.7, 130.0, 123.5, 118.7)  # of the example itself
_QUICK_BATCHES = 300


def time_to_perplexity(bench: Bench) -> Table:
    baseline = run_module("benchmarks.baseline", bench.ptb, *[_QUICK_BATCHES] * bench.quick)
    unit = baseline["seconds"] / 6
    result = f"time extrapolated from {_QUICK_BATCHES} batches"
    if not bench.quick:
        result = "valid " + ", ".join(f"{row['valid']:.1f}" for row in baseline.rows)
    table: Table = [
        ("Work", "Budget, in baseline epochs", "Seconds", "Result", "Target"),
        ("Baseline", "6", f"{6 * unit:.0f}", result, ", ".join(map(str, PUBLISHED_CURVE))),
    ]

    def train(name: str, epochs: float, *arguments: object) -> Timed:
        return bench.train(name, *arguments, "--time", f"{epochs * unit:.1f}s")

    def add(work: str, epochs: float, run: Timed, result: str, target: str) -> None:
        table.append((work, f"{epochs:g}", f"{run.seconds:.1f}", result, target))

    def score(run: Timed, *arguments: object) -> float:
        return rnnlm("eval", "--model", run["run"], *arguments)["perplexity"]

    curve = []
    for epochs in (6 / 25, *[1 / 10, 3 / 4, 8] * (not bench.quick)):
        run = train(f"stream-{epochs:g}", epochs, bench.ptb, "--sequence", "stream")
        curve.append((run.seconds, valid := score(run, bench.ptb / "valid.txt")))
        result = f"valid {valid:.1f}, test {score(run):.1f}"
        if epochs == 8:
            result += f"; test {score(run, '--cache'):.1f} with `--cache`"
        target = {6 / 25: "valid ≤ 118.7", 8: "test ≤ 80; ≤ 71"}.get(epochs, "")
        add("PTB `stream`", epochs, run, result, target)
    table[2:] = sorted(table[2:], key=lambda row: float(row[1]))
    run = train("line", 1 / 5, bench.ptb, "--sequence", "line")
    add("PTB `line`", 1 / 5, run, f"test {score(run):.1f}", "test ≤ 125")
    if bench.quick:
        return table

    _plot([(row["seconds"], row["valid"]) for row in baseline.rows], sorted(curve))
    if bench.shakespeare:
        text, parts = bench.shakespeare.read_text(), [bench.folder / n for n in ("a.txt", "b.txt")]
        parts[0].write_text(text[: int(0.9 * len(text))])  # nanoGPT's split
        parts[1].write_text(text[int(0.9 * len(text)) :])
        flags = ("--valid", parts[1], "--tokenizer", "char", "--sequence", "stream")
        run = train("shakespeare", 2, parts[0], *flags)
        result = f"{math.log(score(run, parts[1])):.3f} nats a character"
        add("Tiny Shakespeare, `char`", 2, run, result, "≤ 1.47")
    return table


def _plot(baseline: list[tuple[float, float]], ours: list[tuple[float, float]]) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*baseline, strict=True), "o-", color="#777777", label="baseline, by epoch")
    axes.plot(*zip(*ours, strict=True), "o-", color="#0072b2", label="rnnlm, a run for each --time")
    axes.axhline(baseline[-1][1], color="#777777", linestyle=":")
    axes.set(xscale="log", xlabel="seconds", ylabel="validation perplexity", title="Penn Treebank")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)
