"""The network one token at a time, in numpy.

Generation is a chain of tiny operations, where numpy's overhead is a fraction of torch's, and it
spares `rnnlm sample` the seconds that importing torch takes.
"""

from functools import cached_property

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.config import Shape
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.weights import NORM_EPSILON, Weights


class Stepper:
    def __init__(self, shape: Shape, weights: Weights) -> None:
        self._shape, self._cell, self._weights = shape, CELLS[shape.cell], weights
        self._layers = [list(map(np.asfortranarray, layer)) for layer in weights.layers]

    @cached_property
    def _output_by_column(self) -> Floats:
        """Stored so, a matrix multiplies a few rows several times faster."""
        return np.asfortranarray(self._weights.output)

    def predict(self, inputs: Ids, state: Floats | None) -> tuple[Floats, Floats]:
        """The `[batch, vocab]` logits that follow `[time, batch]` inputs, and the state then."""
        shape, weights = self._shape, self._weights
        if state is None:
            size = (len(self._cell.state), shape.layers, inputs.shape[1], shape.hidden)
            state = np.zeros(size, np.float32)
        for ids in inputs:
            h, state = self._step(ids, state)
        if weights.gain is not None:
            h = h * weights.gain
        if weights.projection is not None:
            h = h @ weights.projection.T
        logits = h @ (weights.output if len(h) == 1 else self._output_by_column).T
        logits += weights.bias
        return logits, state

    def _step(self, ids: Ids, state: Floats) -> tuple[Floats, Floats]:
        x, modern = self._weights.embedding[ids], not self._shape.textbook
        if modern:
            x /= np.sqrt(np.vecdot(x, x)[:, None] / x.shape[1] + NORM_EPSILON)
        after, by_gate = np.empty_like(state), (len(ids), -1, self._shape.hidden)
        for depth, (w, u, b, b_recurrent) in enumerate(self._layers):
            before = [state[part, depth] for part in range(len(state))]
            wx = (x @ w.T + b).reshape(by_gate).swapaxes(0, 1)
            uh = (before[0] @ u.T + b_recurrent).reshape(by_gate).swapaxes(0, 1)
            after[:, depth] = self._cell.step(wx, uh, *before)
            x = x + after[0, depth] if modern and depth else after[0, depth]
        return x, after
