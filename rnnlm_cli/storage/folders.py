"""Where results go: making and finding run folders, and checking that no output destroys a file."""

import contextlib
import itertools
import os
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_cli.errors import InputError, RnnlmError, warn
from rnnlm_cli.storage.files import (
    cannot_write,
    keep_as_closed_as,
    require_writable,
    scratch_folder,
)
from rnnlm_cli.storage.record import Record
from rnnlm_cli.storage.run import KINDS, LOCK_FILE, RECORD_FILE, RUN_FILES, Run, in_use
from rnnlm_cli.text.readers import STDIN, first_bytes

RUNS = Path("runs")

_HASHED_BYTES = 256  # few, so that a text is still known after more was added to it


@contextlib.contextmanager
def new_run(out: Path | None, sources: list[Path], kind: str, **facts: Any) -> Iterator[Run]:
    """A new, locked run. If its input proves unusable, the folder is taken away again.

    It is made from `sources`, and named after the first.
    """
    existed = out is not None and out.exists()
    path = _claim(out, sources[0], kind)
    keep_as_closed_as(sources, path)
    facts.setdefault("paths", {"corpus": [str(sources[0].resolve())]})
    run = Run(path, Record(kind=kind, created=time.time(), **facts))
    ours = False
    try:
        with run.locked():
            _require_unused(path)  # again: another trainer may have been quicker
            ours = True
            run.update()
            run.work.mkdir()
            yield run
    except (RnnlmError, OSError):
        # Only now: Windows cannot delete a lock file that is held.
        if ours and run.record.state == "preparing":
            shutil.rmtree(path, ignore_errors=True)
            if existed:
                path.mkdir(exist_ok=True)
        raise


@contextlib.contextmanager
def scratch_run() -> Iterator[Run]:
    """One to read a corpus into, which is then deleted."""
    with scratch_folder() as folder:
        run = Run(folder, Record(kind="recurrent", created=0, paths={}))
        run.work.mkdir()
        yield run


def all_runs(folder: Path = RUNS) -> list[Run]:
    """The runs that can be opened, newest first. Those of `compare` lie one folder deeper."""
    runs = []
    deeper = [path for path in folder.glob("*/*/") if not is_run(path.parent)]
    for path in [*folder.glob("*/"), *deeper]:
        try:
            runs.append(Run.open(path))
        except InputError as error:
            if is_run(path):
                warn(f"Passing over a run. {error}")
    return sorted(runs, key=lambda run: run.record.created, reverse=True)


def newest_run(kinds: Sequence[str], besides: Path | None = None) -> Run:
    for run in all_runs():
        is_other = besides is None or run.path.resolve() != besides.resolve()
        if run.record.kind in kinds and run.weights_path.exists() and is_other:
            return run
    raise InputError(
        f"There is no trained model under ./{RUNS} yet. Make one with `{KINDS[kinds[0]]}`, "
        "or name one with --model."
    )


def is_run(path: Path) -> bool:
    return (path / RECORD_FILE).exists()


def usual_folders(source: Path, ending: str) -> Iterator[Path]:
    """For what is trained on `source`: one with its name, and then the same with numbers."""
    name = "stdin" if str(source) == "-" else source.absolute().name.lstrip(".").split(".")[0]
    name = (name or "run") + ending
    yield RUNS / name
    for number in itertools.count(2):
        yield RUNS / f"{name}-{number}"


def _claim(out: Path | None, source: Path, kind: str) -> Path:
    try:
        if out:
            _require_unused(out)
            out.mkdir(parents=True, exist_ok=True)
            return out
        RUNS.mkdir(exist_ok=True)
        for path in usual_folders(source, "-ngram" if kind == "ngram" else ""):
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        raise cannot_write(out or RUNS, error) from error
    return path


def _require_unused(path: Path) -> None:
    if is_run(path):
        run = Run.open(path)
        if run.is_busy:
            raise in_use(path)
        if run.record.state == "finished" or run.record.kind != "recurrent":
            raise InputError(
                f"{path} holds a run, which is never overwritten. Choose another --out."
            )
        raise InputError(f"{path} holds an unfinished run. Add --resume, or choose another --out.")
    ours = (LOCK_FILE, f".{RECORD_FILE}.partial")
    if path.is_file() or (path.exists() and any(f.name not in ours for f in path.iterdir())):
        raise InputError(f"{path} exists and is not an empty folder. Choose another --out.")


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
            f"{out} exists, and rnnlm did not write it. Move it, or choose another name."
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
            with contextlib.suppress(InputError):
                opening = first_bytes(file, _HASHED_BYTES)
        hashes += [zlib.crc32(os.fsencode(file.name)), zlib.crc32(opening)]
    return np.array(hashes, "<u4")
