"""A run that lends its tokenizer to a new one, and perhaps its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.text.corpus.hashes import NONE, Hashes, HashFile
from rnnlm_cli.text.corpus.repeats import WasTrained
from rnnlm_cli.text.corpus.seen import Seen, training_hashes
from rnnlm_cli.text.corpus.split import Split
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    path: Path
    tokenizer: Tokenizer
    has_own_tokens: bool  # that did not come from another tool
    fingerprints: dict[str, str]
    split: Split
    held_out: dict[str, Path]
    seen: list[Seen]  # its own, and that of any parent in format 2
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

    def was_trained_on_own_text(self, text: str, key: str) -> bool:
        """For repeating its split. A hash can match by chance, so what it held out counts first."""
        if self.split.keeps_copies_together and text.strip("\n") in self._held_out_sequences:
            return False
        return _was_trained(self.seen, text, key, self.split.sequence)

    @cached_property
    def _held_out_sequences(self) -> set[str]:
        drawn = [file for part, file in self.held_out.items() if part in self.split.parts]
        separator = "\n\n" if self.split.sequence == "paragraph" else "\n"
        texts = (file.read_text("utf-8").strip("\n") for file in drawn)
        return {sequence for text in texts for sequence in text.split(separator)}

    def test_for_new_text(self, mode: str, work: Path, watcher: Watcher) -> WasTrained:
        """Whether it was trained on any of a sequence. Its corpus can stand in for lost hashes."""
        records = list(self.seen)
        if not all(seen.is_complete for seen in records):
            hashes = HashFile(work / "parent.hashes")
            try:
                for block in self.reread():
                    hashes.add(training_hashes(block, self.split.sequence))
            except InputError:
                watcher.note(
                    f"{self.path} has no full record of its training text, so it may have seen "
                    "some of this text. If it has, give other text to --valid and --test."
                )
            hashes.finish()
            records.append(Seen(np.fromfile(hashes.path, "<u4")))
            hashes.path.unlink()

        def was_trained(text: str, key: str) -> bool:
            in_part = any(seen.knows_part_of(text, mode) for seen in records)
            return in_part or _was_trained(records, text, key, mode)

        return was_trained


def _was_trained(records: list[Seen], text: str, key: str, mode: str) -> bool:
    """A part of a sequence has no key."""
    if not key:
        return any(seen.judge([text], "line")[0] == 1 for seen in records)
    return any(seen.judge([text], mode, [key])[0] == 1 for seen in records)
