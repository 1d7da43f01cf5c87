"""The equations of each recurrent cell. Training, scoring and sampling all follow this file.

A cell takes wx = W x_t + b and uh = U h_{t-1} + b', both `[gates, batch, hidden]`, and the parts
of its previous state, each `[batch, hidden]`. It returns the parts of its next state, h first.

The arrays are numpy's or torch's, so use what both have: arithmetic, `x.clip(min=0)`, or a
function such as `library_of(x).exp(x)`. To add a cell, write its function and list it in `CELLS`.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

Array = Any  # of numpy or of torch


def library_of(x: Array) -> ModuleType:
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def tanh(x: Array) -> Array:
    return library_of(x).tanh(x)


def sigmoid(x: Array) -> Array:
    return 0.5 * tanh(0.5 * x) + 0.5  # unlike 1 / (1 + exp(-x)), this cannot overflow


def elman(wx: Array, uh: Array, h: Array) -> list[Array]:
    return [tanh(uh[0] + wx[0])]


def gru(wx: Array, uh: Array, h: Array) -> list[Array]:
    reset, keep = sigmoid(wx[:2] + uh[:2])
    proposal = tanh(wx[2] + reset * uh[2])
    return [keep * h + (1 - keep) * proposal]


def lstm(wx: Array, uh: Array, h: Array, c: Array) -> list[Array]:
    z = wx + uh
    gates = sigmoid(z)  # one call for all four blocks is quicker than three calls
    write, keep, proposal, read = gates[0], gates[1], tanh(z[2]), gates[3]
    c = keep * c + write * proposal
    return [read * tanh(c), c]


class Cell(NamedTuple):
    step: Callable[..., list[Array]]
    # The blocks of rows of W and U, in order, each with its first bias. A gate that starts open
    # passes gradients back. `rnnlm report` reads the gate "keep" as the forget gate.
    gates: dict[str, float]
    state: tuple[str, ...] = ("h",)  # what one step hands to the next: h, or h and c
    recurrent_pace: float = 1.0  # how fast U learns, beside W


CELLS = {
    "elman": Cell(elman, {"proposal": 0}),
    "gru": Cell(gru, {"reset": 0, "keep": 1, "proposal": 0}, recurrent_pace=2),
    "lstm": Cell(
        lstm, {"write": -1, "keep": 2, "proposal": 0, "read": 0}, ("h", "c"), recurrent_pace=2
    ),
}
