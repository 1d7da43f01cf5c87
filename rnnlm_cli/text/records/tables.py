"""The rows of a CSV or TSV file, as people save them."""

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.text.records.fields import HEAD_RECORDS, REPEATED, Record

NO_VALUE = r"(?i)|[-–.?]+|#?n/?a|nan|null"
_TITLE_ROWS = 6
_MAX_FIELD_CHARACTERS = 10_000_000


def table_separator(head: list[str], suffix: str, field: str) -> str | None:
    """None unless those lines begin a table."""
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
    return None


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


def table_records(lines: Iterator[str], name: str, separator: str, field: str) -> Iterator[Record]:
    rows = _rows(lines, name, separator)
    head = list(itertools.islice(rows, HEAD_RECORDS))
    if not head:
        return
    start = _header_row([row for _, row, _ in head], field)
    header = [cell.strip() for cell in head[start][1]]
    repeated = {heading: REPEATED for heading, count in Counter(header).items() if count > 1}
    for line_number, row, line in itertools.chain(head[start + 1 :], rows):
        if len(header) == 1:
            row = [line if len(row) > 1 and '"' not in line else separator.join(row)]
        elif any(row[len(header) :]):
            raise InputError(
                f"{name}, line {line_number}: {len(row)} cells under {len(header)} headings. "
                f"Put quotes around text that holds {separator!r}."
            )
        cells = dict(zip(header, row + [""] * len(header), strict=False))
        yield f"line {line_number}", cells | repeated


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
