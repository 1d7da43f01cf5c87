"""The names that every layer uses for its numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]
PAD = -1  # a position that holds no target


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def largest(values: Floats, count: int, floor: float = 0) -> list[int]:
    """The places of the largest values above `floor`, in no order."""
    above = np.flatnonzero(values > floor)
    if len(above) > count:
        above = above[np.argpartition(values[above], -count)[-count:]]
    return above.tolist()
