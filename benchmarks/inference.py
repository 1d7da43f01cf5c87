"""How fast a trained model scores and samples, once it is loaded."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import rnnlm_cli
from benchmarks.bench import CONFIGS, Bench, Table, rnnlm
from rnnlm_cli.system import usable_cores

Work = Callable[[], float]  # returns how much it did
PAUSE_SECONDS = 0.2  # before each measurement, so that the threads of the last one fall asleep
TOKENS = 200  # in a sample; the other amounts of work are multiples of it
_WIDTH = 256  # as in ptb-inference.toml


def median_rates(*works: Work, turns: int = 5) -> list[float]:
    """The works take turns, so that all meet the same machine. The first turn is a warm-up."""
    rates: list[list[float]] = [[] for _ in works]
    for _ in range(1 + turns):
        for work, found in zip(works, rates, strict=True):
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            found.append(work() / (time.perf_counter() - began))
    return [statistics.median(found[1:]) for found in rates]


def sampling(model: rnnlm_cli.Model, times: int = 1, **options: object) -> Work:
    def work() -> float:
        batches = [model.sample(seed=seed, **options) for seed in range(times)]
        return sum(sample.tokens for batch in batches for sample in batch)

    return work


def _scoring(model: rnnlm_cli.Model, text: Path) -> Work:
    return lambda: model.evaluate(text).tokens


def with_tables(bench: Bench) -> Table:
    shakespeare, _ = bench.shakespeare()
    table: Table = [("Model", "`sample`", "`sample --count 64`", "`eval`")]
    for name, flags in {
        "PTB words, width 160": (bench.ptb, "--hidden", 160, "--epochs", 0.3),
        "Shakespeare characters, width 128": (
            shakespeare, "--tokenizer", "char", "--hidden", 128, "--epochs", 0.5,
        ),
    }.items():  # fmt: skip
        run = bench.train(name, *flags, "--sequence", "stream")["run"]
        text = bench.write("scored.txt", Path(run, "valid.txt").read_text("utf-8")[:80_000])
        model = rnnlm_cli.load(run, device="cpu")
        rates = median_rates(
            sampling(model, max_tokens=10 * TOKENS),
            sampling(model, count=64, max_tokens=math.ceil(0.3 * TOKENS)),
            _scoring(model, text),
            turns=11,
        )
        table.append((name, *(f"{rate:,.0f}" for rate in rates)))
    return table


def without_tables(bench: Bench) -> Table:
    config = ("--config", CONFIGS / "ptb-inference.toml")
    trained = bench.train("lines", bench.ptb, *config)
    model = rnnlm_cli.load(trained["run"], device="cpu")
    # Lines end at different times, so their batch thins out. A stream's stays full.
    stream = bench.train("stream", bench.ptb, *config, "--sequence", "stream", "--epochs", 0.1)
    stream_model = rnnlm_cli.load(stream["run"], device="cpu")
    works = {
        "`eval`": _scoring(model, bench.ptb / "test.txt"),
        "A plain PyTorch sampling loop": _plain_loop(trained["vocab_size"]),
        "`sample`": sampling(model, math.ceil(TOKENS / 5), max_tokens=TOKENS),
        "`sample --count 64`": sampling(model, math.ceil(TOKENS / 40), count=64, max_tokens=TOKENS),
        "The same as a `stream`, whose batch stays full": sampling(
            stream_model, count=64, max_tokens=TOKENS
        ),
    }
    table: Table = [("Work", "Result")]
    for name, rate in zip(works, median_rates(*works.values()), strict=True):
        table.append((name, f"{rate:,.0f} tokens/s"))
    return table + _onnx(bench, trained["run"]) + _ngram(bench)


def _plain_loop(vocab_size: int) -> Work:
    """A network of the same shape. Its speed does not depend on its weights."""
    torch.set_num_threads(usable_cores())
    lstm = torch.nn.LSTM(_WIDTH, _WIDTH)
    output = torch.nn.Linear(_WIDTH, vocab_size)  # its weights are also the embedding

    @torch.no_grad()
    def work() -> float:
        token = torch.tensor([[1]])
        state = None
        for _ in range(TOKENS):
            h, state = lstm(torch.rms_norm(output.weight[token], [_WIDTH]), state)
            token = torch.multinomial(output(h[0]).softmax(1), 1)
        return TOKENS

    return work


def _onnx(bench: Bench, run: str) -> Table:
    full = rnnlm("export", "--model", run, "--out", bench.folder / "full.onnx")
    small = rnnlm("export", "--model", run, "--out", bench.folder / "small.onnx", "--int8")
    slow, fast = median_rates(_onnx_stepping(full["graph"]), _onnx_stepping(small["graph"]))
    return [
        ("ONNX, one thread, a token at a time", f"{slow:,.0f} tokens/s"),
        (
            "The same with `--int8`",
            f"{fast:,.0f} tokens/s; {small['bytes'] / full['bytes']:.0%} of the size; "
            f"perplexity {small['perplexity_ratio'] - 1:+.2%}",
        ),
    ]


def _onnx_stepping(graph: str) -> Work:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    width = session.get_inputs()[1].shape[-1]

    def work() -> float:
        h = c = np.zeros((1, 1, width), np.float32)
        for token in range(5 * TOKENS):
            _, h, c = session.run(None, {"x": np.array([[token]]), "h0": h, "c0": c})
        return 5 * TOKENS

    return work


def _ngram(bench: Bench) -> Table:
    made = rnnlm("ngram", bench.ptb, "--order", 5, "--out", bench.folder / "five")
    (rate,) = median_rates(_scoring(rnnlm_cli.load(made["run"]), bench.ptb / "test.txt"))
    result = f"{made.seconds:.1f} s, {made.megabytes:.0f} MB; scores {rate:,.0f} tokens/s"
    return [("`ngram --order 5`, whole command", result)]
