"""The normalised text in files of our own: first whole, and then shared out among the parts."""

import bisect
import contextlib
import functools
import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.sources import PARTS
from rnnlm_cli.text.items import Block, Note, read_items
from rnnlm_cli.text.labels import LabelField, Labelled, like, require_few_labels
from rnnlm_cli.text.normalise import NUMBERS
from rnnlm_cli.text.private import PrivateStrings, masked, masked_everywhere
from rnnlm_cli.text.readers import display_name
from rnnlm_cli.text.sequences import as_chunks, require_short_document
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

Span = tuple[int, int, str]  # start, stop and part
LEFT_OUT = "copies"  # the part for copies of held-out text

_BLOCK_BYTES, _BLOCK_UNITS = 2 << 20, 100_000
_SHOWN_SEQUENCES = 3
_MANY_UNITS, _SHORT_FILE_BYTES = 10, 10_000

_BLOCK_LABELS = 1 << 20
_ALL_PARTS = (*PARTS, LEFT_OUT)


def has_fingerprint(files: list[Path], settings: Settings, wanted: str) -> bool:
    """Whether they hold that text, with its records set apart or not."""
    return any(_fingerprint(files, settings, apart) == wanted for apart in (False, True))


def _fingerprint(files: list[Path], settings: Settings, apart: bool) -> str:
    """A hash of the normalised text: a file saved anew with other line ends keeps it."""
    digest = hashlib.sha256()
    for _, chunks in as_chunks(_read(files, settings, None), apart):
        digest.update("".join(chunks).encode(errors="replace"))
    return digest.hexdigest()


def _read(
    files: list[Path], settings: Settings, note: Note, passwords: set[str] | None = None
) -> Iterator[Block]:
    for block in read_items(files, settings, note, LabelField.to_train(settings.label)):
        texts = masked(block.texts, passwords) if "private" in settings.mask else block.texts
        if "numbers" in settings.mask:
            texts = [like(text, re.sub(NUMBERS, "0", text)) for text in texts]
        yield block._replace(texts=texts)


class Copy:
    """A unit is a record or a plain file that is not blank. Each has a row in a second file."""

    def __init__(self, files: list[Path], settings: Settings, path: Path, watcher: Watcher) -> None:
        self.path, self._units_path = path, path.with_suffix(".units")
        self.labels: dict[str, int] = {}  # numbered as they first appear
        self.private = PrivateStrings()
        self.masked_passwords: set[str] = set()
        self._file_starts: list[int] = []
        self._plain_files = self._records = self._multiline_records = 0
        digest = hashlib.sha256()
        last_file = counted_file = -1
        with path.open("wb") as copy, self._units_path.open("wb") as units:
            blocks = _read(files, settings, watcher.note, self.masked_passwords)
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


class Parts:
    def __init__(
        self, copies: dict[str, Copy], spans: list[Span], work: Path, mode: Mode, watcher: Watcher
    ) -> None:
        """Writes them, and deletes the copies. A part with no sequences gets no file."""
        self.texts = {part: work / f"{part}.txt" for part in _ALL_PARTS}
        self.labels = sorted({label for copy in copies.values() for label in copy.labels})
        self._work, self.mode, self._watcher = work, mode, watcher
        self._passwords = {word for copy in copies.values() for word in copy.masked_passwords}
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
                    text = masked_everywhere(self.mode.as_text(block), self._passwords)
                    text_file.write(text.encode())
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
