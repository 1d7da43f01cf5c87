"""What would make a run's figures look better than they are: leaks and unknown tokens."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rnnlm_cli.errors import warn
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import MAX_VOCAB_SIZE
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

# Names, headings and "Yes." repeat in any text, so shorter sequences prove no leak.
_LEAK_CHARACTERS = 30
_LEAK_SHARE = 0.1
_LEAK_SAMPLE = 50_000
_EXAMINED_CHARACTERS = 200_000  # in each block, to find what its unknown tokens were
_MOST_KINDS = 100_000


class Leaks:
    """Finds held-out sequences that also stand in the training text."""

    def __init__(self, held_out: dict[str, Iterable[list[str]]]) -> None:
        self._parts: dict[str, list[int]] = {part: [] for part in held_out}
        for part, blocks in held_out.items():
            for block in blocks:
                self._parts[part] += [hash(t) for t in block if len(t) >= _LEAK_CHARACTERS]
                if len(self._parts[part]) > _LEAK_SAMPLE:
                    break
        self._unseen = set().union(*self._parts.values())

    def watch(self, training: Iterable[list[str]]) -> Iterator[list[str]]:
        for block in training:
            self._unseen.difference_update(map(hash, block))
            yield block

    def report(self, fingerprints: dict[str, str], earlier: EarlierRun | None) -> None:
        for part, hashes in self._parts.items():
            name = "validation" if part == "valid" else part
            share = sum(h not in self._unseen for h in hashes) / max(1, len(hashes))
            if share > _LEAK_SHARE:
                warn(
                    f"{share:.0%} of the {name} text also appears in the training text, so "
                    "its perplexity will look too good. Remove the repeats."
                )
            elif fingerprints.get(part) == fingerprints["train"]:
                warn(f"The {name} text is the training text, so its perplexity will look too good.")
            elif earlier and fingerprints.get(part, "") == earlier.fingerprints.get("train"):
                warn(f"{earlier.path} was trained on the {name} text, so it is not held out.")


class Unknowns:
    """Encodes a text, and counts what becomes <unk>."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._kinds: Counter[str] = Counter()
        self.count = self._tokens = 0

    def encode(self, block: list[str]) -> Encoded:
        text = self._tokenizer.encode(block)
        self._tokens += len(text.ids)
        self.count += int(text.oov.sum())
        ends = text.lengths.cumsum()
        room = _EXAMINED_CHARACTERS
        for row in dict.fromkeys(ends.searchsorted(text.oov.nonzero()[0], "right").tolist()):
            oov = text.oov[ends[row] - text.lengths[row] : ends[row]]
            self._kinds.update(self._tokenizer.pieces_lacking(block[row], oov))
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

    def remedy(self, plan: Plan, fixed: bool, grown: bool) -> str:
        tokenizer = self._tokenizer
        if fixed:
            return "This run keeps its parent's vocabulary. To add them, train without --init-from."
        if not grown and plan.get("tokenizer") not in LEARNT_TOKENIZERS:
            lowered = [piece.lower() for piece, _ in self._kinds.most_common(10)]
            if not tokenizer.lowercase and not tokenizer.encode(lowered).oov.any():
                return "To read them as the lower-case tokens, add --lowercase."
            return "To keep them, add them to that tokenizer, or use --tokenizer bpe."
        capped = len(tokenizer) == plan.get("vocab_size")
        if capped and len(tokenizer) == MAX_VOCAB_SIZE:
            return "To keep them, use --tokenizer bpe."
        fixes = []
        if plan.get("min_count") > 1:
            fixes.append("use --min-count 1")
        if capped:
            fixes.append("leave out --vocab-size")
        return f"To keep them, {' and '.join(fixes) or 'use --tokenizer bpe'}."
