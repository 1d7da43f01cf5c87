"""The labels that are worth trying in each frame."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.settings.inference import Decoding

_FEWEST_LABELS = 8  # that a frame may offer, however narrow the beam
_SURE_PROBABILITY = 0.98
_NEAR_FRAMES = 25
_FRAMES_AT_ONCE = 256
Frame = list[tuple[float, int]]  # the log probabilities of the likely labels; best first


class LikelyLabels:
    """It looks back but never ahead, so it does not matter how the frames are cut."""

    def __init__(self, margin: float, beam: int) -> None:
        self._margin = margin
        self._beam = beam
        self._last_doubt = -_NEAR_FRAMES - 1  # an unsure frame, counted from the next one to come

    def frames(self, log_probs: Floats) -> Iterator[Frame]:
        most_labels = max(self._beam, _FEWEST_LABELS)
        for first in range(0, len(log_probs), _FRAMES_AT_ONCE):
            rows = log_probs[first : first + _FRAMES_AT_ONCE]
            is_likely = rows >= self._least_log_probs(rows)[:, None]
            times, labels = is_likely.nonzero()
            values = rows[times, labels]
            order = np.lexsort((-values, times))
            pairs = list(zip(values[order].tolist(), labels[order].tolist(), strict=True))
            for start, stop in itertools.pairwise([0, *is_likely.sum(1).cumsum().tolist()]):
                yield pairs[start : min(stop, start + most_labels)]

    def _least_log_probs(self, rows: Floats) -> Floats:
        """What a label needs in order to be tried, in each frame. A wider beam asks for less.

        A sure frame leaves a little probability to other labels. Where the last frames were all
        sure, the model would only use it to rewrite words that it does not know, so a rival needs
        more than that.
        """
        best = rows.max(1)
        times = np.arange(len(rows))
        is_unsure = best <= math.log(_SURE_PROBABILITY)
        last_doubts = np.maximum.accumulate(np.where(is_unsure, times, self._last_doubt))
        self._last_doubt = int(last_doubts[-1]) - len(rows)

        left_over = np.maximum(-np.expm1(best), 1e-30)
        of_a_rival = np.log(1.01 * left_over * min(1, Decoding.beam / self._beam))
        least = best - self._margin
        return np.where(times - last_doubts <= _NEAR_FRAMES, least, np.maximum(least, of_a_rival))
