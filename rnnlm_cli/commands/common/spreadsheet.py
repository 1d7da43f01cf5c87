"""Tables that the `csv` module and a spreadsheet both read back whole."""

import contextlib
import csv
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def defused(text: str) -> str:
    """With a ' before whatever a spreadsheet would run as a formula."""
    looks_like_formula = re.match(r"['\s]*[=+\-@]", text)
    return f"'{text}" if looks_like_formula else text


def require_table_name(path: Path) -> None:
    if path.suffix.lower() not in _SEPARATORS:
        raise InputError(f"--out must end in .csv or .tsv, and {path} does not.")


@contextlib.contextmanager
def table_writer(path: Path, header: Sequence[str]) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that adds a row. The file appears only when all rows are there."""
    from rnnlm_cli.storage.files import replacing

    separator = _SEPARATORS[path.suffix.lower()]
    all_ascii = True

    def write(row: dict[str, Any]) -> None:
        nonlocal all_ascii
        values = [row[name] for name in header]
        cells = [defused(value) if isinstance(value, str) else value for value in values]
        if not all(str(cell).isascii() for cell in cells):
            all_ascii = False
        writer.writerow(cells)

    with (
        replacing(path) as partial,
        tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as rows,
    ):
        writer = csv.writer(rows, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        yield write
        rows.seek(0)
        # Excel needs the byte-order mark to know that a file is UTF-8.
        with partial.open("w", encoding="utf-8" if all_ascii else "utf-8-sig", newline="") as file:
            file.write(separator.join(header) + "\r\n")
            shutil.copyfileobj(rows, file)
