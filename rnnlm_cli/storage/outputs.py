"""The one check that every command makes before it works towards a file: nothing is destroyed."""

import contextlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.storage.files import require_writable
from rnnlm_cli.storage.folders import is_run
from rnnlm_cli.storage.modes import keep_as_closed_as
from rnnlm_cli.storage.run import RUN_FILES, Run
from rnnlm_cli.text.readers import STDIN

_HASHED_BYTES = 256  # few, so that a text is still known after more was added to it


def require_safe_output(
    out: Path,
    inputs: Iterable[Path | None] = (),
    models: Iterable[Path] = (),
    is_ours: Callable[[Path], bool] | None = None,
) -> None:
    """Refuse an `out` that cannot be written, or that would replace something of value.

    `inputs` are the files that the command reads, and `models` the models that it loads.
    `is_ours` says whether we wrote a file that is there, where the kind of file can show that.
    `out` will be no more open to other users than the inputs.
    """
    if out.is_dir():
        raise InputError(f"{out} is a folder. Choose another file to write.")
    if not out.parent.is_dir():
        raise InputError(f"{out} is in a folder that does not exist. Choose another file to write.")
    read = [path for path in inputs if path]
    problem = _what_it_would_replace(out, read, list(models))
    if problem:
        raise InputError(
            f"{out} is {problem}, so it is not replaced. Choose another file to write."
        )
    if is_ours and out.exists() and not is_ours(out):
        raise InputError(
            f"{out} exists, and rnnlm did not write it. Move it, or choose another name with --out."
        )
    require_writable(out)
    keep_as_closed_as(read, out)


def _what_it_would_replace(out: Path, inputs: list[Path], models: list[Path]) -> str | None:
    for place in (out.parent.resolve() / out.name, out.resolve()):
        for folder in place.parents[:2]:
            if is_run(folder) and place.relative_to(folder).parts[0].lower() in RUN_FILES:
                return f"a file of the run {folder.name}"
    if not out.exists():
        return None
    if any(_is_same_file(out, path) for path in inputs + models):
        return "also an input"
    for run in _with_parents(models):
        own_files = (run.path / name for name in RUN_FILES)
        if any(_is_same_file(out, file) for file in own_files):
            return f"a file of the run {run.path.name}"
        if _is_text_of(out, run):
            return f"a file that {run.path.name} was made from"
    return None


def _is_same_file(out: Path, other: Path) -> bool:
    """Through links, and however the two are spelt. Standard input may be a file too."""
    try:
        facts = os.fstat(sys.stdin.fileno()) if other == STDIN else other.stat()
    except (OSError, ValueError):
        return False
    return os.path.samestat(out.stat(), facts)


def _with_parents(models: list[Path]) -> Iterator[Run]:
    waiting = list(models)
    done = set()
    while waiting:
        path = waiting.pop().resolve()
        if path not in done:
            done.add(path)
            with contextlib.suppress(InputError):  # a file, or a parent that has gone
                run = Run.open(path)
                waiting += run.named_paths("init_from")
                yield run


def _is_text_of(out: Path, run: Run) -> bool:
    """By its place, or by its content if it or the run has moved."""
    known = run.hashes(run.sources_path)
    name_hash, content_hash = source_hashes([out.resolve()])
    if out.stat().st_size and content_hash in known:
        return True
    for part in ("corpus", "valid", "test"):
        for path in run.named_paths(part):
            if path != STDIN and _is_same_file(out, path):
                return True
            # A file that came into a corpus folder later is no part of it. Old runs cannot tell.
            if out.resolve().is_relative_to(path) and (name_hash in known or not len(known)):
                return True
    return False


def source_hashes(files: Sequence[Path]) -> np.ndarray:
    """For each file, one hash of its name and one of its opening."""
    hashes = []
    for file in files:
        opening = b""
        if file.is_file():  # a pipe can be read only once
            with contextlib.suppress(OSError), file.open("rb") as opened:
                opening = opened.read(_HASHED_BYTES)
        hashes += [zlib.crc32(os.fsencode(file.name)), zlib.crc32(opening)]
    return np.array(hashes, "<u4")
