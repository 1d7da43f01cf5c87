"""Noticing repeated structure that is not language, and writing the `--extract` that removes it.

Structure comes in layers: a time stamp, then a sender, then tags. One layer is peeled off, and
what is left is judged again, until only language remains.
"""

import re
import statistics
from typing import NamedTuple

from rnnlm_cli.errors import quoted, warn
from rnnlm_cli.text.extract import SHOWN_CHARACTERS, before_and_after, extracted

_FEWEST_LINES = 6
_MOST_LAYERS = 6
_MOST_FIELDS = 12
_NUMBER = re.compile(r"[-\da-f]{8,}|\d+")  # hashes and UUIDs too
_DIRECTION_MARK = r"[\u200e\u200f]"  # invisible; phones put them around names and times


class _Layer(NamedTuple):
    """One kind of structure. `before` and `after` are its patterns on each side of the text."""

    description: str  # completes "Many lines ..."
    sign: str  # a pattern that is found in the lines that have it
    least_share: float  # of the lines
    before: str = ""
    after: str = ""
    most_variety: float = 1  # the share of signs that differ in more than their numbers
    most_share: float = 1
    advice: str = ""  # for a layer that --extract cannot remove

    def example_in(self, lines: list[str]) -> str | None:
        """The first line that has it, if enough lines do."""
        matches = [match for match in map(re.compile(self.sign).search, lines) if match]
        if len(matches) <= max(2, self.least_share * len(lines)):
            return None
        if len(matches) > self.most_share * len(lines):
            return None
        if len(_shapes([match[0] for match in matches])) > self.most_variety * len(matches):
            return None
        return matches[0].string


def _prefix(name: str, pattern: str, least_share: float, most_variety: float = 1) -> _Layer:
    before = f"(?:{pattern})?+"  # ?+ never gives back what it has matched
    return _Layer(f"begin with {name}", f"^(?:{pattern})", least_share, before, "", most_variety)


_STAMP = r"[\[(]?[-\d/., T]*\d:\d[-\d:.,+Z]*(?: ?(?:[AP]\.?M|[ap]\.?m)\b\.?)?[\])]?[-:|>\s]*"
_TIME_FIRST_OR_LAST = r"\W?\d[-\d/., ]*:\d\d[\d:]*[^:]{0,40}:?$|[^:]{0,40}\d:\d\d[\d: APM]*\W?$"
_TAG = r"<(?!(?:unk|UNK|/?s)>)[/!?]?\w[^<>]*>"
_TAGS = r"(?:\s*<[^<>]*>)*"
_CODE = r"(?=[!-{]*\d)[!-{]+"  # a word with a digit. The range is ASCII up to the bar, |
_ID = rf"(?:{_CODE}|__\w+(?<!__)|https?://\S+)[\s|]+"
_INSIDE = "--extract cannot remove tags from inside a line. Remove them first, for example with"
_LAYERS = [  # from the most telling sign to the least
    _Layer(
        "are the numbers and times of subtitles",
        sign=r"^[\d:,.]+ --> ",
        least_share=0.1,
        before=r"(?!(?a:[-\w/]*\d[-\w/]*)$|.* --> |WEBVTT|NOTE\b|Kind: |Language: )",
    ),
    _Layer(
        "are headings with a time",
        sign=f"^(?:{_TIME_FIRST_OR_LAST})",
        least_share=0.15,
        most_share=0.6,
        before=f"(?!{_TIME_FIRST_OR_LAST})",
        most_variety=0.3,
    ),
    _prefix("a time stamp", _STAMP, least_share=0.1),
    _Layer("begin with tags", rf"^\s*{_TAG}", 0.3, before=rf"{_TAGS}+\s*", after=_TAGS),
    _prefix("a time and a source", r"(?=.{0,40}\d[:.]\d\d).{1,80}?: ", 0.6, most_variety=0.3),
    _prefix("a note in brackets", r"\[[^\]]{1,40}\]:? |(?:\{\d+\})+", 0.8, most_variety=0.5),
    # An id is followed by words. In a text that is all codes, such as chess moves, it is not.
    _Layer("begin with an id", rf"^{_ID}(?!(?:{_CODE} ){{2}})", 0.6, before=f"(?:{_ID})?+"),
    _prefix("a sender", r"\**[^-*#:\s][^:]{0,39}:\** ", 0.5, most_variety=0.5),
    _prefix("a sender", "[^：，。]{1,10}：", 0.5, most_variety=0.5),
    _Layer(
        "end with an id",
        sign=rf"(?<!\d)\s{_CODE}$",
        least_share=0.9,
        after=rf"(?:\s+{_CODE})?",
        most_variety=0.2,
    ),
    _Layer("are headers that begin with >", r"^>[^\s>]\S*[\d|_]", 0.03, before="(?!>)"),
    _Layer("hold tags", r"</(?!s>)\w+>|<br ?/?>", 0.1, advice=f"{_INSIDE} `sed 's/<[^<>]*>//g'`."),
    _Layer(
        "have a tag after each word",
        sign=r"^\s*(?:\S+/[^\s/]+\s+){3}",
        least_share=0.5,
        advice=f"{_INSIDE} `sed 's,/[^ /]*,,g'`.",
    ),
]


def _shapes(texts: list[str]) -> set[str]:
    """The different texts, where all numbers count as equal."""
    return {_NUMBER.sub("0", text) for text in texts}


def _is_code(cell: str) -> bool:
    return cell.count(" ") <= 2 and bool(re.search(r"^\S*\d|^\W*$", cell))


