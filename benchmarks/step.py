"""The time of a training step, with and without each of the things that make it fast."""

import time
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.bench import Bench, Table
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system import keep_freed_memory, usable_cores
from rnnlm_cli.text.corpus.sources import Inputs
from rnnlm_cli.training.train import train

WIDTHS = (96, 256)
STEPS_IN_A_TURN = 12


class StepTimer(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._steps: list[tuple[float, int]] = []

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        self._steps.append((time.perf_counter(), tokens))

    def rates(self) -> np.ndarray:
        """Tokens a second in each step after the first. A median leaves out the validations."""
        times, tokens = np.array(self._steps).T
        return tokens[1:] / np.diff(times)


class _Way(NamedTuple):
    threads: int = usable_cores()
    onednn: bool = True

    def switch_to(self) -> None:
        torch.set_num_threads(self.threads)
        torch.backends.mkldnn.enabled = self.onednn  # type: ignore[assignment]


_WAYS = {
    "As installed": _Way(),
    "One thread": _Way(threads=1),
    "Without oneDNN, as on a Mac": _Way(onednn=False),
}


class _TakingTurns(StepTimer):
    """So that a change in the machine's speed reaches all ways alike."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []  # of the way of each step after the first

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        super().stepped(progress, loss, tokens)
        name = list(_WAYS)[len(self.names) // STEPS_IN_A_TURN % len(_WAYS)]
        self.names.append(name)
        _WAYS[name].switch_to()


def _rates(bench: Bench, width: int) -> list[str]:
    given = {"sequence": "stream", "hidden": width, "epochs": 0.6, "batch_growth": 1}
    given |= {"precision": "fp32", "device": "cpu"}
    timer = _TakingTurns()
    train(Inputs(corpus=[bench.ptb]), Settings.of(**given), bench.folder / f"s{width}", timer)
    _Way().switch_to()
    rates, names = timer.rates(), np.array(timer.names[:-1])
    return [f"{np.median(rates[names == name]):,.0f}" for name in _WAYS]


def ways(bench: Bench) -> Table:
    keep_freed_memory()
    header = "PTB `stream`, tokens a second", *(f"Width {width}" for width in WIDTHS)
    return [header, *zip(_WAYS, *(_rates(bench, width) for width in WIDTHS), strict=True)]
