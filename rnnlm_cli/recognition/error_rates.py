"""Word or character error rates, and `--tune`: the weights that give the fewest errors."""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.texts import trained_share_of
from rnnlm_cli.text.normalise import (
    folded,
    has_word_spaces,
    is_chinese_or_japanese,
    is_punctuation,
    is_unspaced,
)

_RESAMPLES = 2000
_BETWEEN_WORDS = re.compile(r"[—…，。、]|--|\.\.\.")  # often with no space beside them

_LM_WEIGHTS = [0.0, *np.geomspace(0.02, 4, 40).round(3).tolist()]
# Scores come on any scale, and the bonus that suits grows with the model's weight.
_BONUS_RATIOS = sorted(np.arange(-8, 10.5, 0.5).tolist(), key=abs)
# `decode` must search anew with each pair, so it tries fewer.
_SEARCH_LM_WEIGHTS = (0.2, 0.4, 0.6, 0.9, 1.5)
_SEARCH_BONUSES = (-1.0, 0.5, 2.0)
FOLDS = 10  # so cross-validation needs at least this many utterances


def counts_characters(texts: list[str]) -> bool:
    text = "\n".join(texts[:1000])
    if not is_unspaced("".join(text.split())):
        return False
    return any(map(is_chinese_or_japanese, text)) or not has_word_spaces(text)


def units(text: str, unspaced: bool) -> list[str]:
    return list(text.replace(" ", "")) if unspaced else text.split()


def as_compared(text: str, unspaced: bool) -> str:
    """Without letter case and the punctuation around words, since neither is spoken."""
    text = _BETWEEN_WORDS.sub(" ", unicodedata.normalize("NFC", folded(text)))
    marks = "".join(filter(is_punctuation, set(text)))
    words = []
    for word in units(text, unspaced):
        is_signed_or_fraction = re.match(r"[-.]\d", word)
        words.append(word.rstrip(marks) if is_signed_or_fraction else word.strip(marks))
    return " ".join(filter(None, words))


def trained_share(model: LanguageModel, references: Iterable[str]) -> float | None:
    """Of the references, the share that the model was trained on. None if it cannot be told."""
    counter = trained_share_of(model)
    list(counter.watch([[text for text in references if text]]))
    return counter.share


def exact_errors(texts: list[str], references: list[str]) -> tuple[int, int, str]:
    """The errors, the units of the references, and their name. Case and punctuation count."""
    unspaced = counts_characters(references) or counts_characters(texts)
    rights = [units(reference, unspaced) for reference in references]
    errors = sum(map(Levenshtein.distance, rights, (units(text, unspaced) for text in texts)))
    return errors, sum(map(len, rights)), "character" if unspaced else "word"


class ErrorRates:
    """Over all the references. `has_reference` marks the utterances that count."""

    def __init__(
        self, utterances: Iterable[str], references: dict[str, str], texts: list[str]
    ) -> None:
        """`texts` are some that the recogniser wrote. Words count if both sides have them."""
        heard = list(dict.fromkeys(utterances))
        if references.keys().isdisjoint(heard):
            raise InputError(
                f"No id is in both the input ({min(heard)}...) and the references "
                f"({min(references)}...). References are lines of `id words`."
            )
        unheard = sorted(references.keys() - set(heard))
        if unheard:
            raise InputError(
                f"{len(unheard):,} of the {len(references):,} references have no hypothesis or "
                f"clip, so the error rates would leave them out: {some_of(unheard)}. Add them to "
                "the input, or remove their lines from the references."
            )
        self._unspaced = counts_characters(list(references.values())) or counts_characters(texts)
        self._references = {id_: self.units(text) for id_, text in references.items()}
        if not any(self._references.values()):
            raise InputError("The references have ids but no words. Give lines of `id words`.")
        unjudged = sorted(set(heard) - references.keys())
        if unjudged:
            warn(f"These have no reference, so the error rates omit them: {some_of(unjudged)}.")
        self.has_reference = np.array([utterance in references for utterance in heard])
        self._lengths = np.array([len(self._references.get(utterance, [])) for utterance in heard])

    def units(self, text: str) -> list[str]:
        return as_compared(text, self._unspaced).split()

    def errors(self, utterance: str, text: str) -> int:
        if utterance not in self._references:
            return 0
        return Levenshtein.distance(self._references[utterance], self.units(text))

    def _rate(self, errors: Floats) -> float:
        return float(100 * errors.sum() / self._lengths.sum())

    def report(self, before: Floats, after: Floats | None, oracle: Floats) -> dict[str, object]:
        """From the errors of each utterance, in the order in which they were first named.

        `after` is None where there is no fair figure.
        """
        low, high = [None, None] if after is None else self._interval(after - before)
        return {
            "wer_before": self._rate(before),
            "wer_after": None if after is None else self._rate(after),
            "wer_oracle": self._rate(oracle),
            "wer_change": None if after is None else self._rate(after - before),
            "wer_change_low": low,
            "wer_change_high": high,
            "unit": "character" if self._unspaced else "word",
        }

    def _interval(self, changes: Floats) -> list[float] | list[None]:
        """The middle 95% of the change in rate, when utterances are drawn with replacement."""
        changes = changes[self.has_reference]
        lengths = self._lengths[self.has_reference]
        if len(changes) < 2:
            return [None, None]
        random = np.random.default_rng(0)
        rates = []
        for _ in range(_RESAMPLES):
            drawn = random.integers(len(changes), size=len(changes))
            rates.append(100 * changes[drawn].sum() / max(1, lengths[drawn].sum()))
        return np.percentile(rates, [2.5, 97.5]).tolist()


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
