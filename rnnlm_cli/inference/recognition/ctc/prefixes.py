"""A tree of the texts that the search has tried, with what the model thinks of each.

Nothing here depends on the weights, so searches with other weights can share the tree.
"""

import codecs
from collections.abc import Collection, Iterable
from typing import Any

from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.contexts import Context, Contexts
from rnnlm_cli.inference.recognition.ctc.hotwords import Hotwords, Matches
from rnnlm_cli.inference.recognition.ctc.labels import FIRST_BYTE, LAST_BYTE, Labels, tidy
from rnnlm_cli.inference.recognition.ctc.splitter import LabelSplitter
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.text.tokenizers.unfinished.letters import NO_TEXT, LetterSplit, is_a_word

_RECENT_CHARACTERS = 12


class Prefix:
    """It knows its children but not its parent, so what the beam has left behind is freed."""

    __slots__ = (
        "at_start", "children", "context", "letters", "log_prob", "matches", "partial_character",
        "recent", "scored", "spelling_log_prob", "split", "words",
    )  # fmt: skip

    def __init__(self, context: Context, parent: "Prefix | None" = None) -> None:
        """A child begins with the text of its parent."""
        self.children: dict[str, Prefix] = {}
        self.context = context  # the tokens that are final
        self.split: LetterSplit = parent.split if parent else NO_TEXT  # the text after them
        self.at_start: bool = parent.at_start if parent else True  # there are no final tokens yet
        self.letters: Any = parent.letters if parent else None  # nested pairs: (earlier, letter)
        self.recent: str = parent.recent if parent else " "  # the last few of them
        self.partial_character = ""  # its first bytes, as labels write them
        self.words: int = parent.words if parent else 0
        self.matches: Matches = parent.matches if parent else Matches()
        # What the unknown ones among the final tokens pay for their spelling.
        self.spelling_log_prob: float = parent.spelling_log_prob if parent else 0.0
        self.log_prob = 0.0
        self.scored = parent is None

    @property
    def text(self) -> str:
        characters = []
        letters = self.letters
        while letters:
            letters, character = letters
            characters.append(character)
        return tidy("".join(reversed(characters)))


class Prefixes:
    def __init__(
        self, model: LanguageModel, labels: Labels, hotwords: Iterable[str], watcher: Watcher
    ) -> None:
        self._contexts = Contexts(model)
        self._splitter = LabelSplitter(model, labels, watcher)
        self._hotwords = Hotwords(hotwords, labels)
        self._eos = model.tokenizer.eos
        self._unk = model.tokenizer.unk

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
        child = Prefix(parent.context, parent)
        if FIRST_BYTE <= character <= LAST_BYTE:
            character, partial_character = _decoded(parent.partial_character + character)
            if not character:
                child.partial_character = partial_character
                return child
        begins_word = parent.recent[-1] == " "
        child.letters = (parent.letters, character)
        child.recent = (parent.recent + character)[-_RECENT_CHARACTERS:]
        child.matches = self._hotwords.after(parent.matches, character, begins_word)
        if character == " ":
            child.split = self._splitter.end_word(parent.split)
        else:
            open_text = parent.split.open_text
            child.split = self._splitter.append(open_text, character, begins_word, parent.at_start)
            if begins_word or is_a_word(character):
                child.words += 1
        if child.split.final:
            child.context = parent.context.then(child.split.final)
            child.at_start = False
        if self._unk in child.split.final:
            spelling_log_prob = self._splitter.spelling_log_prob
            text = parent.split.open_text + character.strip()
            child.spelling_log_prob += spelling_log_prob(text)
            child.spelling_log_prob -= spelling_log_prob(child.split.open_text)
        return child

    def _spelling_log_prob(self, prefix: Prefix, open_tokens: list[int]) -> float:
        """An unknown word pays as it grows, or the beam would fill with words that never end."""
        if self._unk not in open_tokens:
            return prefix.spelling_log_prob
        return prefix.spelling_log_prob + self._splitter.spelling_log_prob(prefix.split.open_text)

    def score(self, prefixes: Iterable[Prefix]) -> None:
        """Set each one's `log_prob`: that of a text beginning so. In mid-word, an estimate."""
        waiting = []
        wanted = []
        for prefix in prefixes:
            if not prefix.scored:
                prefix.scored = True
                context = prefix.context.then(prefix.split.likely_tokens)
                waiting.append((prefix, context))
                wanted.append((context, prefix.split.next_span is not None))
        if wanted:
            self._contexts.compute(wanted)
        for prefix, context in waiting:
            spelling_log_prob = self._spelling_log_prob(prefix, prefix.split.likely_tokens)
            prefix.log_prob = context.log_prob + spelling_log_prob
            if prefix.split.next_span is not None:
                prefix.log_prob += context.log_prob_of_next(prefix.split.next_span)

    def final_log_probs(self, prefixes: Collection[Prefix]) -> list[float]:
        """The exact log probability of each as a whole sentence."""
        ends = [prefix.context.then([*prefix.split.open_tokens, self._eos]) for prefix in prefixes]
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


def _decoded(label_bytes: str) -> tuple[str, str]:
    """The character that the bytes make, if any, and those of them that still wait for more."""
    utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
    character = utf8.decode(label_bytes.encode(errors="surrogateescape"))
    waiting_bytes, _ = utf8.getstate()
    return character, waiting_bytes.decode(errors="surrogateescape")
