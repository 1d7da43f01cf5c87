"""The rows and the header of a CSV or TSV file: of texts, n-best lists, pictures or series."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.modes import MAX_LINE_CHARACTERS
from rnnlm_cli.text.normalise import is_unspaced

HEAD_LINES = 200  # the first lines or records of a file, from which its layout is learnt
# How a row of totals or a note under the data begins.
FOOTER = r"(?:grand |sub)?totals?|sum|average|mean|source|note"
# The fence around a table that was copied from Markdown, and Excel's hint at the separator.
_NO_ROW = re.compile(r"```\w*|sep=.?", re.IGNORECASE)
# It allows for a ' that the text itself has, so that `restored` can tell ours from that one.
_FORMULA = re.compile(r"['\s]*[=+\-@]")

_MOST_TITLE_ROWS = 6
_MOST_HEADING_WORDS = 12
_USUAL_HEADING = re.compile(
    r"(id|label|name|word|title|sentence|comment|content|message|review|question|smile)s?"
)
_NUMBER = re.compile(r"[-+]?\d[-\d.,:/ t]*")  # also a date
_CLOSING_MARKS = tuple('.!?…。！？"”')


class Row(NamedTuple):
    line_number: int  # where it begins. A quoted cell may span several lines
    cells: list[str]
    source: str  # as it is written in the file, with its line end
    fault: str = ""  # why it cannot be read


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


def read_table(
    lines: Iterator[str], name: str, separator: str = "", keeps_faults: bool = False
) -> tuple[Iterator[Row], str]:
    """The rows that are not empty, and the separator. If none is given, the first lines show it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    head = list(itertools.islice(lines, HEAD_LINES))
    separator = separator or find_separator([_bare(line) for line in head])
    rows = _rows(_LineSource(itertools.chain(head, lines)), name, separator, keeps_faults)
    return filter(_is_filled, rows), separator


def _bare(line: str) -> str:
    return line.replace("\ufeff", "").rstrip(" \r\n")


def _is_filled(row: Row) -> bool:
    line = _bare(row.source).strip()
    if line == '""':  # an empty text, as a table of one column writes it
        return True
    return bool("".join(row.cells).strip()) and not _NO_ROW.fullmatch(line)


