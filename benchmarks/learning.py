"""What each technique buys, by leaving it out; the cells side by side; and BPTT both ways."""

from pathlib import Path

from benchmarks.bench import CONFIGS, FP32, Bench, Table, rnnlm
from rnnlm_cli.storage.run import Run

WINDOWS = (16, 32, 64, 128)  # the steps of the batches that `backprop` times


def techniques(bench: Bench) -> Table:
    """At equal tokens, so that the perplexities do not depend on the machine's speed."""
    table: Table = [("PTB `stream`, one epoch, width 96", "Seconds", "Size", "Valid")]
    usual = ("--sequence", "stream", "--epochs", 1, "--hidden", 96, *FP32)
    cases = {
        "Everything": (),
        "No lookup tables": ("--lookup-rows", 0, "--direct-path", "on"),
        "No direct path": ("--direct-path", "off"),
        "A random first embedding": ("--embedding-start", "random"),
        "No shared updates": ("--spelling-pace", 0),
        "The exact softmax": ("--softmax", "exact"),
        "Halving instead of linear decay": ("--schedule", "halving"),
        "AdamW instead of Muon, and no tables": ("--optimizer", "adamw", "--lr", 0.01),
        "`--textbook`": ("--textbook",),
        "Lookup rows of 16 numbers": ("--lookup-width", 16),
        "`--max-size 1MB`": ("--max-size", "1MB"),
    }
    for index, (name, flags) in enumerate(cases.items()):
        run = bench.train(f"t{index}", bench.ptb, *usual, *flags)
        valid = rnnlm("eval", bench.ptb / "valid.txt", "--model", run["run"])["perplexity"]
        size = f"{run['saved_bytes'] / 1e6:.1f} MB"
        table.append((name, f"{run.seconds:.0f}", size, f"{valid:.1f}"))
    return table


def compared(bench: Bench) -> Table:
    text = bench.corpus("books/tinyshakespeare.txt")
    folder = bench.folder / "cells"
    comparison = rnnlm("compare", text, "--tokenizer", "char", *FP32, "--out", folder)
    table: Table = [
        ("Shakespeare, by characters", "Perplexity", "Parameters", "Tokens", "Seconds", "Reach")
    ]
    for row in comparison.rows:
        reach = ""
        if row["name"] != "trigram":
            flow = rnnlm("gradients", "--model", folder / row["name"])
            reach = f"{flow['one_percent_distance'] or 'over 49'} steps"
        counts = (f"{row[key]:,.0f}" for key in ("parameters", "tokens_trained", "seconds"))
        table.append((f"`{row['name']}`", f"{row['valid_perplexity']:.2f}", *counts, reach))
    return [*table, ("The whole command", "", "", "", f"{comparison.seconds:.0f}", "")]


def backprop(bench: Bench) -> Table:
    opening = (bench.ptb / "train.txt").read_text()[:100_000]
    text = bench.write("opening.txt", opening)
    valid = bench.write("few.txt", "the end\n")

    def milliseconds(method: str, steps: int) -> float:
        flags = ("--config", CONFIGS / "elman-sgd.toml", "--tokenizer", "char", "--batch-size", 16)
        flags += ("--bptt", steps, "--backprop", method, "--valid", valid)
        batches = 20 if method == "per-step" else 200
        epochs = batches * 16 * steps / len(opening)
        run = bench.train(f"{method}-{steps}", text, *flags, "--epochs", epochs)
        first, *_, last = Run.open(Path(run["run"])).metrics()
        return 1000 * (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])

    table: Table = [("Steps", "`whole`, ms a batch", "`per-step`, ms a batch", "Ratio")]
    for steps in WINDOWS:
        whole = milliseconds("whole", steps)
        per_step = milliseconds("per-step", steps)
        table.append((str(steps), f"{whole:.1f}", f"{per_step:.0f}", f"{per_step / whole:.0f}"))
    return table
