"""Earnings-call lines hidden among LibriTTS lines: who finds them, and what that is worth."""

import random
import time
from pathlib import Path

import numpy as np

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, rnnlm, run_module

_TRAINING = ("--time", "20s", *FP32)


def hidden_lines(bench: Bench) -> Table:
    chance = random.Random(0)
    calls, books = (
        bench.corpus(name).read_text("utf-8").splitlines()
        for name in ("ctc/lm_train.earnings.txt", "asr/lm_train.libritts.txt")
    )
    chance.shuffle(calls)
    count = len(books) // 9
    hidden, mine = calls[:count], calls[count:]
    pool = chance.sample(hidden + books, count + len(books))
    pool_file, like = (
        bench.write("pool.txt", "\n".join(pool)),
        bench.write("like.txt", "\n".join(mine)),
    )
    said = bench.corpus("ctc/earnings.ref.txt").read_text("utf-8").splitlines()
    valid = bench.write("said.txt", "\n".join(line.split(" ", 1)[1] for line in said))

    out = bench.folder / "kept.txt"
    timed = run_module(
        "rnnlm_cli", "select", pool_file, "--like", like, "--keep", count, "--out", out, "--json"
    )
    selected = out.read_text("utf-8").splitlines()
    words = sum(len(line.split()) for line in selected)
    as_many_words = np.cumsum([len(line.split()) for line in pool]).searchsorted(words)
    ways = {
        "A random part, with as many words": (pool[:as_many_words], 0.0),
        "`rnnlm select`": (selected, timed.seconds),
    } | _with_networks(bench, like, pool, count)

    table: Table = [("Selection", "Seconds", "Earnings lines", "Bits a character")]
    wanted = set(hidden)
    for number, (name, (lines, seconds)) in enumerate(ways.items()):
        text = bench.write("selection.txt", "\n".join(lines))
        run = bench.train(f"selection{number}", text, *_TRAINING)["run"]
        bits = rnnlm("eval", valid, "--model", run)["bits_per_character"]
        share = sum(line in wanted for line in lines) / len(lines)
        table.append((name, f"{seconds:.0f}" if seconds else "", f"{share:.1%}", f"{bits:.3f}"))
    return table


def _with_networks(
    bench: Bench, like: Path, pool: list[str], count: int
) -> dict[str, tuple[list[str], float]]:
    """Two networks of the pool, so that each can judge the lines that the other has learnt."""
    began = time.perf_counter()
    size = len(like.read_text("utf-8").splitlines())
    samples = [bench.write(f"sample{n}.txt", "\n".join(pool[n : 2 * size : 2])) for n in (0, 1)]
    tokens = rnnlm("ngram", like, samples[0], "--out", bench.folder / "tokens")["run"]

    def log10_probs(text: Path, lines: list[str]) -> np.ndarray:
        run = bench.train(text.stem, text, "--tokenizer", tokens, *_TRAINING)["run"]
        return np.array(rnnlm_cli.load(run).score_batch(lines))

    as_mine = log10_probs(like, pool)
    one_seconds = time.perf_counter() - began
    as_usual = np.zeros(len(pool))
    for half in (0, 1):
        as_usual[half::2] = log10_probs(samples[1 - half], pool[half::2])
    lengths = np.array([len(found) + 1 for found in map(rnnlm_cli.load(tokens).tokenize, pool)])

    def best(scores: np.ndarray) -> list[str]:
        return [pool[index] for index in np.sort(np.argsort(-scores)[:count])]

    return {
        "The same with three networks": (
            best((as_mine - as_usual) / (lengths + 5)),
            time.perf_counter() - began,
        ),
        "The lowest perplexity under one network": (best(as_mine / lengths), one_seconds),
    }