def _columns(lines: list[str], separator: str) -> _Layer | None:
    """The columns around the one with the most varied text, if the lines are a table."""
    rows = [line.split(separator) for line in lines if not line.startswith(separator)]
    width = statistics.mode([len(row) for row in rows] or [1])
    rows = [row for row in rows if len(row) == width]
    if width == 1 or len(rows) <= 0.6 * len(lines):
        return None
    columns = [list(column) for column in zip(*rows, strict=True)]
    sizes = [sum(map(len, _shapes(column))) for column in columns]
    kept = sizes.index(max(sizes))
    if separator in " ,;":  # language has these too, so the other cells must be codes
        others = [cell for row in rows for cell in row[:kept] + row[kept + 1 :]]
        codes = [cell for cell in others if cell.isupper() or _is_code(cell)]
        if len(codes) < 0.9 * len(others) or sizes[kept] < 0.7 * sum(sizes):
            return None
        if any(cell.startswith(" ") for cell in columns[kept]) or len(rows) < 0.9 * len(lines):
            return None
    mark = {"\t": r"\t", "|": r"\|"}.get(separator, separator)
    cell = f"[^{mark}]*"
    sign = f"^(?:{cell}{mark}){{{width - 1}}}{cell}$"
    before = f"(?:{cell}{mark}){{{kept}}}" if kept else ""
    after = f"(?:{mark}.*)?" if kept < width - 1 else ""
    return _Layer(f"are {width} columns", sign, 0.6, before, after)


def _leading_fields(lines: list[str], separator: str) -> _Layer | None:
    """Fields before a text that has the separator too. Each is a code, or has few values."""
    rows = [line.split(None if separator == " " else separator) for line in lines]
    count = 0  # up to the last field of codes
    for index in range(_MOST_FIELDS):
        cells = [row[index] for row in rows if index < len(row) - 1]
        cells = [cell for cell in cells if cell.count(" ") <= 2]
        if sum(map(_is_code, cells)) > 0.9 * len(rows):
            count = index + 1
        elif len(cells) < 0.9 * len(rows) or len(_shapes(cells)) > 0.05 * len(rows):
            break
    words = " ".join(cell for row in rows for cell in row[count:]).split()
    if not count or sum(map(_is_code, words)) > 0.3 * len(words):
        return None
    if separator == " ":
        return _prefix(f"{count} fields", rf"(?:\S+\s+){{{count - 1}}}\S*\d\S*\s+", 0.9)
    return _prefix(f"{count} fields", f"(?:[^{separator}]*{separator}){{{count}}}(?! )", 0.9)


def _outer_layer(lines: list[str]) -> tuple[_Layer, str] | None:
    """The first layer that the lines have, and a line that shows it."""
    tables = [_columns(lines, separator) for separator in "\t|,; "]
    tables += [_leading_fields(lines, separator) for separator in ",;"]
    for layer in filter(None, [*tables, *_LAYERS, _leading_fields(lines, " ")]):
        example = layer.example_in(lines)
        if example is not None:
            return layer, example
    return None


def _pattern(layers: list[_Layer], marks: str, keeps_blank_lines: bool) -> str:
    before = "".join(layer.before for layer in layers)
    after = "".join(layer.after for layer in reversed(layers))
    text = ".*" if keeps_blank_lines else ".+"
    if after:
        return f"^{marks}{before}{marks}({text}?){after}$"
    return f"^{marks}{before}{marks}({text})"


def _left_by(pattern: str, lines: list[str]) -> list[str]:
    compiled = re.compile(pattern)
    return list(filter(None, (extracted(compiled, line) for line in lines)))


def _peeled(lines: list[str], marks: str) -> list[_Layer]:
    """The layers that one --extract can remove, from the outside in."""
    layers: list[_Layer] = []
    left = _left_by(_pattern([], marks, False), lines)
    for _ in range(_MOST_LAYERS):
        found = _outer_layer(left)
        if found is None:
            break
        deeper = _left_by(_pattern([*layers, found[0]], marks, False), lines)
        if deeper == left or not re.search(r"[^\W\d]", "".join(deeper)):
            break
        layers.append(found[0])
        left = deeper
    return layers


def warn_of_clutter(lines: list[str], were_extracted: bool) -> bool:
    """Whether many lines hold what is not language. JSON Lines gets advice of its own."""
    lines = [line[:1000] for line in lines if line and not line.startswith('{"')]
    if len(lines) < _FEWEST_LINES:
        return False
    found = _outer_layer([re.sub(_DIRECTION_MARK, "", line) for line in lines])
    if found is None:
        return False
    layer, example = found
    marks = f"{_DIRECTION_MARK}*+" if re.search(_DIRECTION_MARK, "".join(lines)) else ""
    layers = _peeled(lines, marks)
    if not layers and not layer.advice:
        return False  # there is no language under it
    shown = example[:SHOWN_CHARACTERS]
    if were_extracted:
        advice = layer.advice or "Leave out --extract to see a suggested pattern."
        warn(f"After --extract, many lines still {layer.description}, as in: {shown}\n{advice}")
    elif layer.advice:
        warn(f"Many lines {layer.description}, as in: {shown}\n{layer.advice}")
    else:
        drops_lines = len(_left_by(_pattern(layers, marks, False), lines)) < len(lines)
        pattern = _pattern(layers, marks, keeps_blank_lines=not drops_lines)
        change = before_and_after(example, extracted(re.compile(pattern), example))
        warn(
            f"Many lines {layer.description}, which the model takes for language. To keep only "
            f"the text, add --extract {quoted(pattern)}\n{change}"
        )
    return True
