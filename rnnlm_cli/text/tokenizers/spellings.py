"""The spellings of a vocabulary: which tokens agree with a text, and how likely a new word is."""

import bisect
import math
from collections import Counter

import numpy as np

from rnnlm_cli.arrays import Ids

NO_SPELLING = b"\xff\xff"  # no token has these bytes, and they sort after every token
_CONTEXT_LETTERS = 2
_BEFORE_WORD = " " * _CONTEXT_LETTERS  # no word holds a space
_MOST_WORDS = 20_000  # more words would take longer to count, and teach little more
# A tiny vocabulary has only short words. These imagined ones keep long words from costing too much.
_IMAGINED_WORDS = 20
_IMAGINED_LETTERS = 7 * _IMAGINED_WORDS
# How many characters take 1, 2, 3 and 4 bytes in UTF-8.
_CHARACTERS_BY_BYTES = {1: 0x80, 2: 0x800 - 0x80, 3: 0x10000 - 0x800, 4: 0x110000 - 0x10000}


class Spellings:
    """Tokens in the order of their spelling."""

    def __init__(self, by_token: dict[int, bytes]) -> None:
        self.by_token = by_token
        self.tokens = np.array(sorted(by_token, key=lambda token: by_token[token]), np.int64)
        self._sorted = sorted(by_token.values())
        self._longest = max(map(len, self._sorted), default=0)

    def beginnings_of(self, text: bytes) -> list[int]:
        """The tokens that `text` begins with. One may be all of it."""
        found = []
        for length in range(1, min(len(text), self._longest) + 1):
            first = bisect.bisect_left(self._sorted, text[:length])
            stop = bisect.bisect_right(self._sorted, text[:length])
            found += self.tokens[first:stop].tolist()
        return found

    def extending(self, text: bytes) -> Ids:
        """The tokens that begin with `text` and are longer."""
        first = bisect.bisect_right(self._sorted, text)
        stop = bisect.bisect_right(self._sorted, text + NO_SPELLING)
        return self.tokens[first:stop]

    def span(self, text: bytes) -> slice:
        """Where in `tokens` those stand that begin with `text`. One may be all of it."""
        first = bisect.bisect_left(self._sorted, text)
        stop = bisect.bisect_right(self._sorted, text + NO_SPELLING, first)
        return slice(first, stop)

    def can_begin_with(self, text: bytes) -> bool:
        """Whether some tokens spell a text that begins so."""
        reached = {0}  # the lengths of `text` that whole tokens can spell
        for offset in range(len(text)):
            if offset not in reached:
                continue
            rest = text[offset:]
            if len(self.extending(rest)):
                return True
            for token in self.beginnings_of(rest):
                reached.add(offset + len(self.by_token[token]))
        return len(text) in reached


class LetterModel:
    """A trigram model of the letters in some words, with Witten-Bell smoothing.

    <unk> stands for every word that the vocabulary lacks. So the probability of one such word is
    P(<unk>) × P(its spelling | <unk>), and this model gives the second factor. A word ends after
    each letter with one fixed probability, so a letter more always costs more.
    """

    def __init__(self, words: list[str]) -> None:
        # Sorted, so that a run and its ARPA file learn from the same words.
        words = sorted(words)[:: 1 + len(words) // _MOST_WORDS]
        ending = (len(words) + _IMAGINED_WORDS) / (sum(map(len, words)) + _IMAGINED_LETTERS)
        self.word_end = math.log(ending)
        self._goes_on = 1 - ending

        longest: Counter[str] = Counter()
        for word in words:
            padded = _BEFORE_WORD + word
            longest.update(padded[i : i + _CONTEXT_LETTERS + 1] for i in range(len(word)))
        self._counts: Counter[str] = Counter()  # of each context with the letter after it
        for ngram, count in longest.items():
            for start in range(len(ngram)):
                self._counts[ngram[start:]] += count
        self._totals: Counter[str] = Counter()  # of the letters after each context
        self._kinds: Counter[str] = Counter()  # how many different letters those are
        for ngram, count in self._counts.items():
            self._totals[ngram[:-1]] += count
            self._kinds[ngram[:-1]] += 1

    def log_prob(self, word: str) -> float:
        log_prob = self.word_end
        for index, letter in enumerate(word):
            log_prob += self.next_letter(word[max(0, index - _CONTEXT_LETTERS) : index], letter)
        return log_prob

    def next_letter(self, begun: str, letter: str) -> float:
        history = (_BEFORE_WORD + begun)[-_CONTEXT_LETTERS:]
        prob = any_character_prob(letter)
        for start in range(_CONTEXT_LETTERS, -1, -1):  # from no context to the longest
            context = history[start:]
            kinds = self._kinds.get(context)
            if not kinds:
                break
            count = self._counts.get(context + letter, 0)
            prob = (count + kinds * prob) / (self._totals[context] + kinds)
        if begun:  # a word cannot end before its first letter
            prob *= self._goes_on
        return math.log(prob)


def any_character_prob(character: str) -> float:
    """A probability for all of Unicode: each length in UTF-8 has a quarter, shared equally."""
    size_bytes = len(character.encode(errors="surrogatepass"))
    return 0.25 / _CHARACTERS_BY_BYTES[size_bytes]
