"""What an unknown token pays for its spelling.

<unk> stands for every text that the vocabulary lacks. So the probability of one such text is
P(<unk>) × P(its spelling | <unk>). This module gives the second factor, as a natural logarithm.
"""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_CONTEXT_LETTERS = 2
_BEFORE_WORD = " " * _CONTEXT_LETTERS  # no word holds a space
_MOST_WORDS = 20_000  # more words would take longer to count, and teach little more
# A tiny vocabulary has only short words. These imagined ones keep long words from costing too much.
_IMAGINED_WORDS = 20
_IMAGINED_LETTERS = 7 * _IMAGINED_WORDS
# How many characters take 1, 2, 3 and 4 bytes in UTF-8.
_CHARACTERS_BY_BYTES = {1: 0x80, 2: 0x800 - 0x80, 3: 0x10000 - 0x800, 4: 0x110000 - 0x10000}


class SpellingCost:
    """A distribution over the spellings of unknown tokens, made from the vocabulary alone.

    A word ends after each letter with one fixed probability, so a letter more always costs more.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def of_unknown_tokens(self, texts: Iterable[str]) -> Floats:
        """`log_prob` of each unknown token of those normalised texts, in order."""
        pieces = []
        for text in texts:
            pieces += self._tokenizer.unknown_pieces(self._tokenizer.prepared(text))
        log_probs = {piece: self.log_prob(piece) for piece in set(pieces)}
        return np.array([log_probs[piece] for piece in pieces], np.float64)

    def log_prob(self, piece: str) -> float:
        """ln P(piece | <unk>), for the text of one unknown token."""
        if self._tokenizer.kind == "word":
            return self._letters.log_prob(piece)
        # Other tokenizers lack only characters, and the vocabulary says nothing about those.
        log_prob = sum(math.log(_any_character(character)) for character in piece)
        if self._tokenizer.kind == "bpe":
            # SentencePiece makes one <unk> of a run of them. After each, it ends or it goes on.
            log_prob += len(piece) * math.log(0.5)
        return log_prob

    @cached_property
    def _letters(self) -> "_LetterModel":
        tokenizer = self._tokenizer
        specials = {tokenizer.unk, tokenizer.eos, *tokenizer.never_predicted}
        # Sorted, so that a run and its ARPA file learn from the same words.
        words = sorted(word for id_, word in enumerate(tokenizer.tokens) if id_ not in specials)
        return _LetterModel(words[:: 1 + len(words) // _MOST_WORDS])


class _LetterModel:
    """A trigram model of the letters in some words, with Witten-Bell smoothing."""

    def __init__(self, words: list[str]) -> None:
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
        prob = _any_character(letter)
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


def _any_character(character: str) -> float:
    """A probability for all of Unicode: each length in UTF-8 has a quarter, shared equally."""
    size_bytes = len(character.encode(errors="surrogatepass"))
    return 0.25 / _CHARACTERS_BY_BYTES[size_bytes]
