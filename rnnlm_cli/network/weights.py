"""The names and shapes of a language network's weights, known without importing torch."""

import math

import numpy as np

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.settings.training import Shape

NORM_EPSILON = 1e-6
IMPOSSIBLE = -1e30  # a logit whose probability is 0, without the NaNs that -inf brings
TABLES = ("embedding", "untied")  # these have a row for each token
LOOKUP, LOOKUP_KEYS = "lookup", "lookup_keys"
_BYTES = {LOOKUP: 2, LOOKUP_KEYS: 8}  # of a saved number; all the others take 4


def _layer_names(depth: int) -> list[str]:
    """Of W, U, b and b', as torch names them."""
    return [f"stack.layers.{depth}.{x}_{y}_l0" for x in ("weight", "bias") for y in ("ih", "hh")]


def weight_shapes(shape: Shape, vocab_size: int) -> dict[str, tuple[int, ...]]:
    width, hidden, rows = shape.embedding, shape.hidden, len(CELLS[shape.cell].gates) * shape.hidden
    shapes: dict[str, tuple[int, ...]] = {"embedding": (vocab_size, width), "bias": (vocab_size,)}
    for depth in range(shape.layers):
        sizes = [(rows, hidden if depth else width), (rows, hidden), (rows,), (rows,)]
        shapes |= zip(_layer_names(depth), sizes, strict=True)
    if shape.textbook:
        return shapes | {"untied": (vocab_size, hidden)}
    if shape.direct_path == "on":
        shapes["direct"] = (width, width)
    if shape.lookup_rows:  # half of a row goes to the input, and half to the output
        shapes |= {LOOKUP: (shape.lookup_rows, 2 * width), LOOKUP_KEYS: (shape.lookup_rows,)}
    shapes["gain"] = (hidden,)
    return shapes if width == hidden else shapes | {"projection.weight": (width, hidden)}


def saved_bytes(shape: Shape, vocab_size: int) -> int:
    """The size of the model's file, with a little to spare for its header."""
    shapes = weight_shapes(shape, vocab_size).items()
    return 200 + sum(130 + _BYTES.get(name, 4) * math.prod(size) for name, size in shapes)


def history_length(shape: Shape) -> int:
    """The tokens before the input that the tables need. Their digits end each row of the state."""
    return shape.lookup_order - 1 if shape.lookup_rows else 0


class Weights:
    """Saved arrays by their role, for the back ends that do without torch."""

    def __init__(self, shape: Shape, arrays: Arrays, never_predicted: list[int]) -> None:
        self.embedding = arrays["embedding"]
        self.layers = [[arrays[n] for n in _layer_names(depth)] for depth in range(shape.layers)]
        self.gain, self.projection = arrays.get("gain"), arrays.get("projection.weight")
        self.direct, self.lookup = arrays.get("direct"), arrays.get(LOOKUP)
        self.lookup_keys = arrays.get(LOOKUP_KEYS, np.zeros(1, np.int64))
        self.output, self.bias = arrays.get("untied", self.embedding), arrays["bias"].copy()
        self.bias[never_predicted] = IMPOSSIBLE
