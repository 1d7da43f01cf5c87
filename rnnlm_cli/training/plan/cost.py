"""What a network costs in time and memory, on a reference machine and on this one."""

import dataclasses
import math
import time

import torch

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.runtime import mixed_precision
from rnnlm_cli.network.stack import MODULES
from rnnlm_cli.network.weights import LOOKUP_KEYS, weight_shapes
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system.machine import free_bytes
from rnnlm_cli.training.fit.language_task import FINISH_CANDIDATES, FINISH_FROM

# The reference machine has two AVX2 cores. Plans without --time use these figures alone, so that
# they are the same everywhere.
_FLOPS = 80e9
_PROBE_FLOPS = 90e9
_PROBE_SHARE, _LONGEST_PROBE = 0.003, 3.0  # of --time, and in seconds
_STEP_SECONDS = 0.004
_SECONDS_PER_WEIGHT = 6e-9  # an update of the layers' matrices
_SECONDS_PER_LOOKED_UP = 1e-8  # for each order and feature
_HALF_SPEED_ROWS = 4  # a batch with so few rows runs at half the speed


def parameters(settings: Settings, vocab_size: int) -> int:
    shapes = weight_shapes(settings, vocab_size)
    return sum(math.prod(shape) for name, shape in shapes.items() if name != LOOKUP_KEYS)


def matrix_weights(settings: Settings) -> int:
    """Those that every token is multiplied by, short of the softmax."""
    return parameters(dataclasses.replace(settings, lookup_rows=0), 0)


def training_seconds(settings: Settings, vocab_size: int, rows: float, steps: float) -> float:
    """Seconds a token, for batches of `rows` sequences by `steps`."""
    matrices, words = matrix_weights(settings), float(vocab_size)
    if settings.softmax == "sampled":
        finishing = 1 + (1 - FINISH_FROM) * (FINISH_CANDIDATES - 1)
        words = min(words, settings.candidates * finishing)
    unfused = MODULES[settings.cell][1]
    if settings.backprop == "per-step":
        unfused *= 1 + 2 * steps / 3
    flops = 6 * (matrices * unfused * (1 + _HALF_SPEED_ROWS / rows) + words * settings.embedding)
    looked_up = bool(settings.lookup_rows) * settings.lookup_order * settings.embedding
    return (
        flops / _FLOPS
        + looked_up * _SECONDS_PER_LOOKED_UP
        + (_STEP_SECONDS + matrices * _SECONDS_PER_WEIGHT) / (rows * steps)
    )


def scoring_seconds(settings: Settings, vocab_size: int) -> float:
    """Seconds a token with the exact softmax. A stream is read in a single row."""
    single_row = 1 + _HALF_SPEED_ROWS * (settings.sequence == "stream")
    flops = 2 * (matrix_weights(settings) * single_row + vocab_size * (settings.embedding + 40))
    return flops / _FLOPS


def measure_speed(device: torch.device, precision: str, run_seconds: float) -> float:
    """This machine's speed over the reference's, from a moment of LSTM steps.

    New threads can run at half speed for half a second. A long run waits for that to pass: it
    would otherwise plan for half of its epochs, with too little dropout.
    """
    if device.type == "cpu":  # bf16 doubles this probe's speed, but adds little to a whole step's
        precision = "fp32"
    width, steps, rows = 192, 16, 32
    layer = torch.nn.LSTM(width, width, device=device)
    x = torch.ones(steps, rows, width, device=device, requires_grad=True)
    timings: list[float] = []
    while len(timings) < 7 or sum(timings) < min(_LONGEST_PROBE, _PROBE_SHARE * run_seconds):
        began = time.perf_counter()
        with mixed_precision(device, precision):
            total = layer(x)[0].sum()
        total.backward()
        x.grad.sum().item()  # type: ignore[union-attr]  # waits for the device
        timings.append(time.perf_counter() - began)
    return 48 * width**2 * steps * rows / sorted(timings)[len(timings) // 3] / _PROBE_FLOPS


def require_memory(settings: Settings, vocab_size: int, batch_tokens: int) -> None:
    """Refuse at once a run that would exhaust the memory."""
    # Weights, gradients, the optimizer's memory, and the copies made while saving.
    copies = 5 if settings.softmax == "sampled" and settings.optimizer == "muon" else 10
    rows = 2 * settings.lookup_rows * settings.embedding
    dense = parameters(settings, vocab_size) - rows
    weights = 4 * (copies * dense + 4 * rows + 5 * matrix_weights(settings))
    gates = len(CELLS[settings.cell].gates)
    activations = 16 * batch_tokens * settings.layers * settings.hidden * (gates + 2)
    if weights + activations > (free := free_bytes()):
        remedy = "--hidden or --layers" if weights > activations else "--batch-size"
        remedy = "--lookup-rows" if 32 * rows > weights + activations else remedy
        raise InputError(
            f"This run needs about {(weights + activations) / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. Lower {remedy}."
        )
