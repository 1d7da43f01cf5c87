"""One part's files, decoded and normalised once: standard input cannot be read twice."""

import bisect
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.config import Reading
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.text.readers import display_name, read_blocks
from rnnlm_cli.text.sequences import as_text, sequences

_BLOCK_BYTES = 2 << 20


def has_fingerprint(files: list[Path], reading: Reading, wanted: str) -> bool:
    """Whether they hold that text, with its records set apart or not."""
    return any(_fingerprint(files, reading, apart) == wanted for apart in (False, True))


def _fingerprint(files: list[Path], reading: Reading, apart: bool) -> str:
    """A hash of the normalised text: a file saved anew with other line ends keeps it."""
    digest = hashlib.sha256()
    for file in files:
        for block in read_blocks(file, reading, apart=apart):
            digest.update(as_text(block, "line").encode(errors="replace"))
    return digest.hexdigest()


class Copy:
    def __init__(
        self, files: list[Path], reading: Reading, apart: bool, path: Path, watcher: Watcher
    ) -> None:
        self.path = path
        self._file_starts = [0]
        digest, blank = hashlib.sha256(), True
        with path.open("wb") as copy:
            for file in files:
                note = (watcher if file == files[0] else Watcher()).note
                for block in read_blocks(file, reading, note, apart):
                    data = as_text(block, "line").encode(errors="replace")
                    digest.update(data)
                    copy.write(data)
                    blank = blank and not any(block)
                    watcher.preparing("Reading", copy.tell(), None)
                self._file_starts.append(copy.tell())
        self.size_bytes = self._file_starts[-1]
        if blank:
            what = "has only blank lines" if self.size_bytes else "is empty"
            raise InputError(f"{display_name(files[0])} {what}. Give a file that holds text.")
        self.fingerprint = digest.hexdigest()

    def sample(self) -> list[str]:
        """Runs of lines from across the text."""
        lines: list[bytes] = []
        with self.path.open("rb") as file:
            for stretch in range(16):
                if file.tell() < (start := self.size_bytes * stretch // 16):
                    file.seek(start)
                    file.readline()
                lines += file.readlines(16_000)
            if not any(line.strip() for line in lines):
                file.seek(0)
                lines = [next(line for line in file if line != b"\n")]
        return [line.decode()[:-1][:100_000] for line in lines]

    def sequence_starts(self, mode: str) -> Iterator[Ids]:
        """The byte at which each sequence begins, some at a time."""
        with self.path.open("rb") as file:
            for start, stop in itertools.pairwise(self._file_starts):
                after_blank = True
                for data in _whole_lines(file, start, stop):
                    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
                    starts = np.append(0, ends[:-1] + 1)
                    opens = (filled := ends > starts) | (mode == "stream")
                    if mode == "paragraph":
                        opens &= np.append(after_blank, ~filled[:-1])
                    after_blank = not filled[-1]
                    yield starts[opens] + file.tell() - len(data)

    def sequences(self, file: IO[bytes], start: int, stop: int, mode: str) -> Iterator[list[str]]:
        """Those in a span of bytes. A paragraph never runs on into the next file."""
        first, last = (bisect.bisect(self._file_starts, byte) for byte in (start, stop - 1))
        for span in itertools.pairwise([start, *self._file_starts[first:last], stop]):
            yield from sequences(map(_lines, _whole_lines(file, *span)), mode)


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
        yield file.read(min(_BLOCK_BYTES, stop - file.tell()) - 1) + file.readline(
            stop - file.tell()
        )


def _lines(data: bytes) -> list[str]:
    *lines, cut_off = data.decode().split("\n")
    return [*lines, cut_off.rstrip()] if cut_off else lines
