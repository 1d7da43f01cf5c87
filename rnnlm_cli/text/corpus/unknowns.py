"""Counting what becomes <unk>, and saying how to keep it."""

from collections import Counter

from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import MAX_VOCAB_SIZE, Settings
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

_EXAMINED_CHARACTERS = 200_000  # in each block, to find what its unknown tokens were
_MOST_KINDS = 100_000


class Unknowns:
    """Encodes a text, and counts what becomes <unk>."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._kinds: Counter[str] = Counter()
        self.count = self._tokens = 0

    def encode(self, block: list[str]) -> Encoded:
        text = self.tokenizer.encode(block)
        self._tokens += len(text.ids)
        self.count += int(text.oov.sum())
        ends = text.lengths.cumsum()
        room = _EXAMINED_CHARACTERS
        for row in dict.fromkeys(ends.searchsorted(text.oov.nonzero()[0], "right").tolist()):
            oov = text.oov[ends[row] - text.lengths[row] : ends[row]]
            self._kinds.update(self.tokenizer.pieces_lacking(block[row], oov))
            room -= len(block[row])
            if room < 0:
                break
        if len(self._kinds) > _MOST_KINDS:
            self._kinds = Counter(dict(self._kinds.most_common(_MOST_KINDS // 2)))
        return text

    @property
    def share(self) -> float:
        return self.count / self._tokens

    def describe(self, part: str) -> str:
        commonest = ", ".join(repr(piece[:30]) for piece, _ in self._kinds.most_common(10))
        return (
            f"Not in the vocabulary, so read as <unk>: {self.count:,} of the {part} tokens "
            f"({self.share:.2%}). The commonest are {commonest}."
        )

    def remedy(self, settings: Settings, fixed: bool, grown: bool) -> str:
        tokenizer = self.tokenizer
        if fixed:
            return "This run keeps its parent's vocabulary. To add them, train without --init-from."
        if not grown and settings.tokenizer not in LEARNT_TOKENIZERS:
            lowered = [piece.lower() for piece, _ in self._kinds.most_common(10)]
            if not tokenizer.lowercase and not tokenizer.encode(lowered).oov.any():
                return "To read them as the lower-case tokens, add --lowercase."
            return "To keep them, add them to that tokenizer, or use --tokenizer bpe."
        capped = len(tokenizer) == settings.vocab_size
        if capped and len(tokenizer) == MAX_VOCAB_SIZE:
            return "To keep them, use --tokenizer bpe."
        fixes = []
        if settings.min_count > 1:
            fixes.append("use --min-count 1")
        if capped:
            fixes.append(
                "leave out --vocab-size" if settings.is_given("vocab_size") else "raise --max-size"
            )
        return f"To keep them, {' and '.join(fixes) or 'use --tokenizer bpe'}."
