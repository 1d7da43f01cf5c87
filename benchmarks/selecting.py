"""How many hidden earnings-call lines `select` finds, and what that is worth."""

import random

import numpy as np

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
    }

    table: Table = [("Selection", "Seconds", "Earnings lines", "Bits a character")]
    wanted = set(hidden)
    for number, (name, (lines, seconds)) in enumerate(ways.items()):
        text = bench.write("selection.txt", "\n".join(lines))
        run = bench.train(f"selection{number}", text, *_TRAINING)["run"]
        bits = rnnlm("eval", valid, "--model", run)["bits_per_character"]
        share = sum(line in wanted for line in lines) / len(lines)
        table.append((name, f"{seconds:.0f}" if seconds else "", f"{share:.1%}", f"{bits:.3f}"))
    return table
