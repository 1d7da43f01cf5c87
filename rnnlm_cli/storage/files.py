"""Writes that happen whole or not at all, and arrays on disk that run no code when read."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` only if all goes well."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {path}: {error.strerror or error}. Anything saved before is intact. "
        "Free some space, or choose a place that you can write to."
    )


def write_atomically(path: Path, data: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data.encode() if isinstance(data, str) else data)


def write_arrays(path: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
    """`facts` travel in the same file, so the two can never disagree."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, {"rnnlm": json.dumps(facts)}))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, "numpy") as file:
            yield file, json.loads(file.metadata()["rnnlm"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not from rnnlm. Restore it from a copy, or train again."
        ) from error


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    with _opened(path) as (file, facts):
        return {name: file.get_tensor(name) for name in file.keys()}, facts  # noqa: SIM118


def read_facts(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, facts):
        return facts


def require_writable(path: Path, inputs: Sequence[Path | None] = ()) -> None:
    """Before long work: its result has somewhere to go, and will not replace its input."""
    if path.is_dir() or not path.parent.is_dir():
        problem = "is a folder" if path.is_dir() else "is in a folder that does not exist"
        raise InputError(f"{path} {problem}. Choose another file to write.")
    if any(source and source.resolve() == path.resolve() for source in inputs):
        raise InputError(f"{path} is also an input. Choose another file to write.")
