"""The likeliest whole words after some typed text, by a best-first search over tokens.

A word is what whitespace separates. In a script without spaces, each character counts as a word,
unless the model's tokens are words.
"""

import functools
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.models.interface import LanguageModel, State
from rnnlm_cli.text.normalise import CONTROL, UNSPACED, is_unspaced
from rnnlm_cli.text.tokenizers.subword import STAND_IN
from rnnlm_cli.text.tokenizers.tokenizer import WORD_START

_LONGEST_WORD = 200  # characters
_BATCH = 16
_MOST_STEPS = 400  # and one more for each word that is asked for
_SPARE_ENDINGS = 20  # noted beyond those that are asked for, since other paths may add to them
# A path is followed while it has this share of the last listed word's probability.
_SHARE_TO_FOLLOW = 0.7
# Other spellings of a listed word are added to it, down to this share of its probability.
_SHARE_TO_ADD = 1e-3
_LEAST_PROBABILITY = 1e-30
_CACHED_NUMBERS = 4_000_000
_MARKER = re.compile(r"<(unk|[be]os|/?s)>|\[unk\]", re.IGNORECASE)


def _may_be_offered(word: str) -> bool:
    return not (_MARKER.search(word) or CONTROL.search(word) or "\ufffd" in word)


class _TokenEffects(NamedTuple):
    """What the tokens do to a word."""

    closing: Ids  # those that end it
    ending_of: Ids  # for each of those, an index into `endings`
    endings: list[bytes]  # what they first add to it
    going_on: Floats  # 1 for each token of the vocabulary that leaves it open, else 0


class _Path(NamedTuple):
    """Some tokens after the prompt, which have not ended the word."""

    added: bytes  # to the word
    shown: bytes  # the beginning of the next token, which the prompt already shows
    probs: Floats  # of this path and each token that goes on with the word; 0 once followed
    state: State  # of a batch, in which this path has `column`
    column: int


_Step = tuple[_Path, int]  # a path, and the token to follow it with


class _FoundWords:
    """The probability of each way to finish the word that the prompt has begun."""

    def __init__(self, begun: str, count: int) -> None:
        self.begun = begun
        self.count = count  # how many words are wanted
        self._probabilities: dict[bytes, float] = defaultdict(float)

    def add(self, rest: bytes, probability: float) -> None:
        word = self.begun + rest.decode(errors="replace")
        if probability and word and _may_be_offered(word):
            self._probabilities[rest] += probability

    def best(self) -> list[tuple[bytes, float]]:
        ranked = sorted(self._probabilities.items(), key=lambda item: (-item[1], item[0]))
        return ranked[: self.count]


