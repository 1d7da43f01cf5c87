"""Hashes of the lines that a run was trained on, to tell later whether a text is new to it."""

import functools
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint32]  # sorted; only the smallest, where there would be too many
NONE: Hashes = np.zeros(0, "<u4")
_MOST = 200_000
_TELLING_SHARE = 0.1


def hashed(path: Path) -> Hashes:
    """Those of a normalised file's lines."""
    return functools.reduce(merged, (hashes for hashes, _ in _blocks(path)), NONE)


def merged(kept: Hashes, more: NDArray[np.uint32]) -> Hashes:
    if len(kept) == _MOST:
        more = more[more < kept[-1]]
    return distinct([kept, more])[:_MOST]


def distinct(parts: list[Hashes]) -> Hashes:
    """Sorted, and each once."""
    found = np.concatenate(parts)
    found.sort()
    is_new = np.ones(len(found), bool)
    is_new[1:] = found[1:] != found[:-1]
    return found[is_new]


def share_seen(held_out: Iterable[Path], own: Hashes, other: Hashes) -> float:
    """How much of a run's held-out text another run was trained on; 0 if that is little.

    Lines that are in its `own` training text too are left out: "Yes." is in any text.
    """
    limit = min(some[-1] if len(some) == _MOST else 2**32 - 1 for some in (own, other))
    seen = total = 0
    for hashes, lengths in (block for path in held_out for block in _blocks(path)):
        telling = (hashes <= limit) & ~np.isin(hashes, own)
        seen += lengths[telling & np.isin(hashes, other)].sum()
        total += lengths[telling].sum()
    return seen / total if seen > _TELLING_SHARE * total else 0.0


def _blocks(path: Path) -> Iterator[tuple[Hashes, NDArray[np.int64]]]:
    with path.open("rb") as file:
        while block := file.readlines(4 << 20):
            if path.suffix == ".jsonl":
                block = [json.loads(line)["text"].encode() for line in block]
            lines = list(filter(None, map(bytes.strip, b"\n".join(block).splitlines())))
            yield np.fromiter(map(zlib.crc32, lines), "<u4"), np.fromiter(map(len, lines), np.int64)
