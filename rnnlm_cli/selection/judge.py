"""How much likelier a text is as one of the wanted kind than as one of the pool.

This is the difference of two cross-entropies (Moore and Lewis, 2010). The wanted text's model
alone would favour whatever is easy to predict, such as short lines of common words.
"""

import hashlib
import heapq
import re
from collections.abc import Iterable

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.ngram.table import estimate
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.sequences import choose_tokenizer
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer
from rnnlm_cli.text.tokenizers.vocabulary import learn_tokenizer

SPAM = -1e6  # is added to a score. Texts that have it keep their order, behind all others
_ORDER = 3
_FOLDS = 4  # lines are dealt into so many parts, and no model judges a part that it has learnt
_DOUBT_TOKENS = 5  # count as neutral in every text, since a short one can fit by chance
_REPEATED_TOKENS = 3  # in a row make a repeat
_REPEAT_DISTANCE = 100
_SPAM_SHARE = 0.5  # of a text's tokens are repeats
_NUMBER = re.compile(r"\d+")


def text_hash(text: str) -> int:
    """Copies have the same one, also in another letter case or spacing, or with other numbers."""
    without_numbers = _NUMBER.sub("0", text)
    if len(without_numbers) - without_numbers.count("0") > len(text) / 2:  # or they are the text
        text = without_numbers
    plain = " ".join(text.casefold().split()).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(plain, digest_size=8).digest()) >> 1


def sample_lines(texts: Iterable[str], most_characters: int) -> list[str]:
    """Different lines, drawn evenly from all the texts: those that have the lowest hashes."""
    highest_first: list[int] = []
    lines: dict[int, str] = {}
    characters = 0
    bar = float("inf")
    for text in texts:
        for line in filter(None, text.split("\n")):
            key = text_hash(line)
            if key >= bar or key in lines:
                continue
            lines[key] = line[:most_characters]
            characters += len(lines[key])
            heapq.heappush(highest_first, -key)
            while characters > most_characters and len(lines) > _FOLDS:
                bar = -heapq.heappop(highest_first)
                characters -= len(lines.pop(bar))
    return [lines[key] for key in sorted(lines)]


class _HeldOutModel:
    """A model of some lines. One of those lines is scored by a model that has not learnt it."""

    def __init__(self, lines: list[str], text: Encoded, tokenizer: Tokenizer) -> None:
        self._hashes = np.array([text_hash(line) for line in lines], np.int64)
        self._text = text
        self._tokenizer = tokenizer
        self._by_fold: dict[int, NgramModel] = {}

    def log_probs(self, text: Encoded, hashes: Ids) -> Floats:
        """Of each token. `hashes` are those of its lines."""
        folds = np.where(np.isin(hashes, self._hashes), hashes % _FOLDS, -1)
        log_probs = np.zeros(len(text.ids))
        for fold in np.unique(folds).tolist():
            is_wanted = (folds == fold).repeat(text.lengths)
            part = Encoded(text.ids[is_wanted], text.lengths[folds == fold], text.oov[is_wanted])
            log_probs[is_wanted] = self._without(fold).text_scorer()(part)
        return log_probs

    def _without(self, fold: int) -> NgramModel:
        if fold not in self._by_fold:
            is_learnt = (self._hashes % _FOLDS != fold).repeat(self._text.lengths)
            ids = np.append(self._text.ids[is_learnt], self._tokenizer.eos)  # it is never empty
            table = estimate(ids, self._tokenizer, _ORDER).table
            self._by_fold[fold] = NgramModel(table, self._tokenizer, "line")
        return self._by_fold[fold]


class Judge:
    def __init__(self, wanted_lines: list[str], pool_lines: list[str]) -> None:
        """Both models have one tokenizer, or their cross-entropies could not be compared."""
        lines = wanted_lines + pool_lines
        kind, _ = choose_tokenizer(wanted_lines)
        size_bytes = len("".join(lines).encode(errors="replace"))
        self._tokenizer, _ = learn_tokenizer(kind, [lines], size_bytes, Settings.of(lowercase=True))
        wanted = self._tokenizer.encode(wanted_lines)
        self._wanted = _HeldOutModel(wanted_lines, wanted, self._tokenizer)
        self._usual = _HeldOutModel(pool_lines, self._tokenizer.encode(pool_lines), self._tokenizer)
        # Some kinds of text repeat themselves by nature, as the formulas of molecules do.
        shares = _sums(_repeats(wanted.ids, wanted.lengths), wanted.lengths) / wanted.lengths
        self._spam_share = max(_SPAM_SHARE, float(np.quantile(shares, 0.99)))

    def scores(self, texts: list[str]) -> Floats:
        """In nats a token. Higher is more like the wanted text."""
        lines_of_texts = [list(filter(None, text.split("\n"))) or [""] for text in texts]
        lines = [line for some in lines_of_texts for line in some]
        encoded = self._tokenizer.encode(lines)
        hashes = np.array([text_hash(line) for line in lines], np.int64)
        gains = self._wanted.log_probs(encoded, hashes) - self._usual.log_probs(encoded, hashes)

        lengths = _sums(encoded.lengths, np.array(list(map(len, lines_of_texts))))
        is_repeat = _repeats(encoded.ids, lengths)
        gains[is_repeat] = np.minimum(gains[is_repeat], 0)  # saying it again is no more evidence
        scores = _sums(gains, lengths) / (lengths + _DOUBT_TOKENS)
        return scores + SPAM * (_sums(is_repeat, lengths) / lengths > self._spam_share)


def _sums(values: np.ndarray, lengths: Ids) -> np.ndarray:
    """Of each stretch of the values."""
    return np.add.reduceat(values + 0, lengths.cumsum() - lengths)


def _repeats(ids: Ids, lengths: Ids) -> Mask:
    """The tokens in a run of tokens which their text had shortly before."""
    texts = np.arange(len(lengths)).repeat(lengths)
    runs = np.stack([np.roll(ids, back) for back in range(_REPEATED_TOKENS)] + [texts])
    order = np.lexsort(runs)
    is_same = (np.diff(runs[:, order]) == 0).all(0) & (np.diff(order) <= _REPEAT_DISTANCE)
    is_repeat = np.zeros(len(ids), bool)
    for back in range(_REPEATED_TOKENS):
        is_repeat[order[1:][is_same] - back] = True
    return is_repeat
