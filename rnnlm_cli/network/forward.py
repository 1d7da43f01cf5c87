"""The forward pass, written once for numpy and torch, and the numpy network that runs it.

modules.py has the torch network. This file does not import torch.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import PAD, Arrays, Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.network.cells import CELLS, Array, Cell, library_of
from rnnlm_cli.network.lookup import NO_TOKEN, find_rows, place_values, remembered_ids
from rnnlm_cli.network.weights import IMPOSSIBLE, layer_names
from rnnlm_cli.settings.training import Shape

NORM_EPSILON = 1e-6
_LOGITS_AT_ONCE = 1 << 20

CellParts = Sequence[Array]  # h, and an LSTM's c: each `[layers, batch, hidden]`
Layer = Callable[[Array, CellParts], tuple[Array, CellParts]]  # inputs and state, to the next ones


class NetworkState(NamedTuple):
    """What the network remembers between two tokens. The second axis of every part is the batch."""

    recent_ids: Array  # `[order - 1, batch]` last inputs, oldest first, for the lookup tables
    h: Array  # `[layers, batch, hidden]`
    c: Array = None  # the same shape. Only some cells have it

    @property
    def cell_parts(self) -> CellParts:
        """What the cells hand from one step to the next."""
        return (self.h,) if self.c is None else (self.h, self.c)

    @property
    def parts(self) -> tuple[Array, ...]:
        return self.recent_ids, *self.cell_parts

    def map(self, function: Callable[[Array], Array]) -> "NetworkState":
        return NetworkState(*map(function, self.parts))


def through_time(
    cell: Cell, weights: Sequence[Array], inputs: Array, state: CellParts
) -> tuple[Array, CellParts]:
    """One layer: `[time, batch, features]` to every step's h, and the state after the last step."""
    w, u, b, b_recurrent = weights
    by_gate = (inputs.shape[1], len(cell.gates), u.shape[1])
    parts = [part[0] for part in state]
    outputs = []
    for wx in inputs @ w.T + b:
        uh = parts[0] @ u.T + b_recurrent
        wx, uh = wx.reshape(by_gate).swapaxes(0, 1), uh.reshape(by_gate).swapaxes(0, 1)
        parts = cell.step(wx, uh, *parts)
        outputs.append(parts[0][None])
    return _joined(outputs), [part[None] for part in parts]


def through_layers(
    layers: Sequence[Layer], x: Array, state: CellParts, residual: bool
) -> tuple[Array, CellParts]:
    """With `residual`, each layer after the first adds its input to its output."""
    by_layer = []
    for depth, layer in enumerate(layers):
        y, after = layer(x, [part[depth : depth + 1] for part in state])
        x = x + y if residual and depth else y
        by_layer.append(after)
    return x, [_joined(part) for part in zip(*by_layer, strict=True)]


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else library_of(arrays[0]).concatenate(arrays)


class ForwardPass(ABC):
    """All that lies between the embedding and the softmax."""

    settings: Shape
    places: Array  # the value of each digit of a lookup key

    def features(
        self, weights: dict[str, Array], ids: Array, x: Array, state: NetworkState
    ) -> tuple[Array, NetworkState]:
        """`[time, batch]` ids and their vectors `x`, to the `[time, batch, width]` features.

        The textbook network has none of the optional weights, so its features are just h.
        """
        width = self.settings.embedding
        if not self.settings.textbook:  # output rows need many lengths; the layers prefer one
            x = x * ((x * x).sum(-1, keepdims=True) / width + NORM_EPSILON) ** -0.5

        shortcuts = []  # what reaches the output without passing through the layers
        recent_ids = state.recent_ids
        if "lookup" in weights:
            all_ids = _joined([recent_ids, ids])
            recent_ids = all_ids[ids.shape[0] :]
            rows = self.sum_rows(find_rows(all_ids, self.places, weights["lookup_keys"]))
            if "spread" in weights:
                rows = rows @ weights["spread"]
            x = x + rows[..., :width]
            shortcuts.append(rows[..., width:])
        x = self.drop_inputs(x)
        if "direct" in weights:
            shortcuts.append(x @ weights["direct"])

        h, cell_parts = self.recur(x, state.cell_parts)
        if "gain" in weights:
            h = h * weights["gain"]
        if "projection.weight" in weights:
            h = h @ weights["projection.weight"].T
        if shortcuts:
            h = h + self.drop_shortcut(sum(shortcuts[1:], shortcuts[0]))
        return h, NetworkState(recent_ids, *cell_parts)

    @abstractmethod
    def sum_rows(self, found: Array) -> Array:
        """The sum of the `[time, batch, order]` lookup rows of each input."""

    @abstractmethod
    def recur(self, x: Array, state: CellParts) -> tuple[Array, CellParts]:
        """The output of the recurrent layers, and their next state."""

    def drop_inputs(self, x: Array) -> Array:
        """Only training has dropout."""
        return x

    def drop_shortcut(self, shortcut: Array) -> Array:
        return shortcut


