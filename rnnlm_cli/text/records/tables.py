"""The records of a CSV or TSV file: finding its header, and naming the cells of each row."""

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.records.csv_rows import Row, find_separator, read_rows
from rnnlm_cli.text.records.fields import HEAD_RECORDS, REPEATED, Record

_MOST_TITLE_ROWS = 6
_HEADING = re.compile(r"([\w.-]+( [\w.-]+){0,2})?")  # up to three words
_USUAL_HEADING = re.compile(
    r"(?i)(id|label|name|word|title|sentence|comment|content|message|review|question|smile)s?"
)
_NUMBER = re.compile(r"[A-Za-z_]*[-+]?\d[-\d.,:/_ T]*")  # also a date, or an id such as utt_07


def table_separator(head: list[str], suffix: str, field: str) -> str | None:
    """The separator of the table that those lines begin, or None if they begin no table."""
    separator = "\t" if suffix == ".tsv" else find_separator(head)
    if suffix in (".csv", ".tsv"):
        return separator
    rows = [next(csv.reader([line[:100_000]], delimiter=separator)) for line in head]
    header = rows[_header_index(rows, field)]
    if field and field.lower() in _names(header):
        return separator
    # A table that lacks the field must get an error, and not be learnt as prose.
    is_regular = len(rows) > 2 and len(header) > 1 and all(len(row) == len(header) for row in rows)
    if is_regular and all(_HEADING.fullmatch(cell) for cell in header):
        return separator
    return None


def table_records(
    lines: Iterator[str], name: str, separator: str, field: str, label: str
) -> Iterator[Record]:
    rows = read_rows(lines, name, separator)
    head = list(itertools.islice(rows, HEAD_RECORDS))
    if not head:
        return
    header_index = _header_index([row.cells for row in head], field)
    header = [cell.strip() for cell in head[header_index].cells]
    is_named = {field.lower(), label.lower(), "text"}.intersection(filter(None, _names(header)))
    if not is_named and _is_data(header, [row.cells for row in head[header_index + 1 :]]):
        raise InputError(
            f"{name} seems to have no header: line {head[header_index].line_number} looks like "
            "data. Add a first line that names the columns, with 'text' for the text. If that "
            "line is the header, give the text's heading to --field."
        )
    repeated = {heading: REPEATED for heading, count in Counter(header).items() if count > 1}
    for row in itertools.chain(head[header_index + 1 :], rows):
        cells = row.cells
        if len(header) == 1:
            cells = [_as_one_cell(row, separator)]
        elif any(cells[len(header) :]):
            raise InputError(
                f"{name}, line {row.line_number}: {len(cells)} cells under {len(header)} "
                f"headings. Put quotes around text that holds {separator!r}."
            )
        padded = cells + [""] * len(header)
        fields = dict(zip(header, padded, strict=False)) | repeated
        yield Record(f"line {row.line_number}", fields, row.lines, head[header_index].lines)


def _is_data(header: list[str], rows: list[list[str]]) -> bool:
    """Whether the supposed header is like the rows below it."""
    named = list(filter(None, header))
    if named == [str(number) for number in range(len(named))]:
        return False  # pandas numbers the columns that have no names
    if any(map(_USUAL_HEADING.fullmatch, header)):
        return False
    rows = [row for row in rows if row != header]  # files that were joined repeat their header
    is_alike = False
    for index, heading in enumerate(header):
        cells = [row[index].strip() for row in rows if index < len(row) and row[index].strip()]
        if cells and all(_NUMBER.fullmatch(cell) for cell in cells):
            if not _NUMBER.fullmatch(heading) or _letters(heading) not in map(_letters, cells):
                return False  # a name above numbers, dates or ids
            is_alike = True
        elif heading in cells or _is_sentence(heading):
            is_alike = True
        elif len(header) == 1:
            is_alike = _is_like(heading, cells)
    return is_alike


def _letters(cell: str) -> str:
    return "".join(filter(str.isalpha, cell))


def _is_like(heading: str, cells: list[str]) -> bool:
    """Whether it has the length and the letter case of many cells, as in a list of names."""

    def shape(cell: str) -> tuple[int, bool, bool]:
        return min(4, len(cell.split())), cell.islower(), cell.isupper()

    return sum(shape(cell) == shape(heading) for cell in cells) > len(cells) / 3


def _is_sentence(cell: str) -> bool:
    """A question does not count: the headings of a survey are questions."""
    if cell.endswith(("?", "？", ":")):
        return False
    if is_unspaced(cell):
        return len(cell) > 8 or cell.endswith(("。", "！"))
    words = len(cell.split())
    return words > 3 or (words > 1 and cell.endswith((".", "!")))


def _as_one_cell(row: Row, separator: str) -> str:
    """In a table of one column, a separator is part of the text, even without quotes."""
    if len(row.cells) > 1 and '"' not in row.first_line:
        return row.first_line  # with the spaces after its commas, which the cells have lost
    return separator.join(row.cells)


def _header_index(rows: list[list[str]], field: str) -> int:
    """Which row is the header. There may be a title above it."""
    wanted = field.lower() or "text"
    usual_width = statistics.mode(len(row) for row in rows)
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if wanted in _names(row) and (len(_filled_columns(row)) > 1 or len(row) == usual_width):
            return index
    if _filled_columns(rows[0]) == [0] and _names(rows[0])[0] in (wanted, "text"):
        return 0  # a table of one column, with separators in its texts

    # Otherwise it is the first row that is as wide as the data. A title is narrower.
    counts = Counter(column for row in rows for column in _filled_columns(row))
    last_column = max((column for column in counts if counts[column] > len(rows) / 2), default=0)
    if last_column == 0 and len(_filled_columns(rows[0])) > 1:
        return 0  # most texts are empty, so the data shows no width
    for index, row in enumerate(rows):
        if last_column in _filled_columns(row):
            return index
    return 0


def _names(row: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _filled_columns(row: list[str]) -> list[int]:
    return [column for column, cell in enumerate(row) if cell.strip()]
