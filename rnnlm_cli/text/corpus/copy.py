"""One part's files, decoded and normalised once: standard input cannot be read twice."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.items import Block, Note, as_chunks, read_items
from rnnlm_cli.text.labels import LabelField, Labelled, require_few_labels
from rnnlm_cli.text.private import PrivateStrings, masked
from rnnlm_cli.text.readers import display_name
from rnnlm_cli.text.sequences import require_short_document

_BLOCK_BYTES, _BLOCK_UNITS = 2 << 20, 100_000
_SHOWN_SEQUENCES = 3
_MANY_UNITS, _SHORT_FILE_BYTES = 10, 10_000


def has_fingerprint(files: list[Path], settings: Settings, wanted: str) -> bool:
    """Whether they hold that text, with its records set apart or not."""
    return any(_fingerprint(files, settings, apart) == wanted for apart in (False, True))


def _fingerprint(files: list[Path], settings: Settings, apart: bool) -> str:
    """A hash of the normalised text: a file saved anew with other line ends keeps it."""
    digest = hashlib.sha256()
    for _, chunks in as_chunks(_read(files, settings, None), apart):
        digest.update("".join(chunks).encode(errors="replace"))
    return digest.hexdigest()


def _read(files: list[Path], settings: Settings, note: Note) -> Iterator[Block]:
    for block in read_items(files, settings, note, LabelField.to_train(settings.label)):
        yield block._replace(texts=masked(block.texts)) if settings.mask else block


class Copy:
    """A unit is a record or a plain file that is not blank. Each has a row in a second file."""

    def __init__(self, files: list[Path], settings: Settings, path: Path, watcher: Watcher) -> None:
        self.path, self._units_path = path, path.with_suffix(".units")
        self.labels: dict[str, int] = {}  # numbered as they first appear
        self.private = PrivateStrings()
        self._file_starts: list[int] = []
        self._plain_files = self._records = self._multiline_records = 0
        digest = hashlib.sha256()
        last_file = counted_file = -1
        with path.open("wb") as copy, self._units_path.open("wb") as units:
            blocks = _read(files, settings, watcher.note)
            for block, chunks in as_chunks(blocks, apart=settings.sequence == "paragraph"):
                place_of = functools.partial(_place, files[block.file], block)
                self.private.add(block.texts, place_of, are_lines=not block.are_records)
                encoded = [chunk.encode(errors="replace") for chunk in chunks]
                if block.file != last_file:
                    last_file = block.file
                    self._file_starts.append(copy.tell())
                if block.are_records:
                    units.write(self._record_units(block.texts, encoded, copy.tell()))
                elif counted_file != block.file and any(block.texts):
                    counted_file = block.file
                    self._plain_files += 1
                    units.write(np.array([copy.tell(), 0], np.int64).tobytes())
                data = b"".join(encoded)
                digest.update(data)
                copy.write(data)
                watcher.preparing("Reading", copy.tell(), None)
            self.size_bytes = copy.tell()
        self._file_starts.append(self.size_bytes)
        if not self._plain_files + self._records:
            what = "has only blank lines" if self.size_bytes else "is empty"
            raise InputError(f"{display_name(files[0])} {what}. Give a file that holds text.")
        self.fingerprint = digest.hexdigest()

    def label_fingerprint(self) -> str:
        digest = hashlib.sha256(repr(list(self.labels)).encode())
        for first in range(0, len(self._units), _BLOCK_UNITS):
            digest.update(self._units[first : first + _BLOCK_UNITS, 1].tobytes())
        return digest.hexdigest()

    @property
    def labels_look_like_ids(self) -> bool:
        return len(self.labels) > max(_MANY_UNITS, self._records / 2)

    def _record_units(self, texts: list[str], encoded: list[bytes], start: int) -> bytes:
        """Where each begins, and its label's number."""
        rows = []
        for text, data in zip(texts, encoded, strict=True):
            if text:
                self._records += 1
                if "\n" in text:
                    self._multiline_records += 1
                number = 0
                if isinstance(text, Labelled):
                    number = self.labels.setdefault(text.label, len(self.labels))
                rows.append((start, number))
            start += len(data)
        require_few_labels(self.labels)
        return np.array(rows, np.int64).tobytes()

    @property
    def _units(self) -> Ids:
        """Mapped anew for each use: a lasting map would keep every page it touched resident."""
        return np.memmap(self._units_path, np.int64, "r").reshape(-1, 2)

    def delete(self) -> None:
        self.path.unlink()
        self._units_path.unlink()

    def why_documents(self) -> str:
        """The reason to take each unit as a sequence, if there is one."""
        units = self._plain_files + self._records
        if self._plain_files:
            short = self.size_bytes <= _SHORT_FILE_BYTES * units
            many = self._plain_files >= _MANY_UNITS and not self._records
            return "there are many short files" if short and many else ""
        splittable = units >= _MANY_UNITS or self.size_bytes <= _SHORT_FILE_BYTES * units
        multiline = self._multiline_records > 0.01 * units
        return "the records span lines" if splittable and multiline else ""

    def sample(self) -> list[str]:
        """Runs of lines from across the text."""
        lines: list[bytes] = []
        with self.path.open("rb") as file:
            for stretch in range(16):
                start = self.size_bytes * stretch // 16
                if file.tell() < start:
                    file.seek(start)
                    file.readline()
                lines += file.readlines(16_000)
            if not any(line.strip() for line in lines):
                file.seek(0)
                lines = [next(line for line in file if line != b"\n")]
        return [line.decode()[:-1][:100_000] for line in lines]

    def first_sequences(self, mode: Mode) -> list[str]:
        """The openings of a few, to show."""
        starts = itertools.chain.from_iterable(
            self.sequence_starts(mode if mode.restarts else Mode.LINE)
        )
        edges = [*itertools.islice(starts, _SHOWN_SEQUENCES + 1), self.size_bytes]
        texts = []
        with self.path.open("rb") as file:
            for start, stop in itertools.pairwise(edges[: _SHOWN_SEQUENCES + 1]):
                file.seek(start)
                texts.append(file.read(min(stop - start, 1000)).decode(errors="ignore").strip("\n"))
        return texts

    def sequence_starts(self, mode: Mode) -> Iterator[Ids]:
        """The byte at which each sequence begins, some at a time."""
        if mode == Mode.DOCUMENT:
            for first in range(0, len(self._units), _BLOCK_UNITS):
                yield np.array(self._units[first : first + _BLOCK_UNITS, 0])
            return
        with self.path.open("rb") as file:
            for start, stop in itertools.pairwise(self._file_starts):
                after_blank = True
                for data in _whole_lines(file, start, stop):
                    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
                    starts = np.append(0, ends[:-1] + 1)
                    filled = ends > starts
                    opens = filled | (not mode.restarts)
                    if mode == Mode.PARAGRAPH:
                        opens &= np.append(after_blank, ~filled[:-1])
                    after_blank = not filled[-1]
                    yield starts[opens] + file.tell() - len(data)

    def sequences(
        self, file: IO[bytes], start: int, stop: int, mode: Mode
    ) -> Iterator[tuple[list[str], int]]:
        """Those in a span of bytes, with their label's number. None runs on into the next file."""
        by_unit = mode == Mode.DOCUMENT or bool(self.labels)
        for first, last, label in self._pieces(start, stop, by_unit):
            if mode != Mode.DOCUMENT:
                blocks = mode.cut(map(_lines, _whole_lines(file, first, last)))
                yield from ((block, label) for block in blocks)
                continue
            require_short_document((last - first) // 4)  # before it is read
            file.seek(first)
            text = file.read(last - first).decode()
            require_short_document(len(text))
            text = text.lstrip("\n").rstrip()
            if text:
                yield [text], label

    def _pieces(self, start: int, stop: int, by_unit: bool) -> Iterator[tuple[int, int, int]]:
        """The span, cut where a file or a unit begins."""
        if not by_unit:
            first, last = (bisect.bisect(self._file_starts, byte) for byte in (start, stop - 1))
            edges = itertools.pairwise([start, *self._file_starts[first:last], stop])
            yield from ((*edge, 0) for edge in edges)
            return
        first, last = (bisect.bisect(self._units[:, 0], byte) for byte in (start, stop - 1))
        label = int(self._units[max(0, first - 1), 1])
        for at in range(first, last, _BLOCK_UNITS):
            for offset, next_label in self._units[at : min(last, at + _BLOCK_UNITS)].tolist():
                yield start, offset, label
                start, label = offset, next_label
        yield start, stop, label


def _place(file: Path, block: Block, index: int) -> str:
    """A run keeps this, so it has no folder."""
    unit = "record" if block.are_records else "line"
    return f"{display_name(Path(file.name))}, {unit} {block.numbers[index] - block.before:,}"


def read_back(path: Path, stage: str, watcher: Watcher) -> Iterator[list[str]]:
    """Blocks of lines that are already normalised."""
    size_bytes = path.stat().st_size
    with path.open("rb") as file:
        for data in _whole_lines(file, 0, size_bytes):
            watcher.preparing(stage, file.tell(), size_bytes)
            yield _lines(data)


def _whole_lines(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    file.seek(start)
    while file.tell() < stop:
        data = file.read(min(_BLOCK_BYTES, stop - file.tell()) - 1)
        yield data + file.readline(stop - file.tell())


def _lines(data: bytes) -> list[str]:
    *lines, cut_off = data.decode().split("\n")
    return [*lines, cut_off.rstrip()] if cut_off else lines
