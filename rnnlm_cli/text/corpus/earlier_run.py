"""A run that lends its tokenizer to a new one, and perhaps its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.text.corpus.hashes import NONE, Hashes, HashFile
from rnnlm_cli.text.corpus.seen import Seen, training_hashes
from rnnlm_cli.text.corpus.split import Span, Split
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer


def _no_corpus() -> Iterator[list[str]]:
    raise InputError("is not known")


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    path: Path
    tokenizer: Tokenizer
    has_own_tokens: bool  # that did not come from another tool
    lends_weights: bool

    # What it knows of its text. A model file alone has the defaults.
    fingerprints: dict[str, str] = field(default_factory=dict)
    split: Split = field(default_factory=lambda: Split(seed=0, sequence="line", parts=[]))
    spans: list[Span] | None = None  # that it did not train on, if it recorded them
    held_out: dict[str, Path] = field(default_factory=dict)
    seen: list[Seen] = field(default_factory=lambda: [Seen(NONE)])  # its own comes first
    reread: Callable[[], Iterator[list[str]]] = _no_corpus  # raises InputError if that has gone
    sequence_hashes: Hashes = field(default_factory=lambda: NONE)
    lacks_sequence_hashes: bool = True  # some of those are lost

    @property
    def can_grow(self) -> bool:
        """Subwords spell any text already, and new ones would change how old text is cut."""
        whole_tokens = self.tokenizer.kind in ("word", "char")
        return self.lends_weights and self.has_own_tokens and whole_tokens

    def all_it_has_seen(self, same_split: bool, work: Path, watcher: Watcher) -> list[Seen]:
        """If its own hashes are lost, those of the same split or of its corpus stand in."""
        own, *inherited = self.seen
        if own.is_complete:
            return self.seen
        if same_split:
            return inherited
        hashes = HashFile(work / "reread.hashes")
        try:
            for block in self.reread():
                hashes.add(training_hashes(block, self.split.sequence))
        except InputError:
            watcher.note(
                f"{self.path} has no full record of its training text, so it may have seen "
                "some of this text. If it has, give other text to --valid and --test."
            )
            inherited += [own]
        hashes.finish()
        reread = np.fromfile(hashes.path, "<u4")
        hashes.path.unlink()
        return [Seen(reread), *inherited]
