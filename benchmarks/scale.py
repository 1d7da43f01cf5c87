"""What happens as the vocabulary, the corpus, the competition and the team grow."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Table
from rnnlm_cli.events import Watcher
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.request import Request
from rnnlm_cli.training.train import train


def _zipf_text(path: Path, vocabulary: int, megabytes: int) -> Path:
    """Lines of 20 made-up words, with the frequencies of real ones. Every word stands twice."""
    random, words = np.random.default_rng(0), np.array([f"w{n}" for n in range(vocabulary)], object)
    shares = np.cumsum(1 / np.arange(1, vocabulary + 1))
    with path.open("w") as file:
        ids = random.permutation(np.arange(vocabulary).repeat(2))
        while file.tell() < megabytes * 1e6:
            file.writelines(" ".join(line) + "\n" for line in words[ids].reshape(-1, 20).tolist())
            ids = np.searchsorted(shares, random.random(200_000) * shares[-1])
    return path


class _Stopwatch(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[float, int]] = []

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        self.steps.append((time.perf_counter(), tokens))


def _training_rate(text: Path, out: Path) -> float:
    """Tokens a second in the median step, which leaves out validating and saving."""
    given = {"tokenizer": "word", "hidden": 256, "epochs": 0.1, "device": "cpu"}
    train(Request(corpus=[text], out=out, given=given), stopwatch := _Stopwatch())
    times, tokens = np.array(stopwatch.steps).T
    return float(np.median(tokens[1:] / np.diff(times)))


def growth(bench: Bench) -> Table:
    return [("Work", "Result", "Target"), *_vocabulary(bench), *_corpus(bench), *_sharing(bench)]


def _vocabulary(bench: Bench) -> Table:
    small, large = (
        _training_rate(_zipf_text(bench.folder / "v", size, 12), bench.folder / f"v{size}")
        for size in (10_000, 200_000)
    )
    result = f"{large:,.0f} against {small:,.0f} tokens/s: {small / large:.2f} ×"
    return [("The median step with 200,000 words against 10,000", result, "≤ 1.5 ×")]


def _corpus(bench: Bench) -> Table:
    table: Table = []
    for megabytes in (50, 500):
        text = _zipf_text(bench.folder / "corpus", 50_000, megabytes)
        with text.open("rb") as file:
            words = 20 * sum(1 for _ in file)
        flags = ("--tokenizer", "word", "--hidden", 64, "--epochs", 0.002)
        run = bench.train(f"c{megabytes}", text, *flags)
        text.unlink()
        seconds = Run.open(Path(run["run"])).record.preparation_seconds
        result = f"{seconds:.1f} s, {words / seconds / 1e6:.1f} M words/s; {run.megabytes:.0f} MB"
        target = "≥ 2 M; under 400 MB more" * bool(table)
        table.append((f"Preparing {megabytes} MB as `word`; the run's peak memory", result, target))
    return table


def _sharing(bench: Bench) -> Table:
    flags = (bench.ptb, "--sequence", "stream", "--hidden", 160, "--epochs", 1)
    alone, team = bench.train("alone", *flags), bench.train("team", *flags, "--workers", 2)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            crowded = bench.train("crowded", *flags)
        finally:
            other.kill()
    return [
        (work, f"{run.seconds:.0f} s, valid {run['valid_perplexity']:.1f}", target)
        for work, run, target in [
            ("One PTB epoch at width 160", alone, ""),
            ("The same while another program takes a core", crowded, ""),
            ("The same with `--workers 2`", team, "within 2%"),
        ]
    ]
