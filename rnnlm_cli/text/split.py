"""Which sequences are trained on, and which are held out."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.text.readers import expand
from rnnlm_cli.text.sequences import as_text

PARTS = ("train", "valid", "test")
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT_CHARACTERS = 500_000
_LONG_SEQUENCE_BYTES = 10_000
_STREAM_BLOCKS = 8  # in each held-out part
_PART_NAMES = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing"},
}


@dataclass(frozen=True)
class Sources:
    """The files of each part. With no `valid`, held-out text is drawn from `train`."""

    train: list[Path]
    valid: list[Path]
    test: list[Path]
    note: str = ""  # says so, where a folder was taken for a split

    @classmethod
    def find(cls, corpus: list[Path], valid: Path | None, test: Path | None) -> "Sources":
        if not corpus:
            raise InputError("Name the text to train on, as in `rnnlm train corpus.txt`.")
        files = expand(corpus)
        named = {part: [f for f in files if _part_of(f, corpus[0]) == part] for part in PARTS}
        others = [file for file in files if not _part_of(file, corpus[0])]
        note = ""
        if (
            len(corpus) == 1
            and (named["valid"] or named["test"])
            and _outweighs(named["train"], others)
        ):
            listed = (named | {"left out": others}).items()
            parts = (f"{part}: {_some_names(found)}" for part, found in listed if found)
            note = f"{corpus[0]} is taken as a split. {'; '.join(parts)}."
        else:
            named = {"train": files, "valid": [], "test": []}
        return cls(
            named["train"],
            expand([valid]) if valid else named["valid"],
            expand([test]) if test else named["test"],
            note,
        )


def _outweighs(training: list[Path], others: list[Path]) -> bool:
    """A folder of stories is no split for having the-night-train.txt in it."""
    first, second = (sum(f.stat().st_size for f in files) for files in (training, others))
    plainly_named = all("train" in re.split(r"[./\\]", str(file).lower()) for file in training)
    return bool(training) and (first > second or plainly_named)


def _some_names(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:3]) + "..." * (len(files) > 3)


def _part_of(file: Path, folder: Path) -> str | None:
    """The part that a name such as ptb.valid.txt, wiki.test.tokens or train/01.txt declares."""
    if not file.is_relative_to(folder):
        return None
    words = set(re.split(r"[^a-z]+", str(file.relative_to(folder)).lower()))
    parts = [part for part, names in _PART_NAMES.items() if names & words]
    return parts[0] if len(parts) == 1 else None


def held_out_spans(
    count: int, characters: int, parts: list[str], mode: str, seed: int
) -> list[tuple[int, int, str]]:
    """Sorted (start, stop, part) runs of sequences: one from each even stretch of the corpus.

    A part that the corpus is too short for gets none.
    """
    parts = parts[: max(0, count - 1)]
    if not parts:
        return []
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT_CHARACTERS / characters)
    wanted = max(1, round(count * share))
    spans = min(wanted, _STREAM_BLOCKS) if mode == "stream" else wanted
    length = wanted // spans
    random = np.random.default_rng(seed)
    edges = np.linspace(0, count, spans * len(parts) + 1).astype(np.int64)
    starts = random.integers(edges[:-1], edges[1:] - length, endpoint=True)
    names = random.permuted(np.tile(parts, (spans, 1)), axis=1).ravel()
    return [(s, s + length, name) for s, name in zip(starts.tolist(), names.tolist(), strict=True)]


def deal(
    blocks: Iterable[list[str]], spans: list[tuple[int, int, str]]
) -> Iterator[tuple[str, list[str]]]:
    """Every sequence once, in order, in runs labelled with their part."""
    ahead, first = spans[::-1], 0
    for block in blocks:
        taken = 0
        while ahead and ahead[-1][0] < first + len(block):
            start, stop, part = ahead.pop()
            yield "train", block[taken : start - first]
            taken = stop - first
            yield part, block[start - first : taken]
            if taken > len(block):
                ahead.append((first + len(block), stop, part))
        yield "train", block[taken:]
        first += len(block)


def mend_tiny_split(texts: dict[str, Path], mode: str, watcher: Watcher) -> None:
    """See that there is text both to train and to validate on, however few the sequences."""
    train, valid = texts["train"], texts["valid"]
    with train.open("rb") as file:
        blank = not any(line.strip() for line in file)  # a tiny stream may keep only blank lines
    if blank:
        (valid if valid.read_bytes().strip() else texts["test"]).replace(train)
    if not valid.exists() and train.stat().st_size > _LONG_SEQUENCE_BYTES:
        watcher.note("The text is one sequence, so its last 5% is held out.")
        text = train.read_bytes().decode().rstrip()
        cut = len(text) * 19 // 20
        cut = max(cut, text.find(" ", cut, cut + 100))
        for path, piece in [(train, text[:cut]), (valid, text[cut:])]:
            path.write_bytes(as_text([piece.strip()], mode).encode())
    elif not valid.exists():
        watcher.warn("The text is too short to split, so it is validated on itself.")
        valid.write_bytes(train.read_bytes())
