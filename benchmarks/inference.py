"""How fast a trained model scores and samples, once it is loaded."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import rnnlm_cli
from benchmarks.bench import CONFIGS, Bench, Table, rnnlm
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import load_recurrent
from rnnlm_cli.system.machine import usable_cores

Work = Callable[[], float]  # returns how much it did


def median_rates(*works: Work) -> list[float]:
    """Taking turns, so that all meet the same machine: the median of five, after a warm-up."""
    rates: list[list[float]] = [[] for _ in works]
    for _ in range(6):
        for work, found in zip(works, rates, strict=True):
            time.sleep(0.2)  # lets the threads of the one before fall asleep
            began = time.perf_counter()
            found.append(work() / (time.perf_counter() - began))
    return [statistics.median(found[1:]) for found in rates]


def rates(bench: Bench) -> Table:
    config = ("--config", CONFIGS / "ptb-inference.toml")
    trained = bench.train("rates", bench.ptb, *config)
    run, test = Path(trained["run"]), bench.ptb / "test.txt"
    model = rnnlm_cli.load(run, device="cpu")
    network = load_recurrent(run, {"device": "cpu"}, Watcher()).batched.network
    lstm, table = network.stack.layers[0], network.embedding
    torch.set_num_threads(usable_cores())
    square = torch.randn(2048, 2048)

    def products() -> float:
        return sum(2 * (square @ square).numel() * 2048 for _ in range(8))

    @torch.no_grad()
    def plain_loop() -> float:
        token, state = torch.tensor([[1]]), None
        for _ in range(200):
            h, state = lstm(torch.rms_norm(table[token], [256]), state)
            logits = torch.nn.functional.linear(h[0] * network.gain, table, network.bias)
            token = torch.multinomial(logits.softmax(1), 1)
        return 200

    def sampling(model: rnnlm_cli.Model, count: int, times: int) -> Work:
        return lambda: sum(
            s.tokens for n in range(times) for s in model.sample(count=count, seed=n)
        )

    flops, scored = median_rates(products, lambda: model.evaluate(test).tokens)
    share = 2 * trained["parameters"] * scored / flops
    # Lines end at different times, so their batch thins out. A stream's stays full.
    flags = ("--sequence", "stream", "--epochs", 0.1)
    stream = rnnlm_cli.load(bench.train("stream-rates", bench.ptb, *config, *flags)["run"])
    plain, one, many, full = median_rates(
        plain_loop, sampling(model, 1, 40), sampling(model, 64, 5), sampling(stream, 64, 1)
    )
    return [
        ("Work", "Result", "Target"),
        ("`eval`", f"{scored:,.0f} tokens/s, {share:.0%} of {flops / 1e9:.0f} GFLOP/s", "≥ 65%"),
        ("A plain PyTorch sampling loop", f"{plain:,.0f} tokens/s", ""),
        ("`sample`", f"{one:,.0f} tokens/s, {one / plain:.1f} × the loop", "≥ 5 ×"),
        ("`sample --count 64`", f"{many:,.0f} tokens/s, {many / plain:.1f} × the loop", "≥ 20 ×"),
        (
            "The same as a `stream`, whose batch stays full",
            f"{full:,.0f} tokens/s, {full / plain:.1f} × the loop",
            "≥ 20 ×",
        ),
        *_onnx(bench, run),
        *_ngram(bench),
    ]


def _onnx(bench: Bench, run: Path) -> Table:
    full = rnnlm("export", "--model", run, "--out", bench.folder / "full.onnx")
    small = rnnlm("export", "--model", run, "--out", bench.folder / "small.onnx", "--int8")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    def stepping(graph: str) -> Work:
        session = onnxruntime.InferenceSession(graph, options)

        def work() -> float:
            h = c = np.zeros((1, 1, 256), np.float32)
            for token in range(1000):
                _, h, c = session.run(None, {"x": np.array([[token]]), "h0": h, "c0": c})
            return 1000

        return work

    slow, fast = median_rates(stepping(full["graph"]), stepping(small["graph"]))
    return [
        (
            "ONNX, one thread, a token at a time",
            f"{slow:,.0f} tokens/s; log probabilities within {full['largest_difference']:.0e}",
            "within 1e-4",
        ),
        (
            "The same with `--int8`",
            f"{fast:,.0f} tokens/s; {small['bytes'] / full['bytes']:.0%} of the size; "
            f"perplexity {small['perplexity_ratio'] - 1:+.2%}",
            "≥ 5,000; ≤ 30%; within 1%",
        ),
    ]


def _ngram(bench: Bench) -> Table:
    made = rnnlm("ngram", bench.ptb, "--order", 5, "--out", bench.folder / "five")
    model = rnnlm_cli.load(made["run"])
    (rate,) = median_rates(lambda: model.evaluate(bench.ptb / "test.txt").tokens)
    result = f"{made.seconds:.1f} s, {made.megabytes:.0f} MB; scores {rate:,.0f} tokens/s"
    return [("`ngram --order 5`, whole command", result, "≤ 6 s, 1 GB; ≥ 500,000")]
