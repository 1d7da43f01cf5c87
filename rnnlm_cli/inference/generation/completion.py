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
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.scoring import State
from rnnlm_cli.text.normalise import CONTROL, UNSPACED
from rnnlm_cli.text.tokenizers.specials import WORD_START
from rnnlm_cli.text.tokenizers.subword import STAND_IN
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

Found = defaultdict[bytes, float]  # the probability of each way to finish the word
LONGEST_WORD = 200  # characters
_BATCH = 16
_MOST_STEPS = 400  # and one more for each word that is asked for
_SLACK = 0.7  # a spelling is followed while it has this share of the last listed word's probability
_OTHER_SPELLINGS = 1e-3  # of a listed word are added, down to this share of it
_MARKER = re.compile(r"<(unk|[be]os|/?s)>|\[unk\]", re.IGNORECASE)


def word_pattern(tokenizer: Tokenizer) -> re.Pattern[str]:
    return re.compile(r"\S+" if tokenizer.kind == "word" else f"[{UNSPACED}]|[^\\s{UNSPACED}]+")


def _may_be_offered(word: str) -> bool:
    return not (_MARKER.search(word) or CONTROL.search(word) or "\ufffd" in word)


class _Tokens(NamedTuple):
    """What the tokens do to a word."""

    closing: Ids  # those that end it
    ending_of: Ids  # for each of those, an index into `endings`
    endings: list[bytes]  # what they first add to it
    going_on: Floats  # 1 for each token of the vocabulary that leaves it open, else 0


class _Path(NamedTuple):
    """Some tokens after the prompt, which have not ended the word."""

    added: bytes
    shown: bytes
    probs: Floats  # of this path and each token that goes on with the word; 0 once followed
    state: State
    column: int


class WordSearch:
    def __init__(self, model: LanguageModel) -> None:
        self._model, self._spellings = model, model.tokenizer.spellings
        self._whole_words = model.tokenizer.kind == "word"
        self._break = re.compile(r"\s" if self._whole_words else f"[\\s{UNSPACED}]")
        size = max(8, 4_000_000 // len(model.tokenizer))
        self._tokens = functools.lru_cache(size)(self._sort_tokens)

    def likeliest(self, prompt: Prompt, count: int) -> list[tuple[str, float]]:
        """Each word with the probability that the text goes on with it, in any spelling."""
        begun = self._break.split(prompt.typed[-LONGEST_WORD:])[-1]
        if prompt.ends_in_unknown or not _may_be_offered(begun):
            return []
        found: Found = defaultdict(float)
        paths: list[_Path] = []
        log_probs, state, shown = prompt.openings
        probs, added = np.exp(log_probs), [b""] * len(shown)
        for _ in range(_MOST_STEPS + count):
            for column, texts in enumerate(zip(added, shown, strict=True)):
                going_on = self._close(begun, *texts, probs[column], found, count)
                paths.append(_Path(*texts, going_on, state, column))
            best = _best(found, count)
            floor = _SLACK * best[-1][1] if len(best) == count else 1e-30
            paths, steps = _likeliest_steps(paths, floor, _OTHER_SPELLINGS * floor)
            if not (steps := steps or self._other_spellings(paths, best)):
                break
            before = np.array([path.probs[token] for path, token in steps])
            states = [self._model.select(p.state, np.array([p.column])) for p, _ in steps]
            tokens = np.array([[token for _, token in steps]])
            logits, state = self._model.predict(tokens, self._model.join(states))
            probs = np.exp(logits - logits.max(1, keepdims=True))
            probs *= (before / probs.sum(1))[:, None]
            added = [p.added + self._spellings.by_token[t].removeprefix(p.shown) for p, t in steps]
            shown = [b""] * len(steps)
            for path, token in steps:
                path.probs[token] = 0
        return [
            (begun + rest.decode().replace(STAND_IN, WORD_START), probability)
            for rest, probability in _best(found, count)
        ]

    def _close(
        self,
        begun: str,
        added: bytes,
        shown: bytes,
        probs: Floats,
        found: Found,
        count: int,
    ) -> Floats:
        """Add the words that end with the next token. Returns the probabilities of the rest."""
        text = added.decode(errors="replace")
        if self._break.search(text):  # a character that came in several bytes has ended the word
            ending = self._ending(text, bool(begun)) or ""
            self._note(begun, ending.encode(), float(probs.sum()), found)
            return np.zeros_like(probs)
        tokens = self._tokens(shown, bool(begun or added))
        masses = np.bincount(tokens.ending_of, probs[tokens.closing], len(tokens.endings))
        for index in _largest(masses, count + 20).tolist():
            self._note(begun, added + tokens.endings[index], float(masses[index]), found)
        return probs * tokens.going_on * (len(text) < LONGEST_WORD)

    def _note(self, begun: str, rest: bytes, probability: float, found: Found) -> None:
        word = begun + rest.decode(errors="replace")
        if probability and word and _may_be_offered(word):
            found[rest] += probability

    def _ending(self, text: str, begun: bool) -> str | None:
        """What `text` adds to a word before it ends it; None if it does not end it."""
        if not (match := self._break.search(text)):
            return text if self._whole_words else None
        return text[: match.start()] or ("" if begun else match[0].strip())

    def _sort_tokens(self, shown: bytes, begun: bool) -> _Tokens:
        tokenizer, spelt = self._model.tokenizer, self._spellings.by_token
        tokens = spelt if shown in (b"", b" ") else self._spellings.extending(shown).tolist()
        going_on = np.zeros(len(tokenizer), np.float32)
        closing, ending_of, endings = [tokenizer.eos], [0], {"": 0}
        for token in tokens:
            text = spelt[token].removeprefix(shown).decode(errors="replace")
            if (ending := self._ending(text, begun)) is None:
                going_on[token] = 1
            else:
                closing.append(token)
                ending_of.append(endings.setdefault(ending, len(endings)))
        return _Tokens(
            np.array(closing), np.array(ending_of), [e.encode() for e in endings], going_on
        )

    def _other_spellings(
        self, paths: list[_Path], best: list[tuple[bytes, float]]
    ) -> list[tuple[_Path, int]]:
        steps = {}
        for rest, probability in best:
            for index, path in enumerate(paths):
                if rest.startswith(path.added):
                    wanted = rest[len(path.added) :]
                    for text in {path.shown + wanted, wanted}:
                        for token in self._spellings.beginnings_of(text):
                            if path.probs[token] > _OTHER_SPELLINGS * probability:
                                steps[index, token] = path, token
        return list(steps.values())


def _likeliest_steps(
    paths: list[_Path], floor: float, spent: float
) -> tuple[list[_Path], list[tuple[_Path, int]]]:
    """The paths that still matter, and a batch of their likeliest tokens above `floor`."""
    peaks = np.array([path.probs.max() for path in paths])
    steps = []
    for index in _largest(peaks, _BATCH).tolist():
        if peaks[index] > floor:
            probs = paths[index].probs
            above = np.flatnonzero(probs > floor)
            steps += [(probs[t], index, t) for t in above[_largest(probs[above], _BATCH)].tolist()]
    kept = [path for path, peak in zip(paths, peaks, strict=True) if peak > spent]
    return kept, [(paths[index], token) for _, index, token in sorted(steps)[-_BATCH:]]


def _best(found: Found, count: int) -> list[tuple[bytes, float]]:
    return sorted(found.items(), key=lambda item: (-item[1], item[0]))[:count]


def _largest(values: NDArray[Any], count: int) -> Ids:
    """The indices of that many, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]
