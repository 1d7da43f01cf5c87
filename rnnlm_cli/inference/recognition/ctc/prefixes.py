"""A tree of the texts that the search has tried, with what the model thinks of each.

Nothing here depends on the weights, so searches with other weights can share the tree.
"""

import codecs
from collections.abc import Iterable
from typing import Any

from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.recognition.ctc.contexts import Context, Contexts
from rnnlm_cli.inference.recognition.ctc.hotwords import Hotwords, Matches
from rnnlm_cli.inference.recognition.ctc.labels import Labels, is_a_word, tidy
from rnnlm_cli.inference.recognition.ctc.model_tokens import Cut, ModelTokens
from rnnlm_cli.models.interface import LanguageModel

_RECENT_CHARACTERS = 12
_NOTHING = Cut((), "", (), (), None)


class Prefix:
    """It knows its children but not its parent, so what the beam has left behind is freed."""

    __slots__ = (
        "children", "context", "cut", "first", "letters", "log_prob", "matches", "recent",
        "scored", "unfinished", "words",
    )  # fmt: skip

    def __init__(self, context: Context, parent: "Prefix | None" = None) -> None:
        self.children: dict[str, Prefix] = {}
        self.context = context  # the tokens that are final
        self.cut: Cut = parent.cut if parent else _NOTHING  # the text after them
        self.first: bool = parent.first if parent else True  # there are no final tokens yet
        self.letters: Any = parent and parent.letters  # nested pairs of (earlier, character)
        self.recent: str = parent.recent if parent else " "  # the last few of them
        self.unfinished = ""  # the first bytes of a character
        self.words: int = parent.words if parent else 0
        self.matches: Matches = parent.matches if parent else Matches()
        self.log_prob, self.scored = 0.0, parent is None

    @property
    def text(self) -> str:
        characters, letters = [], self.letters
        while letters:
            letters, character = letters
            characters.append(character)
        return tidy("".join(reversed(characters)))


class Prefixes:
    def __init__(
        self, model: LanguageModel, labels: Labels, hotwords: Iterable[str], watcher: Watcher
    ) -> None:
        self._contexts, self._model_tokens = Contexts(model), ModelTokens(model, labels, watcher)
        self._hotwords = Hotwords(hotwords, labels)
        self._eos = model.tokenizer.eos

    def root(self) -> Prefix:
        return Prefix(self._contexts.root())

    def then(self, prefix: Prefix, text: str) -> Prefix:
        """One text is one prefix, whichever labels wrote it."""
        for character in text:
            if (child := prefix.children.get(character)) is None:
                if character == " " and prefix.recent[-1] == " ":
                    continue
                child = prefix.children[character] = self._child(prefix, character)
            prefix = child
        return prefix

    def _child(self, parent: Prefix, character: str) -> Prefix:
        child = Prefix(parent.context, parent)
        if "\udc80" <= character <= "\udcff":
            utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
            character = utf8.decode(
                (parent.unfinished + character).encode(errors="surrogateescape")
            )
            if not character:
                child.unfinished = utf8.getstate()[0].decode(errors="surrogateescape")
                return child
        begins_word, model_tokens = parent.recent[-1] == " ", self._model_tokens
        child.letters = parent.letters, character
        child.recent = (parent.recent + character)[-_RECENT_CHARACTERS:]
        child.matches = self._hotwords.after(parent.matches, character, begins_word)
        if character != " ":
            child.words += begins_word or is_a_word(character)
            space = " " * (begins_word and model_tokens.spaced and not parent.first)
            child.cut = model_tokens.cut(parent.cut.open + space + character, parent.first)
            final = child.cut.final
        elif model_tokens.spaced:
            child.cut, final = _NOTHING, parent.cut.tokens
        else:  # the model reads no spaces
            final = ()
        if final:
            child.context, child.first = parent.context.then(final), False
        return child

    def score(self, prefixes: Iterable[Prefix]) -> None:
        """Set each one's `log_prob`: that of a text beginning so. In mid-word, an estimate."""
        waiting = {p: p.context.then(p.cut.likely) for p in prefixes if not p.scored}
        if waiting:
            self._contexts.compute([(c, p.cut.span is not None) for p, c in waiting.items()])
        for prefix, context in waiting.items():
            span, prefix.scored = prefix.cut.span, True
            prefix.log_prob = context.log_prob + (context.log_mass(span) if span else 0.0)

    def final_log_probs(self, prefixes: Iterable[Prefix]) -> list[float]:
        """The exact log probability of each as a whole sentence."""
        ends = [prefix.context.then([*prefix.cut.tokens, self._eos]) for prefix in prefixes]
        self._contexts.compute([(end, False) for end in ends])
        return [end.log_prob for end in ends]
