"""A CSV file as people save it, reduced to columns of text under their headings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import decoded_blocks, display_name, expand
from rnnlm_cli.text.records.csv_rows import find_separator, read_rows

MAX_CHARACTERS = 50_000_000
MAX_COLUMNS = 200
_NO_VALUE = r"(?i)|[-–.?]+|#?n/?a|nan|null"
_UNITS = r"[(\[].*|\W+"  # such as (USD) or %
_FOOTER = r"(?i)(grand )?total|sum|average|mean|source|note"
_DECORATION = "[\\s'’_$€£¥%]"
# G stands for the mark between groups of digits (threes, or Indian twos), D for the decimal mark.
_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:G\d{2,3})*G\d{3}(?:D\d*)?|(?:\d+D?\d*|D\d+)(?:[eE][-+]?\d+)?)"
NUMBER_BY_DECIMAL_MARK = {
    ".": _NUMBER.replace("G", ",").replace("D", r"\."),
    ",": _NUMBER.replace("G", r"\.").replace("D", ","),
}


@dataclass(frozen=True)
class Table:
    name: str
    cells: pd.DataFrame  # stripped text, indexed by the row's number in the file
    separator: str

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, row {row}: {problem}")


def read_table(path: Path, reading: Reading) -> Table:
    name = display_name(path)
    lines = _read_lines(path, reading)
    separator = _separator(lines)
    rows = {}
    for row in read_rows(lines, name, separator):
        if len(row.cells) > MAX_COLUMNS:
            raise InputError(
                f"{name} has {len(row.cells):,} columns, over the limit of {MAX_COLUMNS}."
            )
        cells = [cell.strip() for cell in row.cells]
        if any(cells):
            rows[row.number] = cells
    if not rows:
        raise InputError(f"{name} is empty. Give a CSV file with a column of numbers.")
    width = max(len(cells) for cells in rows.values())
    padded = [cells + [""] * (width - len(cells)) for cells in rows.values()]
    return _data_under_headings(Table(name, pd.DataFrame(padded, index=list(rows)), separator))


def _read_lines(path: Path, reading: Reading) -> list[str]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a CSV file.")
    text = ""
    for block in decoded_blocks(expand([path])[0], reading):
        text += block
        if len(text) > MAX_CHARACTERS:
            name = display_name(path)
            raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters.")
    # A line such as "sep=;" is a hint for Excel, and no row.
    return ["" if line.lower().startswith("sep=") else line for line in normalised_lines(text)]


def _separator(lines: list[str]) -> str:
    head = [line for line in lines if line][:200]
    all_numbers = all(re.fullmatch(r"[-\d.]+(,\d+)?", line) for line in head[1:])
    if head and all_numbers and "," not in head[0]:
        return ";"  # there is one column, and its commas are decimal marks
    return find_separator(head)


def _data_under_headings(table: Table) -> Table:
    """Drop any title above the header, notes and totals below the data, and empty columns."""
    cells = table.cells
    numeric = numeric_columns(cells)
    if not numeric:
        raise InputError(f"{table.name} has no column of numbers.")
    first, last = _data_rows(cells, numeric)
    header_row = _header_row(cells.loc[: first - 1], numeric)
    if header_row and cells.shape[1] == 1:
        first = header_row + 1  # with nothing else to go by, all that follows is data
    data = cells.loc[first:last]
    data = data.loc[:, (data != "").any()]

    headings = cells.loc[header_row] if header_row else pd.Series("", cells.columns)
    last_column = data.columns[-1]
    if header_row and last_column in numeric and not headings[last_column]:
        raise table.error(
            first_row(data[last_column] != ""),
            f"more cells than headings. Put quotes around numbers that hold {table.separator!r}.",
        )
    names = [headings[column] or f"column {column + 1}" for column in data]
    names = [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
    return Table(table.name, data.set_axis(names, axis=1), table.separator)


def _header_row(above_data: pd.DataFrame, numeric: list[int]) -> int | None:
    """The last row that names a column of numbers. A row of units counts only if it is alone."""
    # A title stands in column 0, so a later column is the better guide.
    later_columns = [column for column in numeric if column > 0]
    names = above_data[later_columns[0] if later_columns else 0]
    names = names[names != ""]
    is_units = names.str.fullmatch(_NO_VALUE) | names.str.fullmatch(_UNITS)
    if not is_units.all():
        names = names[~is_units]
    return names.index[-1] if len(names) else None


def _data_rows(cells: pd.DataFrame, numeric: list[int]) -> tuple[int, int]:
    """The first and the last of the rows that begin as most rows do, with a date or a number."""
    first_cells = cells[0]
    has_number = cells[numeric].apply(_is_number).any(axis=1)
    # The shape of "Jan. 2024" is "a 9", and that of "2024-01-31" is "9-9-9".
    shapes = first_cells.str.replace(r"[^\W\d]+\.?", "a", regex=True)
    shapes = shapes.str.replace(r"\d+", "9", regex=True)
    usual_shape = shapes.mode()[0]
    if 0 in numeric:
        is_data = _is_number(first_cells)
    elif "9" in usual_shape:
        is_data = (shapes == usual_shape) | (has_number & first_cells.str.match(r"\d"))
    else:
        is_data = has_number

    # A faulty row just after the data must be refused later, and not be taken for a note.
    may_be_data = ~first_cells.str.match(_FOOTER)
    if cells.shape[1] > 1:
        may_be_data &= has_number
    last = last_row(is_data)
    while may_be_data.get(last + 1):
        last += 1
    return first_row(is_data), last


def first_row(marked: pd.Series) -> int:
    """The number of the first row that is True."""
    return marked.idxmax()


def last_row(marked: pd.Series) -> int:
    return marked[::-1].idxmax()


def numeric_columns(cells: pd.DataFrame) -> list[Any]:
    """The columns in which most of the values are numbers."""
    has_value = cells.apply(lambda column: ~column.str.fullmatch(_NO_VALUE))
    return [name for name in cells if _is_number(cells[name]).sum() > has_value[name].sum() / 2]


def undecorated(column: pd.Series) -> pd.Series:
    """Without currency signs and spaces, and with a plain minus: "($1 200)" becomes "-1200"."""
    column = column.str.replace(_DECORATION, "", regex=True).str.replace("−", "-")
    return column.str.replace(r"^\((.+)\)$", r"-\1", regex=True)


def _is_number(column: pd.Series) -> pd.Series:
    either_mark = "|".join(f"(?:{pattern})" for pattern in NUMBER_BY_DECIMAL_MARK.values())
    return undecorated(column).str.fullmatch(either_mark)
