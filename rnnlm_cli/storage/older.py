"""Turning what formats 1 to 3 saved into what is saved today. No other module knows them.

docs/run-folder.md says how they differ.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.record import Record
from rnnlm_cli.text.corpus.seen import Seen, contains, hashed, keys_of
from rnnlm_cli.text.corpus.sources import PARTS
from rnnlm_cli.text.tokenizers.saved import RUN_FILE
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

# A run that was saved before these existed has their defaults.
LATER_SETTINGS = (
    "lookup_rows", "lookup_order", "direct_path", "lookup_dropout", "embedding_start", "max_size",
    "with_ngram", "embedding_pace", "lookup_pace", "spelling_pace", "extract", "exclude", "label",
    "mark_weight", "lookup_width", "batch_growth", "lookup_forgetting", "mask",
)  # fmt: skip
_FORMAT_2_HASHES = 200_000  # it kept only the smallest


def base_of_paths(record: Record, folder: Path) -> Path:
    """Before format 3, the paths of a run's texts did not start from its folder."""
    return folder if record.format_version >= 3 else Path()


def lacks_split(record: Record) -> bool:
    return bool(record.fingerprints) and not record.split


def with_split(record: Record, settings: Settings) -> Record:
    """Format 1 recorded neither its split, nor whether its tokens came from another tool."""
    missing = [part for part in PARTS if part not in record.fingerprints]
    drawn = missing if "valid" in missing else []
    split = {"seed": settings.seed, "sequence": settings.sequence, "parts": drawn}
    source = Path(settings.tokenizer)
    from_file = source.suffix in (".txt", ".json", ".model") and source.name != RUN_FILE
    return dataclasses.replace(record, split=split, outside_tokens=from_file)


def checkpoint_arrays(arrays: Arrays, hidden: int) -> Arrays:
    """In formats 1 and 2, each row of h and c ends with the recent ids + 1, newest first."""
    if "carried:state" not in arrays:
        return arrays
    arrays = dict(arrays)
    state = arrays.pop("carried:state")
    newest_first = state[0, 0, :, hidden:].astype(np.int64) - 1  # `[batch, order - 1]`
    parts = [np.flip(newest_first.T, axis=0), *state[..., :hidden]]
    for name, part in zip(("recent_ids", "h", "c"), parts, strict=False):
        arrays[f"carried:{name}"] = np.ascontiguousarray(part)
    return arrays


class _SeenInFormat3(Seen):
    """It ignored only letter case and spacing."""

    file_name = "parent-3.hashes"
    kept_one_in = 64

    @staticmethod
    def compared_by(texts: Sequence[str], mode: Mode) -> tuple[list[bytes], list[bytes]]:
        keys = [" ".join(text.lower().split()).encode() for text in texts]
        return [key and key + b" " for key in keys], keys_of(keys, keys, mode)


class _SeenInFormat2(Seen):
    """It hashed only lines, as they were written. Format 1 has no hashes."""

    file_name = "parent.hashes"

    @property
    def is_complete(self) -> bool:
        return 0 < len(self.hashes) != _FORMAT_2_HASHES

    def judge(self, texts: Sequence[str], mode: Mode, in_passages: bool = True) -> Floats:
        verdicts = np.full(len(texts), np.nan)
        for index, text in enumerate(texts if len(self.hashes) else []):
            lines = [line.strip() for line in text.encode().splitlines()]
            hashes = hashed([key for key in keys_of(lines, lines, mode) if key])
            if not self.is_complete:
                hashes = hashes[hashes <= self.hashes[-1]]
            if len(hashes):
                verdicts[index] = contains(self.hashes, hashes).all()
        return verdicts


SEEN_BY_FORMAT: dict[int, type[Seen]] = {2: _SeenInFormat2, 3: _SeenInFormat3}


def has_own_tokens(record: Record, tokenizer: Tokenizer) -> bool:
    """An older record may not say that its tokens are another tool's, but their names show it."""
    return tokenizer.is_learnt and not record.outside_tokens
