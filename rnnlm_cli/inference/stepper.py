"""The network one token at a time, in numpy.

Generation is a chain of tiny operations, where numpy's overhead is a fraction of torch's, and it
spares `rnnlm sample` the seconds that importing torch takes.
"""

from functools import cached_property

import numpy as np

from rnnlm_cli.config import Shape
from rnnlm_cli.inference.model import Floats
from rnnlm_cli.network.layout import IMPOSSIBLE, NORM_EPSILON
from rnnlm_cli.storage.files import Arrays
from rnnlm_cli.text.tokenizer import Ids

# Each cell takes wx = W x_t + b, uh = U h_{t-1} + b' and its previous state, all `[batch, ...]`.


def elman(wx: Floats, uh: Floats, state: Floats) -> list[Floats]:
    return [np.tanh(uh + wx)]


def gru(wx: Floats, uh: Floats, state: Floats) -> list[Floats]:
    (h,), n = state, state.shape[-1]
    gates = sigmoid(wx[:, : 2 * n] + uh[:, : 2 * n])
    reset, keep = gates[:, :n], gates[:, n:]
    proposal = np.tanh(wx[:, 2 * n :] + reset * uh[:, 2 * n :])
    return [keep * h + (1 - keep) * proposal]


def lstm(wx: Floats, uh: Floats, state: Floats) -> list[Floats]:
    c, n, z = state[1], state.shape[-1], wx + uh
    gates = sigmoid(z)
    write, keep, read = gates[:, :n], gates[:, n : 2 * n], gates[:, 3 * n :]
    c = keep * c + write * np.tanh(z[:, 2 * n : 3 * n])
    return [read * np.tanh(c), c]


def sigmoid(x: Floats) -> Floats:
    return 0.5 * np.tanh(0.5 * x) + 0.5  # unlike 1 / (1 + exp(-x)), this cannot overflow


_CELLS = {"elman": elman, "gru": gru, "lstm": lstm}


class Stepper:
    def __init__(self, shape: Shape, weights: Arrays, never_predicted: list[int]) -> None:
        self._shape, self._weights = shape, weights
        self._layers = [
            [np.asfortranarray(weights[f"stack.layers.{depth}.{name}_l0"])
             for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")]
            for depth in range(shape.layers)
        ]  # fmt: skip
        self._output = weights.get("untied", weights["embedding"])
        self._bias = weights["bias"].copy()
        self._bias[never_predicted] = IMPOSSIBLE

    @cached_property
    def _output_by_column(self) -> Floats:
        """Stored so, a matrix multiplies a few rows several times faster."""
        return np.asfortranarray(self._output)

    def predict(self, inputs: Ids, state: Floats | None) -> tuple[Floats, Floats]:
        if state is None:
            parts = 2 if self._shape.cell == "lstm" else 1
            size = (parts, self._shape.layers, inputs.shape[1], self._shape.hidden)
            state = np.zeros(size, np.float32)
        for ids in inputs:
            h, state = self._step(ids, state)
        if "gain" in self._weights:
            h = h * self._weights["gain"]
        if "projection.weight" in self._weights:
            h = h @ self._weights["projection.weight"].T
        logits = h @ (self._output if len(h) == 1 else self._output_by_column).T
        logits += self._bias
        return logits, state

    def _step(self, ids: Ids, state: Floats) -> tuple[Floats, Floats]:
        x, modern = self._weights["embedding"][ids], not self._shape.textbook
        if modern:
            x /= np.sqrt(np.vecdot(x, x)[:, None] / x.shape[1] + NORM_EPSILON)
        after = np.empty_like(state)
        for depth, (w, b, u, b_recurrent) in enumerate(self._layers):
            before = state[:, depth]
            wx, uh = x @ w.T + b, before[0] @ u.T + b_recurrent
            after[:, depth] = _CELLS[self._shape.cell](wx, uh, before)
            x = x + after[0, depth] if modern and depth else after[0, depth]
        return x, after
