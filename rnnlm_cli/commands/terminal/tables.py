"""Aligned columns that fit the terminal. `align` has '<' or '>' for each column."""

import sys
from collections.abc import Sequence
from typing import TextIO

from rich.cells import cell_len

from rnnlm_cli.commands.terminal.wrapping import terminal_width, wrap
from rnnlm_cli.text.normalise import harmless

Rows = Sequence[Sequence[str]]
_GAP = "  "  # before each column
_NARROWEST_REMARK = 24


def print_rows(rows: Rows, align: str, file: TextIO | None = None) -> None:
    """Rows that end in a remark, such as a name, a value and a reason. The remarks are wrapped."""
    file = file or sys.stdout
    for line in row_lines(_harmless(rows), align, terminal_width(file)):
        print(line, file=file)


def row_lines(rows: Rows, align: str, width: int | None) -> list[str]:
    lines = _aligned(rows, align)
    if width is None or table_width(rows) <= width:
        return lines
    remarks_start = table_width([row[:-1] for row in rows]) + len(_GAP)
    if width - remarks_start < _NARROWEST_REMARK and len(align) > 2:
        joined = [[*row[:-2], _GAP.join(row[-2:])] for row in rows]
        return row_lines(joined, align[:-2] + "<", width)
    indent = " " * remarks_start
    return [part for line in lines for part in wrap(line, width, indent)]


def print_table(rows: Rows, align: str) -> None:
    """A header and rows. Columns that do not fit go on below, beside the first column again."""
    rows = _harmless(rows)
    width = terminal_width(sys.stdout)
    count = len(align)
    while width and count > 2 and table_width([row[:count] for row in rows]) > width:
        count -= 1
    for line in row_lines([row[:count] for row in rows], align[:count], width):
        print(line)
    if count < len(align):
        print()
        print_table([[row[0], *row[count:]] for row in rows], align[0] + align[count:])


def table_width(rows: Rows) -> int:
    return sum(len(_GAP) + width for width in _column_widths(rows))


def _harmless(rows: Rows) -> Rows:
    return [[harmless(cell) for cell in row] for row in rows]


def _column_widths(rows: Rows) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _aligned(rows: Rows, align: str) -> list[str]:
    widths = _column_widths(rows)
    lines = []
    for row in rows:
        line = ""
        for cell, side, width in zip(row, align, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            line += _GAP + (cell + padding if side == "<" else padding + cell)
        lines.append(line.rstrip())
    return lines
