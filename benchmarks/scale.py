"""What happens as the vocabulary, the corpus and the competition grow."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Table
from benchmarks.step import StepTimer
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.sources import Inputs
from rnnlm_cli.training.train import train

VOCABULARIES = (10_000, 200_000)  # each in a text of VOCABULARY_MEGABYTES
VOCABULARY_MEGABYTES = 12
CORPUS_MEGABYTES = (50, 500)  # each with CORPUS_VOCABULARY words
CORPUS_VOCABULARY = 50_000


def _zipf_text(path: Path, vocabulary: int, megabytes: float) -> Path:
    """Lines of 20 made-up words, with the frequencies of real ones. None appears only once."""
    random = np.random.default_rng(0)
    words = np.array([f"w{n}" for n in range(vocabulary)], object)
    shares = np.cumsum(1 / np.arange(1, vocabulary + 1))
    with path.open("w") as file:
        ids = random.permutation(np.arange(vocabulary).repeat(2))
        while file.tell() < megabytes * 1e6:
            file.writelines(" ".join(line) + "\n" for line in words[ids].reshape(-1, 20).tolist())
            ids = np.searchsorted(shares, random.random(4 * CORPUS_VOCABULARY) * shares[-1])
    return path


def _training_rate(text: Path, out: Path) -> float:
    given = {"tokenizer": "word", "hidden": 256, "epochs": 0.1, "device": "cpu"}
    timer = StepTimer()
    train(Inputs(corpus=[text]), Settings.of(**given), out, timer)
    return float(np.median(timer.rates()))


def growth(bench: Bench) -> Table:
    return [("Work", "Result"), *_vocabulary(bench), *_corpus(bench), *_sharing(bench)]


def _vocabulary(bench: Bench) -> Table:
    rates = []
    for size in VOCABULARIES:
        text = _zipf_text(bench.folder / "v", size, VOCABULARY_MEGABYTES)
        rates.append(_training_rate(text, bench.folder / f"v{size}"))
    work = f"The median step with {VOCABULARIES[1]:,} words against {VOCABULARIES[0]:,}"
    return [(work, f"{rates[1]:,.0f} against {rates[0]:,.0f} tokens/s")]


def _corpus(bench: Bench) -> Table:
    table: Table = []
    for megabytes in CORPUS_MEGABYTES:
        text = _zipf_text(bench.folder / "corpus", CORPUS_VOCABULARY, megabytes)
        flags = ("--tokenizer", "word", "--hidden", 64, "--epochs", 0.002)
        run = bench.train(f"c{megabytes}", text, *flags)
        text.unlink()
        seconds = Run.open(Path(run["run"])).record.preparation_seconds
        result = f"{seconds:.1f} s; {run.megabytes:.0f} MB"
        table.append((f"Preparing {megabytes} MB as `word`; the run's peak memory", result))
    return table


def _sharing(bench: Bench) -> Table:
    flags = (bench.ptb, "--sequence", "stream", "--hidden", 160, "--epochs", 1)
    alone = bench.train("alone", *flags)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            crowded = bench.train("crowded", *flags)
        finally:
            other.kill()
    return [
        (work, f"{run.seconds:.0f} s, valid {run['valid_perplexity']:.1f}")
        for work, run in [
            ("One PTB epoch at width 160", alone),
            ("The same while another program takes a core", crowded),
        ]
    ]
