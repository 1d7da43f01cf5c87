"""Which row of a table of texts is its header."""

import re
from collections import Counter

from rnnlm_cli.text.normalise import is_unspaced

_MOST_TITLE_ROWS = 6
_MOST_HEADING_WORDS = 12
_USUAL_HEADING = re.compile(
    r"(id|label|name|word|title|sentence|comment|content|message|review|question|smile)s?"
)
_NUMBER = re.compile(r"[-+]?\d[-\d.,:/ t]*")  # also a date
_CLOSING_MARKS = tuple('.!?…。！？"”')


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
    return is_alike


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
    """In a single column, a heading has no closing mark. A long one must differ in that."""
    is_long = len(name) > 8 if is_unspaced(name) else len(name.split()) > 3
    are_closed = sum(text.endswith(_CLOSING_MARKS) for text in texts) > 0.9 * len(texts)
    return name.endswith(_CLOSING_MARKS) or (is_long and not are_closed)
