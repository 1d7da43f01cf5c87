"""The labels that are worth trying in each frame.

A recogniser that is mostly sure is mostly right, even where it has a little doubt. A language model
would then only rewrite words that it does not know. So the more the recogniser has doubted lately,
the weaker are the labels that are tried.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.settings.inference import Decoding

_FEWEST_LABELS = 8  # that a frame may offer, however narrow the beam
_LEAST_NATS = 2  # a label that is this near to the best one is always tried
_HOTWORD_NATS = 2.5  # more, since a name is often heard badly
_CLEAR_SPEECH_DOUBT = 0.045  # for each label
_NATS_PER_DOUBT = 100  # beyond that
_MEMORY = 0.998  # what is left of a frame's doubt after one more frame
# Until the recogniser has shown its own, it is taken to have so much doubt in so many labels.
_FIRST_DOUBT, _FIRST_LABELS = 1, 10
_FRAMES_AT_ONCE = 256
Frame = list[tuple[float, int]]  # the log probabilities of the likely labels; best first


class LikelyLabels:
    """It looks back but never ahead, so it does not matter how the frames are cut."""

    def __init__(self, most_nats: float, options: Decoding, has_hotwords: bool) -> None:
        self._most_nats = most_nats
        self._most_labels = max(options.beam, _FEWEST_LABELS)
        self._extra_nats = _HOTWORD_NATS if has_hotwords else 0
        more_weight = options.lm_weight / Decoding.lm_weight
        self._effort = max(1, options.beam / Decoding.beam, more_weight**2)
        self._doubt = 0.0  # the probability that the best labels have left to others
        self._labels = 0.0  # how often the best label has changed
        self._last_label = -1

    def frames(self, log_probs: Floats) -> Iterator[Frame]:
        for first in range(0, len(log_probs), _FRAMES_AT_ONCE):
            rows = log_probs[first : first + _FRAMES_AT_ONCE]
            best = rows.max(1)
            margins = list(map(self._margin, best.tolist(), rows.argmax(1).tolist()))
            is_likely = rows >= (best - margins)[:, None]
            times, labels = is_likely.nonzero()
            values = rows[times, labels]
            order = np.lexsort((-values, times))
            pairs = list(zip(values[order].tolist(), labels[order].tolist(), strict=True))
            for start, stop in itertools.pairwise([0, *is_likely.sum(1).cumsum().tolist()]):
                yield pairs[start : min(stop, start + self._most_labels)]

    def _margin(self, best_log_prob: float, best_label: int) -> float:
        """How many nats a label may be behind the best one, in the next frame."""
        self._doubt = _MEMORY * self._doubt + 1 - math.exp(best_log_prob)
        self._labels = _MEMORY * self._labels + int(best_label != self._last_label)
        self._last_label = best_label
        doubt = (self._doubt + _FIRST_DOUBT) / (self._labels + _FIRST_LABELS)
        nats = max(_LEAST_NATS, _NATS_PER_DOUBT * (doubt - _CLEAR_SPEECH_DOUBT)) + self._extra_nats
        return min(self._most_nats, self._effort * nats)
