"""A CSV file as people save it, as columns of text under their headings, and their numbers."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import decoded_blocks, display_name, expand
from rnnlm_cli.text.records.tables import FOOTER, HEAD_LINES, read_table

MAX_CHARACTERS = 50_000_000
MAX_COLUMNS = 200
_NO_VALUE = r"(?i)|[-–.?]+|#?n/?a|nan|null"
_UNITS = r"[(\[].*|\W+"  # such as (USD) or %
_DECORATION = "[\\s'’_$€£¥%]"
# G stands for the mark between groups of digits (threes, or Indian twos), D for the decimal mark.
_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:G\d{2,3})*G\d{3}(?:D\d*)?|(?:\d+D?\d*|D\d+)(?:[eE][-+]?\d+)?)"


class Table(NamedTuple):
    name: str
    cells: pd.DataFrame  # stripped text, indexed by the row's number in the file
    separator: str

    def refuse(self, is_faulty: pd.Series, problem: str) -> None:
        """Raises an error at the first such row, if there is one."""
        if is_faulty.any():
            raise InputError(f"{self.name}, row {is_faulty.idxmax()}: {problem}")


def read_columns(path: Path, reading: Reading) -> Table:
    name = display_name(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a CSV file.")
    text = ""
    for block in decoded_blocks(expand([path])[0], reading):
        text += block
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters.")
    lines = normalised_lines(text)
    head = "\n".join([line for line in lines if line][:HEAD_LINES])
    is_one_column = re.fullmatch(r"[^,\n]*(\n[-\d.]+(,\d+)?)*", head)  # commas are decimal marks
    rows, separator = read_table(iter(lines), name, ";" if is_one_column else "")
    cells = {row.line_number: [cell.strip() for cell in row.cells] for row in rows}
    if not cells:
        raise InputError(f"{name} is empty. Give a CSV file with a column of numbers.")
    width = max(map(len, cells.values()))
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns, over the limit of {MAX_COLUMNS}.")
    frame = pd.DataFrame([row + [""] * (width - len(row)) for row in cells.values()], list(cells))
    return _data_under_headings(Table(name, frame[(frame != "").any(axis=1)], separator))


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
        remedy = f"Put quotes around numbers that hold {table.separator!r}."
        table.refuse(data[last_column] != "", f"more cells than headings. {remedy}")
    names = [headings[column] or f"column {column + 1}" for column in data]
    names = [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
    return table._replace(cells=data.set_axis(names, axis=1))


def _header_row(above_data: pd.DataFrame, numeric: list[int]) -> int | None:
    """The last row that names a column of numbers. A row of units counts only if it is alone."""
    # A title stands in column 0, so a later column is the better guide.
    names = above_data[next((column for column in numeric if column > 0), 0)]
    names = names[names != ""]
    is_units = names.str.fullmatch(f"{_NO_VALUE}|{_UNITS}")
    if not is_units.all():
        names = names[~is_units]
    return names.index[-1] if len(names) else None


def _data_rows(cells: pd.DataFrame, numeric: list[int]) -> tuple[int, int]:
    """The first and the last of the rows that begin as most rows do, with a date or a number."""
    first_cells = cells[0]
    has_number = cells[numeric].apply(_is_number).any(axis=1)
    # The shape of "Jan. 2024" is "a 9", and that of "2024-01-31" is "9-9-9".
    shapes = first_cells.replace([r"[^\W\d]+\.?", r"\d+"], ["a", "9"], regex=True)
    usual_shape = shapes.mode()[0]
    if 0 in numeric:
        is_data = _is_number(first_cells)
    elif "9" in usual_shape:
        is_data = (shapes == usual_shape) | (has_number & first_cells.str.match(r"\d"))
    else:
        is_data = has_number

    # A faulty row just after the data must be refused later, and not be taken for a note.
    may_be_data = ~first_cells.str.match(FOOTER, case=False)
    if cells.shape[1] > 1:
        may_be_data &= has_number
    last = is_data[::-1].idxmax()
    while may_be_data.get(last + 1):
        last += 1
    return is_data.idxmax(), last


def numeric_columns(cells: pd.DataFrame) -> list[Any]:
    """The columns in which most of the values are numbers."""
    has_value = cells.apply(lambda column: ~column.str.fullmatch(_NO_VALUE))
    return [name for name in cells if _is_number(cells[name]).sum() > has_value[name].sum() / 2]


def _is_number(column: pd.Series) -> pd.Series:
    return _as_numbers(column, ".").notna() | _as_numbers(column, ",").notna()


def _as_numbers(column: pd.Series, decimal: str) -> pd.Series:
    """NaN where a cell is no number with that decimal mark. "($1 200)" is -1200."""
    thousands = "," if decimal == "." else "."
    text = column.str.replace(_DECORATION, "", regex=True).str.replace("−", "-")
    text = text.str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    is_number = text.str.fullmatch(
        _NUMBER.replace("G", f"[{thousands}]").replace("D", f"[{decimal}]")
    )
    return text.str.replace(thousands, "").str.replace(",", ".").where(is_number).astype(float)


def read_numbers(table: Table, columns: list[str], decimal: str) -> pd.DataFrame:
    """Floats, with NaN for an empty cell. `decimal` is '.', ',' or 'auto'."""
    cells = table.cells[columns]
    readings = {mark: cells.apply(_as_numbers, decimal=mark) for mark in ".,"}
    if decimal == "auto":
        decimal = max(".,", key=lambda mark: readings[mark].count().sum())
        if readings["."].count().sum() == readings[","].count().sum():
            decimal = _unclear_decimal_mark(table, readings["."], readings[","])
    numbers = readings[decimal]
    for column in columns:
        is_bad = (cells[column] != "") & numbers[column].isna()
        table.refuse(
            is_bad,
            f"{cells[column][is_bad.idxmax()][:40]!r} under '{column}' is not a number with the "
            f"decimal mark '{decimal}'. Correct it, or leave the cell empty.",
        )
    table.refuse((numbers.abs() > 1e100).any(axis=1), "a number is beyond the limit of 1e100.")
    return numbers


def _unclear_decimal_mark(table: Table, by_point: pd.DataFrame, by_comma: pd.DataFrame) -> str:
    """Every mark has three digits after it, so only the rest of the table can tell what it is."""
    differs = (by_point - by_comma).abs() > 0
    if not differs.any(axis=None):
        return "."
    column = differs.any().idxmax()
    is_marked = differs[column]
    example = table.cells[column][is_marked.idxmax()]
    mark = "." if "." in example else ","
    # Semicolons between cells, or dates such as 31.12.2024, go with decimal commas.
    has_dotted_date = table.cells.iloc[0].str.match(r"\d+\.\d+\.\d{4}").any()
    has_other_separator = table.separator != "," and table.cells.shape[1] > 1
    usual_mark = "," if has_other_separator and (table.separator == ";" or has_dotted_date) else "."
    sizes = (by_point if mark == "." else by_comma)[column].abs()
    suggests_thousands = sizes[is_marked].max() < sizes[~is_marked].median() / 10  # 950, 1.020
    if mark == usual_mark and not suggests_thousands:
        return mark
    if mark == "," and usual_mark == "." and (suggests_thousands or re.search("[$£]", example)):
        return "."
    raise InputError(
        f"{table.name}, row {is_marked.idxmax()}: {example} may have a decimal mark or a thousands "
        "mark. Say which is the decimal mark: --decimal . or --decimal ,"
    )