class _LineSource:
    """Feeds lines to `csv.reader`, and remembers those of the row that is being read."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._put_back: deque[str] = deque()
        self.taken: list[str] = []

    def __iter__(self) -> "_LineSource":
        return self

    def __next__(self) -> str:
        self.taken.append(self._put_back.popleft() if self._put_back else next(self._lines))
        return _bare(self.taken[-1]) + "\n"

    def first_line_alone(self) -> str:
        while len(self.taken) > 1:
            self._put_back.appendleft(self.taken.pop())
        return _bare(self.taken[0])


def _rows(source: _LineSource, name: str, separator: str, keeps_faults: bool) -> Iterator[Row]:
    """Some programs quote the cells of a TSV file, and others write quotes as ordinary text."""
    is_tsv = separator == "\t"
    reader = csv.reader(source, delimiter=separator, skipinitialspace=not is_tsv, strict=True)
    line_number = 1
    has_warned = False
    while True:
        fault = ""
        try:
            cells = next(reader)
            if is_tsv and _are_separate_rows(source.taken, len(cells)):
                cells = source.first_line_alone().split("\t")
        except StopIteration:
            return
        except csv.Error as error:
            where = f"{name}, line {line_number}"
            line = source.first_line_alone()
            if is_tsv:
                cells = line.split("\t")
            elif line.count('"') % 2 or len(line) > MAX_LINE_CHARACTERS:
                cells, fault = [line], f"broken CSV ({error}). Check its quotes."
                if not keeps_faults:
                    raise InputError(f"{where}: {fault}") from error
            else:  # quotes that pair up within one line, as in: "Well done" said the baker
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                if not has_warned:
                    warn(
                        f"{where}: a cell goes on after its closing quote, so its quotes are "
                        "dropped. To keep them, quote the whole cell and double them."
                    )
                has_warned = True
        yield Row(line_number, cells, "".join(source.taken), fault)
        line_number += len(source.taken)
        source.taken = []


def _are_separate_rows(lines: list[str], width: int) -> bool:
    """Whether lines that were read as one row only happen to open and close a quote."""
    return len(lines) > 1 and all(line.count("\t") >= width - 1 for line in lines)


def defused(text: str) -> str:
    """With a ' before whatever a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def restored(cell: str) -> str:
    """The text that `defused` made the cell from."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def headings(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def header_index(rows: list[list[str]], field: str) -> int:
    """The row that names the field, or else the first that is as wide as the data.

    So a title above the header is skipped.
    """
    filled = [[column for column, cell in enumerate(row) if cell.strip()] for row in rows]
    counts = Counter(column for columns in filled for column in columns)
    last_column = max((column for column in counts if counts[column] > len(rows) / 2), default=0)
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        is_wide = len(filled[index]) > 1 or last_column == 0
        if is_wide and (field.lower() or "text") in headings(row):
            return index
    if filled[0] == [0] and headings(rows[0])[0] in (field.lower(), "text"):
        return 0  # a table of one column, with separators in its texts
    return next((index for index, columns in enumerate(filled) if last_column in columns), 0)


def is_data(header: list[str], rows: list[list[str]]) -> bool:
    """Whether the supposed header has a sentence, or a value that its column has again."""
    names = headings(header)
    written = list(filter(None, names))
    if written == [str(number) for number in range(len(written))]:
        return False  # pandas numbers the columns that have no names
    if any(map(_USUAL_HEADING.fullmatch, names)):
        return False
    rows = [headings(row) for row in rows if row != header]  # joined files repeat their header
    is_alike = False
    for index, name in enumerate(names):
        cells = [row[index] for row in rows if index < len(row) and row[index]]
        if _shape(name) in map(_shape, cells) or _is_sentence(header[index].strip()):
            is_alike = True
        elif cells and all(map(_NUMBER.fullmatch, cells)):
            if not _NUMBER.fullmatch(name):
                return False  # a name above numbers or dates
            is_alike = True
        elif len(names) == 1:
            is_alike = _is_like_its_texts(name, cells)
    return is_alike or _is_like_the_rows(names, rows)


def _is_like_the_rows(names: list[str], rows: list[list[str]]) -> bool:
    """Whether it has a phrase, and is like the other rows in every column."""
    columns = list(zip(*rows, strict=False))
    has_phrase = False
    for name, cells in zip(names, columns, strict=False):
        words = [len(cell.split()) for cell in cells]
        is_category = len(set(cells)) <= len(cells) / 2
        is_usual = min(words) <= len(name.split()) <= max(words)
        if is_category or not is_usual or name.endswith(("?", ":")):
            return False
        has_phrase |= _is_like_its_texts(name, list(cells))
    return has_phrase


def _shape(cell: str) -> str:
    """Ids such as utt_07 and utt_12 have the same one."""
    return re.sub(r"\d+", "0", cell)


def _is_sentence(cell: str) -> bool:
    """A question does not count: the headings of a survey are questions."""
    words = len(cell.split())
    if cell.endswith(("!", "。", "！")) or (cell.endswith(".") and words > 1):
        return True
    return words > (3 if cell.islower() else _MOST_HEADING_WORDS) and not cell.endswith(("?", ":"))


def _is_like_its_texts(name: str, texts: list[str]) -> bool:
    """A heading has no closing mark. A long one must differ in that."""
    is_long = len(name) > 8 if is_unspaced(name) else len(name.split()) > 3
    are_closed = sum(text.endswith(_CLOSING_MARKS) for text in texts) > 0.9 * len(texts)
    return name.endswith(_CLOSING_MARKS) or (is_long and not are_closed)
