"""What was typed is evidence for a word, and each difference from it costs something."""

import bisect
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import regex

from rnnlm_cli.arrays import Floats, Mask
from rnnlm_cli.text.normalise import folded

# A word's probability is multiplied by these.
_OTHER_MARKS = 0.05  # accents or apostrophes
_OTHER_CASE = 0.02  # of its first letter
SLIP = 0.02  # a letter is left out or doubled, or two are swapped
_STRAY_LETTER = 0.004  # a letter is wrong or extra. There are many ways to do that
_AT_FIRST_LETTER = 0.2  # people seldom slip there
_LETTERS_FOR_A_SLIP = 3  # with fewer, almost every word would fit
# After a slip, a beginning must still go on with the typed letters. By how many are left:
_CHANCE_TO_GO_ON = (1, 0.3, 0.1, 0.03)

_MARKS = regex.compile(r"[\p{Mn}'\u200c\u200d]")
_AFTER_EVERY_LETTER = "\U0010ffff"


@functools.lru_cache(10_000)
def bare(text: str) -> str:
    """Without case and marks. A Korean syllable becomes its letters."""
    return _MARKS.sub("", folded(text))


class Typed:
    """The beginning of a word. If it is `exact`, only words that begin just so fit it."""

    def __init__(self, text: str, exact: bool) -> None:
        self.text, self.exact = text, exact
        self.letters = bare(text)
        self.other_case = 0 if exact else _OTHER_CASE

    def readings(
        self, spelt: str, letters_after: Callable[[str], Iterable[str]]
    ) -> Iterator[tuple[str, float]]:
        """The bare letters that may have been meant, with their weights. They agree with `spelt`.

        `letters_after` gives the letters that can follow a longer beginning than that.
        """
        letters = self.letters
        if _agree(letters, spelt):
            yield letters, 1
        if self.exact or len(letters) < _LETTERS_FOR_A_SLIP:
            return
        for place, typed in enumerate(letters):
            if spelt[place : place + 1] == typed:
                continue
            head, tail = letters[:place], letters[place + 1 :]
            meant = [(tail, SLIP if head.endswith(typed) else _STRAY_LETTER)]
            if tail:
                meant.append((tail[0] + typed + tail[1:], SLIP))
            for letter in spelt[place : place + 1] or letters_after(head):
                meant += [(letter + tail, _STRAY_LETTER), (letter + typed + tail, SLIP)]
            for rest, weight in meant:
                if _agree(head + rest, spelt):
                    yield head + rest, weight if place else weight * _AT_FIRST_LETTER
            if place < len(spelt):  # they differ here, so this was the one slip
                return

    def weight(self, word: str) -> float:
        """How well a word fits, from 0 to 1."""
        if self.exact or word.startswith(self.text):
            return float(word.startswith(self.text))
        spelt = bare(word)
        readings = self.readings(spelt, lambda head: "")
        weight = max((each for letters, each in readings if spelt.startswith(letters)), default=0)
        if weight == 1 and not folded(word).startswith(folded(self.text)):
            # People leave marks out, but they seldom type one by mistake.
            weight = _OTHER_MARKS if self.letters == folded(self.text) else _STRAY_LETTER
        return weight * (1 if word[:1].isupper() == self.text[0].isupper() else _OTHER_CASE)


def _agree(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)


def weights_of(keys: Sequence[str], typed: Typed, spelt: str = "") -> tuple[Floats, Mask]:
    """For sorted bare letters that come after `spelt`: how well each can fit what was typed, and
    whether it is long enough to cover all of that."""

    def letters_after(head: str) -> Iterator[str]:
        head = head[len(spelt) :]
        place = bisect.bisect_right(keys, head)
        while place < len(keys) and keys[place].startswith(head):
            letter = keys[place][len(head)]
            yield letter
            place = bisect.bisect_right(keys, head + letter + _AFTER_EVERY_LETTER, place)

    spans = []
    for letters, weight in typed.readings(spelt, letters_after):
        rest = letters[len(spelt) :]
        for length in range(len(rest) + 1):
            beginning, left = rest[:length], len(rest) - length
            first = bisect.bisect_left(keys, beginning)
            if first == len(keys) or not keys[first].startswith(beginning):
                break
            if not left or keys[first] == beginning:
                last = beginning if left else beginning + _AFTER_EVERY_LETTER
                chance = _CHANCE_TO_GO_ON[min(left, 3)] if weight < 1 else 1
                spans.append((weight * chance, not left, first, bisect.bisect(keys, last, first)))
    weights, covers = np.zeros(len(keys)), np.zeros(len(keys), bool)
    for weight, is_long_enough, first, stop in sorted(spans):  # the highest weight stays
        weights[first:stop], covers[first:stop] = weight, is_long_enough
    return weights, covers
