"""The network one token at a time, in numpy.

Generation is a chain of tiny operations, where numpy's overhead is a fraction of torch's, and it
spares `rnnlm sample` the seconds that importing torch takes.
"""

from functools import cached_property

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.lookup import keys_of, place_values, rows_of
from rnnlm_cli.network.weights import NORM_EPSILON, Weights, history_length
from rnnlm_cli.settings.training import Shape

# Every 16-bit number in 32 bits. Looking one up is quicker than numpy's conversion.
_WIDENED = np.arange(1 << 16, dtype="u2").view("f2").astype("f4")


class Stepper:
    def __init__(self, shape: Shape, weights: Weights) -> None:
        self._shape, self._cell, self._weights = shape, CELLS[shape.cell], weights
        self._layers = [list(map(np.asfortranarray, layer)) for layer in weights.layers]
        self._places = place_values(len(weights.bias), history_length(shape) + 1)

    @cached_property
    def _output_by_column(self) -> Floats:
        """Stored so, a matrix multiplies a few rows several times faster."""
        return np.asfortranarray(self._weights.output)

    def zero_state(self, batch: int) -> Floats:
        width = self._shape.hidden + history_length(self._shape)
        return np.zeros((len(self._cell.state), self._shape.layers, batch, width), "f4")

    def predict(self, inputs: Ids, state: Floats | None) -> tuple[Floats, Floats]:
        """The `[batch, vocab]` logits that follow `[time, batch]` inputs, and the state then."""
        shape, weights = self._shape, self._weights
        if state is None:
            state = self.zero_state(inputs.shape[1])
        for ids in inputs:
            before, state = state, np.empty_like(state)
            x = weights.embedding[ids]
            if not shape.textbook:
                x /= np.sqrt(np.vecdot(x, x)[:, None] / x.shape[1] + NORM_EPSILON)
            if weights.lookup is not None:
                rows = weights.lookup.take(self._find_rows(ids, before, state).T, axis=0)
                rows = (_WIDENED.take(rows.view("u2")) if rows.dtype == "f2" else rows).sum(0)
                x += rows[:, : shape.embedding]
            h = self._step(x, before[..., : shape.hidden], state[..., : shape.hidden])
        if weights.gain is not None:
            h = h * weights.gain
        if weights.projection is not None:
            h = h @ weights.projection.T
        if weights.direct is not None:
            h += x @ weights.direct
        if weights.lookup is not None:
            h += rows[:, shape.embedding :]
        logits = h @ (weights.output if len(h) == 1 else self._output_by_column).T
        logits += weights.bias
        return logits, state

    def _find_rows(self, ids: Ids, before: Floats, after: Floats) -> Ids:
        """`[batch, order]` rows of the n-grams that end in `ids`, whose digits go into `after`."""
        hidden, listed = self._shape.hidden, self._weights.lookup_keys
        digits = np.empty((len(ids), len(self._places)), np.int64)
        digits[:, 0], digits[:, 1:] = ids + 1, before[0, 0, :, hidden:]
        after[..., hidden:] = digits[:, :-1]
        keys = keys_of(digits, self._places)
        return rows_of(keys, listed, listed[:-1].searchsorted(keys))

    def _step(self, x: Floats, state: Floats, after: Floats) -> Floats:
        """One input through the layers. Returns their output, and writes their state to `after`."""
        by_gate = (len(x), -1, self._shape.hidden)
        for depth, (w, u, b, b_recurrent) in enumerate(self._layers):
            before = [state[part, depth] for part in range(len(state))]
            wx = (x @ w.T + b).reshape(by_gate).swapaxes(0, 1)
            uh = (before[0] @ u.T + b_recurrent).reshape(by_gate).swapaxes(0, 1)
            after[:, depth] = self._cell.step(wx, uh, *before)
            x = x + after[0, depth] if depth and not self._shape.textbook else after[0, depth]
        return x
