"""Word suggestions: the likeliest whole words after some typed text, by a best-first search.

A word is what whitespace separates. In a script without spaces, each character counts as a word,
unless the model's tokens are words.
"""

import functools
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import warn
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.tree import Bookmark, Context, Tree
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.normalise import CONTROL, UNSPACED, is_unspaced
from rnnlm_cli.text.tokenizers.subword import STAND_IN
from rnnlm_cli.text.tokenizers.tokenizer import WORD_START
from rnnlm_cli.text.tokenizers.unfinished import last_cut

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
_KEPT_BOOKMARKS = 32  # so that deleting a few words costs nothing either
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
    context: Context


_Step = tuple[_Path, int]  # a path, and the token to follow it with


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

    def likeliest(self, prompt: Prompt, count: int) -> list[tuple[str, float]]:
        """Each word with the probability that the text goes on with it, in any spelling."""
        begun = self._word_break.split(prompt.typed[-_LONGEST_WORD:])[-1]
        if prompt.ends_in_unknown or not _may_be_offered(begun):
            return []
        found: dict[bytes, float] = defaultdict(float)  # by what finishes the begun word
        # Each round looks at every path. So a longer list takes larger rounds, and not more.
        batch = max(_BATCH, count // 2)
        paths: list[_Path] = []
        log_probs, contexts, shown = prompt.openings
        new_paths = list(map(_Path, [b""] * len(shown), shown, np.exp(log_probs), contexts))
        for _ in range(_MOST_STEPS + count):
            for path in new_paths:
                for rest, probability in self._close_words(path, bool(begun), count):
                    word = begun + rest.decode(errors="replace")
                    if probability and word and _may_be_offered(word):
                        found[rest] += probability
            best = sorted(found.items(), key=lambda item: (-item[1], item[0]))[:count]
            floor = _SHARE_TO_FOLLOW * best[-1][1] if len(best) == count else _LEAST_PROBABILITY
            paths, steps = _likeliest_steps(paths + new_paths, floor, batch)
            steps = steps or self._steps_to_other_spellings(paths, best)
            if not steps:
                break
            new_paths = self._take(steps, prompt.tree)
        return [
            (begun + rest.decode().replace(STAND_IN, WORD_START), probability)
            for rest, probability in best
        ]

    def _take(self, steps: list[_Step], tree: Tree) -> list[_Path]:
        contexts = [path.context.then([token]) for path, token in steps]
        next_probs = np.exp(tree.next_log_probs(contexts))
        new_paths = []
        for (path, token), context, probs in zip(steps, contexts, next_probs, strict=True):
            added = path.added + self._spellings.by_token[token].removeprefix(path.shown)
            new_paths.append(_Path(added, b"", path.probs[token] * probs, context))
            path.probs[token] = 0
        return new_paths

    def _close_words(self, path: _Path, begun: bool, count: int) -> list[tuple[bytes, float]]:
        """The likeliest words that end with the next token. Such tokens leave `path.probs`."""
        added, shown, probs, _ = path
        text = added.decode(errors="replace")
        if self._word_break.search(text):  # a character that came in several bytes ended the word
            words = [((self._ending(text, begun) or "").encode(), float(probs.sum()))]
            probs[:] = 0
            return words
        effects = self._token_effects(shown, begun or bool(added))
        ending_probs = np.bincount(effects.ending_of, probs[effects.closing], len(effects.endings))
        probs *= effects.going_on if len(text) < _LONGEST_WORD else 0
        likeliest = _indices_of_largest(ending_probs, count + _SPARE_ENDINGS).tolist()
        return [(added + effects.endings[index], ending_probs.item(index)) for index in likeliest]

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


@dataclass(frozen=True, kw_only=True)
class TypingReport:
    """What `rnnlm complete --simulate` reports."""

    keystroke_savings: float  # percent
    keystrokes: int
    keystrokes_without_suggestions: int
    words: int
    next_word_hits: float  # percent of words that were suggested before their first key
    median_milliseconds: float  # for one list of suggestions


class _Remembered(NamedTuple):
    """A bookmark, which holds for every text that begins with `beginning`."""

    beginning: str  # what was read, and the next character, which made the cut safe
    bookmark: Bookmark


class Keyboard:
    """Suggestions while a text is typed, at a cost that does not grow with the text."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._search = WordSearch(model)
        self._remembered: list[_Remembered] = []  # replaced but never changed: threads share it

    def suggest(self, typed: str, count: int, warns: bool = True) -> list[tuple[str, float]]:
        usable = list(self._remembered)
        while usable and not typed.startswith(usable[-1].beginning):
            usable.pop()
        # A prompt that goes on from a bookmark begins with the last character that was read.
        bookmark = usable[-1].bookmark if usable else None
        first = len(usable[-1].beginning) - 2 if usable else 0
        cut = last_cut(self._model.tokenizer, typed, after=first + 1 if usable else 0)
        if cut is not None:  # read the part whose tokens no further key can change
            final_part = Prompt(self._model, typed[first:cut], open_word="none", after=bookmark)
            if warns:
                final_part.warn_of_what_is_lost()
            bookmark, first = final_part.bookmark(), cut - 1
            usable.append(_Remembered(typed[: cut + 1], bookmark))
            self._remembered = usable[-_KEPT_BOOKMARKS:]
        prompt = Prompt(self._model, typed[first:], open_word="any", after=bookmark)
        if warns:
            prompt.warn_of_what_is_lost()
        return self._search.likeliest(prompt, count)

    def simulate(self, texts: Iterable[str], count: int) -> TypingReport:
        """Type the sequences key by key, and choose a word as soon as it is suggested.

        Choosing costs one key, and also types the space or line end after the word.
        """
        all_keys = saved_keys = words = next_word_hits = single_characters = 0
        seconds: list[float] = []
        earlier = ""  # the lines of a stream
        for text in map(self._model.tokenizer.prepared, texts):
            all_keys += len(text) + 1
            for match in self._search.word_pattern.finditer(text):
                word = match[0]
                words += 1
                if is_unspaced(word) and not self._model.tokenizer.tokens_are_words:
                    single_characters += 1
                for keys in range(len(word)):
                    typed = earlier + text[: match.start() + keys]
                    began = time.perf_counter()
                    suggested = dict(self.suggest(typed, count, warns=False))
                    seconds.append(time.perf_counter() - began)
                    if word in suggested:
                        types_gap = text[match.end() : match.end() + 1] in ("", " ", "\n")
                        saved_keys += len(word) - keys - 1 + types_gap
                        next_word_hits += keys == 0
                        break
            if not self._model.mode.restarts:
                earlier += text + "\n"
        if single_characters > words / 2:
            warn(
                "In a script without spaces, a suggestion is one character, so it saves almost no "
                "keys. Judge the model by its next-word hits."
            )
        return TypingReport(
            keystroke_savings=100 * saved_keys / all_keys,
            keystrokes=all_keys - saved_keys,
            keystrokes_without_suggestions=all_keys,
            words=words,
            next_word_hits=100 * next_word_hits / max(1, words),
            median_milliseconds=1000 * statistics.median(seconds or [0]),
        )
