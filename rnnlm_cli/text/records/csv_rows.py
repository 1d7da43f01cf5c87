"""Cutting the lines of a CSV or TSV file into rows of cells. Texts and series both use this."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rnnlm_cli.errors import InputError, warn

_MAX_CELL_CHARACTERS = 10_000_000
# The fence around a table that was copied from Markdown, and Excel's hint at the separator.
_NO_ROW = re.compile(r"```\w*|sep=.?")


class Row(NamedTuple):
    number: int  # from 1, as a spreadsheet counts
    line_number: int  # of its first line. A quoted cell may span several lines
    cells: list[str]
    first_line: str
    line_count: int

    @property
    def lines(self) -> range:
        return range(self.line_number, self.line_number + self.line_count)


def find_separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""

    def agreeing_rows(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator))
        except csv.Error:
            return 0
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    best = max(";\t|,", key=agreeing_rows)  # in a tie, the commas are decimal marks
    return best if agreeing_rows(best) else ","


def read_rows(lines: Iterable[str], name: str, separator: str) -> Iterator[Row]:
    """The rows that are not empty."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    source = _LineSource(lines)
    rows = _tsv_rows(source) if separator == "\t" else _csv_rows(source, name, separator)
    for number, cells in enumerate(rows, 1):
        first_line = source.row_lines[0]
        is_no_row = _NO_ROW.fullmatch(first_line.strip())
        is_empty_text = first_line.strip() == '""'  # as a table of one column writes it
        if is_empty_text or ("".join(cells).strip() and not is_no_row):
            yield Row(number, source.line_number, cells, first_line, len(source.row_lines))
        source.end_row()


class _LineSource:
    """Feeds lines to `csv.reader`, and remembers those of the row that is being read."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._put_back: deque[str] = deque()
        self.row_lines: list[str] = []
        self.line_number = 1  # where the row begins

    def __iter__(self) -> "_LineSource":
        return self

    def __next__(self) -> str:
        line = self._put_back.popleft() if self._put_back else next(self._lines)
        self.row_lines.append(line)
        return line

    def put_back_all_but_the_first(self) -> None:
        while len(self.row_lines) > 1:
            self._put_back.appendleft(self.row_lines.pop())

    def end_row(self) -> None:
        self.line_number += len(self.row_lines)
        self.row_lines = []


def _csv_rows(source: _LineSource, name: str, separator: str) -> Iterator[list[str]]:
    lines = (line.rstrip() + "\n" for line in source)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    warned = False
    while True:
        try:
            yield from reader
            return
        except csv.Error as error:
            where = f"{name}, line {source.line_number}"
            line = source.row_lines[0].rstrip()
            if len(source.row_lines) > 1 or line.count('"') % 2:
                raise InputError(f"{where}: broken CSV ({error}). Check its quotes.") from error
        # Quotes that pair up within one line, as in: "Well done" said the baker
        if not warned:
            warn(
                f"{where}: a cell goes on after its closing quote, so its quotes are dropped. "
                "To keep them, quote the whole cell and double them."
            )
            warned = True
        yield next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _tsv_rows(source: _LineSource) -> Iterator[list[str]]:
    """Some programs quote the cells of a TSV file, and others write quotes as ordinary text."""
    while True:
        lines = (line + "\n" for line in source)
        try:
            cells = next(csv.reader(lines, delimiter="\t", strict=True))
            quotes_are_text = _are_separate_rows(source.row_lines, len(cells))
        except StopIteration:
            return
        except csv.Error:
            quotes_are_text = True
        if quotes_are_text:
            source.put_back_all_but_the_first()
            cells = source.row_lines[0].split("\t")
        yield cells


def _are_separate_rows(lines: list[str], width: int) -> bool:
    """Whether lines that were read as one row only happen to open and close a quote."""
    return len(lines) > 1 and all(line.count("\t") >= width - 1 for line in lines)
