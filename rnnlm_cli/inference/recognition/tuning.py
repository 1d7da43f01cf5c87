"""`--tune`: the weights with which the winning hypotheses have the fewest errors."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids

_LM_WEIGHTS = [0.0, *np.geomspace(0.02, 4, 40).round(3).tolist()]
# Scores come on any scale, and the bonus that suits grows with the model's weight.
_BONUS_RATIOS = sorted(np.arange(-8, 10.5, 0.5).tolist(), key=abs)
_MOST_PASSES = 4
FOLDS = 10  # so cross-validation needs at least this many utterances


class Weights(NamedTuple):
    lm_weight: float
    word_bonus: float


# Beside the one with the defaults. A higher weight also makes a search try weaker labels.
_FIRST_SEARCHES = [Weights(0.3, 1.0), Weights(1.0, 0.5), Weights(1.5, 0.5)]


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


def best_weights(
    count_errors: Callable[[Weights], float], start: Weights, fixed: Collection[str]
) -> Weights:
    """A grid search. The weights that `fixed` names stay as they are in `start`."""
    grid = [start]
    for lm_weight in _LM_WEIGHTS:
        for ratio in _BONUS_RATIOS:
            grid.append(_keeping(fixed, start, Weights(lm_weight, round(lm_weight * ratio, 3))))
    # Where the errors cannot tell the weights apart, stay near those that there were.
    nearest_first = sorted(dict.fromkeys(grid), key=lambda weights: math.dist(weights, start))
    return min(nearest_first, key=count_errors)


def held_out_weights(
    errors_with: Callable[[Weights], Floats],
    start: Weights,
    fixed: Collection[str],
    among: Sequence[Weights] = (),
) -> list[Weights]:
    """Cross-validation: for each utterance, the weights that are best on the other folds.

    `errors_with` gives each utterance's errors. The list is empty if there are too few of them.
    If `among` is given, the choice is between those weights only.
    """
    count = len(errors_with(start))
    if count < FOLDS:
        return []
    # Neighbours often have the same speaker, so they go in the same fold.
    folds = np.arange(count) * FOLDS // count

    @functools.cache
    def errors_by_fold(weights: Weights) -> Floats:
        return np.bincount(folds, errors_with(weights)).astype(float)

    def best_without(fold: int) -> Weights:
        def errors(weights: Weights) -> float:
            return float(np.delete(errors_by_fold(weights), fold).sum())

        return min(among, key=errors) if among else best_weights(errors, start, fixed)

    best = [best_without(fold) for fold in range(FOLDS)]
    return [best[fold] for fold in folds]


def _keeping(fixed: Collection[str], start: Weights, weights: Weights) -> Weights:
    return Weights(
        start.lm_weight if "lm_weight" in fixed else weights.lm_weight,
        start.word_bonus if "word_bonus" in fixed else weights.word_bonus,
    )


class Candidate(NamedTuple):
    """A hypothesis that a search found."""

    own_score: float  # the part of its score that the weights do not change
    log_prob: float
    words: int
    errors: int


class SearchResult(NamedTuple):
    utterance: str
    weights: Weights
    candidates: dict[str, Candidate]  # by their text; the winner comes first


# Each utterance's candidates, by a hash of their text, which takes less memory than the text.
_Kept = dict[str, dict[int, Candidate]]


def best_weights_for_search(
    search: Callable[[list[Weights], int], Iterable[SearchResult]],
    start: Weights,
    fixed: Collection[str],
) -> Weights:
    """`best_weights` where the hypotheses themselves depend on the weights.

    `search` makes a pass through all utterances, given some weights and the number of the pass.
    A pass is slow, so `best_weights` ranks the hypotheses of the earlier passes again, to propose
    the weights for the next. That supposes that a search misses nothing, so a real search has the
    last word.
    """
    kept: _Kept = defaultdict(dict)
    real_errors: dict[Weights, int] = defaultdict(int)
    to_search = [start, *(_keeping(fixed, start, weights) for weights in _FIRST_SEARCHES)]
    for pass_number in range(1, _MOST_PASSES + 1):
        for result in search(list(dict.fromkeys(to_search)), pass_number):
            winner = next(iter(result.candidates.values()))
            real_errors[result.weights] += winner.errors
            _keep(result, kept)
        proposed = _best_for_kept(kept, to_search[0], fixed)
        if proposed in real_errors:
            break
        to_search = [proposed]
    return min(real_errors, key=lambda weights: real_errors[weights])


def held_out_weights_for_search(
    first_pass: Iterable[SearchResult], start: Weights, fixed: Collection[str]
) -> dict[str, Weights]:
    """`held_out_weights` by utterance. Later passes were steered by all the references.

    Only weights that were searched with can win: others may look good and then lose most words.
    """
    errors: dict[Weights, dict[str, int]] = defaultdict(dict)
    for result in first_pass:
        errors[result.weights][result.utterance] = next(iter(result.candidates.values())).errors

    def errors_with(weights: Weights) -> Floats:
        return np.array(list(errors[weights].values()), float)

    chosen = held_out_weights(errors_with, start, fixed, among=list(errors))
    return dict(zip(errors[start], chosen, strict=False))


def _keep(result: SearchResult, kept: _Kept) -> None:
    known = kept[result.utterance]
    for text, candidate in result.candidates.items():
        # A search may miss some of a text's alignments, so the largest score is the truest.
        known[hash(text)] = max(candidate, known.get(hash(text), candidate))


def _best_for_kept(kept: _Kept, start: Weights, fixed: Collection[str]) -> Weights:
    errors_with = _error_counter(kept)
    return best_weights(lambda weights: errors_with(weights).sum(), start, fixed)


def _error_counter(kept: _Kept) -> Callable[[Weights], Floats]:
    utterances: list[str] = []
    candidates: list[Candidate] = []
    for utterance, known in kept.items():
        utterances += [utterance] * len(known)
        candidates += known.values()
    ranking = Ranking(utterances)
    own_scores, log_probs, words, errors = np.array(candidates).T

    def errors_with(weights: Weights) -> Floats:
        scores = own_scores + weights.lm_weight * log_probs + weights.word_bonus * words
        return errors[ranking.winners(scores)]

    return errors_with
