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


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    path: Path
    tokenizer: Tokenizer
    has_own_tokens: bool  # that did not come from another tool
    fingerprints: dict[str, str]
    split: Split
    spans: list[Span] | None  # that it did not train on. Formats 1 to 3 did not record them
    held_out: dict[str, Path]
    seen: list[Seen]  # its own, and those of parents in older formats
    reread: Callable[[], Iterator[list[str]]]  # its corpus; raises InputError if that has gone

    lends_weights: bool = False
    # These are given only with the weights.
    sequence_hashes: Hashes = field(default_factory=lambda: NONE)
    lacks_sequence_hashes: bool = False  # some of those are lost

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
