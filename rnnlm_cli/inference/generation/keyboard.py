"""Suggestions while a text is typed, at a cost that does not grow with the text."""

import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rnnlm_cli.errors import warn
from rnnlm_cli.inference.generation.completion import WordSearch
from rnnlm_cli.inference.generation.prompt import Bookmark, Prompt
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.tokenizers.unfinished.cuts import CutFinder

_KEPT_BOOKMARKS = 32  # so that deleting a few words costs nothing either


@dataclass(frozen=True, kw_only=True)
class TypingReport:
    """What `rnnlm complete --simulate` reports."""

    keystroke_savings: float  # percent
    keystrokes: int
    keystrokes_without_suggestions: int
    words: int
    next_word_hits: float  # percent of words that were suggested before their first key
    median_milliseconds: float  # for one list of suggestions


class _Unread(NamedTuple):
    """The end of a typed text, which the model has yet to read."""

    text: str  # with a bookmark, it begins with the last character that was read
    bookmark: Bookmark | None = None

    def plus(self, more: str) -> "_Unread":
        return _Unread(self.text + more, self.bookmark)


class _Remembered(NamedTuple):
    """A bookmark, which holds for every text that begins with `beginning`."""

    beginning: str  # what was read, and the next character, which made the cut safe
    bookmark: Bookmark


class Keyboard:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._search = WordSearch(model)
        self._cuts = CutFinder(model.tokenizer)
        self._remembered: list[_Remembered] = []  # replaced but never changed: threads share it

    def suggest(self, typed: str, count: int) -> list[tuple[str, float]]:
        usable = [known for known in self._remembered if typed.startswith(known.beginning)]
        unread = _Unread(typed)
        if usable:
            last_read = len(usable[-1].beginning) - 2
            unread = _Unread(typed[last_read:], usable[-1].bookmark)
        rest = self._read_final_part(unread, warns=True)
        if rest.bookmark and rest.bookmark is not unread.bookmark:
            last_read = len(typed) - len(rest.text)
            usable.append(_Remembered(typed[: last_read + 2], rest.bookmark))
            self._remembered = usable[-_KEPT_BOOKMARKS:]
        prompt = self._prompt(rest)
        prompt.warn_of_what_is_lost()
        return self._search.likeliest(prompt, count)

    def _prompt(self, unread: _Unread) -> Prompt:
        return Prompt(self._model, unread.text, open_word="any", after=unread.bookmark)

    def _read_final_part(self, unread: _Unread, warns: bool = False) -> _Unread:
        """Read the part of the text whose tokens no further key can change."""
        cut = self._cuts.last_cut(unread.text, after=1 if unread.bookmark else 0)
        if cut is None:
            return unread
        final_part = Prompt(self._model, unread.text[:cut], open_word="none", after=unread.bookmark)
        if warns:
            final_part.warn_of_what_is_lost()
        return _Unread(unread.text[cut - 1 :], final_part.bookmark())

    def simulate(self, texts: Iterable[str], count: int) -> TypingReport:
        """Type the sequences key by key, and choose a word as soon as it is suggested.

        Choosing costs one key, and also types the space or line end after the word.
        """
        all_keys = saved_keys = words = next_word_hits = single_characters = 0
        seconds: list[float] = []
        unread = _Unread("")
        for text in map(self._model.tokenizer.prepared, texts):
            all_keys += len(text) + 1
            if self._model.mode.restarts:
                unread = _Unread("")
            typed_up_to = 0
            for match in self._search.word_pattern.finditer(text):
                word = match[0]
                words += 1
                if self._search.is_unspaced_character(word):
                    single_characters += 1
                unread = unread.plus(text[typed_up_to : match.start()])
                typed_up_to = match.start()
                unread, keys = self._type_until_suggested(unread, word, count, seconds)
                if keys is None:
                    continue
                saved_keys += len(word) - keys - 1
                if text[match.end() : match.end() + 1] in ("", " ", "\n"):
                    saved_keys += 1
                if keys == 0:
                    next_word_hits += 1
            unread = unread.plus(text[typed_up_to:] + "\n")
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

    def _type_until_suggested(
        self, unread: _Unread, word: str, count: int, seconds: list[float]
    ) -> tuple[_Unread, int | None]:
        """What stays unread before the word, and after how many keys it was suggested, if ever.

        The time for each list of suggestions is added to `seconds`.
        """
        for keys in range(len(word)):
            began = time.perf_counter()
            unread = self._read_final_part(unread)
            prompt = self._prompt(unread.plus(word[:keys]))
            suggested = dict(self._search.likeliest(prompt, count))
            seconds.append(time.perf_counter() - began)
            if word in suggested:
                return unread, keys
        return unread, None
