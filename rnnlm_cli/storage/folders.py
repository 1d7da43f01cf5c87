"""Making a new run folder, and finding those that exist."""

import contextlib
import itertools
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError, RnnlmError, warn
from rnnlm_cli.storage.files import cannot_write, scratch_folder
from rnnlm_cli.storage.modes import keep_as_closed_as
from rnnlm_cli.storage.record import Record
from rnnlm_cli.storage.run import KINDS, LOCK_FILE, RECORD_FILE, Run, in_use

RUNS = Path("runs")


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
