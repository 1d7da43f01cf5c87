"""Opening a file as plain text, JSON, a table, FASTA or Parquet, and reading its records."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_cli.errors import InputError, needing_extra
from rnnlm_cli.settings.modes import MAX_LINE_CHARACTERS
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.readers import (
    JSON_LINES_ADVICE,
    bare_suffix,
    decoded_blocks,
    display_name,
    first_bytes,
    is_pipe,
    lines_of,
)
from rnnlm_cli.text.records.fields import REPEATED, Fields, Record
from rnnlm_cli.text.records.tables import (
    HEAD_LINES,
    Row,
    find_separator,
    header_index,
    headings,
    is_data,
    read_table,
)

PLAIN = "plain text"
ENDINGS = {
    "JSON Lines": (".jsonl", ".ndjson", ".json"),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "CSV": (".csv",),
    "TSV": (".tsv",),
    "FASTA": (".fasta", ".fa", ".faa", ".fna"),
    "Parquet": (".parquet",),
}
SUFFIXES = {ending for endings in ENDINGS.values() for ending in endings}
MAX_JSON_CHARACTERS = 100_000_000  # of a file that is not JSON Lines, and so is loaded whole
_JSON_START = re.compile(r'(\[\s*)?\{\s*["}]|\[\s*"')  # {"   [{"   or   ["
_NOT_BETWEEN_VALUES = re.compile(r"[^\s,\ufeff]")
_SHORT_HEADING = re.compile(r"([\w.-]+( [\w.-]+){0,2})?")  # up to three words

_AWKWARD_TYPE = re.compile("binary|time|date|duration|map<")  # that `to_pylist` does not suit


class OpenedFile(NamedTuple):
    path: Path
    kind: str  # PLAIN, or a key of ENDINGS
    records: Iterator[Record] = iter(())
    text: Iterator[str] = iter(())  # of a plain file, in blocks of lines as they are written
    is_blank: bool = False
    header: Row | None = None  # of a table
    separator: str = ""


def open_file(
    path: Path,
    reading: Reading,
    label: str = "",
    usual_field: str = "",
    is_careful: bool = False,
    skips_bad: bool = False,
) -> OpenedFile:
    """The ending says how a file is read. Without one, the first line says if it is JSON Lines.

    If a field or a label is named, any file that begins as JSON or as a table is read as that.
    `usual_field` is a field that the file may have. If it `is_careful`, a blank first
    line does not make JSON Lines plain text. If it `skips_bad`, neither does a broken one.
    """
    field = reading.field or usual_field
    if is_parquet(path):
        return OpenedFile(path, "Parquet", parquet_records(path, reading, field, label))
    name = display_name(path)
    suffix = bare_suffix(path)
    longest_line = MAX_JSON_CHARACTERS if suffix in ENDINGS["JSON"] else None
    blocks = decoded_blocks(path, reading, longest_line, as_written=True)
    opening = next(blocks, "")  # a plain pipe is answered without waiting for more
    is_named = bool(reading.field or label)
    while (
        (is_named or is_careful or suffix in SUFFIXES)
        and _is_blank(opening)
        and (more := next(blocks, ""))
    ):
        opening += more
    if skips_bad and is_named and _json_object(opening) is None and opening.count("\n") == 1:
        opening += next(blocks, "")  # a pipe may begin inside a record
    blocks = itertools.chain([opening], blocks)
    if _is_blank(opening):
        return OpenedFile(path, PLAIN, text=blocks, is_blank=True)

    start = opening.lstrip("\ufeff \t\r\n")
    may_be_records = bool(field or label) or suffix in SUFFIXES
    must_be_lines = skips_bad and suffix in (".jsonl", ".ndjson")
    if must_be_lines or (
        (may_be_records or not suffix) and _begins_as_json_lines(start, skips_bad)
    ):
        return OpenedFile(path, "JSON Lines", _json_lines_records(blocks, name, is_pipe(path)))
    if may_be_records and _JSON_START.match(start):
        return OpenedFile(path, "JSON", _whole_json_records(blocks, name))
    if suffix in ENDINGS["FASTA"] and start[0] in ">;":  # .fa is also the ending of Persian text
        return OpenedFile(path, "FASTA", _fasta_records(lines_of(blocks), name))
    if suffix in (".csv", ".tsv") or _begins_as_table(start, field or label, is_named):
        return _open_table(lines_of(blocks), path, field, label)
    if suffix in ENDINGS["JSON"]:
        return OpenedFile(path, "JSON", _whole_json_records(blocks, name))
    return OpenedFile(path, PLAIN, text=blocks)


def _is_blank(text: str) -> bool:
    return not text.replace("\ufeff", "").strip()


def _begins_as_json_lines(start: str, skips_bad: bool) -> bool:
    """By the first line. If it `skips_bad`, also by most of the first lines."""
    lines = itertools.islice(filter(str.strip, lines_of([start])), HEAD_LINES if skips_bad else 1)
    first, *others = (_json_object(line) is not None for line in lines)
    return first or (not start.startswith("[") and sum(others) > len(others) / 2)


def _begins_as_table(start: str, field: str, is_named: bool) -> bool:
    """Whether it has that column. A table that lacks a named one must not be learnt as prose."""
    if not field:
        return False
    head = itertools.islice(filter(str.strip, lines_of([start])), HEAD_LINES)
    lines = [line[:100_000] for line in head]
    separator = find_separator(lines)
    rows = [next(csv.reader([line], delimiter=separator)) for line in lines]
    header = rows[header_index(rows, field)]
    if field.lower() in headings(header):
        return is_named or len(header) > 1
    is_regular = len(rows) > 2 and len(header) > 1 and all(len(row) == len(header) for row in rows)
    return is_named and is_regular and all(map(_SHORT_HEADING.fullmatch, header))


def _open_table(lines: Iterator[str], path: Path, field: str, label: str) -> OpenedFile:
    name, suffix = display_name(path), bare_suffix(path)
    rows, separator = read_table(lines, name, "\t" if suffix == ".tsv" else "", keeps_faults=True)
    kind = "TSV" if separator == "\t" and suffix != ".csv" else "CSV"
    head = list(itertools.islice(rows, HEAD_LINES))
    if not head:
        return OpenedFile(path, kind, is_blank=True)
    header, *below = head[header_index([row.cells for row in head], field) :]
    if header.fault:
        raise InputError(f"{name}, line {header.line_number}: {header.fault}")
    known = {field.lower(), label.lower(), "text"}.intersection(headings(header.cells)) - {""}
    if not known and is_data(header.cells, [row.cells for row in below]):
        raise InputError(
            f"{name} seems to have no header: line {header.line_number} looks like data. Add a "
            "first line that names the columns, with 'text' for the text. If that line is the "
            "header, give the text's heading to --field."
        )
    records = _table_records(header, itertools.chain(below, rows), name, separator)
    return OpenedFile(path, kind, records, header=header, separator=separator)


def _table_records(header: Row, rows: Iterator[Row], name: str, separator: str) -> Iterator[Record]:
    names = [cell.strip() for cell in header.cells]
    repeated = {heading: REPEATED for heading, count in Counter(names).items() if count > 1}
    for line_number, cells, source, fault in rows:
        count = len(cells)
        if len(names) > 1 and cells == header.cells:  # of another file, which was joined on
            continue
        if len(names) == 1 and count > 1:  # a separator is then part of the text
            cells = [separator.join(cells) if '"' in source else source.rstrip("\r\n")]
        elif any(cells[len(names) :]):
            fault = (
                f"{count} cells under {len(names)} headings. Put quotes around text that holds "
                f"{separator!r}."
            )
        fields = dict(zip(names, cells + [""] * len(names), strict=False))
        yield Record(f"{name}, line {line_number}", fields | repeated, source, count, fault)


def _json_object(line: str) -> Fields | None:
    try:
        value = json.loads(line.replace("\ufeff", ""))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _json_lines_records(blocks: Iterator[str], name: str, may_wait: bool) -> Iterator[Record]:
    number = 0
    for block in blocks:
        lines = list(enumerate(lines_of([block]), number + 1))
        number += len(lines)
        lines = [(place, line) for place, line in lines if not _is_blank(line)]
        for place, line in lines:
            fields = _json_object(line)
            fault = "not a JSON object. JSON Lines has one on each line." if fields is None else ""
            is_last_ready = may_wait and place == lines[-1][0]
            yield Record(f"{name}, line {place}", fields or {}, line, 0, fault, is_last_ready)


def _whole_json_records(blocks: Iterator[str], name: str) -> Iterator[Record]:
    """Each item of a list is a record, and so is each value outside a list, as `jq` writes them."""
    text = ""
    for block in blocks:
        text += block
        if len(text) > MAX_JSON_CHARACTERS:
            raise InputError(
                f"{name} is not JSON Lines, so it must be loaded whole, and it is over the "
                f"limit of {MAX_JSON_CHARACTERS:,} characters. {JSON_LINES_ADVICE}"
            )
    decoder = json.JSONDecoder()
    is_in_list = False
    number = end = 0
    while found := _NOT_BETWEEN_VALUES.search(text, end):
        if found[0] == ("]" if is_in_list else "["):
            is_in_list = not is_in_list
            end = found.end()
            continue
        try:
            value, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line_number = getattr(error, "lineno", 1)
            reason = getattr(error, "msg", "nested too deeply")
            raise InputError(f"{name}, line {line_number}: not valid JSON ({reason}).") from error
        number += 1
        fields = value if isinstance(value, dict) else {"text": value}
        yield Record(f"{name}, record {number}", fields, text[found.start() : end])
    if is_in_list:
        raise InputError(f"{name} is not valid JSON: it is cut off after record {number}.")


def _fasta_records(lines: Iterator[str], name: str) -> Iterator[Record]:
    """A line that begins with > names a sequence, whose letters follow. ; begins a remark."""
    place = title = letters = source = ""
    for number, line in enumerate(itertools.chain(lines, [">"]), 1):
        bare = line.replace("\ufeff", "").strip()
        if bare.startswith(">"):
            if place:
                yield Record(place, {"name": title, "text": letters}, source)
            place, title, letters, source = f"{name}, line {number}", bare[1:], "", ""
        elif bare and not bare.startswith(";"):
            place = place or f"{name}, line {number}"
            letters += "".join(bare.split())
        source += line
        if len(letters) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{place}: this sequence is longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "letters. Cut it into several records."
            )


def is_parquet(path: Path) -> bool:
    if is_pipe(path):  # looking into a pipe would use up its start
        return False
    return first_bytes(path, 5) == b"PAR1\x15" or path.suffix.lower() == ".parquet"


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
