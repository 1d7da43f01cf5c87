"""What a clip's numbers are. The search needs natural-log probabilities, on their true scale."""

import math
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, log_softmax
from rnnlm_cli.errors import InputError

_TOLERANCE = 0.02  # scores are often saved in 16 bits
_ROUGH_TOLERANCE = 0.1  # for probabilities that were rounded, or that lack the smallest
_EXACT = 0.002
_USUAL_TOTALS = (100, 255)
_WIDEST_GAP = 60  # between the best logit of a usual frame and its middle one
_WHAT_TO_SAVE = "Save the recogniser's own logits as floats, with a column for every label."


class Scale(NamedTuple):
    kind: str  # what the scores are, for the user
    factor: float | None  # that makes them natural logarithms. None for probabilities

    def log_probs(self, scores: Floats) -> Floats:
        if self.factor is not None:
            return log_softmax(scores * self.factor)
        with np.errstate(divide="ignore"):
            return np.log(scores / scores.sum(1, keepdims=True))


class StreamScale:
    """The scale of a stream's first frames, which holds for the later ones."""

    def __init__(self, place: str) -> None:
        self._place = place

    def judge(self, first_scores: Floats) -> None:
        self._first_scores = first_scores.copy()
        self._scale = scale_of(first_scores, self._place)

    def log_probs(self, scores: Floats) -> Floats:
        kind, factor = self._scale
        if factor is None and (scores.min() < 0 or not scores.any(1).all()):
            raise InputError(
                f"{self._place} began with {kind}, and now has a frame that is negative or all 0. "
                "Give one kind of scores throughout, without padding."
            )
        if factor and kind != "logits" and _total_error(scores * factor) > _TOLERANCE:
            # The first frames were so sure that they also suited another scale.
            self._scale = scale_of(np.concatenate([self._first_scores, scores]), self._place)
        return self._scale.log_probs(scores)


def scale_of(scores: Floats, place: str) -> Scale:
    """Each frame must have a finite highest score."""
    is_never_negative = scores.min() >= 0 and scores.max() > 0
    if is_never_negative and _are_probabilities(scores):
        is_plain = _are_near(scores.sum(1), 1, _TOLERANCE)
        return Scale("probabilities" if is_plain else "scaled probabilities", None)

    # Costs are log probabilities with the other sign.
    logs = -scores if is_never_negative else scores
    factor = _factor_to_natural_logs(logs)
    if factor:
        is_plain = factor == 1 and not is_never_negative
        kind = "log probabilities" if is_plain else "scaled log probabilities"
        return Scale(kind, -factor if is_never_negative else factor)

    if is_never_negative and scores.max() <= 1 + _TOLERANCE:
        raise InputError(
            f"{place} has only numbers from 0 to 1, but its frames have different totals, so they "
            f"are not whole probabilities. {_WHAT_TO_SAVE}"
        )
    if (is_never_negative or _are_whole(scores)) and _usual_gap(scores) > _WIDEST_GAP:
        raise InputError(
            f"{place} has numbers that are too far apart for logits, and they are not "
            f"probabilities, so their scale is unknown. {_WHAT_TO_SAVE}"
        )
    return Scale("logits", 1)


def _are_probabilities(scores: Floats) -> bool:
    """Whether the frames all have one total. Logits may too, so an unusual total needs more."""
    totals = scores.sum(1)
    total = float(np.median(totals))
    if totals.min() == 0:
        return False
    if total <= 1 + _TOLERANCE:
        return _are_near(totals, total, _ROUGH_TOLERANCE)
    tolerance = _ROUGH_TOLERANCE if _are_whole(scores) else _TOLERANCE
    if not _are_near(totals, total, tolerance):
        return False
    if any(math.isclose(total, usual, rel_tol=tolerance) for usual in _USUAL_TOTALS):
        return True
    peaks = scores.max(1)
    return bool(np.median(peaks) > total / 2 and (peaks < totals).any())


def _factor_to_natural_logs(logs: Floats) -> float | None:
    """What makes every frame's probabilities add up to 1, if some factor does."""
    peaks = logs.max(1)
    if peaks.max() > _TOLERANCE:
        return None

    def error(factor: float) -> float:
        return _total_error(logs * factor)

    if error(1) < _EXACT:
        return 1
    factors = [1, math.log(10), math.log(2)]
    # Some factor suits any one frame, so it proves something only if the frames differ.
    if error(1) > _TOLERANCE and peaks.min() < min(0, 2 * peaks.max()):
        factors.append(_factor_for_frame(logs[peaks.argmin()]))
    best = min(factors, key=error)
    return best if error(best) < _TOLERANCE else None


def _total_error(log_probs: Floats) -> float:
    """How far the frames' probabilities are from adding up to 1."""
    with np.errstate(over="ignore"):
        return float(np.abs(np.exp(log_probs).sum(1) - 1).max())


def _factor_for_frame(logs: Floats) -> float:
    """By bisection: the larger the factor, the smaller the total."""
    low, high = 1e-6, 1e3
    for _ in range(30):
        middle = math.sqrt(low * high)
        if np.exp(logs * middle).sum() > 1:
            low = middle
        else:
            high = middle
    return high


def _are_near(totals: Floats, total: float, tolerance: float) -> bool:
    return bool(np.allclose(totals, total, rtol=tolerance, atol=0))


def _are_whole(scores: Floats) -> bool:
    return bool((scores == scores.round()).all())


def _usual_gap(scores: Floats) -> float:
    gaps = scores.max(1) - np.median(scores, axis=1)
    return float(np.median(np.where(np.isfinite(gaps), gaps, 0)))
