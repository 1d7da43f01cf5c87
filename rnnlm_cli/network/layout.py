"""The names and shapes of a language network's weights, known without importing torch."""

from rnnlm_cli.config import Shape

GATES = {"elman": 1, "gru": 3, "lstm": 4}
NORM_EPSILON = 1e-6
IMPOSSIBLE = -1e30  # a logit whose probability is 0, without the NaNs that -inf brings


def weight_shapes(shape: Shape, vocab_size: int) -> dict[str, tuple[int, ...]]:
    width, hidden, rows = shape.embedding, shape.hidden, GATES[shape.cell] * shape.hidden
    shapes: dict[str, tuple[int, ...]] = {"embedding": (vocab_size, width), "bias": (vocab_size,)}
    for depth in range(shape.layers):
        shapes |= {
            f"stack.layers.{depth}.weight_ih_l0": (rows, hidden if depth else width),
            f"stack.layers.{depth}.weight_hh_l0": (rows, hidden),
            f"stack.layers.{depth}.bias_ih_l0": (rows,),
            f"stack.layers.{depth}.bias_hh_l0": (rows,),
        }
    if shape.textbook:
        return shapes | {"untied": (vocab_size, hidden)}
    shapes["gain"] = (hidden,)
    return shapes if width == hidden else shapes | {"projection.weight": (width, hidden)}
