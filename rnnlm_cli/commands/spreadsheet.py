"""Tables that the `csv` module and a spreadsheet both read back whole."""

import contextlib
import csv
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.records.tables import defused

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_OTHER_FORMATS = (
    ".json .jsonl .ndjson .xml .html .htm .ctm .srt .vtt .xlsx .xls .ods .docx .pdf .parquet "
    ".npy .npz .gz .bz2 .xz .zst .zip"
)


def is_table_name(path: Path) -> bool:
    return path.suffix.lower() in _SEPARATORS


def require_table_or_plain_name(path: Path, endings: str = ".csv, .tsv or .txt") -> None:
    """A file's ending is a promise to the program that opens it."""
    if path.suffix.lower() in _OTHER_FORMATS.split():
        raise InputError(
            f"This command cannot write a {path.suffix} file. Give --out a name that ends in "
            f"{endings}. For JSON, --json prints it."
        )


@contextlib.contextmanager
def table_writer(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Yields a function that adds a row. The file appears only when all rows are there."""
    from rnnlm_cli.storage.files import replacing

    separator = _SEPARATORS[path.suffix.lower()]

    def write(values: Iterable[Any]) -> None:
        writer.writerow(defused(value) if isinstance(value, str) else value for value in values)

    with (
        replacing(path) as partial,
        tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as rows,
    ):
        csv.writer(rows, delimiter=separator).writerow(map(defused, header))
        writer = csv.writer(rows, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        yield write
        rows.seek(0)
        all_ascii = all(map(str.isascii, rows))
        rows.seek(0)
        # Excel needs the byte-order mark to know that a file is UTF-8.
        with partial.open("w", encoding="utf-8" if all_ascii else "utf-8-sig", newline="") as file:
            shutil.copyfileobj(rows, file)
