"""rnnlm beside a 5-gram and a small transformer, on the same tokens and in the same time."""

import math
from pathlib import Path

import numpy as np

from benchmarks.bench import FP32, Bench, Table, rnnlm, run_module, validation
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.sequences import read_texts

# The transformer's flags for each budget, in minutes. See docs/performance.md for their tuning.
_NOVELS = {
    1: "--width 96 --layers 1 --lr 0.03 --adam-lr 0.015 --decay 0.1",
    5: "--width 96 --layers 3 --lr 0.02 --adam-lr 0.01 --decay 0.03 --context 128",
    15: "--width 128 --layers 4 --lr 0.015 --adam-lr 0.008 --decay 0.02 --context 128",
}
_SHAKESPEARE = {
    1: "--width 96 --layers 2 --lr 0.03 --adam-lr 0.02 --decay 0.05",
    5: "--width 96 --layers 4 --lr 0.02 --adam-lr 0.015 --decay 0.06 --context 128",
    15: "--width 96 --layers 6 --lr 0.015 --adam-lr 0.01 --decay 0.06 --dropout 0.05 --context 128",
}


def with_ngram(bench: Bench) -> Table:
    table: Table = [("Novels, 27 MB", "Seconds", "Bits a character", "Size")]
    for index, flags in enumerate(["--time 2m", "--time 2m --with-ngram"]):
        run = bench.train(f"mixed-{index}", bench.corpus("novels"), *FP32, *flags.split())
        bits = validation(run)["bits_per_character"]
        size = f"{run['saved_bytes'] / 1e6:.0f} MB"
        table.append((f"`{flags}`", f"{run.seconds:.0f}", f"{bits:.3f}", size))
    return table


def on_novels(bench: Bench) -> Table:
    texts = bench.corpus("novels/train.txt.gz"), bench.corpus("novels/valid.txt")
    return _compare(bench, "Novels", *texts, "bpe", _NOVELS)


def on_shakespeare(bench: Bench) -> Table:
    return _compare(bench, "Shakespeare", *bench.shakespeare(), "char", _SHAKESPEARE)


def _compare(
    bench: Bench, name: str, training: Path, valid: Path, tokenizer: str, budgets: dict[int, str]
) -> Table:
    flags = (training, "--valid", valid, "--sequence", "stream", "--tokenizer", tokenizer)
    five = rnnlm("ngram", *flags, "--order", 5, "--out", bench.folder / f"{name}-5-gram")
    counted = rnnlm("eval", valid, "--model", five["run"])
    bits_per_nat = counted["bits_per_character"] / math.log(counted["perplexity"])
    tokens = Run.open(Path(five["run"])).tokenizer()

    def encoded(path: Path) -> np.ndarray:
        blocks = read_texts([path], Reading(), "stream")
        return np.concatenate([tokens.encode(block).ids for block in blocks])

    ids = bench.folder / f"{name}.npz"
    valid_ids = np.append(tokens.eos, encoded(valid))
    np.savez(ids, train=encoded(training), valid=valid_ids, vocab_size=len(tokens))

    def cell(bits: float, size_bytes: int) -> str:
        return f"{bits:.3f} ({size_bytes / 1e6:.1f} MB)"

    table: Table = [(name, "5-gram", "Transformer", "`rnnlm`")]
    for minutes, shape in budgets.items():
        ours = bench.train(f"{name}-{minutes}", *flags, *FP32, "--time", f"{minutes}m")
        if Run.open(Path(ours["run"])).tokenizer().as_dict() != tokens.as_dict():
            raise SystemExit("The models have different tokens.")
        bits = rnnlm("eval", valid, "--model", ours["run"])["bits_per_character"]
        rival = run_module("benchmarks.transformer", ids, "--seconds", 60 * minutes, *shape.split())
        table.append(
            (
                f"{minutes} min",
                cell(counted["bits_per_character"], five["saved_bytes"]),
                cell(rival["loss_nats"] * bits_per_nat, rival["saved_bytes"]),
                cell(bits, ours["saved_bytes"]),
            )
        )
        if bench.quick:
            break
    return table
