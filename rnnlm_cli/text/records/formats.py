"""Telling plain text from JSON, tables and Parquet, and reading the records of each."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_cli.errors import InputError, needing_extra
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.readers import STDIN, bare_suffix, decoded_blocks, display_name
from rnnlm_cli.text.records.fields import HEAD_RECORDS, Record
from rnnlm_cli.text.records.tables import table_records, table_separator

_JSON = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*_JSON, ".csv", ".tsv", ".parquet")
MAX_JSON_CHARACTERS = 100_000_000  # of a file that is not JSON Lines, and so is loaded whole
_SPACE = re.compile(r"\s*")


class Opened(NamedTuple):
    records: Iterator[Record] | None
    text: Iterator[str] = iter(())  # of a plain file
    is_blank: bool = False


def open_file(path: Path, reading: Reading, label: str) -> Opened:
    """Once a field is named, the content outranks the file's name."""
    suffix, name = bare_suffix(path), display_name(path)
    if _is_parquet(path):
        return Opened(_parquet_records(path))
    blocks = decoded_blocks(path, reading, MAX_JSON_CHARACTERS if suffix == ".json" else None)
    if not (reading.field or label or suffix in SUFFIXES):
        return Opened(None, blocks)
    blocks, ahead = itertools.tee(blocks)
    if not (head := list(itertools.islice(filter(str.strip, _lines(ahead)), HEAD_RECORDS))):
        return Opened(None, blocks, is_blank=True)
    if not re.match(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*"', "".join(line[:99] for line in head[:3])):
        if separator := table_separator(head, suffix, reading.field or label):
            return Opened(table_records(_lines(blocks), name, separator, reading.field))
        if suffix not in _JSON:
            return Opened(None, blocks)
    read = _json_lines if isinstance(_parsed(head[0]), dict) else _whole_json
    return Opened(read(_lines(blocks), name))


def _lines(blocks: Iterator[str]) -> Iterator[str]:
    return (line for block in blocks for line in block.replace("\ufeff", "").split("\n")[:-1])


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _json_lines(lines: Iterator[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            if not isinstance(record := _parsed(line), dict):
                raise InputError(
                    f"{name}, line {number}: not a JSON object. JSON Lines has one on each line."
                )
            yield f"line {number}", record


def _whole_json(lines: Iterator[str], name: str) -> Iterator[Record]:
    """An object is a record, and so is each item of a list."""
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > MAX_JSON_CHARACTERS:
            raise InputError(
                f"{name} is not JSON Lines, so it must be loaded whole, and it is over the "
                f"limit of {MAX_JSON_CHARACTERS:,} characters. `jq -c '.[]'` makes JSON Lines."
            )
    text, at, numbers = "\n".join(kept).rstrip(), 0, itertools.count(1)
    del kept
    while at < len(text):
        try:
            value, at = json.JSONDecoder().raw_decode(text, _SPACE.match(text, at).end())  # type: ignore[union-attr]
        except (ValueError, RecursionError) as error:
            line_number, why = (
                getattr(error, "lineno", 1),
                getattr(error, "msg", "nested too deeply"),
            )
            raise InputError(f"{name}, line {line_number}: not valid JSON ({why}).") from error
        for item in value if isinstance(value, list) else [value]:
            yield f"record {next(numbers)}", item if isinstance(item, dict) else {"text": item}


def _is_parquet(path: Path) -> bool:
    if path == STDIN or not path.is_file():  # looking into a pipe would use up its start
        return False
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".parquet" or file.read(5) == b"PAR1\x15"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _parquet_records(path: Path) -> Iterator[Record]:
    with needing_extra("parquet"):
        import pyarrow.parquet
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            # Columns of bytes are audio or pictures, and most of a file's size.
            wanted = [c.name for c in file.schema_arrow if not re.search(r"binary\b", str(c.type))]
            batches = file.iter_batches(HEAD_RECORDS, columns=wanted, use_threads=False)
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield f"row {number}", row
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a Parquet file, or it is damaged ({error}).") from error
