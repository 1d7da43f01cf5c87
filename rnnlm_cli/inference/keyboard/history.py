"""The words that a person has written, and what they say of the next one."""

import bisect
from array import array

import numpy as np
import regex

from rnnlm_cli.arrays import Floats, largest
from rnnlm_cli.inference.keyboard.slips import Typed, bare, weights_of
from rnnlm_cli.inference.keyboard.words import LONGEST_WORD, Found, Words

_LIMIT = 100_000  # words. Older ones are forgotten
_BY_AGE = (20 + np.arange(_LIMIT, 0, -1)) ** -0.5  # the newest is last
# The highest share of: all words, those that followed the last word, and the last two.
_SHARES = (0.1, 0.3, 0.4)
_WORDS_FOR_HALF_THE_SHARE = 20
_MOST_UNUSED = 5000  # different words of earlier texts


class History:
    """A text that mostly changes at its end. Each punctuation mark counts as a word here."""

    def __init__(self, words: Words) -> None:
        self._words = words
        self._pattern = regex.compile(words.whole.pattern + r"|\S")
        self._clear()

    def _clear(self) -> None:
        self._text = ""
        self._numbers: dict[str, int] = {}  # of each different word
        self._written = array("q")  # the number of each word of the text
        self._ends = array("q")  # and where it ends
        # These three list the words that can be suggested, in the order of their bare letters.
        self._keys: list[str] = []
        self._listed: list[str] = []
        self._listed_numbers = array("q")

    def read(self, text: str) -> None:
        """This takes the place of the last text."""
        if len(self._numbers) > len(self._written) + _MOST_UNUSED:
            self._clear()
        # The two characters after a word have shown that it ends there.
        kept = bisect.bisect(self._ends, _common_length(self._text, text) - 2)
        del self._ends[kept:], self._written[kept:]
        for match in self._pattern.finditer(text, self._ends[-1] if kept else 0):
            self._written.append(self._number_of(self._words.as_read(match[0])))
            self._ends.append(match.end())
        self._text = text
        probs, self.share = self._predict()
        self._probs = probs[np.array(self._listed_numbers)]

    def _number_of(self, word: str) -> int:
        if word not in self._numbers:
            self._numbers[word] = len(self._numbers)
            if len(word) <= LONGEST_WORD and self._words.whole.match(word):
                place = bisect.bisect(self._keys, bare(word))
                self._keys.insert(place, bare(word))
                self._listed.insert(place, word)
                self._listed_numbers.insert(place, self._numbers[word])
        return self._numbers[word]

    def _predict(self) -> tuple[Floats, float]:
        """Each word's probability of coming next, and their sum. The model has the rest."""
        written = np.array(self._written[-_LIMIT:])
        places = np.arange(len(written))
        probs = np.zeros(len(self._numbers))
        for context, most in enumerate(_SHARES):
            if context:
                places = places[places >= context]
                places = places[written[places - context] == written[-context:][0]]
            if not len(places):
                break
            counts = np.bincount(written[places], _BY_AGE[places - len(written)], len(probs))
            # A context that many different words have followed says little.
            doubt = 2 * np.count_nonzero(counts) if context else _WORDS_FOR_HALF_THE_SHARE
            share = most * len(places) / (len(places) + doubt)
            probs = (1 - share) * probs + share * counts / counts.sum()
        return probs, probs.sum()

    def add_fitting(self, typed: Typed, found: Found) -> None:
        weights, covers = weights_of(self._keys, typed)
        scores = self._probs * weights * covers
        best = largest(scores, found.candidates)
        for place in best:
            found.add(self._listed[place], self._probs.item(place))
        scores[best] = 0
        found.total += scores.sum()


def _common_length(first: str, second: str) -> int:
    if second.startswith(first):
        return len(first)
    return bisect.bisect(
        range(len(first)), False, key=lambda last: not second.startswith(first[: last + 1])
    )
