"""The names and shapes of a language network's weights, known without importing torch."""

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.config import Shape
from rnnlm_cli.network.cells import CELLS

NORM_EPSILON = 1e-6
IMPOSSIBLE = -1e30  # a logit whose probability is 0, without the NaNs that -inf brings
TABLES = ("embedding", "untied")  # these have a row for each token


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
    shapes["gain"] = (hidden,)
    return shapes if width == hidden else shapes | {"projection.weight": (width, hidden)}


class Weights:
    """Saved arrays by their role, for the back ends that do without torch."""

    def __init__(self, shape: Shape, arrays: Arrays, never_predicted: list[int]) -> None:
        self.embedding = arrays["embedding"]
        self.layers = [[arrays[n] for n in _layer_names(depth)] for depth in range(shape.layers)]
        self.gain, self.projection = arrays.get("gain"), arrays.get("projection.weight")
        self.output, self.bias = arrays.get("untied", self.embedding), arrays["bias"].copy()
        self.bias[never_predicted] = IMPOSSIBLE
