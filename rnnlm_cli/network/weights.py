"""Every weight of the network, described once and without torch.

The torch module, the optimizer, the numpy stepper, the ONNX export and the plan all read this.
"""

import math
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.lookup import LookupTable, row_width
from rnnlm_cli.settings.training import Shape

NORM_EPSILON = 1e-6
IMPOSSIBLE = -1e30  # a logit whose probability is 0, without the NaNs that -inf brings


class FirstValues(NamedTuple):
    kind: str  # normal, uniform, constant or blocks, or one of the three below
    size: float = 0.0  # the standard deviation, the bound or the constant
    by_block: tuple[float, ...] = ()  # of `blocks`: a constant for each of so many equal parts


ZEROS = FirstValues("zeros")
FROM_TORCH = FirstValues("from torch")  # its modules draw from ±1 / √hidden
UNIGRAM = FirstValues("unigram")  # the log of each token's share of the training text


class Update(NamedTuple):
    """How training changes a weight."""

    rule: str  # in training/fit/updates/rules.py
    decay_setting: str = ""
    pace_setting: str = ""  # holds its learning rate, as a multiple of --lr
    pace: float = 1.0  # the same under its own rule, where no setting holds it
    shared_by_spelling: bool = False  # see training/fit/updates/spelling_groups.py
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


class Design(NamedTuple):
    """All that `--textbook` changes, besides which weights there are."""

    normalises_input: bool  # output rows need lengths that vary; the layers prefer one scale
    residual: bool  # each layer after the first adds its input to its output
    redrawn_from: FirstValues | None  # after their first values, all weights are drawn anew


def design_of(shape: Shape) -> Design:
    if shape.textbook:
        return Design(
            normalises_input=False, residual=False, redrawn_from=FirstValues("uniform", 0.1)
        )
    return Design(normalises_input=True, residual=True, redrawn_from=None)


def describe_weights(shape: Shape, vocab_size: int) -> list[Weight]:
    width, hidden = shape.embedding, shape.hidden
    embedding_update = TOKEN_TABLE._replace(pace_setting="embedding_pace", shared_by_spelling=True)
    weights = [
        Weight("embedding", (vocab_size, width), FirstValues("normal", 0.05), embedding_update),
        Weight("bias", (vocab_size,), UNIGRAM, VECTOR),
    ]
    layers = describe_layers(shape, inputs=width, plain=shape.textbook)
    if shape.textbook:
        return [*weights, Weight("untied", (vocab_size, hidden), ZEROS, TOKEN_TABLE), *layers]

    weights.append(Weight("gain", (hidden,), FirstValues("constant", 2.0), VECTOR))
    if shape.direct_path == "on":
        weights.append(Weight("direct", (width, width), ZEROS, SHORTCUT))
    if shape.lookup_rows:
        weights += _describe_table(shape)
    weights += layers
    if width != hidden:
        first_values = FirstValues("uniform", 1 / math.sqrt(hidden))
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
        first_values = FirstValues("normal", 0.6 / math.sqrt(width))
        weights.append(Weight("spread", (width, 2 * shape.embedding), first_values, SHORTCUT))
    return weights


def describe_layers(shape: Shape, inputs: int, plain: bool = True) -> list[Weight]:
    """W, U, b and b' of each recurrent layer. The first layer reads `inputs` numbers.

    Unless they are `plain`, they start and learn in the way that suits text.
    """
    cell = CELLS[shape.cell]
    rows = len(cell.gates) * shape.hidden
    first_biases = ZEROS if plain else FirstValues("blocks", by_block=cell.first_biases)
    recurrent = MATRIX if plain else MATRIX._replace(pace=cell.recurrent_pace)
    weights = []
    for depth in range(shape.layers):
        w, u, b, b_recurrent = _layer_names(depth)
        weights += [
            Weight(w, (rows, inputs), FROM_TORCH, MATRIX),
            Weight(u, (rows, shape.hidden), FROM_TORCH, recurrent),
            Weight(b, (rows,), first_biases, VECTOR),
            Weight(b_recurrent, (rows,), ZEROS, VECTOR),
        ]
        inputs = shape.hidden
    return weights


def _layer_names(depth: int) -> list[str]:
    """As torch names them."""
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    return [f"stack.layers.{depth}.{name}_l0" for name in names]


def weight_shapes(shape: Shape, vocab_size: int) -> dict[str, tuple[int, ...]]:
    return {weight.name: weight.shape for weight in describe_weights(shape, vocab_size)}


def count_parameters(shape: Shape, vocab_size: int) -> int:
    return sum(weight.size for weight in describe_weights(shape, vocab_size) if weight.update)


def saved_bytes(shape: Shape, vocab_size: int) -> int:
    """Of the weights that a run saves while it trains."""
    weights = describe_weights(shape, vocab_size)
    return sum(weight.size * np.dtype(weight.stored_as).itemsize for weight in weights)


class Weights:
    """Saved arrays by their role, for the back ends that do without torch."""

    def __init__(self, shape: Shape, arrays: Arrays, never_predicted: list[int]) -> None:
        self.design = design_of(shape)
        self.embedding = arrays["embedding"]
        self.layers = [[arrays[n] for n in _layer_names(depth)] for depth in range(shape.layers)]
        self.gain = arrays.get("gain")
        self.projection = arrays.get("projection.weight")
        self.direct = arrays.get("direct")
        self.tied = "untied" not in arrays
        self.output = self.embedding if self.tied else arrays["untied"]
        self.bias: Floats = arrays["bias"].copy()
        self.bias[never_predicted] = IMPOSSIBLE
        self.lookup = None
        if "lookup" in arrays:
            self.lookup = LookupTable(arrays, len(self.bias), shape.lookup_order)
