"""One text field out of JSON Lines, CSV or TSV."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from rnnlm_cli.errors import InputError

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
NO_VALUE = r"(?i)|[-–.?]+|#?n/?a|nan|null"
_HEAD_RECORDS = 200
_MAX_FIELD_CHARACTERS = 10_000_000
_Record = tuple[int, dict[str, Any]]  # with its line number


def field_blocks(
    blocks: Iterator[str], name: str, suffix: str, field: str, note: Callable[[str], None]
) -> Iterator[str]:
    """The field's text, a record at a time. Blank lines set off records of several lines."""
    lines: Iterator[str]
    lines = (line for block in blocks for line in block.replace("\ufeff", "").split("\n")[:-1])
    head = list(itertools.islice(lines, _HEAD_RECORDS))
    lines = itertools.chain(head, lines)
    if "json" in suffix or (not suffix and "".join(head).lstrip().startswith("{")):
        records = _json_records(lines, name)
    else:
        separator = "\t" if suffix == ".tsv" else find_separator(head)
        records = _table_records(lines, name, separator, field)
    first = list(itertools.islice(records, _HEAD_RECORDS))
    if not first:
        return
    key = _choose_field([record for _, record in first], name, field)
    if not field:
        note(f"Reading '{key}', the obvious text field of {name}. --field names another.")
    texts, several = [], any("\n" in str(record.get(key)).rstrip() for _, record in first)
    for line_number, record in itertools.chain(first, records):
        text = record.get(key, False)
        if not isinstance(text, str | None):
            raise InputError(f"{name}, line {line_number}: '{key}' is missing or is not text.")
        text = (text or "").rstrip().encode(errors="replace").decode()  # JSON allows half an emoji
        if not several and (several := "\n" in text):
            texts.append("\n")
        texts.append(text + ("\n\n" if several else "\n"))
        if len(texts) == _HEAD_RECORDS or len(text) > 10_000:
            yield "".join(texts)
            texts = []
    yield "".join(texts)


def _json_records(lines: Iterator[str], name: str) -> Iterator[_Record]:
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{name}, line {line_number}: not a JSON object. JSON Lines has one on each line; "
                "`jq -c '.[]'` makes that from a JSON list."
            )
        yield line_number, record


def find_separator(head: list[str]) -> str:
    """The separator that stands, outside quotes, in the most rows."""

    def agreement(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in csv.reader(head, delimiter=separator))
        except csv.Error:
            return 0
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    best = max(";\t|,", key=agreement)  # in a tie, the commas are decimal marks
    return best if agreement(best) else ","


def _table_records(
    lines: Iterator[str], name: str, separator: str, field: str
) -> Iterator[_Record]:
    rows = _rows(lines, name, separator)
    head = list(itertools.islice(rows, _HEAD_RECORDS))
    if not head:
        return
    filled = Counter(column for _, row in head for column, cell in enumerate(row) if cell.strip())
    last = max((column for column in filled if 2 * filled[column] > len(head)), default=0)
    if _filled(head[0][1]) == 1 and head[0][1][0].strip().lower() in (
        field.lower() or "text",
        "text",
    ):
        last = 0
    start = [*heading_rows([row for _, row in head], last), 0][0]
    header = [cell.strip() for cell in head[start][1]]
    for line_number, row in itertools.chain(head[start + 1 :], rows):
        if len(header) == 1:
            row = [separator.join(row)]
        elif any(row[len(header) :]):
            raise InputError(
                f"{name}, line {line_number}: {len(row)} cells under {len(header)} headings. "
                f"Put quotes around text that holds {separator!r}."
            )
        yield line_number, dict(zip(header, row + [""] * len(header), strict=False))


def heading_rows(rows: list[list[str]], column: int) -> list[int]:
    """The rows that could be the header of a table with data in that column.

    A title does not reach that far. A row of units, such as (USD), counts only if it is alone.
    """
    names = {n: name for n, row in enumerate(rows) if (name := "".join(row[column:][:1]).strip())}
    return [n for n in names if not re.fullmatch(NO_VALUE + r"|[(\[].*", names[n])] or list(names)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _rows(lines: Iterator[str], name: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not empty. A tab-separated row is one line, and may leave its quotes raw."""
    csv.field_size_limit(_MAX_FIELD_CHARACTERS)
    if separator == "\t":
        for line_number, line in enumerate(lines, 1):
            try:
                row = next(csv.reader([line], delimiter="\t", strict=True))
            except csv.Error:
                row = line.split("\t")
            if _filled(row):
                yield line_number, row
        return
    reader = csv.reader((line.rstrip() + "\n" for line in lines), delimiter=separator, strict=True,
                        skipinitialspace=True)  # fmt: skip
    start = 1
    try:
        for row in reader:
            if _filled(row):
                yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start}: broken CSV ({error}). Check its quotes."
        ) from error


def _choose_field(records: list[dict[str, Any]], name: str, field: str) -> str:
    keys = list(dict.fromkeys(key for record in records for key in record))
    if field in keys and field:
        return field
    found = [key for key in keys if key.lower() == (field.lower() or "text")]
    if not found and not field:
        values = {k: [r[k] for r in records if isinstance(r.get(k), str)] for k in keys}
        found = [key for key in keys if any(c.isalpha() for c in "".join(values[key]))]
        length = {key: sum(map(len, values[key])) for key in found}
        nested = sum(len(str(v)) for r in records for v in r.values() if isinstance(v, list | dict))
        # Ids and labels beside a far longer field leave no doubt.
        found = [key for key in found if 4 * length[key] > max(nested, *length.values())]
    if len(found) != 1:
        problem = f"has no field '{field}'" if field else "has no single obvious text field"
        listed = ", ".join(key[:40] for key in keys[:30])
        raise InputError(f"{name} {problem}. Choose one with --field: {listed}.")
    return found[0]
