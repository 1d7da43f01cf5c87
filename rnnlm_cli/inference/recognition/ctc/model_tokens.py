"""From the recogniser's letters to the model's tokens, also for a word that has not ended."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.generation.prompt import Prompt, Sample
from rnnlm_cli.inference.generation.sample import generate
from rnnlm_cli.inference.recognition.ctc.labels import Labels, is_a_word
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.text.normalise import normalised_prompt
from rnnlm_cli.text.tokenizers.unfinished import OPEN_CHARACTERS, Cutter, settle

_CACHED = 100_000
_LONGEST_WORD = 8  # characters, where unspaced text is cut into a model's words
_FOREIGN_SHARE = 0.98
_STRAY_SHARE = 0.005  # of the letters: a text with fewer in one case does not use that case


class Cut(NamedTuple):
    """The tokens of a text that may go on."""

    final: tuple[int, ...]  # those that later text cannot change
    open: str  # the text after them
    tokens: tuple[int, ...]  # of that text, if it ends here
    # If it goes on, its likely tokens are these and then one of a span of `Spellings.tokens`.
    likely: tuple[int, ...]
    span: slice | None


class ModelTokens:
    def __init__(self, model: LanguageModel, labels: Labels, watcher: Watcher) -> None:
        self._tokenizer = tokenizer = model.tokenizer
        written = _some_text(model)
        _check_script(written, labels)
        self._cutter = Cutter(tokenizer)
        self._case = str if tokenizer.lowercase else _letter_case(written, labels, watcher)
        self.spaced = not self._cutter.unspaced
        self._segments = tokenizer.kind == "word" and any(map(is_a_word, "".join(labels.texts)))
        self.cut = functools.lru_cache(_CACHED)(self._cut)
        if self.spaced and not (labels.unspaced or " " in "".join(labels.texts)):
            warn("No label separates words, so each clip is one word. Name one with --separator.")
        if self._segments:
            watcher.note("The model knows whole words, so text is cut into the longest that fit.")

    def _cut(self, text: str, first: bool) -> Cut:
        ids, final = self._tokens(text, first), 0
        if len(text) > 2 * OPEN_CHARACTERS:
            final, text = settle(text, ids, lambda rest: self._tokens(rest, False))
        tokens, spellings = tuple(ids[final:]), self._tokenizer.spellings
        if self._tokenizer.kind == "word":
            spelt, space = [word.encode() for word in self._words(text)], b" "
        else:
            spelt, space = [spellings.by_token.get(token, b"\xff\xff") for token in tokens], b""
        # The fewer tokens it takes to reach the end of the text, the fewer steps of the model.
        for count in range(len(tokens) * (self._tokenizer.kind != "char")):
            span = spellings.span(space + b"".join(spelt[count:]))
            if span.stop > span.start:
                return Cut(tuple(ids[:final]), text, tokens, tokens[:count], span)
        return Cut(tuple(ids[:final]), text, tokens, tokens, None)

    def _tokens(self, text: str, first: bool) -> list[int]:
        if self._tokenizer.kind == "word":
            return self._cutter.tokens(" ".join(self._words(text)), True)
        return self._cutter.tokens(self._prepared(text), first)

    def _prepared(self, text: str) -> str:
        return self._tokenizer.prepared(normalised_prompt(self._case(text)))

    def _words(self, text: str) -> list[str]:
        text = self._prepared(text).strip()
        if not (self._segments and any(map(is_a_word, text))):
            return [text]
        words = []
        while text:
            starts = (text[:length] for length in range(min(len(text), _LONGEST_WORD), 0, -1))
            unknown = [self._tokenizer.unk]
            words.append(
                next((s for s in starts if self._cutter.tokens(s, True) != unknown), text[0])
            )
            text = text[len(words[-1]) :]
        return words


def _check_script(written: str, labels: Labels) -> None:
    letters = [letter for letter in written.casefold() if letter.isalpha()]
    lacking = labels.lacking("".join(letters))
    if letters and sum(letter in lacking for letter in letters) > _FOREIGN_SHARE * len(letters):
        warn(
            f"The model writes letters that the labels lack, such as {''.join(letters[:8])!r}, so "
            "it seems to be for another language. Name the right one with --model."
        )


def _letter_case(written: str, labels: Labels, watcher: Watcher) -> Callable[[str], str]:
    """What puts the labels' text into the model's case, going by what the model writes."""
    if not (own := _cases("".join(labels.texts))) or labels.unspaced:
        return str
    if not (known := _cases(written)) or known == own:
        return str
    if len(known) == 2:
        warn(
            f"The labels have only {own[0]} case, and the model was trained on both cases, so it "
            "judges them poorly. Train it with --lowercase, on text without punctuation."
        )
        return (
            str.lower
            if sum(map(str.islower, written)) > sum(map(str.isupper, written))
            else str.upper
        )
    watcher.note(
        f"The model knows only {known[0]} case, so it reads the labels' text in that case."
    )
    return str.lower if known == ["lower"] else str.upper


def _cases(text: str) -> list[str]:
    counts = {"lower": sum(map(str.islower, text)), "upper": sum(map(str.isupper, text))}
    return [case for case, count in counts.items() if count > _STRAY_SHARE * sum(counts.values())]


def _some_text(model: LanguageModel) -> str:
    """The names of tokens that it samples, except for bytes and markers."""
    try:
        made = list(generate(model, Prompt(model, ""), Sampling(count=64, max_tokens=12), seed=0))
    except InputError:  # it has nothing to write
        return ""
    names = (
        model.tokenizer.tokens[t] for item in made if isinstance(item, Sample) for t in item.ids
    )
    return "".join(name for name in names if not re.fullmatch(r"<.+>|\[.+\]", name))