class Stepper(ForwardPass):
    """The network in numpy, for one token at a time, and for short texts.

    Generation is a chain of tiny operations, where numpy's overhead is a fraction of torch's, and
    it spares `rnnlm sample` the seconds that importing torch takes.
    """

    def __init__(self, settings: Shape, weights: Arrays, never_predicted: list[int]) -> None:
        self.settings, self.weights = settings, weights
        self.cell = CELLS[settings.cell]
        self.output_weight = weights.get("untied", weights["embedding"])
        self.output_bias = weights["bias"].copy()
        self.output_bias[never_predicted] = IMPOSSIBLE
        self.places = place_values(len(self.output_bias), settings.lookup_order)
        # Stored by column, a matrix multiplies a few rows several times faster.
        self._layers = [
            [np.asfortranarray(weights[name]) for name in layer_names(depth)]
            for depth in range(settings.layers)
        ]

    @functools.cached_property
    def _output_by_column(self) -> Floats:
        return np.asfortranarray(self.output_weight)

    def zero_state(self, batch: int) -> NetworkState:
        shape = (self.settings.layers, batch, self.settings.hidden)
        recent_ids = np.full((remembered_ids(self.settings), batch), NO_TOKEN)
        return NetworkState(recent_ids, *(np.zeros(shape, "f4") for _ in self.cell.state))

    def read(self, ids: Ids, state: NetworkState | None) -> tuple[Floats, NetworkState]:
        """The `[time, batch, width]` features of `[time, batch]` ids, and the state after them."""
        vectors = self.weights["embedding"].take(ids, axis=0)
        return self.features(self.weights, ids, vectors, state or self.zero_state(ids.shape[1]))

    def predict(self, inputs: Ids, state: NetworkState | None) -> tuple[Floats, NetworkState]:
        """The `[batch, vocab]` logits that follow `[time, batch]` inputs, and the state then."""
        for time in range(len(inputs)):  # so that a long prompt takes no more memory
            h, after = self.read(inputs[time : time + 1], state)
            state = after
        return self.logits(h[0]), after

    def logits(self, h: Floats) -> Floats:
        output = self.output_weight if len(h) == 1 else self._output_by_column
        logits = h @ output.T
        logits += self.output_bias
        return logits

    def score_with_features(
        self, inputs: Ids, targets: Ids, state: NetworkState | None
    ) -> tuple[Floats, Floats, NetworkState]:
        """The log probability of each target that is not PAD, and then what `read` gives."""
        h, state = self.read(inputs, state)
        log_probs = np.zeros(targets.shape)
        times, columns = np.nonzero(targets != PAD)
        count = max(8, _LOGITS_AT_ONCE // len(self.output_bias))
        for first in range(0, len(times), count):
            some = times[first : first + count], columns[first : first + count]
            logits = h[some] @ self.output_weight.T
            logits += self.output_bias
            logits -= logits.max(1, keepdims=True)
            of_targets = logits[np.arange(len(logits)), targets[some]]
            log_probs[some] = of_targets - np.log(np.exp(logits, out=logits).sum(1))
        return log_probs, h, state

    def sum_rows(self, found: Ids) -> Floats:
        rows = self.weights["lookup"].take(found, axis=0)
        if "lookup_steps" in self.weights:  # packed rows are 8-bit multiples of a step
            rows = rows * self.weights["lookup_steps"].take(found, axis=0)
        return rows.sum(-2, dtype=np.float32)

    def recur(self, x: Floats, state: CellParts) -> tuple[Floats, CellParts]:
        layers = [functools.partial(through_time, self.cell, weights) for weights in self._layers]
        return through_layers(layers, x, state, residual=not self.settings.textbook)


# The `fingerprint` of torch's own modules. tests/network/test_cells.py measures them.
_STANDARD = {"elman": 13.99496697342, "gru": -23.73899268007, "lstm": -14.91635883913}


@functools.cache
def is_standard(name: str) -> bool:
    """Whether that cell still computes what torch, ONNX and cells.js have under its name."""
    return name in _STANDARD and math.isclose(fingerprint(CELLS[name]), _STANDARD[name])


def cell_mark(name: str) -> float:
    """A model keeps this of the equations that it was trained with. The standard ones have 0."""
    return 0.0 if is_standard(name) else float(f"{fingerprint(CELLS[name]):.8g}")


def fingerprint(cell: Cell, as_array: Callable[[Floats], Array] = np.asarray) -> float:
    """One number from the cell's results for fixed inputs, from tiny ones to huge ones."""
    gates, batch, hidden = len(cell.gates), 32, 8
    waves = np.sin(np.arange((2 * gates + len(cell.state)) * batch * hidden) ** 2)
    inputs = waves.reshape(-1, batch, hidden) * np.geomspace(0.01, 1000, batch)[:, None]
    wx, uh, state = map(as_array, np.split(inputs, [gates, 2 * gates]))
    with np.errstate(all="ignore"):
        parts = cell.step(wx, uh, *state)
        shapes = [tuple(part.shape) for part in parts]
        if len(state) > 2 or shapes != len(state) * [(batch, hidden)]:
            raise InputError(
                "A cell in network/cells.py must return a list of the parts that its `state` "
                "names: [h] or [h, c]. Each has the shape that it had."
            )
        results = np.arcsinh(np.stack(parts)).ravel()  # now no size outweighs the others
        return float(results @ np.cos(np.arange(len(results))))
