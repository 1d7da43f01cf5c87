"""A CSV file as people save it, reduced to headed columns of text; and its numbers."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import decoded_blocks, display_name, expand
from rnnlm_cli.text.records.tables import NO_VALUE, find_separator

MAX_CHARACTERS = 50_000_000
MAX_COLUMNS = 200
_DECORATION = "[\\s'’_$€£¥%]"
_TOTAL = r"(?i)(grand )?total|sum|average|mean|source|note"
# Thousands, in threes or in Indian twos, and then the decimal mark.
_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:G\d{2,3})*G\d{3}(?:D\d*)?|(?:\d+D?\d*|D\d+)(?:[eE][-+]?\d+)?)"
_PATTERNS = {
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
    name, text = display_name(path), ""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a CSV file.")
    for block in decoded_blocks(expand([path])[0], reading):
        text += block
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters.")
    lines = ["" if line.lower().startswith("sep=") else line for line in normalised_lines(text)]
    filled = [line for line in lines if line][:200]
    if not filled:
        raise InputError(f"{name} is empty. Give a CSV file with a column of numbers.")
    separator = find_separator(filled)
    if "," not in filled[0] and all(re.fullmatch(r"[-\d.]+(,\d+)?", row) for row in filled[1:]):
        separator = ";"  # one column, with decimal commas
    try:
        width = max(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        if width > MAX_COLUMNS:
            raise InputError(f"{name} has {width:,} columns, over the limit of {MAX_COLUMNS}.")
        cells = pd.read_csv(
            io.StringIO("\n".join(lines)), sep=separator, names=range(width), dtype=str,
            na_filter=False, skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{name} is broken CSV ({error}). Check its quotes.") from error
    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + 1)
    return _headed(Table(name, cells[(cells != "").any(axis=1)], separator))


def _headed(table: Table) -> Table:
    """Less any title above the header, notes and totals below the data, and empty columns."""
    cells, columns = table.cells, numeric_columns(table.cells)
    if not columns:
        raise InputError(f"{table.name} has no column of numbers.")
    first, last = _data_rows(cells, columns)
    above = cells.loc[: first - 1]
    headings = list(
        above.index[_heading_rows(above.to_numpy().tolist(), next(filter(None, columns), 0))]
    )
    names = cells.loc[headings[-1]] if headings else pd.Series("", cells.columns)
    if headings and cells.shape[1] == 1:
        first = headings[-1] + 1  # with nothing else to go by, all that follows is data
    body = cells.loc[first:last]
    body = body.loc[:, (body != "").any()]
    if headings and not names[end := body.columns[-1]] and end in columns:
        raise table.error(
            (body[end] != "").idxmax(),
            f"more cells than headings. Put quotes around numbers that hold {table.separator!r}.",
        )
    labels = [names[c] or f"column {c + 1}" for c in body]
    labels = [f"{n} ({i + 1})" if labels.count(n) > 1 else n for i, n in enumerate(labels)]
    return Table(table.name, body.set_axis(labels, axis=1), table.separator)


def _heading_rows(rows: list[list[str]], column: int) -> list[int]:
    """The rows that could be the header of a table with data in that column.

    A title does not reach that far. A row of units, such as (USD), counts only if it is alone.
    """
    names = {n: name for n, row in enumerate(rows) if (name := "".join(row[column:][:1]).strip())}
    return [n for n in names if not re.fullmatch(NO_VALUE + r"|[(\[].*|\W+", names[n])] or list(
        names
    )


def _data_rows(cells: pd.DataFrame, columns: list[Any]) -> tuple[int, int]:
    """The first and the last: those that begin as most rows do, with a date or a number."""
    key, numbered = cells[0], cells[columns].apply(is_number).any(axis=1)
    shapes = key.str.replace(r"[^\W\d]+\.?", "a", regex=True).str.replace(r"\d+", "9", regex=True)
    usual, alike = shapes.mode()[0], numbered
    if 0 in columns:
        alike = is_number(key)
    elif "9" in usual:
        alike = (shapes == usual) | (numbered & key.str.match(r"\d"))
    first, last = alike.idxmax(), alike[::-1].idxmax()
    # A faulty row at the end must be refused, not taken for a note.
    faulty = (numbered | (cells.shape[1] == 1)) & ~key.str.match(_TOTAL)
    while faulty.get(last + 1):
        last += 1
    return first, last


def numeric_columns(cells: pd.DataFrame) -> list[Any]:
    meant = cells.apply(lambda column: ~column.str.fullmatch(NO_VALUE))
    return [c for c in cells if is_number(cells[c]).sum() > 0.5 * meant[c].sum()]


def _bare(column: pd.Series) -> pd.Series:
    column = column.str.replace(_DECORATION, "", regex=True).str.replace("−", "-")
    return column.str.replace(r"^\((.+)\)$", r"-\1", regex=True)


def is_number(column: pd.Series) -> pd.Series:
    return _bare(column).str.fullmatch("|".join(f"(?:{p})" for p in _PATTERNS.values()))


def read_numbers(table: Table, columns: list[str], decimal: str) -> pd.DataFrame:
    """Floats, with NaN for an empty cell. `decimal` is '.', ',' or 'auto'."""
    text = table.cells[columns].apply(_bare)
    if decimal == "auto":
        decimal = _decimal_mark(table, text.stack())
    for column in columns:
        typed = table.cells[column]
        bad = typed[(typed != "") & ~text[column].str.fullmatch(_PATTERNS[decimal])]
        if len(bad):
            raise table.error(
                bad.index[0],
                f"{bad.iloc[0][:40]!r} under '{column}' is not a number with the decimal mark "
                f"'{decimal}'. Correct it, or leave the cell empty.",
            )
    thousands = "," if decimal == "." else "."
    plain = text.apply(lambda c: c.str.replace(thousands, "").str.replace(",", "."))
    numbers = plain.where(plain != "").astype(float)
    if len(huge := numbers.index[(numbers.abs() > 1e100).any(axis=1)]):
        raise table.error(huge[0], "a number is beyond the limit of 1e100.")
    return numbers


def _decimal_mark(table: Table, cells: pd.Series) -> str:
    fits = {mark: cells.str.fullmatch(pattern).sum() for mark, pattern in _PATTERNS.items()}
    marked = cells[cells.str.contains("[.,]")]
    if fits["."] != fits[","] or marked.empty:
        return max(fits, key=fits.__getitem__)
    # Every mark has three digits after it, so only the other values can tell what it is.
    example, row = marked.iloc[0], marked.index[0][0]
    mark, usual = "." if "." in example else ",", "," if table.separator == ";" else "."
    if mark == "," == table.separator:
        warn(f"Reading {example} as a whole number. --decimal , changes that.")
        return "."
    sizes = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").abs()
    whole = sizes.drop(marked.index).dropna()
    if len(whole) and sizes[marked.index].max() < whole.median() / 10:  # as in 950, 1.020
        raise table.error(
            row, f"{example} may have a decimal mark or a thousands mark. Say which is the "
            "decimal mark: --decimal . or --decimal ,",
        )  # fmt: skip
    if mark != usual:
        warn(f"Reading {example} with '{mark}' as its decimal mark. --decimal changes that.")
    return mark
