"""One text field out of JSON Lines, CSV or TSV."""

import csv
import itertools
import json
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from rnnlm_cli.errors import InputError, warn

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
NO_VALUE = r"(?i)|[-–.?]+|#?n/?a|nan|null"
_HEAD_RECORDS, _TITLE_ROWS = 200, 6
_MAX_FIELD_CHARACTERS = 10_000_000
_REPEATED = object()  # the value of a column whose name is ambiguous
_Record = tuple[int, dict[str, Any]]  # with its line number


def peek(blocks: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines that are not blank, and all the blocks again."""
    blocks, ahead = itertools.tee(blocks)
    return list(itertools.islice(filter(str.strip, _lines(ahead)), _HEAD_RECORDS)), blocks


def _lines(blocks: Iterator[str]) -> Iterator[str]:
    return (line for block in blocks for line in block.replace("\ufeff", "").split("\n")[:-1])


def find_layout(head: list[str], suffix: str, field: str) -> str | None:
    """'json', a table's separator, or None for plain text. The content outranks the name."""
    if not head:
        return None
    if re.match(r'\s*(\[\s*)?\{\s*["}]', "".join(head[:3])):
        return "json"
    separator = "\t" if suffix == ".tsv" else find_separator(head)
    if suffix in (".csv", ".tsv"):
        return separator
    rows = [next(csv.reader([line[:100_000]], delimiter=separator)) for line in head]
    header = rows[_header_row(rows, field)]
    if field and field.lower() in (cell.strip().lower() for cell in header):
        return separator
    # A table that lacks the field must get an error, and not be learnt as prose.
    regular = len(rows) > 2 and len(header) > 1 and all(len(row) == len(header) for row in rows)
    if regular and all(re.fullmatch(r"([\w.-]+( [\w.-]+){0,2})?", cell) for cell in header):
        return separator
    return "json" if suffix in SUFFIXES else None


def field_texts(
    blocks: Iterator[str], name: str, layout: str, field: str, note: Callable[[str], None]
) -> Iterator[list[str]]:
    """The field's text in each record, some records at a time."""
    if layout == "json":
        records = _json_records(_lines(blocks), name)
    else:
        records = _table_records(_lines(blocks), name, layout, field)
    first = list(itertools.islice(records, _HEAD_RECORDS))
    if not first:
        return
    key = _choose_field([record for _, record in first], name, field)
    if not field:
        note(f"Reading '{key}', the obvious text field of {name}. --field names another.")

    def text_of(line_number: int, record: dict[str, Any]) -> str:
        text = record.get(key, False)
        if text is _REPEATED:
            raise InputError(f"{name} has several columns named '{key}'. Rename all but one.")
        if not isinstance(text, str | None):
            raise InputError(f"{name}, line {line_number}: '{key}' is missing or is not text.")
        return (text or "").encode(errors="replace").decode()  # JSON allows half an emoji

    texts = list(itertools.starmap(text_of, first))
    for text in itertools.starmap(text_of, records):
        if len(texts) == _HEAD_RECORDS or len(texts[-1]) > 10_000:
            yield texts
            texts = []
        texts.append(text)
    yield texts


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
                f"{name}, line {line_number}: not a JSON object. JSON Lines has one on each line. "
                "`jq -c '.[]'` makes that from a list of objects, and `jq -c '{text: .[]}'` from "
                "a list of texts."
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
    start = _header_row([row for _, row, _ in head], field)
    header = [cell.strip() for cell in head[start][1]]
    repeated = {heading: _REPEATED for heading, count in Counter(header).items() if count > 1}
    for line_number, row, line in itertools.chain(head[start + 1 :], rows):
        if len(header) == 1:
            row = [line if len(row) > 1 and '"' not in line else separator.join(row)]
        elif any(row[len(header) :]):
            raise InputError(
                f"{name}, line {line_number}: {len(row)} cells under {len(header)} headings. "
                f"Put quotes around text that holds {separator!r}."
            )
        yield line_number, dict(zip(header, row + [""] * len(header), strict=False)) | repeated


def _header_row(rows: list[list[str]], field: str) -> int:
    wanted, usual = field.lower() or "text", statistics.mode(map(len, rows))
    for number, row in enumerate(rows[:_TITLE_ROWS]):
        if wanted in (cell.strip().lower() for cell in row) and (
            _filled(row) > 1 or len(row) == usual
        ):
            return number
    filled = Counter(column for row in rows for column, cell in enumerate(row) if cell.strip())
    last = max((column for column in filled if 2 * filled[column] > len(rows)), default=0)
    if _filled(rows[0]) == 1 and rows[0][0].strip().lower() in (field.lower() or "text", "text"):
        last = 0
    elif last == 0 < len(rows[0]) - 1 and _filled(rows[0]) > 1:
        return 0  # most texts are empty
    return next((n for n, row in enumerate(rows) if "".join(row[last:][:1]).strip()), 0)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _rows(lines: Iterator[str], name: str, separator: str) -> Iterator[tuple[int, list[str], str]]:
    """The line number, cells and first line of each row that is not empty.

    A lone "" is a row: it is how a table of one column writes an empty text. A tab-separated row
    may leave its quotes raw.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_CHARACTERS))
    tabbed, start, warned = separator == "\t", 1, False
    taken: list[str] = []  # the lines of the row being read
    again: list[str] = []  # lines that a raw quote swallowed, last first

    def feed() -> Iterator[str]:
        while (line := again.pop() if again else next(lines, None)) is not None:
            taken.append(line)
            yield (line if tabbed else line.rstrip()) + "\n"

    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": not tabbed}
    reader = csv.reader(feed(), strict=True, **dialect)
    while True:
        try:
            if (row := next(reader, None)) is None:
                return
            if tabbed and taken[1:] and all(line.count("\t") >= len(row) - 1 for line in taken):
                raise csv.Error  # these lines are rows, and only happen to open and close a quote
        except csv.Error as error:
            if tabbed:
                row, reader = taken[0].split("\t"), csv.reader(feed(), strict=True, **dialect)
                again += reversed(taken[1:])
                del taken[1:]
            elif len(taken) == 1 and not taken[0].count('"') % 2:
                row = next(csv.reader([taken[0].rstrip()], **dialect))
                if not warned:
                    warn(
                        f"{name}, line {start}: a cell goes on after its closing quote, so its "
                        "quotes are dropped. To keep them, quote the whole cell and double them."
                    )
                warned = True
            else:
                raise InputError(
                    f"{name}, line {start}: broken CSV ({error}). Check its quotes."
                ) from error
        fence = re.fullmatch(r"```\w*", taken[0].strip())  # around a table copied from Markdown
        if (_filled(row) and not fence) or taken[0].strip() == '""':
            yield start, row, taken[0]
        start += len(taken)
        taken.clear()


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
