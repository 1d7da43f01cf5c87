"""`--tune`: the weights with which the winning hypotheses have the fewest errors."""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask

_LM_WEIGHTS = [0.0, *np.geomspace(0.02, 4, 40).round(3).tolist()]
# Scores come on any scale, and the bonus that suits grows with the model's weight.
_BONUS_RATIOS = sorted(np.arange(-8, 10.5, 0.5).tolist(), key=abs)
# `decode` must search anew with each pair, so it tries fewer.
_SEARCH_LM_WEIGHTS = (0.2, 0.4, 0.6, 0.9, 1.5)
_SEARCH_BONUSES = (-1.0, 0.5, 2.0)
FOLDS = 10  # so cross-validation needs at least this many utterances


class Weights(NamedTuple):
    lm_weight: float
    word_bonus: float


class Ranking:
    """Picks one hypothesis of each utterance, in the order in which those were first named."""

    def __init__(self, utterances: Iterable[Hashable]) -> None:
        """`utterances` names the utterance of each hypothesis."""
        number_of: dict[Hashable, int] = {}
        numbers = np.array([number_of.setdefault(name, len(number_of)) for name in utterances])
        self._order = np.argsort(numbers, kind="stable")
        self._sorted_numbers = numbers[self._order]
        self._list_starts = np.searchsorted(self._sorted_numbers, np.arange(len(number_of)))

    def winners(self, scores: Floats) -> Ids:
        """The index of each utterance's highest score; the first, in a tie."""
        scores = scores[self._order]
        highest = np.maximum.reduceat(scores, self._list_starts)
        all_winners = np.flatnonzero(scores == highest[self._sorted_numbers])
        return self._order[all_winners[np.searchsorted(all_winners, self._list_starts)]]


def fine_grid(start: Weights, fixed: Collection[str]) -> list[Weights]:
    pairs = itertools.product(_LM_WEIGHTS, _BONUS_RATIOS)
    return _grid([(weight, round(weight * ratio, 3)) for weight, ratio in pairs], start, fixed)


def coarse_grid(start: Weights, fixed: Collection[str]) -> list[Weights]:
    return _grid(itertools.product(_SEARCH_LM_WEIGHTS, _SEARCH_BONUSES), start, fixed)


def _grid(
    pairs: Iterable[tuple[float, float]], start: Weights, fixed: Collection[str]
) -> list[Weights]:
    """Weights that `fixed` names stay as in `start`. The nearest to it come first, to win ties."""
    kept = {name: value for name, value in start._asdict().items() if name in fixed}
    grid = [start, *(Weights(*pair)._replace(**kept) for pair in pairs)]
    return sorted(dict.fromkeys(grid), key=lambda weights: math.dist(weights, start))


def tune(
    errors_with: Callable[[Weights], Floats], grid: list[Weights], has_reference: Mask
) -> tuple[Weights, Floats | None]:
    """The weights with the fewest errors, and each utterance's cross-validated errors.

    Those come from the weights that are best on the other folds. None if there are too few.
    """
    judged = np.flatnonzero(has_reference)
    # Neighbours often have the same speaker, so they go in the same fold.
    folds = np.arange(len(judged)) * FOLDS // len(judged)
    by_fold = np.array([np.bincount(folds, errors_with(weights)[judged]) for weights in grid])
    totals = by_fold.sum(1)
    best = grid[totals.argmin()]
    if len(judged) < FOLDS:
        return best, None
    held_out = np.zeros(len(has_reference))
    for fold in range(FOLDS):
        best_without = grid[(totals - by_fold[:, fold]).argmin()]
        utterances = judged[folds == fold]
        held_out[utterances] = errors_with(best_without)[utterances]
    return best, held_out
