"""Files, folders and standard input, as a stream of normalised lines."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from rnnlm_cli.config import Reading
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.text import records
from rnnlm_cli.text.foreign import foreign_kind
from rnnlm_cli.text.normalise import normalise, normalised_lines

STDIN = Path("-")
MAX_LINE_CHARACTERS = 10_000_000
_BLOCK_BYTES = 1 << 20
_SYSTEM_FILES = (".DS_Store", ".git", ".gitignore", ".gitkeep")  # nobody takes them for text
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODING_ADVICE = (
    "Name its encoding: --encoding gb18030 (Chinese), shift_jis (Japanese), cp1252 or latin-1 "
    "(Western), utf-16. Or go on past bad bytes with --encoding-errors replace."
)


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def expand(paths: Sequence[Path]) -> list[Path]:
    """Each file, and each folder's files in name order."""
    files = []
    for path in paths:
        if path != STDIN and not path.exists():
            raise InputError(f"There is no file {path}. Check the name and the current folder.")
        files += _inside(path) if path != STDIN and path.is_dir() else [path]
    if files.count(STDIN) > 1:
        raise InputError("Standard input can be read only once. Give `-` only once.")
    return files


def _inside(top: Path) -> list[Path]:
    files: list[Path] = []
    left_out, folders = [], [top]
    while folders:
        try:
            entries = list((folder := folders.pop()).iterdir())
        except OSError as error:
            raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
        is_run = (folder / "run.json").exists()
        for entry in entries:
            if entry.name[0] == "." or is_run:
                left_out.append(entry if entry.name[0] == "." else folder)
            elif entry.is_dir() and not entry.is_symlink():
                folders.append(entry)
            else:
                (files if entry.is_file() else left_out).append(entry)
    if not files:
        raise InputError(f"The folder {top} has no files. Give one that holds text.")
    if left_out := sorted({path for path in left_out if path.name not in _SYSTEM_FILES}):
        warn(
            "Hidden files, run folders and links to anything but a file are left out: "
            f"{some_of(left_out)}. To read a file among them, name it."
        )
    return sorted(files)


def bare_suffix(path: Path) -> str:
    """In lower case, and without that of any compression."""
    return Path(path.stem if path.suffix.lower() in OPENERS else path.name).suffix.lower()


class Block(NamedTuple):
    """Normalised texts: some lines of a plain file, or the field of some records."""

    texts: list[str]
    are_records: bool


def read_items(
    path: Path, reading: Reading, note: Callable[[str], None] = lambda _: None
) -> Iterator[Block]:
    """A text for every line or record of one file, empty ones too."""
    suffix = bare_suffix(path)
    name, blocks = display_name(path), decoded_blocks(path, reading)
    if reading.field or suffix in records.SUFFIXES:
        head, blocks = records.peek(blocks)
        if layout := records.find_layout(head, suffix, reading.field):
            for texts in records.field_texts(blocks, name, layout, reading.field, note):
                yield Block(list(map(normalise, texts)), are_records=True)
            return
        if head:
            warn(f"--field has no effect on {name}: it is plain text, not JSON Lines or a table.")
    for block in blocks:
        yield Block(normalised_lines(block)[:-1], are_records=False)


def read_blocks(
    path: Path, reading: Reading, note: Callable[[str], None] = lambda _: None, apart: bool = False
) -> Iterator[list[str]]:
    """The normalised lines of one file, some at a time.

    A blank line follows each record if `apart` is set, or once records prove to span lines.
    """
    for number, (texts, are_records) in enumerate(read_items(path, reading, note)):
        if not are_records:
            yield texts
            continue
        apart, lines = apart or (not number and any("\n" in text for text in texts)), []
        for text in texts:
            if not apart and (apart := "\n" in text):
                lines.append("")
            lines += text.split("\n") + [""] * apart
        yield lines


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
            if kind := foreign_kind(data):
                raise InputError(f"{display_name(path)} is {kind}.")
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
    return OPENERS.get(path.suffix.lower(), open)(path, "rb")
