"""What a clip's numbers are. The search needs natural-log probabilities, on their true scale."""

import math

import numpy as np

from rnnlm_cli.arrays import Floats, log_softmax
from rnnlm_cli.errors import InputError

_TOLERANCE = 0.02  # scores are often saved in 16 bits
_ROUGH_TOLERANCE = 0.1  # for probabilities that were rounded, or that lack the smallest
_EXACT = 0.002
_USUAL_TOTALS = (100, 255)
_WIDEST_GAP = 60  # between the best logit of a usual frame and its middle one
_WHAT_TO_SAVE = "Save the recogniser's own logits as floats, with a column for every label."


def natural_log_probs(scores: Floats, place: str) -> tuple[Floats, str]:
    """Also says what the scores were. Each frame must have a finite highest score."""
    is_never_negative = scores.min() >= 0 and scores.max() > 0
    if is_never_negative and _are_probabilities(scores):
        totals = scores.sum(1, keepdims=True)
        kind = "probabilities" if _are_near(totals, 1, _TOLERANCE) else "scaled probabilities"
        with np.errstate(divide="ignore"):
            return np.log(scores / totals), kind

    # Costs are log probabilities with the other sign.
    logs = -scores if is_never_negative else scores
    factor = _factor_to_natural_logs(logs)
    if factor:
        is_plain = factor == 1 and not is_never_negative
        kind = "log probabilities" if is_plain else "scaled log probabilities"
        return log_softmax(logs * factor), kind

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
    return log_softmax(scores), "logits"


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
        return float(np.abs(np.exp(logs * factor).sum(1) - 1).max())

    if error(1) < _EXACT:
        return 1
    factors = [1, math.log(10), math.log(2)]
    # Some factor suits any one frame, so it proves something only if the frames differ.
    if error(1) > _TOLERANCE and peaks.min() < min(0, 2 * peaks.max()):
        factors.append(_factor_for_frame(logs[peaks.argmin()]))
    best = min(factors, key=error)
    return best if error(best) < _TOLERANCE else None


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
