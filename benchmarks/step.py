"""The time of a training step, with and without each of the things that make it fast."""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Table, run_module
from rnnlm_cli.events import Watcher
from rnnlm_cli.system.process_tuning import tune_process
from rnnlm_cli.training.request import Request
from rnnlm_cli.training.train import train

TRAINING = {"sequence": "stream", "hidden": 96, "time": "20s", "precision": "fp32"}
_NO_C = {"RNNLM_NO_COMPILED": "1"}


class StepTimer(Watcher):
    def __init__(self, started: float | None = None) -> None:
        super().__init__(started)
        self._steps: list[tuple[float, int]] = []

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        self._steps.append((time.perf_counter(), tokens))

    def tokens_per_second(self) -> float:
        """In the median step, which leaves out validating and saving."""
        times, tokens = np.array(self._steps).T
        return float(np.median(tokens[1:] / np.diff(times)))


def ways(bench: Bench) -> Table:
    cases: dict[str, tuple[list[object], dict[str, str]]] = {
        "As installed": ([], {}),
        "One thread": (["--threads", 1], {}),
        "Without the C code": ([], _NO_C),
        "Without oneDNN, as on a Mac": (["--no-onednn"], {}),
        "Without either": (["--no-onednn"], _NO_C),
    }
    table: Table = [("PTB `stream`, width 96, `--time 20s`", "Tokens a second", "Seconds")]
    for number, (name, (flags, env)) in enumerate(cases.items()):
        out = bench.folder / f"step{number}"
        run = run_module("benchmarks.step", bench.ptb, out, *flags, env=env)
        table.append((name, f"{run['tokens_per_second']:,.0f}", f"{run.seconds:.1f}"))
    return table


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--no-onednn", action="store_true")
    options = parser.parse_args()
    given = TRAINING | {"device": "cpu", "batch_growth": 1}  # so that all steps are of one size
    if options.threads:
        given["threads"] = options.threads
    import torch

    timer = StepTimer(started=time.monotonic() - time.process_time())
    with torch.backends.mkldnn.flags(enabled=not options.no_onednn, allow_tf32=None):
        train(Request(corpus=[options.corpus], out=options.out, given=given), timer)
    print(json.dumps({"tokens_per_second": timer.tokens_per_second()}))


if __name__ == "__main__":
    tune_process()
    main()
