"""The equations of each recurrent cell, and the facts that the rest of the code needs about it.

A cell takes wx = W x_t + b and uh = U h_{t-1} + b', both `[gates, batch, hidden]`, and the parts
of its previous state, each `[batch, hidden]`. It returns the parts of its next state, h first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats


def sigmoid(x: Floats) -> Floats:
    return 0.5 * np.tanh(0.5 * x) + 0.5  # unlike 1 / (1 + exp(-x)), this cannot overflow


def elman(wx: Floats, uh: Floats, h: Floats) -> list[Floats]:
    return [np.tanh(uh[0] + wx[0])]


def gru(wx: Floats, uh: Floats, h: Floats) -> list[Floats]:
    reset, keep = sigmoid(wx[:2] + uh[:2])
    proposal = np.tanh(wx[2] + reset * uh[2])
    return [keep * h + (1 - keep) * proposal]


def lstm(wx: Floats, uh: Floats, h: Floats, c: Floats) -> list[Floats]:
    z = wx + uh
    gates = sigmoid(z)
    write, keep, proposal, read = gates[0], gates[1], np.tanh(z[2]), gates[3]
    c = keep * c + write * proposal
    return [read * np.tanh(c), c]


class Cell(NamedTuple):
    step: Callable[..., list[Floats]]
    gates: tuple[str, ...]  # the blocks of rows of W and U, in order
    state: tuple[str, ...]  # what one step hands to the next
    first_biases: tuple[float, ...]  # of the gates. A gate that starts open passes gradients back
    recurrent_pace: float  # how fast U learns, beside W


CELLS = {
    "elman": Cell(elman, ("proposal",), ("h",), first_biases=(0,), recurrent_pace=1),
    "gru": Cell(
        gru, ("reset", "keep", "proposal"), ("h",), first_biases=(0, 1, 0), recurrent_pace=2
    ),
    "lstm": Cell(
        lstm,
        ("write", "keep", "proposal", "read"),
        ("h", "c"),
        first_biases=(-1, 2, 0, 0),
        recurrent_pace=2,
    ),
}
