"""A run folder. docs/run-folder.md describes each file."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_cli.errors import InputError, quoted, warn
from rnnlm_cli.events import Check
from rnnlm_cli.settings.training import (
    SIGNAL_SETTINGS,
    Reading,
    Settings,
    Tokenizing,
    read_config,
)
from rnnlm_cli.storage import older
from rnnlm_cli.storage.files import (
    cannot_write,
    checksum,
    damaged,
    naming_full_disk,
    write_atomically,
)
from rnnlm_cli.storage.model_file import SUFFIX, is_model_file
from rnnlm_cli.storage.record import FORMAT_VERSION, METRICS_FILE, PACKED_FILE, Record
from rnnlm_cli.text.corpus.copy import Span
from rnnlm_cli.text.corpus.seen import NONE, Hashes, Seen, is_training_figure
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.text.tokenizers.saved import RUN_FILE, load_saved
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

# Each kind of run, and the command that makes one.
KINDS = {
    "recurrent": "rnnlm train corpus.txt",
    "ngram": "rnnlm ngram corpus.txt",
    "series": "rnnlm series train data.csv",
    "images": "rnnlm images train images.csv",
}
RECORD_FILE = "run.json"
LOCK_FILE = ".lock"
RUN_FILES = (
    RECORD_FILE, RUN_FILE, "config.toml", METRICS_FILE, "resume", "tensorboard",
    PACKED_FILE, "model.safetensors", "ngram.safetensors", "series.safetensors",
    "valid.txt", "valid.jsonl", "test.txt", "test.jsonl",
    "trained.hashes", "sequences.hashes", "sources.hashes", "split.json",
    *(seen.file_name for seen in older.SEEN_BY_FORMAT.values()),
)  # fmt: skip
_CHECKED = re.compile(r"\.(toml|jsonl?|txt|rnnlm|safetensors|ids|offsets|starts|counts|hashes)")
# What every config.toml of that kind holds. One that lacks any of them was cut off.
_SAVED_SETTINGS = {
    "recurrent": Settings.fields().keys() - older.LATER_SETTINGS,
    "ngram": (Reading.fields() | Tokenizing.fields()).keys() - older.LATER_SETTINGS,
}


class Run:
    def __init__(self, path: Path, record: Record) -> None:
        self.path, self.record = path, record
        self.config_path = path / "config.toml"
        # When a recurrent run finishes, this one file takes the place of the next two.
        self.packed_path = path / PACKED_FILE
        self.model_path = path / "model.safetensors"
        self.ngram_path = path / "ngram.safetensors"  # of a run trained --with-ngram
        self.seen_path = path / "trained.hashes"
        self.sequences_path = path / "sequences.hashes"
        self.sources_path = path / "sources.hashes"
        self.spans_path = path / "split.json"
        self.metrics_path = path / METRICS_FILE
        self.work = path / "resume"  # deleted when the run finishes
        self.checkpoint_path = self.work / "checkpoint.safetensors"
        self.initial_path = self.work / "initial.safetensors"  # weights that do not start at random

    @classmethod
    def open(cls, path: Path, *kinds: str) -> "Run":
        if not path.exists():
            kind = "model file" if path.suffix.lower() == SUFFIX else "run"
            raise InputError(f"There is no {kind} at {path}. `rnnlm runs` lists the runs here.")
        if is_model_file(path):
            raise InputError(f"{path} is only a model, and this needs the folder of its run.")
        try:
            saved = json.loads((path / RECORD_FILE).read_text(encoding="utf-8"))
            version = saved["format_version"]
            record = None if version > FORMAT_VERSION else Record.from_dict(saved)
        except (FileNotFoundError, NotADirectoryError) as error:
            problem = f"it has no {RECORD_FILE}"
            if (path / "config.json").exists():
                problem = "it looks like a Hugging Face model, which rnnlm cannot run"
            raise InputError(f"{path} is not a run folder: {problem}.") from error
        except OSError as error:
            raise InputError(f"Cannot read {path / RECORD_FILE}: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(path / RECORD_FILE) from error
        if not record or record.kind not in KINDS:
            raise InputError(
                f"{path} is from a newer rnnlm: it has format version {version}, and this one "
                f"reads up to {FORMAT_VERSION}. Upgrade rnnlm."
            )
        if kinds and record.kind not in kinds:
            raise InputError(
                f"{path} is a run of kind '{record.kind}', and this command needs "
                f"{' or '.join(map(repr, kinds))}, as made by `{KINDS[kinds[0]]}`."
            )
        base = older.base_of_paths(record, path)
        paths = {name: [restored(p, base) for p in named] for name, named in record.paths.items()}
        run = cls(path, dataclasses.replace(record, paths=paths))
        if older.lacks_split(record):
            with contextlib.suppress(InputError):  # whatever needs its settings will say so
                run.record = older.with_split(run.record, run.settings())
        return run

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder against other trainers. The system frees the lock if this one dies."""
        from filelock import FileLock, Timeout  # commands that only read start sooner without it

        lock = FileLock(self.path / LOCK_FILE, timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise in_use(self.path) from error
        except OSError as error:
            raise cannot_write(self.path, error) from error
        try:
            with naming_full_disk(self.path):
                yield
        finally:
            lock.release()

    @property
    def is_busy(self) -> bool:
        return self.record.state != "finished" and _is_locked(self.path)

    def update(self, **facts: Any) -> None:
        record = dataclasses.replace(self.record, format_version=FORMAT_VERSION, **facts)
        saved = dataclasses.replace(record, paths=self._portable_paths()).as_dict()
        write_atomically(self.path / RECORD_FILE, json.dumps(saved, indent=1))
        self.record = record

    def _portable_paths(self) -> dict[str, list[str]]:
        return {
            name: [portable(path, self.path) for path in self.named_paths(name)]
            for name in self.record.paths
        }

    def begin(self, **facts: Any) -> None:
        """Training starts. Every file that is there by now stays as it is."""
        files = [*self.path.iterdir(), *self.work.iterdir()]
        self.update(state="training", checksums=self._checksums(files), **facts)

    def finish(self, **facts: Any) -> None:
        checksums = {name: crc for name, crc in self.record.checksums.items() if "/" not in name}
        checksums |= self._checksums([p for p in self.path.iterdir() if p.name not in checksums])
        if self.record.kind == "recurrent":
            for path in (self.model_path, self.ngram_path):
                checksums.pop(path.name, None)
        else:  # no --resume would come to clear up
            self.remove_work()
        self.update(state="finished", checksums=checksums, **facts)
        self.remove_work()

    def remove_work(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        if self.is_packed:
            for path in (self.model_path, self.ngram_path):
                with contextlib.suppress(OSError):
                    path.unlink()

    @property
    def is_packed(self) -> bool:
        return self.packed_path.name in self.record.checksums

    @property
    def weights_path(self) -> Path:
        return self.packed_path if self.is_packed else self.model_path

    @property
    def saved_bytes(self) -> int:
        files = self.path.glob(self.packed_path.name if self.is_packed else "*.safetensors")
        return sum(file.stat().st_size for file in files)

    def _checksums(self, paths: list[Path]) -> dict[str, int]:
        files = (path for path in paths if path.is_file() and _CHECKED.fullmatch(path.suffix))
        return {self._name(file): checksum(file) for file in files if file.name != RECORD_FILE}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def verified(self, path: Path) -> Path:
        """A file of this run, unless it differs from what was saved. Format 1 cannot tell."""
        saved = self.record.checksums.get(self._name(path))
        try:
            if saved is not None and not (path.exists() and checksum(path) == saved):
                raise damaged(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        return path

    def verify_all(self) -> None:
        for name in self.record.checksums:
            if not name.endswith(".hashes") and not name.startswith(("valid.", "test.")):
                self.verified(self.path / name)

    def require_model(self) -> Path:
        if not self.weights_path.exists():
            command = f"rnnlm train --resume --out {quoted(self.path)}"
            remedy = f"Continue it with `{command}`, unless it diverged"
            if self.record.state == "finished" or self.record.kind != "recurrent":
                remedy = "Restore it from a copy, or train again"
            raise InputError(f"{self.path} has no {self.weights_path.name}. {remedy}.")
        return self.verified(self.weights_path)

    def settings(self) -> Settings:
        saved = read_config(self.verified(self.config_path))
        if not saved.keys() >= set(_SAVED_SETTINGS.get(self.record.kind, SIGNAL_SETTINGS)):
            raise damaged(self.config_path)
        return Settings(**saved)

    def tokenizer(self) -> Tokenizer:
        return load_saved(self.verified(self.path / RUN_FILE))

    def save_tokenizer(self, tokenizer: Tokenizer) -> None:
        write_atomically(self.path / RUN_FILE, json.dumps(tokenizer.as_dict(), ensure_ascii=False))

    def named_paths(self, name: str) -> list[Path]:
        """What it was given as its corpus, valid, test or init_from."""
        return [Path(path) for path in self.record.paths.get(name, [])]

    def spans(self) -> list[Span] | None:
        """Of the corpus, that were not trained on. None if it has no record of them."""
        if not self.spans_path.exists():
            return None
        return list(map(tuple, json.loads(self.verified(self.spans_path).read_bytes())))

    def seen(self) -> list[Seen]:
        """What it and its parents were trained on. The first is its own."""
        own_kind = older.SEEN_BY_FORMAT.get(self.record.hashes_format, Seen)
        records = [own_kind(self.hashes(self.seen_path))]
        for kind in older.SEEN_BY_FORMAT.values():
            if (self.path / kind.file_name).exists():
                records.append(kind(self.hashes(self.path / kind.file_name)))
        return [*records, Seen(NONE)] if self.record.lacks_parent_record else records

    @property
    def has_all_sequences(self) -> bool:
        """Whether sequences.hashes covers its own corpus and those of its parents."""
        return self.sequences_path.exists() and not self.record.lacks_parent_hashes

    def tokens_read(self) -> int:
        """Of its text, in training it and any parents on the same text."""
        if self.record.summary:
            own = self.record.summary.tokens_trained
        else:
            own = max((row["tokens_trained"] for row in self.metrics()), default=0)
        return self.record.earlier_tokens + own

    def hashes(self, path: Path) -> Hashes:
        """None are known in format 1, or once the file is deleted."""
        return np.fromfile(self.verified(path), "<u4") if path.exists() else NONE

    def held_out_path(self, part: str) -> Path:
        """Documents and labelled texts are kept as JSON Lines."""
        records = self.path / f"{part}.jsonl"
        is_used = records.name in self.record.checksums or records.exists()
        return records if is_used else records.with_suffix(".txt")

    @property
    def has_held_out_text(self) -> bool:
        """Whether it had a validation text, even if that has since been deleted."""
        valid = self.held_out_path("valid")
        return valid.exists() or valid.name in self.record.checksums

    @property
    def is_held_out(self) -> bool:
        """Whether its validation text is known to be new to it and to its parents."""
        record = self.record
        return not (is_training_figure(record.trained_share) or record.lacks_parent_record)

    def held_out(self, *parts: str, remedy: str = "Name a text to use.") -> Path:
        """The first of those held-out texts that the run has."""
        for path in map(self.held_out_path, parts):
            if path.exists():
                return self.verified(path)
            if path.name in self.record.checksums:
                raise InputError(f"{path} has been deleted. {remedy}")
        raise InputError(f"{self.path} has no held-out text. {remedy}")

    def metrics(self) -> list[dict[str, Any]]:
        if not self.metrics_path.exists():
            return []
        try:
            lines = self.verified(self.metrics_path).read_bytes().splitlines()
            rows = [vars(Check(**json.loads(line))) for line in lines if line]
            if not all(isinstance(value, int | float) for row in rows for value in row.values()):
                raise ValueError
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.metrics_path} is damaged. Delete it to go on.") from error
        return rows

    def save_metrics(self, rows: list[dict[str, Any]]) -> None:
        """They are all written each time, so a viewer that locks the file does not stop a run."""
        try:
            write_atomically(self.metrics_path, "".join(json.dumps(row) + "\n" for row in rows))
        except InputError as error:
            warn(str(error))


def _is_locked(path: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(path / LOCK_FILE, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def in_use(path: Path) -> InputError:
    return InputError(f"Another trainer is using {path}. Wait for it, or choose another --out.")


def portable(path: Path, base: Path) -> str:
    """Relative to `base`, or to ~. An absolute path would tell whoever gets a run who made it."""
    if path == STDIN:
        return str(path)
    path, base, home = path.resolve(), base.resolve(), Path.home().resolve()
    if path.is_relative_to(home) and not base.is_relative_to(home):
        return Path("~", path.relative_to(home)).as_posix()
    try:
        return Path(os.path.relpath(path, base)).as_posix()
    except ValueError:  # Windows has no way from one drive to another
        return path.name


def restored(stored: str, base: Path) -> str:
    """The inverse of `portable`."""
    if Path(stored) == STDIN:
        return stored
    return os.path.normpath(base.resolve() / os.path.expanduser(stored))  # noqa: PTH111
