"""Which words stand in for the vocabulary in one step of the sampled softmax."""

import numpy as np

from rnnlm_cli.arrays import Floats, Ids

# The last steps settle the probabilities of rare words. From this share of the run on, there are
# so many times more candidates.
FINISH_FROM, FINISH_CANDIDATES = 0.85, 2
_POWER = 0.75


def inclusion_probabilities(counts: Ids, size: int, never_predicted: list[int]) -> Floats:
    """Each word's chance to be a candidate: ∝ count^0.75, capped at 1, and `size` in all."""
    weights = (counts + 1.0) ** _POWER
    weights[never_predicted] = 0
    size = min(size, int(np.count_nonzero(weights)))
    ranked = np.sort(weights)[::-1]
    certain = np.arange(size)  # each guess at how many words are certain to be drawn
    # The first words are certain; the others share the places that are left.
    scales = (size - certain) / ranked[::-1].cumsum()[::-1][certain]
    scale = scales[np.argmax(scales * ranked[certain] <= 1 + 1e-9)]
    return np.minimum(1, weights * scale).astype(np.float32)


def draw_candidates(inclusion: Floats, random: np.random.Generator) -> Ids:
    """Each word independently, in the order of the ids."""
    return np.flatnonzero(random.random(len(inclusion), np.float32) < inclusion)
