"""Files, folders and standard input, as a stream of normalised lines."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from rnnlm_cli.config import Reading
from rnnlm_cli.errors import InputError
from rnnlm_cli.text import records
from rnnlm_cli.text.normalise import normalised_lines

STDIN = Path("-")
MAX_LINE_CHARACTERS = 10_000_000
_BLOCK_BYTES = 1 << 20
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_TEXT = {
    rb"%PDF-": "a PDF. Extract its text first, for example with pdftotext",
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image, not text",
    rb"PK\x03\x04": "a zip archive or an office document. Unpack it, or save it as plain text",
    rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ": "compressed. End its name in .gz, .bz2 or .xz",
}
_ENCODING_ADVICE = (
    "Name its encoding: --encoding gb18030 (Chinese), shift_jis (Japanese), cp1252 or latin-1 "
    "(Western), utf-16. Or go on past bad bytes with --encoding-errors replace."
)


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def expand(paths: Sequence[Path]) -> list[Path]:
    """Each file, and each folder's files in name order, less hidden ones and runs."""
    files = []
    for path in paths:
        if path == STDIN:
            files.append(path)
        elif path.is_dir():
            found = sorted(path.rglob("*"))
            runs = {file.parent for file in found if file.name == "run.json"}
            inside = [
                file
                for file in found
                if file.is_file()
                and not any(p[0] == "." for p in file.relative_to(path).parts)
                and not runs.intersection(file.parents)
            ]
            if not inside:
                raise InputError(f"The folder {path} has no files. Give one that holds text.")
            files += inside
        elif path.exists():
            files.append(path)
        else:
            raise InputError(f"There is no file {path}. Check the name and the current folder.")
    return files


def read_blocks(
    path: Path, reading: Reading, note: Callable[[str], None] = lambda _: None
) -> Iterator[list[str]]:
    """The normalised lines of one file, some at a time. A table gives the lines of one field."""
    suffix = Path(path.stem if path.suffix.lower() in _OPENERS else path.name).suffix.lower()
    blocks = decoded_blocks(path, reading)
    if suffix in records.SUFFIXES or (reading.field and path == STDIN):
        blocks = records.field_blocks(blocks, display_name(path), suffix, reading.field, note)
    for block in blocks:
        yield normalised_lines(block)[:-1]


def decoded_blocks(path: Path, reading: Reading) -> Iterator[str]:
    """The text of a file as it arrives, in pieces of whole lines that each end in LF."""
    name = display_name(path)
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(reading.encoding)(reading.encoding_errors), translate=True
    )
    line_number, unfinished = 1, ""
    for data in byte_blocks(path):
        state = decoder.getstate()
        try:
            text = unfinished + decoder.decode(data, final=not data)
        except UnicodeError as error:
            decoder.setstate(state)
            raise InputError(
                f"{name}, line {line_number + _lines_before_error(decoder, data)}: "
                f"not valid {reading.encoding}. {_ENCODING_ADVICE}"
            ) from error
        if "\0" in text and reading.encoding_errors == "strict":
            line_number += text.count("\n", 0, text.index("\0"))
            raise InputError(
                f"{name}, line {line_number}: a NUL byte, so it is binary or not "
                f"{reading.encoding}. {_ENCODING_ADVICE}"
            )
        if len(text.partition("\n")[0]) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{name}, line {line_number}: longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Break it into lines, for example with `fold -s -w 1000`."
            )
        whole, line_end, unfinished = text.rpartition("\n")
        if line_end:
            line_number += whole.count("\n") + 1
            yield whole + "\n"
    if unfinished:
        yield unfinished + "\n"


def _lines_before_error(decoder: io.IncrementalNewlineDecoder, data: bytes) -> int:
    lines = 0
    with contextlib.suppress(UnicodeError):
        for index in range(len(data)):
            lines += decoder.decode(data[index : index + 1]).count("\n")
    carriage_return_pending = decoder.getstate()[1] & 1
    return lines + carriage_return_pending


def byte_blocks(path: Path) -> Iterator[bytes]:
    """Whatever bytes are ready, so that a slow pipe is not waited on; last comes b''."""
    try:
        with _open(path) as file:
            data = file.read1(_BLOCK_BYTES)  # type: ignore[attr-defined]
            for signature, what in _NOT_TEXT.items():
                if re.match(signature, data, re.DOTALL):
                    raise InputError(f"{display_name(path)} is {what}.")
            while data:
                yield data
                data = file.read1(_BLOCK_BYTES)  # type: ignore[attr-defined]
            yield b""
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut off ({error})"
        raise InputError(f"Cannot read {display_name(path)}: {reason}.") from error


def _open(path: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
    if path == STDIN:
        return contextlib.nullcontext(sys.stdin.buffer)
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")
