"""What a network costs in time and memory. Times are those of a reference machine."""

import dataclasses

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.lookup import row_width
from rnnlm_cli.network.loss.candidates import FINISH_CANDIDATES, FINISH_FROM
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system.machine import free_bytes

# The reference machine has two AVX2 cores. Plans without --time use these figures alone, so that
# they are the same everywhere.
_FLOPS = 80e9
_STEP_SECONDS = 0.004
_SECONDS_PER_WEIGHT = 6e-9  # an update of the layers' matrices
_SECONDS_PER_LOOKED_UP = 1e-8  # for each order and feature
_HALF_SPEED_ROWS = 4  # a batch with so few rows runs at half the speed


def matrix_weights(settings: Settings) -> int:
    """Those that every token is multiplied by, short of the softmax."""
    return count_parameters(dataclasses.replace(settings, lookup_rows=0), 0)


def training_seconds(settings: Settings, vocab_size: int, rows: float, steps: float) -> float:
    """Seconds a token, for batches of `rows` sequences by `steps`."""
    matrices = matrix_weights(settings)
    words = float(vocab_size)
    if settings.softmax == "sampled":
        finishing = 1 + (1 - FINISH_FROM) * (FINISH_CANDIDATES - 1)
        words = min(words, settings.candidates * finishing)
    unfused = 1.0 if settings.cell == "lstm" else 1.5  # only the LSTM has a fused CPU kernel
    if settings.backprop == "per-step":
        unfused *= 1 + 2 * steps / 3
    flops = 6 * (matrices * unfused * (1 + _HALF_SPEED_ROWS / rows) + words * settings.embedding)
    looked_up = settings.lookup_order * settings.embedding if settings.lookup_rows else 0
    return (
        flops / _FLOPS
        + looked_up * _SECONDS_PER_LOOKED_UP
        + (_STEP_SECONDS + matrices * _SECONDS_PER_WEIGHT) / (rows * steps)
    )


def scoring_seconds(settings: Settings, vocab_size: int) -> float:
    """Seconds a token with the exact softmax. A stream is read in a single row."""
    slowdown = 1 + _HALF_SPEED_ROWS if settings.sequence == "stream" else 1
    flops = 2 * (matrix_weights(settings) * slowdown + vocab_size * (settings.embedding + 40))
    return flops / _FLOPS


def require_memory(settings: Settings, vocab_size: int, batch_tokens: int) -> None:
    """Refuse at once a run that would exhaust the memory."""
    # Weights, gradients, the optimizer's memory, and the copies made while saving.
    copies = 5 if settings.softmax == "sampled" and settings.optimizer == "muon" else 10
    rows = settings.lookup_rows * row_width(settings)
    dense = count_parameters(settings, vocab_size) - rows
    weights = 4 * (copies * dense + 4 * rows + 5 * matrix_weights(settings))
    gates = len(CELLS[settings.cell].gates)
    activations = 16 * batch_tokens * settings.layers * settings.hidden * (gates + 2)
    free = free_bytes()
    if weights + activations > free:
        remedy = "--batch-size"
        if 32 * rows > weights + activations:
            remedy = "--lookup-rows"
        elif weights > activations:
            remedy = "--hidden or --layers"
        raise InputError(
            f"This run needs about {(weights + activations) / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. Lower {remedy}."
        )
