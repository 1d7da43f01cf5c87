"""The network one token at a time, in numpy.

Generation is a chain of tiny operations, where numpy's overhead is a fraction of torch's, and it
spares `rnnlm sample` the seconds that importing torch takes.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.lookup import TO_INPUT, TO_OUTPUT, remembered_ids
from rnnlm_cli.network.state import NO_TOKEN, NetworkState
from rnnlm_cli.network.weights import NORM_EPSILON, Weights
from rnnlm_cli.settings.training import Shape

GateInputs = list[tuple[Floats, Floats]]  # wx and uh of each layer, as `cells.py` takes them


class Activity(NamedTuple):
    """What one token leaves in the network."""

    state: NetworkState
    x: Floats  # the first layer's input
    rows: Floats | None  # the sum of the lookup rows
    gate_inputs: GateInputs
    output: Floats  # of the layers


class Stepper:
    def __init__(self, shape: Shape, weights: Weights) -> None:
        self._shape, self._weights = shape, weights
        self._cell = CELLS[shape.cell]
        self._layers = [list(map(np.asfortranarray, layer)) for layer in weights.layers]

    @cached_property
    def _output_by_column(self) -> Floats:
        """Stored so, a matrix multiplies a few rows several times faster."""
        return np.asfortranarray(self._weights.output)

    def zero_state(self, batch: int) -> NetworkState:
        shape = self._shape
        zeros = [np.zeros((shape.layers, batch, shape.hidden), "f4") for _ in self._cell.state]
        return NetworkState(np.full((remembered_ids(shape), batch), NO_TOKEN), *zeros)

    def predict(self, inputs: Ids, state: NetworkState | None) -> tuple[Floats, NetworkState]:
        """The `[batch, vocab]` logits that follow `[time, batch]` inputs, and the state then."""
        for ids in inputs:
            activity = self.read(ids, state)
            state = activity.state
        return self._logits(activity), activity.state

    def read(self, ids: Ids, state: NetworkState | None) -> Activity:
        """One token in each column of the batch."""
        weights = self._weights
        if state is None:
            state = self.zero_state(len(ids))
        x = weights.embedding[ids]
        if weights.design.normalises_input:
            x /= np.sqrt(np.vecdot(x, x)[:, None] / x.shape[1] + NORM_EPSILON)
        recent_ids = state.recent_ids
        rows = None
        if weights.lookup:
            ngram = np.concatenate([recent_ids, ids[None]])
            rows = weights.lookup.summed_rows(ngram)
            recent_ids = ngram[1:]
            x += rows[:, TO_INPUT]
        output, cell_parts, gate_inputs = self._through_layers(x, state.cell_parts)
        return Activity(NetworkState(recent_ids, *cell_parts), x, rows, gate_inputs, output)

    def _logits(self, activity: Activity) -> Floats:
        weights = self._weights
        h = activity.output
        if weights.gain is not None:
            h = h * weights.gain
        if weights.projection is not None:
            h = h @ weights.projection.T
        if weights.direct is not None:
            h += activity.x @ weights.direct
        if activity.rows is not None:
            h += activity.rows[:, TO_OUTPUT]
        output = weights.output if len(h) == 1 else self._output_by_column
        logits = h @ output.T
        logits += weights.bias
        return logits

    def _through_layers(
        self, x: Floats, before: tuple[Floats, ...]
    ) -> tuple[Floats, tuple[Floats, ...], GateInputs]:
        """The layers' output for one input, and their next h (and c)."""
        gate_inputs = []
        by_gate = (len(x), -1, self._shape.hidden)
        after = tuple(map(np.empty_like, before))
        for depth, (w, u, b, b_recurrent) in enumerate(self._layers):
            old = [part[depth] for part in before]
            wx = (x @ w.T + b).reshape(by_gate).swapaxes(0, 1)
            uh = (old[0] @ u.T + b_recurrent).reshape(by_gate).swapaxes(0, 1)
            gate_inputs.append((wx, uh))
            new = self._cell.step(wx, uh, *old)
            for part, values in zip(after, new, strict=True):
                part[depth] = values
            h = new[0]
            x = x + h if depth and self._weights.design.residual else h
        return x, after, gate_inputs
