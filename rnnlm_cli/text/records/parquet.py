"""The records of a Parquet file. Only the columns that may be needed are converted."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnlm_cli.errors import InputError, needing_extra
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.text.records.fields import Record
from rnnlm_cli.text.records.tables import HEAD_LINES

_AWKWARD_TYPE = re.compile("binary|time|date|duration|map<")  # that `to_pylist` does not suit


def is_parquet(path: Path) -> bool:
    if path == STDIN or not path.is_file():  # looking into a pipe would use up its start
        return False
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".parquet" or file.read(5) == b"PAR1\x15"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def parquet_records(path: Path, reading: Reading, field: str, label: str) -> Iterator[Record]:
    with needing_extra("parquet"):
        import pyarrow.parquet
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            types = {column.name: str(column.type) for column in file.schema_arrow}
            names = _needed_columns(types, field, label)
            number = 0
            for batch in file.iter_batches(HEAD_LINES, columns=names, use_threads=False):
                columns = [_values(column, reading) for column in batch.columns]
                for row in zip(*columns, strict=True):
                    number += 1
                    fields = dict(zip(batch.schema.names, row, strict=True))
                    yield Record(f"{path}, row {number}", fields, source="")
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a Parquet file, or it is damaged ({error}).") from error


def _needed_columns(types: dict[str, str], field: str, label: str) -> list[str]:
    """The columns of the field and the label. If one is missing, all that the user might choose."""
    for_text = [name for name in types if _begins_with(field or "text", name)]
    for_label = [name for name in types if _begins_with(label, name)]
    needed = for_text + for_label
    if not for_text or (label and not for_label):
        # Bytes inside a structure are audio or pictures, and most of a file's size.
        needed += [name for name in types if not re.search("<.*binary", types[name])]
    return [name for name in types if name in needed] or list(types)


def _begins_with(path: str, column: str) -> bool:
    path = path.lower().removeprefix("[].")
    column = column.lower()
    return path == column or path.startswith((f"{column}.", f"{column}[]"))


def _values(column: Any, reading: Reading) -> list[Any]:
    if _AWKWARD_TYPE.search(str(column.type)):
        return [_plain(cell, reading) for cell in column]
    return list(column.to_pylist())


def _plain(cell: Any, reading: Reading) -> Any:
    """The cell as JSON would hold it. Bytes that are not text stay bytes."""
    import pyarrow

    # A time is neither a text nor a label, and Python's own types cannot hold every time.
    if not cell.is_valid or pyarrow.types.is_temporal(cell.type):
        return None
    if isinstance(cell, pyarrow.StructScalar):
        return {key: _plain(member, reading) for key, member in cell.items()}
    if isinstance(cell, pyarrow.MapScalar):
        return {str(_plain(pair[0], reading)): _plain(pair[1], reading) for pair in cell.values}
    if isinstance(cell, pyarrow.ListScalar):
        return [_plain(item, reading) for item in cell.values]
    value = cell.as_py()
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode(reading.encoding, reading.encoding_errors)
    except UnicodeError:
        return value
