"""Telling plain text from JSON, tables and Parquet, and reading the records of each."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.readers import JSON_LINES_ADVICE, bare_suffix, decoded_blocks, display_name
from rnnlm_cli.text.records.fields import HEAD_RECORDS, Fields, Record
from rnnlm_cli.text.records.parquet import is_parquet, parquet_records
from rnnlm_cli.text.records.tables import table_records, table_separator

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*_JSON_SUFFIXES, ".csv", ".tsv", ".parquet")
MAX_JSON_CHARACTERS = 100_000_000  # of a file that is not JSON Lines, and so is loaded whole
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*"')  # {"   [{"   or   ["
_NOT_SPACE = re.compile(r"\S")
_NOT_BETWEEN_VALUES = re.compile(r"[^\s,\ufeff]")


class OpenedFile(NamedTuple):
    records: Iterator[Record] | None = None  # None for a plain file
    text: Iterator[str] = iter(())  # of a plain file, in blocks
    is_blank: bool = False
    kind: str = "plain"  # or JSON Lines, JSON, CSV, TSV or Parquet
    separator: str = ""  # of a table


def open_file(path: Path, reading: Reading, label: str, usual_field: str = "") -> OpenedFile:
    """If a field or a label is named, the content decides the format. Otherwise the suffix does.

    `usual_field` counts as named where the file shows it at its start.
    """
    if is_parquet(path):
        records = parquet_records(path, reading, reading.field or usual_field, label)
        return OpenedFile(records, kind="Parquet")
    suffix = bare_suffix(path)
    name = display_name(path)
    longest_line = MAX_JSON_CHARACTERS if suffix in _JSON_SUFFIXES else None
    blocks = decoded_blocks(path, reading, longest_line)
    field = reading.field
    if usual_field:
        first_block = next(blocks, "")
        blocks = itertools.chain([first_block], blocks)
        if _shows_field(first_block, usual_field):
            field = usual_field
    if not (field or label or suffix in SUFFIXES):
        return OpenedFile(text=blocks)

    blocks, preview = itertools.tee(blocks)
    filled_lines = (line for line in _lines(preview) if line.strip())
    head = list(itertools.islice(filled_lines, HEAD_RECORDS))
    if not head:
        return OpenedFile(text=blocks, is_blank=True)
    opening = "".join(line[:99] for line in head[:3])
    if not _JSON_START.match(opening):
        separator = table_separator(head, suffix, field or label)
        if separator:
            records = table_records(_lines(blocks), name, separator, field, label)
            kind = "TSV" if separator == "\t" and suffix != ".csv" else "CSV"
            return OpenedFile(records, kind=kind, separator=separator)
        if suffix not in _JSON_SUFFIXES:
            return OpenedFile(text=blocks)
    if _json_object(head[0]) is not None:
        return OpenedFile(_json_lines_records(_lines(blocks), name), kind="JSON Lines")
    return OpenedFile(_whole_json_records(_lines(blocks), name), kind="JSON")


def _shows_field(opening: str, field: str) -> bool:
    """Whether it begins as JSON, or as a table with that column."""
    opening = opening[:10_000].lstrip("\ufeff")
    for line in opening.split("\n")[:6]:
        headings = [cell.strip(' "').lower() for cell in re.split("[,;|\t]", line)]
        if len(headings) > 1 and field.lower() in headings:
            return True
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', opening))


def _lines(blocks: Iterator[str]) -> Iterator[str]:
    return (line for block in blocks for line in block.replace("\ufeff", "").split("\n")[:-1])


def _json_object(line: str) -> Fields | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _json_lines_records(lines: Iterator[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        fields = _json_object(line)
        if fields is None:
            raise InputError(
                f"{name}, line {number}: not a JSON object. JSON Lines has one on each line."
            )
        yield Record(f"line {number}", fields, range(number, number + 1))


def _whole_json_records(lines: Iterator[str], name: str) -> Iterator[Record]:
    """An object is a record, and so is each item of a list."""
    number = 0
    for value in _json_values(_whole_text(lines, name), name):
        items = value if isinstance(value, list) else [value]
        for item in items:
            number += 1
            fields = item if isinstance(item, dict) else {"text": item}
            yield Record(f"record {number}", fields, range(number, number + 1))


def json_records_as_written(path: Path, reading: Reading) -> Iterator[str]:
    """The records of a valid JSON file. Parsing and writing them again could change a number."""
    text = "".join(decoded_blocks(path, reading, MAX_JSON_CHARACTERS))
    decoder = json.JSONDecoder()
    is_in_list = False
    found = _NOT_BETWEEN_VALUES.search(text)
    while found:
        if found[0] == ("]" if is_in_list else "["):
            is_in_list = not is_in_list
            end = found.end()
        else:
            _, end = decoder.raw_decode(text, found.start())
            yield text[found.start() : end]
        found = _NOT_BETWEEN_VALUES.search(text, end)


def _whole_text(lines: Iterator[str], name: str) -> str:
    kept = []
    characters = 0
    for line in lines:
        kept.append(line)
        characters += len(line)
        if characters > MAX_JSON_CHARACTERS:
            raise InputError(
                f"{name} is not JSON Lines, so it must be loaded whole, and it is over the "
                f"limit of {MAX_JSON_CHARACTERS:,} characters. {JSON_LINES_ADVICE}"
            )
    return "\n".join(kept).rstrip()


def _json_values(text: str, name: str) -> Iterator[Any]:
    """A file may hold several values, one after another, as `jq` writes them."""
    next_value = _NOT_SPACE.search(text)
    while next_value:
        try:
            value, end = json.JSONDecoder().raw_decode(text, next_value.start())
        except (ValueError, RecursionError) as error:
            line_number = getattr(error, "lineno", 1)
            reason = getattr(error, "msg", "nested too deeply")
            raise InputError(f"{name}, line {line_number}: not valid JSON ({reason}).") from error
        yield value
        next_value = _NOT_SPACE.search(text, end)
