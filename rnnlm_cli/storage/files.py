"""Writes that happen whole or not at all, and arrays on disk that run no code when read."""

import contextlib
import errno
import json
import os
import shutil
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.readers import STDIN

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TEXT = (".toml", ".json", ".jsonl", ".txt")
_RETRY_SECONDS = (0.05, 0.2, 1.0)

_GROUP, _OTHERS = 0o070, 0o007


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` only if all goes well."""
    partial = _hidden(path, "partial")
    try:
        _begin(partial, path)
        yield partial
        _finish(partial, path)
        _rename(partial, path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        _remove(partial)


def write_together(contents: Mapping[Path, bytes | str | None]) -> None:
    """Replace all of the files or none. A file whose content is None is removed.

    All old files are moved aside before a new one comes, so that the two kinds are never mixed,
    even if the process is killed.
    """
    moves: list[tuple[Path, Path]] = []
    new = {path: data for path, data in contents.items() if data is not None}
    try:
        for path, data in new.items():
            partial = _hidden(path, "partial")
            _begin(partial, path)
            partial.write_bytes(data.encode() if isinstance(data, str) else data)
            _finish(partial, path)
        for path in contents:
            _hidden(path, "old").unlink(missing_ok=True)
            if os.path.lexists(path):
                moves.append((path, _hidden(path, "old")))
                _rename(*moves[-1])
        for path in new:
            moves.append((_hidden(path, "partial"), path))
            _rename(*moves[-1])
    except BaseException as error:  # Ctrl-C too
        _undo(moves)
        if isinstance(error, OSError):
            raise cannot_write(path, error) from error
        raise
    finally:
        for path in new:
            _remove(_hidden(path, "partial"))
    for path in contents:
        _remove(_hidden(path, "old"))


def _undo(moves: list[tuple[Path, Path]]) -> None:
    for source, target in reversed(moves):
        try:
            if os.path.lexists(target):  # or that move was not made
                _rename(target, source)
        except OSError as error:
            raise InputError(
                f"Writing failed, and {target} cannot be moved back: {error.strerror or error}. "
                "The earlier files that are missing are in that folder as .NAME.old. Close any "
                "program that has one of the files open, and run the command again."
            ) from error


def _hidden(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name}.{ending}")


def _begin(partial: Path, path: Path) -> None:
    """What will replace a file is closed to others until it has that file's mode."""
    partial.unlink(missing_ok=True)
    partial.touch(0o600 if path.exists() else 0o666)


def _finish(partial: Path, path: Path) -> None:
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    with contextlib.suppress(OSError):  # there is no such file, or the disk has no modes
        shutil.copymode(path, partial)


def require_writable(path: Path) -> None:
    """Before long work, so that none is lost."""
    try:
        _begin(_hidden(path, "partial"), path)
    except OSError as error:
        raise cannot_write(path, error) from error
    _remove(_hidden(path, "partial"))


@contextlib.contextmanager
def naming_full_disk(folder: Path) -> Iterator[None]:
    """Around work that writes into the folder. The system's error may name no file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise cannot_write(Path(error.filename or folder), error) from error
        raise


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Only this user can open it."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with folder as name, naming_full_disk(Path(name)):
        yield Path(name)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _rename(source: Path, target: Path) -> None:
    """Windows refuses while a viewer or a virus scanner has the target open, often briefly."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def cannot_write(path: Path, error: OSError) -> InputError:
    remedy = "Choose a place that you can write to, and close any program that has it open."
    if error.errno in NO_ROOM:
        remedy = "Free some space."
    return InputError(
        f"Cannot write {path}: {error.strerror or error}. Anything saved before is intact. {remedy}"
    )


def damaged(path: Path) -> InputError:
    remedy = "Restore it from a copy, or train again."
    if path.suffix == ".toml":
        remedy += " To change settings, give a copy of it to --config."
    return InputError(f"{path} is missing or damaged: it is not what the run saved. {remedy}")


def checksum(path: Path) -> int:
    """CRC-32, which is quick. A text file may get other line ends when it is copied."""
    total = 0
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            total = zlib.crc32(data.replace(b"\r", b"") if path.suffix in _TEXT else data, total)
    return total


def _checksum_of(arrays: Arrays, facts: dict[str, Any]) -> int:
    total = zlib.crc32(json.dumps(facts).encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return total


def write_atomically(path: Path, data: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data.encode() if isinstance(data, str) else data)


def write_arrays(path: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
    """`facts` and a checksum travel in the same file, so that they can never disagree."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    facts = facts | {"checksum": _checksum_of(contiguous, facts)}
    write_atomically(path, safetensors.numpy.save(contiguous, {"rnnlm": json.dumps(facts)}))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, "numpy") as file:
            yield file, json.loads(file.metadata()["rnnlm"])
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: permission denied.") from error
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not from rnnlm. Restore it from a copy, or train again."
        ) from error


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    with _opened(path) as (file, facts):
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if "checksum" in facts and facts.pop("checksum") != _checksum_of(arrays, facts):
            raise ValueError  # format 1 has none
        return arrays, facts


def read_facts(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, facts):
        return facts


def keep_as_closed_as(sources: Iterable[Path], out: Path) -> None:
    """Whoever cannot read all of `sources` cannot read `out`, or any file that is made later."""
    if sys.platform == "win32":  # where a file takes its rights from its folder
        return
    around_out = set(out.resolve().parents)
    closed = 0
    for source in sources:
        with contextlib.suppress(OSError):  # whoever reads it reports that
            facts = os.fstat(sys.stdin.fileno()) if source == STDIN else source.stat()
            closed |= _closed_to(facts, stat.S_IROTH)
            for folder in set(source.resolve().parents) - around_out:
                closed |= _closed_to(folder.stat(), stat.S_IXOTH)
    os.umask(os.umask(0o077) | closed)
    with contextlib.suppress(OSError):
        if out.stat().st_mode & closed:
            out.chmod(stat.S_IMODE(out.stat().st_mode) & ~closed)


def _closed_to(facts: os.stat_result, right_of_others: int) -> int:
    """The bits of a mode that a copy must not have."""
    if facts.st_mode & right_of_others:
        return 0
    is_open_to_our_group = facts.st_mode & right_of_others << 3 and facts.st_gid == os.getegid()
    return _OTHERS if is_open_to_our_group else _GROUP | _OTHERS
