"""Choosing the weights from the hypotheses of a few searches, which are kept and ranked again."""

import dataclasses
import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from rnnlm_cli.inference.recognition.ctc.search import Transcript
from rnnlm_cli.settings.inference import Decoding

WEIGHTS = ("lm_weight", "word_bonus")
_FIRST_TRIES = [(0.3, 1.0), (1.0, 0.5)]  # beside the defaults
_GRID = [0.0, *np.geomspace(0.05, 3, 37).round(2).tolist()], np.arange(-4, 8.1, 0.25).tolist()
_MOST_PASSES = 4
_SHARPNESS = 4.0  # of 0.5 to 1,000, it did best on clips that were left out of the tuning


class Pool:
    def __init__(self, options: Decoding, free: list[str]) -> None:
        """Only the weights in `free` are tuned."""
        self.best, self.passes, self._free = options, 0, free
        self._errors: dict[Decoding, int] = {}  # of the winners, for each setting searched with
        # By clip, and by a hash of the text: the acoustic score, log probability, words and errors.
        self._found: dict[int, dict[int, tuple[float, ...]]] = defaultdict(dict)

    def _with(self, weights: tuple[float, ...]) -> Decoding:
        named: dict[str, Any] = dict(zip(WEIGHTS, weights, strict=True))
        return dataclasses.replace(self.best, **{name: named[name] for name in self._free})

    def next_settings(self) -> list[Decoding]:
        """Those to search with next; none once `best` is settled.

        Ranking again supposes that a search misses nothing, so a real search has the last word.
        """
        settings = list(dict.fromkeys([self.best, *map(self._with, _FIRST_TRIES)]))
        if self._errors:
            searched, self.best = self.best, self._least_expected_errors()
            settings = [self.best]
            settled = self.passes > 1 and self._is_near(searched)
            if settled or self.passes == _MOST_PASSES or self.best in self._errors:
                self.best = min(reversed(self._errors), key=self._errors.__getitem__)
                return []
        self.passes += 1
        self._errors |= dict.fromkeys(settings, 0)
        return [dataclasses.replace(options, nbest=options.beam) for options in settings]

    def _is_near(self, other: Decoding) -> bool:
        weight, bonus = (abs(getattr(self.best, name) - getattr(other, name)) for name in WEIGHTS)
        return weight <= 0.1 + 0.3 * other.lm_weight and bonus <= 1.5

    def add(self, clip: int, options: Decoding, found: list[Transcript], errors: list[int]) -> None:
        self._errors[self._with((options.lm_weight, options.word_bonus))] += errors[0]
        for t, count in zip(found, errors, strict=True):
            acoustic = t.score - options.lm_weight * t.log_prob - options.word_bonus * t.words
            row = acoustic, t.log_prob, t.words, count
            # A search may miss some of a text's alignments, so the largest sum is the truest.
            self._found[clip][hash(t.text)] = max(row, self._found[clip].get(hash(t.text), row))

    def _least_expected_errors(self) -> Decoding:
        """Each hypothesis counts by a power of its probability.

        The errors of the winners alone change in jumps, and their lowest point is often luck.
        """
        grid = list(dict.fromkeys(map(self._with, itertools.product(*_GRID))))
        weights = np.array([(1, options.lm_weight, options.word_bonus) for options in grid])
        expected = np.zeros(len(grid))
        for found in self._found.values():
            rows = np.array(list(found.values()))
            scores = weights @ rows[:, :3].T
            probs = np.exp(_SHARPNESS * (scores - scores.max(1, keepdims=True)))
            expected += probs @ rows[:, 3] / probs.sum(1)
        # Where the clips cannot tell the weights apart, stay near those that there were.
        moves = np.abs(weights[:, 1:] - [self.best.lm_weight, self.best.word_bonus])
        expected += 1e-3 * moves.sum(1)
        return grid[int(expected.argmin())]
