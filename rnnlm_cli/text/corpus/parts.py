"""The text of each part of a split, with its labels in a file beside it."""

import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.corpus.copy import Copy, read_back
from rnnlm_cli.text.corpus.sources import PARTS
from rnnlm_cli.text.corpus.split import LEFT_OUT, Span
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_BLOCK_LABELS = 1 << 20
_ALL_PARTS = (*PARTS, LEFT_OUT)


class Parts:
    def __init__(
        self, copies: dict[str, Copy], spans: list[Span], work: Path, mode: Mode, watcher: Watcher
    ) -> None:
        """Writes them, and deletes the copies. A part with no sequences gets no file."""
        self.texts = {part: work / f"{part}.txt" for part in _ALL_PARTS}
        self.labels = sorted({label for copy in copies.values() for label in copy.labels})
        self._work, self.mode, self._watcher = work, mode, watcher
        self._write(copies, spans)
        for part in ("valid", "test"):
            if not self.texts[part].stat().st_size:
                self.texts[part].unlink()
        self._mend_tiny_split()

    def _files(self, part: str) -> list[Path]:
        return [self.texts[part], self._work / f"{part}.labels"]

    @property
    def held_out(self) -> list[str]:
        parts = ["test"] if self.validates_on_training_text else ["valid", "test"]
        return [part for part in parts if self.texts[part].exists()]

    def _write(self, copies: dict[str, Copy], spans: list[Span]) -> None:
        with contextlib.ExitStack() as stack:
            files = {
                part: [stack.enter_context(file.open("wb")) for file in self._files(part)]
                for part in _ALL_PARTS
            }
            for source, copy in copies.items():
                held_out = spans if source == "train" else []
                self._share_out(copy, _filled_in(held_out, copy.size_bytes, source), files)
                copy.delete()

    def _share_out(self, copy: Copy, spans: list[Span], files: dict[str, Any]) -> None:
        numbers = {label: np.int32(number).tobytes() for number, label in enumerate(self.labels)}
        labels = [numbers[label] for label in copy.labels] or [b""]
        with copy.path.open("rb") as file:
            for start, stop, part in spans:
                text_file, label_file = files[part]
                for block, label in copy.sequences(file, start, stop, self.mode):
                    text_file.write(self.mode.as_text(block).encode())
                    label_file.write(labels[label] * len(block))
                    self._watcher.preparing("Splitting", file.tell(), copy.size_bytes)

    def _mend_tiny_split(self) -> None:
        """See that there is text both to train and to validate on, however few the sequences."""
        with self.texts["train"].open("rb") as file:
            # Of a tiny stream, only blank lines may be left.
            blank = not any(line.strip() for line in file)
        if blank:
            donor = "valid" if self.texts["valid"].read_bytes().strip() else "test"
            for given, taken in zip(self._files(donor), self._files("train"), strict=True):
                given.replace(taken)
        self.validates_on_training_text = not self.texts["valid"].exists()
        if self.validates_on_training_text:
            for own, same in zip(self._files("train"), self._files("valid"), strict=True):
                same.write_bytes(own.read_bytes())

    def blocks(self, part: str, stage: str) -> Iterator[list[str]]:
        return self.mode.cut(read_back(self.texts[part], stage, self._watcher))

    def _numbers(self, part: str) -> Iterator[NDArray[np.int32]]:
        with self._files(part)[1].open("rb") as file:
            while len(numbers := np.fromfile(file, np.int32, _BLOCK_LABELS)):
                yield numbers

    def label_counts(self) -> dict[str, int]:
        """Of training sequences."""
        counts: Counter[int] = Counter()
        for numbers in self._numbers("train"):
            counts.update(dict(enumerate(np.bincount(numbers).tolist())))
        return {label: counts[number] for number, label in enumerate(self.labels)}

    def save_starts(self, part: str, tokenizer: Tokenizer) -> None:
        """Each sequence's label token, where `TokenStore` looks for it."""
        ids = np.array([tokenizer.labels.token(label) for label in self.labels], "<i4")
        with (self._work / f"{part}.starts").open("wb") as file:
            for numbers in self._numbers(part):
                file.write(ids[numbers].tobytes())

    def keep_held_out(self, label_field: str, folder: Path) -> None:
        """Move it there, and delete all else. Labelled texts and documents become JSON Lines."""
        for part in self.held_out:
            if label_field or self.mode == Mode.DOCUMENT:
                self._write_json_lines(part, label_field, folder / f"{part}.jsonl")
            else:
                self.texts[part].replace(folder / f"{part}.txt")
        for part in _ALL_PARTS:
            for file in self._files(part):
                file.unlink(missing_ok=True)

    def _write_json_lines(self, part: str, label_field: str, path: Path) -> None:
        labels = (self.labels[n] for numbers in self._numbers(part) for n in numbers)
        with path.open("w", encoding="utf-8", newline="") as file:
            for text in itertools.chain.from_iterable(self.blocks(part, "Saving")):
                record = {"text": text}
                if label_field:
                    record[label_field] = next(labels)
                file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _filled_in(spans: list[Span], size_bytes: int, part: str) -> list[Span]:
    """With the gaps between them given to `part`."""
    filled = []
    position = 0
    for span in spans:
        filled += [(position, span[0], part), span]
        position = span[1]
    return [*filled, (position, size_bytes, part)]
