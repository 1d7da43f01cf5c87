"""A tree of the texts that the search has tried, with what the model thinks of each.

Nothing here depends on the weights, so searches with other weights can share the tree.
"""

import codecs
import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from rnnlm_cli.recognition.tree.contexts import Context, Contexts
from rnnlm_cli.recognition.tree.hotwords import NO_HOTWORDS, NO_MATCHES, Hotwords, Matches
from rnnlm_cli.text.tokenizers.unfinished.letters import (
    CACHED_TEXTS,
    NO_TEXT,
    LetterSplit,
    LetterSplitter,
)
from rnnlm_cli.text.word_ends import needs_no_space

_RECENT_CHARACTERS = 6


@dataclass(slots=True, eq=False, repr=False)
class Prefix:
    """It knows its children but not its parent, so what the beam has left behind is freed."""

    context: Context  # the tokens that are final
    split: LetterSplit = NO_TEXT  # the text after them
    at_start: bool = True  # there are no final tokens yet
    recent: str = " "  # its last few letters
    words: int = 0
    matches: Matches = NO_MATCHES
    spelling_log_prob: float = 0.0  # what the unknown ones among the final tokens pay
    scored: bool = True
    log_prob: float = 0.0
    partial_character: str = ""  # its first bytes, as labels write them
    children: dict[str, "Prefix"] = field(default_factory=dict)


Waiting = tuple[Prefix, Context]  # a prefix, and the context that it needs a step of the model for


class Prefixes:
    def __init__(
        self, contexts: Contexts, splitter: LetterSplitter, hotwords: Hotwords = NO_HOTWORDS
    ) -> None:
        self._contexts = contexts
        self._splitter = splitter
        self.hotwords = hotwords
        self._eos = contexts.model.tokenizer.eos
        self._unk = contexts.model.tokenizer.unk
        self._spelling = functools.lru_cache(CACHED_TEXTS)(self._spelling_anew)

    def root(self) -> Prefix:
        return Prefix(self._contexts.root())

    def then(self, prefix: Prefix, text: str) -> Prefix:
        """One text is one prefix, whichever labels wrote it."""
        for character in text:
            child = prefix.children.get(character)
            if child is None:
                if character == " " and prefix.recent[-1] == " ":
                    continue
                child = self._child(prefix, character)
                prefix.children[character] = child
            prefix = child
        return prefix

    def _child(self, parent: Prefix, character: str) -> Prefix:
        if is_byte(character):
            character, partial = _decoded(parent.partial_character + character)
            if not character:
                return replace(parent, partial_character=partial, children={})
        begins_word = parent.recent[-1] == " "
        words = parent.words
        if character == " ":
            split = self._splitter.end_word(parent.split)
        else:
            open_text = parent.split.open_text
            split = self._splitter.append(open_text, character, begins_word, parent.at_start)
            if begins_word or (self._splitter.letters_are_words and needs_no_space(character)):
                words += 1
        child = Prefix(
            parent.context,
            split,
            parent.at_start,
            (parent.recent + character)[-_RECENT_CHARACTERS:],
            words,
            self.hotwords.after(parent.matches, character),
            parent.spelling_log_prob,
            scored=False,
        )
        if split.final:
            child.context = parent.context.then(split.final)
            child.at_start = False
            if self._unk in split.final:
                text = parent.split.open_text + character.strip()
                child.spelling_log_prob += self._spelling(text) - self._spelling(split.open_text)
        return child

    def _spelling_anew(self, open_text: str) -> float:
        """The log probability of the spellings of its unknown tokens."""
        cost = self._contexts.model.spelling_cost
        return sum(map(cost.log_prob, self._splitter.unknown_pieces(open_text)))

    def _spelling_log_prob(self, prefix: Prefix, open_tokens: list[int]) -> float:
        """An unknown word pays as it grows, or the beam would fill with words that never end."""
        if self._unk not in open_tokens:
            return prefix.spelling_log_prob
        return prefix.spelling_log_prob + self._spelling(prefix.split.open_text)

    def score(self, prefixes: Iterable[Prefix]) -> None:
        """Set each one's `log_prob`: that of a text beginning so. In mid-word, an estimate."""
        self.score_with_steps(self.score_without_steps(prefixes))

    def score_without_steps(self, prefixes: Iterable[Prefix]) -> list[Waiting]:
        """Those whose predictions are at hand. Returns the others."""
        first_need = self._contexts.first_need
        waiting = []
        for prefix in prefixes:
            if not prefix.scored:
                split = prefix.split
                context = prefix.context.then(split.likely_tokens)
                if context.probs is None and first_need(context, split.next_span is not None):
                    waiting.append((prefix, context))
                else:
                    self._score(prefix, context)
        return waiting

    def score_with_steps(self, waiting: list[Waiting]) -> None:
        wanted = [(context, prefix.split.next_span is not None) for prefix, context in waiting]
        self._contexts.compute(wanted)
        for prefix, context in waiting:
            self._score(prefix, context)

    def _score(self, prefix: Prefix, context: Context) -> None:
        split = prefix.split
        log_prob = context.log_prob + self._spelling_log_prob(prefix, split.likely_tokens)
        if split.next_span is not None:
            log_prob += context.log_prob_of_next(split.next_span)
        prefix.log_prob = log_prob
        prefix.scored = True

    def final_log_probs(self, prefixes: Collection[Prefix], eos: bool = True) -> list[float]:
        """The exact log probability of each text, and with `eos` of the sentence ending there."""
        ends = [prefix.context.then(prefix.split.open_tokens) for prefix in prefixes]
        if eos:
            ends = [end.then([self._eos]) for end in ends]
        self._contexts.compute([(end, False) for end in ends])
        return [
            end.log_prob + self._spelling_log_prob(prefix, prefix.split.open_tokens)
            for prefix, end in zip(prefixes, ends, strict=True)
        ]

    def log_probs_of_beginnings(self, texts: Iterable[str]) -> list[float]:
        """Of a sentence beginning with each of the texts."""
        root = self.root()
        prefixes = [self.then(root, text + " ") for text in texts]
        self.score(prefixes)
        return [prefix.log_prob for prefix in prefixes]


def is_byte(character: str) -> bool:
    """A label that is only one byte of a character is written as a surrogate."""
    return "\udc80" <= character <= "\udcff"


def _decoded(label_bytes: str) -> tuple[str, str]:
    """The character that the bytes make, if any, and those of them that still wait for more."""
    utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
    character = utf8.decode(label_bytes.encode(errors="surrogateescape"))
    waiting_bytes, _ = utf8.getstate()
    return character, waiting_bytes.decode(errors="surrogateescape")
