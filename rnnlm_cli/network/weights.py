"""Every weight of the network, described once and without torch.

The torch module, the optimizer, the model file and the plan all read this.
"""

import math
from typing import NamedTuple

import numpy as np

from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.lookup import row_width
from rnnlm_cli.settings.training import Shape

IMPOSSIBLE = -1e30  # a logit whose probability is 0, without the NaNs that -inf brings
LAYER_WEIGHTS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")  # W, U, b and b'

# ("normal", deviation), ("uniform", bound), or ("constant", a value for each equal block of rows).
FirstValues = tuple[str, *tuple[float, ...]] | None
ZEROS = ("zeros",)
FROM_TORCH = None  # the module that holds the weight draws it, within ±1 / √hidden


class Update(NamedTuple):
    """How training changes a weight."""

    rule: str  # in training/fit/optimizer.py
    decay_setting: str = ""
    pace_setting: str = ""  # holds its learning rate, as a multiple of --lr
    pace: float = 1.0  # the same under its own rule, where no setting holds it
    shared_in_groups: bool = False  # rows of tokens that are spelt alike share their updates
    is_lookup: bool = False


VECTOR = Update("adam")
MATRIX = Update("muon", decay_setting="weight_decay")
TOKEN_TABLE = Update("row_rms", decay_setting="embedding_decay")  # a row for each token
FULL_ROWS = Update("half_row_adagrad", pace_setting="lookup_pace", is_lookup=True)
NARROW_ROWS = Update("row_adagrad", pace_setting="lookup_pace", is_lookup=True)
SHORTCUT = MATRIX._replace(pace=0.3)


class Weight(NamedTuple):
    name: str
    shape: tuple[int, ...]
    first_values: FirstValues
    update: Update | None  # None for what is counted, and never trained
    stored_as: str = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def describe_weights(shape: Shape, vocab_size: int) -> list[Weight]:
    width, hidden = shape.embedding, shape.hidden
    embedding_update = TOKEN_TABLE._replace(pace_setting="embedding_pace", shared_in_groups=True)
    weights = [
        Weight("embedding", (vocab_size, width), ("normal", 0.05), embedding_update),
        Weight("bias", (vocab_size,), ZEROS, VECTOR),
    ]
    layers = describe_layers(shape, inputs=width, plain=shape.textbook)
    if shape.textbook:
        return [*weights, Weight("untied", (vocab_size, hidden), ZEROS, TOKEN_TABLE), *layers]

    weights.append(Weight("gain", (hidden,), ("constant", 2.0), VECTOR))
    if shape.direct_path == "on":
        weights.append(Weight("direct", (width, width), ZEROS, SHORTCUT))
    if shape.lookup_rows:
        weights += _describe_table(shape)
    weights += layers
    if width != hidden:
        first_values = ("uniform", 1 / math.sqrt(hidden))
        weights.append(Weight("projection.weight", (width, hidden), first_values, MATRIX))
    return weights


def _describe_table(shape: Shape) -> list[Weight]:
    # The rows are most of a model, and lose nothing that matters in 16 bits.
    rows, width = shape.lookup_rows, row_width(shape)
    update = NARROW_ROWS if shape.lookup_width else FULL_ROWS
    weights = [
        Weight("lookup", (rows, width), ZEROS, update, "float16"),
        Weight("lookup_keys", (rows,), ZEROS, None, "int64"),
    ]
    if shape.lookup_width:
        first_values = ("normal", 0.6 / math.sqrt(width))
        weights.append(Weight("spread", (width, 2 * shape.embedding), first_values, SHORTCUT))
    return weights


def describe_layers(shape: Shape, inputs: int, plain: bool = True) -> list[Weight]:
    """W, U, b and b' of each recurrent layer. The first layer reads `inputs` numbers.

    Unless they are `plain`, they start and learn in the way that suits text.
    """
    cell = CELLS[shape.cell]
    rows = len(cell.gates) * shape.hidden
    first_biases: FirstValues = ZEROS if plain else ("constant", *cell.gates.values())
    recurrent = MATRIX if plain else MATRIX._replace(pace=cell.recurrent_pace)
    weights = []
    for depth in range(shape.layers):
        w, u, b, b_recurrent = layer_names(depth)
        weights += [
            Weight(w, (rows, inputs), FROM_TORCH, MATRIX),
            Weight(u, (rows, shape.hidden), FROM_TORCH, recurrent),
            Weight(b, (rows,), first_biases, VECTOR),
            Weight(b_recurrent, (rows,), ZEROS, VECTOR),
        ]
        inputs = shape.hidden
    return weights


def layer_names(depth: int) -> list[str]:
    return [f"stack.layers.{depth}.{name}" for name in LAYER_WEIGHTS]


def weight_shapes(shape: Shape, vocab_size: int) -> dict[str, tuple[int, ...]]:
    return {weight.name: weight.shape for weight in describe_weights(shape, vocab_size)}


def count_parameters(shape: Shape, vocab_size: int) -> int:
    return sum(weight.size for weight in describe_weights(shape, vocab_size) if weight.update)


def saved_bytes(shape: Shape, vocab_size: int) -> int:
    """Of the weights that a run saves while it trains."""
    weights = describe_weights(shape, vocab_size)
    return sum(weight.size * np.dtype(weight.stored_as).itemsize for weight in weights)
