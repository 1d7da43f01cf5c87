"""Suggestions while a text is typed, at a cost that does not grow with the text."""

import re
import statistics
import time
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rnnlm_cli.errors import warn
from rnnlm_cli.inference.generation.completion import WordSearch, word_pattern
from rnnlm_cli.inference.generation.prompt import STEP_BACK_BYTES, Bookmark, Prompt
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.normalise import UNSPACED, is_unspaced

_KEPT_BOOKMARKS = 32  # so that deleting a few words costs nothing either
_LOOK_BACK = 400  # characters
# A character after which normalising and tokenizing can start anew: one before whitespace, or,
# far enough from the end, one inside a very long word.
_BEFORE_SPACE = r"[^\s\ufeff](?=[ \n])"
_INSIDE = f"(?:[!-~](?=[!-~])|[{UNSPACED}](?=[{UNSPACED}]))(?=\\S{{{2 * STEP_BACK_BYTES}}})"


@dataclass(frozen=True, kw_only=True)
class Typing:
    """What `rnnlm complete --simulate` reports."""

    keystroke_savings: float  # percent
    keystrokes: int
    keystrokes_without_suggestions: int
    words: int
    next_word_hits: float  # percent of words that were suggested before their first key
    median_milliseconds: float  # for one list of suggestions


class Keyboard:
    def __init__(self, model: LanguageModel) -> None:
        self._model, self._search = model, WordSearch(model)
        cuts_words = model.tokenizer.kind in ("char", "bpe")
        self._cuts = re.compile(_BEFORE_SPACE + f"|{_INSIDE}" * cuts_words)
        # Each with its text, up to the character after it.
        self._bookmarks: tuple[tuple[str, Bookmark], ...] = ()

    def suggest(self, typed: str, count: int) -> list[tuple[str, float]]:
        known = [pair for pair in self._bookmarks if typed.startswith(pair[0])]
        text, bookmark = known[-1] if known else ("", None)
        rest, moved = self._read_on(typed[max(0, len(text) - 2) :], bookmark, warns=True)
        if moved and moved is not bookmark:
            known.append((typed[: len(typed) - len(rest) + 2], moved))
            self._bookmarks = tuple(known[-_KEPT_BOOKMARKS:])
        prompt = Prompt(self._model, rest, step_back="words", after=moved)
        prompt.warn_of_what_is_lost()
        return self._search.likeliest(prompt, count)

    def _read_on(
        self, typed: str, bookmark: Bookmark | None, warns: bool = False
    ) -> tuple[str, Bookmark | None]:
        """Read the part of `typed` whose tokens no further key can change.

        Returns the rest, which begins with the last character read, and the bookmark there.
        """
        first = max(bool(bookmark), len(typed) - _LOOK_BACK)
        for match in reversed(list(self._cuts.finditer(typed, first))):
            pair = self._model.tokenizer.prepared(typed[match.start() : match.end() + 1])
            if pair not in self._pairs and not unicodedata.combining(pair[-1]) and ">" not in pair:
                read = Prompt(
                    self._model, typed[: match.end()], step_back="nothing", after=bookmark
                )
                if warns:
                    read.warn_of_what_is_lost()
                return typed[match.start() :], read.bookmark()
        return typed, bookmark

    @cached_property
    def _pairs(self) -> set[str]:
        """Of characters that stand side by side in some token."""
        if self._model.tokenizer.kind != "bpe":
            return set()
        spelt = self._model.tokenizer.spellings.by_token.values()
        tokens = (spelling.decode(errors="ignore") for spelling in spelt)
        return {token[i : i + 2] for token in tokens for i in range(len(token) - 1)}

    def simulate(self, texts: Iterable[str], count: int) -> Typing:
        """Type the sequences key by key, and choose a word as soon as it is suggested.

        Choosing costs one key, and also types the space or line end after the word.
        """
        model, pattern, seconds = self._model, word_pattern(self._model.tokenizer), []
        typed, bookmark, keys, saved, words, hits = "", None, 0, 0, 0, 0
        unspaced = 0
        for text in map(model.tokenizer.prepared, texts):
            keys, done = keys + len(text) + 1, 0
            if model.sequence != "stream":
                typed, bookmark = "", None
            for match in pattern.finditer(text):
                word, words = match[0], words + 1
                unspaced += model.tokenizer.kind != "word" and is_unspaced(word)
                typed, done = typed + text[done : match.start()], match.start()
                for length in range(len(word)):
                    began = time.perf_counter()
                    typed, bookmark = self._read_on(typed, bookmark)
                    prompt = Prompt(model, typed + word[:length], step_back="words", after=bookmark)
                    offered = dict(self._search.likeliest(prompt, count))
                    seconds.append(time.perf_counter() - began)
                    if word in offered:
                        spaced = text[match.end() : match.end() + 1] in ("", " ", "\n")
                        saved, hits = saved + len(word) - length - 1 + spaced, hits + (not length)
                        break
            typed += text[done:] + "\n"
        if 2 * unspaced > words:
            warn(
                "In a script without spaces, a suggestion is one character, so it saves almost no "
                "keys. Judge the model by its next-word hits."
            )
        return Typing(
            keystroke_savings=100 * saved / keys,
            keystrokes=keys - saved,
            keystrokes_without_suggestions=keys,
            words=words,
            next_word_hits=100 * hits / max(1, words),
            median_milliseconds=1000 * statistics.median(seconds or [0]),
        )
