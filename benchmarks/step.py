"""The time of a training step, with and without each of the things that make it fast."""

import contextlib
import math
import time

import numpy as np
import torch

from benchmarks.bench import Bench, Table
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system import keep_freed_memory
from rnnlm_cli.text.corpus.sources import Inputs
from rnnlm_cli.training.train import train

WIDTHS = (96, 256)
STEPS = 40


class _EnoughError(Exception):
    pass


class StepTimer(Watcher):
    def __init__(self, most_steps: float = math.inf) -> None:
        super().__init__()
        self._most_steps = most_steps
        self._steps: list[tuple[float, int]] = []

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        self._steps.append((time.perf_counter(), tokens))
        if len(self._steps) >= self._most_steps:
            raise _EnoughError

    def rates(self) -> np.ndarray:
        """Tokens a second in each step after the first. A median leaves out the validations."""
        times, tokens = np.array(self._steps).T
        return tokens[1:] / np.diff(times)


_WAYS = {  # the settings, and whether oneDNN is used
    "As installed: a process on each core": ({}, True),
    "One process with a thread on each core": ({"workers": 1}, True),
    "One thread": ({"threads": 1}, True),
    "One thread without oneDNN, as on a Mac": ({"threads": 1}, False),
}


def _rate(bench: Bench, width: int, way: str) -> str:
    given = {"sequence": "stream", "hidden": width, "precision": "fp32", "device": "cpu"}
    settings, uses_onednn = _WAYS[way]
    timer = StepTimer(STEPS)
    out = bench.folder / f"step-{width}-{list(_WAYS).index(way)}"
    with torch.backends.mkldnn.flags(enabled=uses_onednn), contextlib.suppress(_EnoughError):
        train(Inputs(corpus=[bench.ptb]), Settings.of(**given | settings), out, timer)
    return f"{np.median(timer.rates()):,.0f}"


def ways(bench: Bench) -> Table:
    keep_freed_memory()
    header = "PTB `stream`, tokens a second", *(f"Width {width}" for width in WIDTHS)
    return [header, *((way, *(_rate(bench, width, way) for width in WIDTHS)) for way in _WAYS)]