class WordSearch:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._spellings = model.tokenizer.spellings
        self._tokens_are_words = model.tokenizer.tokens_are_words
        if self._tokens_are_words:
            self.word_pattern = re.compile(r"\S+")
            self._word_break = re.compile(r"\s")
        else:
            self.word_pattern = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
            self._word_break = re.compile(rf"[\s{UNSPACED}]")
        cache_size = max(8, _CACHED_NUMBERS // len(model.tokenizer))
        self._token_effects = functools.lru_cache(cache_size)(self._find_token_effects)

    def is_unspaced_character(self, word: str) -> bool:
        return not self._tokens_are_words and is_unspaced(word)

    def likeliest(self, prompt: Prompt, count: int) -> list[tuple[str, float]]:
        """Each word with the probability that the text goes on with it, in any spelling."""
        begun = self._word_break.split(prompt.typed[-_LONGEST_WORD:])[-1]
        if prompt.ends_in_unknown or not _may_be_offered(begun):
            return []
        found = _FoundWords(begun, count)
        # Each round looks at every path. So a longer list takes larger rounds, and not more.
        batch = max(_BATCH, count // 2)
        paths: list[_Path] = []
        log_probs, state, shown = prompt.openings
        probs = np.exp(log_probs)
        added = [b""] * len(shown)
        for _ in range(_MOST_STEPS + count):
            for column in range(len(added)):
                going_on = self._close_words(added[column], shown[column], probs[column], found)
                paths.append(_Path(added[column], shown[column], going_on, state, column))
            best = found.best()
            floor = _SHARE_TO_FOLLOW * best[-1][1] if len(best) == count else _LEAST_PROBABILITY
            paths, steps = _likeliest_steps(paths, floor, batch)
            if not steps:
                steps = self._steps_to_other_spellings(paths, best)
            if not steps:
                break
            added, probs, state = self._take(steps)
            shown = [b""] * len(steps)
        return [
            (begun + rest.decode().replace(STAND_IN, WORD_START), probability)
            for rest, probability in found.best()
        ]

    def _take(self, steps: list[_Step]) -> tuple[list[bytes], Floats, State]:
        """The new paths: their bytes, their probabilities with each next token, and their state."""
        model = self._model
        added, states, step_probs = [], [], []
        for path, token in steps:
            added.append(path.added + self._spellings.by_token[token].removeprefix(path.shown))
            states.append(model.select(path.state, np.array([path.column])))
            step_probs.append(path.probs[token])
            path.probs[token] = 0
        inputs = np.array([[token for _, token in steps]])
        logits, state = model.predict(inputs, model.join(states))
        probs = np.exp(logits - logits.max(1, keepdims=True))
        probs *= (np.array(step_probs) / probs.sum(1))[:, None]
        return added, probs, state

    def _close_words(self, added: bytes, shown: bytes, probs: Floats, found: _FoundWords) -> Floats:
        """Add the words that end with the next token. Returns the probabilities of the rest."""
        text = added.decode(errors="replace")
        if self._word_break.search(text):  # a character that came in several bytes ended the word
            ending = self._ending(text, word_has_begun=bool(found.begun)) or ""
            found.add(ending.encode(), float(probs.sum()))
            return np.zeros_like(probs)
        effects = self._token_effects(shown, bool(found.begun or added))
        ending_probs = np.bincount(effects.ending_of, probs[effects.closing], len(effects.endings))
        for index in _indices_of_largest(ending_probs, found.count + _SPARE_ENDINGS).tolist():
            found.add(added + effects.endings[index], float(ending_probs[index]))
        if len(text) >= _LONGEST_WORD:
            return np.zeros_like(probs)
        return probs * effects.going_on

    def _ending(self, text: str, word_has_begun: bool) -> str | None:
        """What `text` adds to a word before it ends it; None if it does not end it."""
        word_break = self._word_break.search(text)
        if not word_break:
            return text if self._tokens_are_words else None
        if word_break.start() > 0 or word_has_begun:
            return text[: word_break.start()]
        return word_break[0].strip()  # a character of an unspaced script is itself the word

    def _find_token_effects(self, shown: bytes, word_has_begun: bool) -> _TokenEffects:
        tokenizer = self._model.tokenizer
        spellings = self._spellings.by_token
        tokens = spellings if shown in (b"", b" ") else self._spellings.extending(shown).tolist()
        going_on = np.zeros(len(tokenizer), np.float32)
        # <eos> ends the word, and adds nothing to it.
        closing = [tokenizer.eos]
        ending_of = [0]
        ending_numbers = {"": 0}
        for token in tokens:
            text = spellings[token].removeprefix(shown).decode(errors="replace")
            ending = self._ending(text, word_has_begun)
            if ending is None:
                going_on[token] = 1
            else:
                closing.append(token)
                ending_of.append(ending_numbers.setdefault(ending, len(ending_numbers)))
        endings = [ending.encode() for ending in ending_numbers]
        return _TokenEffects(np.array(closing), np.array(ending_of), endings, going_on)

    def _steps_to_other_spellings(
        self, paths: list[_Path], best: list[tuple[bytes, float]]
    ) -> list[_Step]:
        """The steps that can still add to the probability of a listed word."""
        paths_that_added = defaultdict(list)
        for index, path in enumerate(paths):
            paths_that_added[path.added].append(index)
        steps = {}
        for rest, probability in best:
            beginnings = (rest[:length] for length in range(len(rest) + 1))
            for index in sorted(i for added in beginnings for i in paths_that_added.get(added, ())):
                path = paths[index]
                missing = rest[len(path.added) :]
                tokens = self._spellings.beginnings_of(missing)
                if path.shown:
                    tokens += self._spellings.beginnings_of(path.shown + missing)
                for token in tokens:
                    if path.probs[token] > _SHARE_TO_ADD * probability:
                        steps[index, token] = (path, token)
        return list(steps.values())


def _likeliest_steps(
    paths: list[_Path], floor: float, batch: int
) -> tuple[list[_Path], list[_Step]]:
    """The paths that still matter, and a batch of their likeliest tokens above `floor`."""
    peaks = np.array([path.probs.max() for path in paths])
    candidates = []
    for index in _indices_of_largest(peaks, batch).tolist():
        if peaks[index] > floor:
            probs = paths[index].probs
            above = np.flatnonzero(probs > floor)
            likeliest = above[_indices_of_largest(probs[above], _BATCH)]
            candidates += [(probs[token], index, token) for token in likeliest.tolist()]
    steps = [(paths[index], token) for _, index, token in sorted(candidates)[-batch:]]
    least_peak = _SHARE_TO_ADD * floor
    kept = [path for path, peak in zip(paths, peaks, strict=True) if peak > least_peak]
    return kept, steps


def _indices_of_largest(values: NDArray[Any], count: int) -> Ids:
    """They come in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]
