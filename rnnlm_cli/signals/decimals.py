"""The cells of a table as numbers, whether they have decimal points or decimal commas."""

import pandas as pd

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


def _has_continental_style(table: Table) -> bool:
    """Semicolons between cells, or dates such as 31.12.2024, go with decimal commas."""
    if table.separator == "," or table.cells.shape[1] == 1:
        return False
    return table.separator == ";" or table.cells.iloc[0].str.match(r"\d+\.\d+\.\d{4}").any()


def _decimal_mark(table: Table, cells: pd.Series) -> str:
    """The mark with which more of the cells are numbers. `cells` is indexed by row and column."""
    with_point = cells.str.fullmatch(NUMBER_BY_DECIMAL_MARK["."]).sum()
    with_comma = cells.str.fullmatch(NUMBER_BY_DECIMAL_MARK[","]).sum()
    if with_comma > with_point:
        return ","
    marked = cells[cells.str.contains("[.,]")]
    if with_point > with_comma or marked.empty:
        return "."

    # Every mark has three digits after it, so only the rest of the table can tell what it is.
    example = marked.iloc[0]
    row, column = marked.index[0]
    mark = "." if "." in example else ","
    usual_mark = "," if _has_continental_style(table) else "."
    its_column = cells.xs(column, level=1)
    sizes = pd.to_numeric(its_column.str.replace(",", "."), errors="coerce").abs()
    is_marked = its_column.str.contains("[.,]")
    suggests_thousands = sizes[is_marked].max() < sizes[~is_marked].median() / 10  # 950, 1.020
    if mark == usual_mark and not suggests_thousands:
        return mark
    is_money = table.cells[column].str.contains("[$£]").any()
    if mark == "," and usual_mark == "." and (suggests_thousands or is_money):
        return "."
    raise table.error(
        row,
        f"{example} may have a decimal mark or a thousands mark. Say which is the decimal "
        "mark: --decimal . or --decimal ,",
    )
