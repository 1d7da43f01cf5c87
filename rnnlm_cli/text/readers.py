"""Files, folders and standard input, as a stream of text."""

import bz2
import codecs
import contextlib
import fnmatch
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.foreign import foreign_kind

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


def excluded(paths: Sequence[Path], globs: Sequence[str], note: Callable[[str], None]) -> set[Path]:
    """The files of those folders whose name or path matches a glob, or that of a folder above."""
    found: dict[str, set[Path]] = {glob: set() for glob in globs}
    for folder in filter(Path.is_dir, paths if globs else []):
        files = _inside(folder)
        for file in files:
            inside = file.relative_to(folder)
            ways = [inside, *inside.parents[:-1]]
            names = {n for w in ways for n in (w.name, w.as_posix(), (folder / w).as_posix())}
            for glob, matched in found.items():
                pattern = Path(glob).as_posix()
                if any(fnmatch.filter(names, p) for p in {pattern, pattern.removeprefix("**/")}):
                    matched.add(file)
        if set(files) <= set().union(*found.values()):
            raise InputError(f"--exclude leaves no file of {folder}. Use a narrower pattern.")
    for glob in (glob for glob in found if not found[glob]):
        warn(f"--exclude has no effect: no file inside a folder that you named matches {glob!r}.")
    if left_out := set[Path]().union(*found.values()):
        note(f"--exclude leaves out {len(left_out):,} of the files: {some_of(sorted(left_out))}.")
    return left_out


def chosen_files(
    paths: Sequence[Path], reading: Reading, note: Callable[[str], None]
) -> list[Path]:
    """`expand`, less what --exclude leaves out."""
    left_out = excluded(paths, reading.exclude, note).difference(paths)
    return [file for file in expand(paths) if file not in left_out]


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


def decoded_blocks(path: Path, reading: Reading, longest_line: int | None = None) -> Iterator[str]:
    """The text of a file as it arrives, in pieces of whole lines that each end in LF."""
    name, limit = display_name(path), longest_line or MAX_LINE_CHARACTERS
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(reading.encoding)(reading.encoding_errors), translate=True
    )
    line_number, unfinished, tool = 1, "", "jq -c" if longest_line else "fold -s -w 1000"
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
        if len(text.partition("\n")[0]) > limit:
            raise InputError(
                f"{name}, line {line_number}: longer than the limit of {limit:,} "
                f"characters. Break it into lines, for example with `{tool}`."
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
