"""Suggestions while a text is typed, at a cost that does not grow with the text."""

import functools
import threading
from collections.abc import Iterable
from typing import NamedTuple

import regex

from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.keyboard.history import History
from rnnlm_cli.inference.keyboard.search import WordSearch
from rnnlm_cli.inference.keyboard.slips import SLIP
from rnnlm_cli.inference.keyboard.words import (
    LONGEST_WORD,
    BlockList,
    Found,
    Words,
    after_apostrophe,
)
from rnnlm_cli.inference.tree import Bookmark
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Completing
from rnnlm_cli.text.tokenizers.unfinished import last_cut

_REMEMBERED_CHARACTERS = 600_000
_KEPT_BOOKMARKS = 32  # so that deleting a few words costs nothing either
# With (?r), a pattern matches from the end of a text.
_LAST_TOKEN = regex.compile(r"(?r)\S+")
_SPACES_AFTER_WORD = regex.compile(r"(?r)(?<=\S) +")

Suggestions = list[tuple[str, float]]


def remembering(remembered: str, texts: Iterable[str]) -> str:
    """The text to give to `Keyboard.suggest`, with more texts after it."""
    for text in texts:
        remembered = (remembered + text + "\n")[-_REMEMBERED_CHARACTERS:]
    return remembered


class _Place(NamedTuple):
    """A bookmark, which holds for every text that begins with `beginning`."""

    beginning: str  # what was read, and the next character, which made the cut safe
    bookmark: Bookmark


class Keyboard:
    """What it keeps from one call to the next changes only its speed."""

    def __init__(self, model: LanguageModel, warns: bool = True) -> None:
        self.model, self._warns = model, warns
        self.words = Words(model.tokenizer)
        self._search = WordSearch(model.tokenizer, self.words)
        self._history = History(self.words)
        self._places: list[_Place] = []
        self._lock = threading.Lock()
        # All keys of one word have the same text before them.
        self._recall = functools.lru_cache(1)(self._read_history)
        self._prompt = functools.lru_cache(1)(self._read_prompt)
        self._block_list = functools.lru_cache(1)(functools.partial(BlockList, self.words))

    def suggest(
        self, prompt: str, options: Completing, block: tuple[str, ...] = (), remembered: str = ""
    ) -> Suggestions:
        """Words with their probabilities, given what has been typed of them."""
        begun = self.words.begun(prompt)
        if len(begun) > LONGEST_WORD:
            return []
        with self._lock:
            listed = self._finishing(prompt, begun, options, block, remembered)
            # A list of words may have "échelle", and not "l'échelle".
            part = after_apostrophe(begun) if self.model.tokenizer.tokens_are_words else ""
            if part and all(self.words.typed(begun).weight(word) <= SLIP for word, _ in listed):
                return self._finishing(prompt, part, options, block, remembered) or listed
        return listed

    def _finishing(
        self, prompt: str, begun: str, options: Completing, block: tuple[str, ...], remembered: str
    ) -> Suggestions:
        before = prompt[: len(prompt) - len(begun)]
        typed = self.words.typed(begun, options.exact)
        found = Found(self.words, typed, options.count, self._block_list(block).after(before))
        model_share = 1.0
        if not options.no_cache:
            self._recall(remembered, before)
            self._history.add_fitting(typed, found)
            model_share -= self._history.share
        gap = "" if begun else self.words.gap(before)
        self._search.add_fitting(self._prompt(before + gap), model_share, typed, found)
        total = found.total if begun else 1
        return [(self.words.as_typed(word, begun), float(p / total)) for word, p in found.best()]

    def _read_history(self, remembered: str, before: str) -> None:
        self._history.read(remembered + before)

    def _read_prompt(self, text: str) -> Prompt:
        tokenizer = self.model.tokenizer
        if tokenizer.tokens_are_words and (quote := _LAST_TOKEN.match(text)):
            text = text[: quote.start()]  # an opening quote would be an unknown word
        if spaces := _SPACES_AFTER_WORD.match(text):
            text = text[: spaces.start() + 1]  # a model has seldom seen two

        places = self._places
        while places and not text.startswith(places[-1].beginning):
            places.pop()
        # A prompt that goes on from a bookmark begins with the last character that was read.
        bookmark = places[-1].bookmark if places else None
        first = len(places[-1].beginning) - 2 if places else 0
        cut = last_cut(tokenizer, text, after=first + 1 if places else 0)
        if cut is not None:  # read the part whose tokens no further key can change
            final_part = Prompt(self.model, text[first:cut], opens_word=False, after=bookmark)
            if self._warns:
                final_part.warn_of_unknown()
            bookmark, first = final_part.bookmark(), cut - 1
            self._places = [*places[-_KEPT_BOOKMARKS:], _Place(text[: cut + 1], bookmark)]
        return Prompt(self.model, text[first:], after=bookmark)
