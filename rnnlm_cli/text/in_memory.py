"""Texts that a Python program holds. They go through a JSON Lines file, and its reader."""

import itertools
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.readers import IN_MEMORY

_ENDED = object()


def files_of(
    folder: Path,
    part: str,
    named: Any,
    texts: Iterable[Any] | None,
    labels: Iterable[Any] | None,
    label_field: str,
) -> list[Path]:
    """Those that are `named`, or one in `folder` with the texts. `part` is such as "valid_".

    With a `label_field`, the texts need labels.
    """
    if isinstance(named, str | os.PathLike):
        named = [named] if named else []
    paths = [] if named is None else list(named)
    if texts is not None:
        if paths:
            raise InputError(f"Give either files or {part}texts=, not both.")
        if label_field and labels is None:
            raise InputError(f"This model has labels, so {part}texts= needs {part}labels=.")
        return [_as_file(folder, f"{part}texts", texts, labels, label_field or "label")]
    if labels is not None:
        raise InputError(f"{part}labels= needs {part}texts=. For a file, name its field: label=.")
    for path in paths:
        is_path = isinstance(path, str | os.PathLike)
        # Unlike pathlib's, this `exists` does not raise an error for a long text.
        if not (is_path and (str(path) == "-" or os.path.exists(path))):  # noqa: PTH110
            raise InputError(
                f"There is no file {str(path)[:200]}. Check the name and the current folder. To "
                f"give the texts themselves, use {part}texts=."
            )
    if part and len(paths) > 1:
        raise InputError(f"{part.strip('_')}= takes one file or folder.")
    return list(map(Path, paths))


def _as_file(
    folder: Path, name: str, texts: Iterable[Any], labels: Iterable[Any] | None, label_field: str
) -> Path:
    """`name` is the keyword that the texts were given to."""
    for values in (texts, [] if labels is None else labels):
        is_table = isinstance(values, Mapping) or {"columns", "column_names"} & set(dir(values))
        if is_table or isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise InputError(
                f"{name}= and its labels take a list of strings, or one column of a table, and not "
                f"this {type(values).__name__}."
            )
    path = folder / (name + IN_MEMORY)
    rows: Iterable[tuple[Any, Any]] = zip(texts, itertools.repeat(None))
    if labels is not None:
        rows = itertools.zip_longest(texts, labels, fillvalue=_ENDED)
    with path.open("w", encoding="ascii") as file:
        for index, (text, label) in enumerate(rows):
            if text is _ENDED or label is _ENDED:
                raise InputError(
                    f"{name}= and its labels differ in length. One ends after {index:,}."
                )
            record = {"text": _plain(text)}
            if not isinstance(record["text"], str | None):
                raise InputError(
                    f"Item {index} of {name}= is of type {type(text).__name__}, not str."
                )
            if labels is not None:
                record[label_field] = _plain(label)
            file.write(json.dumps(record, default=str) + "\n")
    if not path.stat().st_size:
        raise InputError(f"{name}= is empty. If it is a generator, it may have been used up.")
    return path


def _plain(value: Any) -> Any:
    """A value of numpy, pandas or Arrow as Python has it. A missing one is None."""
    if hasattr(value, "as_py"):
        value = value.as_py()
    elif getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, float) and value.is_integer():  # as pandas makes of numbers with a gap
        return int(value)
    is_missing = type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)
    return None if is_missing else value
