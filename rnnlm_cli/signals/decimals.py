"""The cells of a table as numbers, whether they have decimal points or decimal commas."""

import pandas as pd

from rnnlm_cli.errors import warn
from rnnlm_cli.signals.table import NUMBER_BY_DECIMAL_MARK, Table, first_row, undecorated


def read_numbers(table: Table, columns: list[str], decimal: str) -> pd.DataFrame:
    """Floats, with NaN for an empty cell. `decimal` is '.', ',' or 'auto'."""
    text = table.cells[columns].apply(undecorated)
    if decimal == "auto":
        decimal = _decimal_mark(table, text.stack())
    for column in columns:
        as_written = table.cells[column]
        is_bad = (as_written != "") & ~text[column].str.fullmatch(NUMBER_BY_DECIMAL_MARK[decimal])
        if is_bad.any():
            row = first_row(is_bad)
            raise table.error(
                row,
                f"{as_written[row][:40]!r} under '{column}' is not a number with the decimal mark "
                f"'{decimal}'. Correct it, or leave the cell empty.",
            )
    thousands = "," if decimal == "." else "."
    plain = text.apply(lambda cells: cells.str.replace(thousands, "").str.replace(",", "."))
    numbers = plain.where(plain != "").astype(float)
    is_huge = (numbers.abs() > 1e100).any(axis=1)
    if is_huge.any():
        raise table.error(first_row(is_huge), "a number is beyond the limit of 1e100.")
    return numbers


def _decimal_mark(table: Table, cells: pd.Series) -> str:
    """The mark with which more of the cells are numbers. `cells` is indexed by row and column."""
    with_point = cells.str.fullmatch(NUMBER_BY_DECIMAL_MARK["."]).sum()
    with_comma = cells.str.fullmatch(NUMBER_BY_DECIMAL_MARK[","]).sum()
    if with_comma > with_point:
        return ","
    marked = cells[cells.str.contains("[.,]")]
    if with_point > with_comma or marked.empty:
        return "."

    # Every mark has three digits after it, so only the other values can tell what it is.
    example = marked.iloc[0]
    mark = "." if "." in example else ","
    if mark == "," and table.separator == ",":
        warn(f"Reading {example} as a whole number. --decimal , changes that.")
        return "."
    sizes = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").abs()
    unmarked = sizes.drop(marked.index).dropna()
    if len(unmarked) and sizes[marked.index].max() < unmarked.median() / 10:  # as in 950, 1.020
        row, _ = marked.index[0]
        raise table.error(
            row,
            f"{example} may have a decimal mark or a thousands mark. Say which is the decimal "
            "mark: --decimal . or --decimal ,",
        )
    usual_mark = "," if table.separator == ";" else "."
    if mark != usual_mark:
        warn(f"Reading {example} with '{mark}' as its decimal mark. --decimal changes that.")
    return mark
