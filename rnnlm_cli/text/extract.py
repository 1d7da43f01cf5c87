"""`--extract`, and noticing text that needs it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from rnnlm_cli.errors import InputError, quoted, warn
from rnnlm_cli.text.labels import like

_SHOWN_CHARACTERS = 120  # of an example in a message
_FEWEST_LINES = 6
_PROFILED_LINES = 1000


class Extractor:
    """Applies the pattern of `--extract`, and counts what it keeps."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(unicodedata.normalize("NFC", pattern))
        self._lines = 0
        self._dropped = 0
        self._kept_any = False
        self._example_before = ""
        self._example_after: str | None = None

    def keep(self, text: str) -> str | None:
        """What is left of a line or a record; None if no line of it matches."""
        kept = []
        for line in text.split("\n"):
            after = _extracted(self._pattern, line)
            if line:
                self._count(line, after)
            if after is not None:
                kept.append(after)
        return like(text, "\n".join(kept).rstrip()) if kept else None

    def _count(self, before: str, after: str | None) -> None:
        self._lines += 1
        if after is None:
            self._dropped += 1
        elif after:
            self._kept_any = True
        # The example is the first line that is shortened, or else the first that is dropped.
        if after != before and not self._example_after and (after or not self._example_before):
            self._example_before = before
            self._example_after = after

    def report(self) -> str:
        if self._lines and not self._kept_any:
            raise InputError(
                f"--extract keeps nothing of the {self._lines:,} lines. Check the pattern, and put "
                "quotes around it."
            )
        counts = f"keeps {self._lines - self._dropped:,} lines and drops {self._dropped:,}"
        if not self._example_before:
            return f"--extract {counts}, and changes none."
        example = _before_and_after(self._example_before, self._example_after)
        return f"--extract {counts}. For example:\n{example}"


def profile(pattern: str, texts: Sequence[str]) -> tuple[float, float]:
    """The share of lines that match, and the share that lose something other than plain words."""
    compiled = re.compile(unicodedata.normalize("NFC", pattern))
    lines = [line for text in texts[:_PROFILED_LINES] for line in text.split("\n") if line]
    matching = with_clutter = 0
    for line in lines[:_PROFILED_LINES]:
        after = _extracted(compiled, line)
        if after is not None:
            matching += 1
            removed = line.replace(after, "", 1)
            if not all(c.isalpha() or c in " ,.'’\"" for c in removed):
                with_clutter += 1
    count = max(1, min(len(lines), _PROFILED_LINES))
    return matching / count, with_clutter / count


def _extracted(pattern: re.Pattern[str], line: str) -> str | None:
    """The first group that takes part in the match, or the whole match if there are no groups."""
    match = pattern.search(line)
    if not match:
        return None
    if not pattern.groups:
        return match[0].rstrip()
    groups = [group for group in match.groups() if group is not None]
    return groups[0].rstrip() if groups else ""


def _before_and_after(before: str, after: str | None) -> str:
    after = after or "(dropped)"
    return f"  before: {before[:_SHOWN_CHARACTERS]}\n  after:  {after[:_SHOWN_CHARACTERS]}"


class _Clutter(NamedTuple):
    """Something that lines hold and that is not language."""

    description: str  # completes "Many lines ..."
    start: str  # a pattern for the start of such a line
    extract: str  # the --extract that removes it
    least_share: float = 0.5  # of the lines
    # The range for the share of starts that are distinct: ids never repeat, and senders do.
    distinct_share: tuple[float, float] = (0, 1)

    def example_in(self, lines: list[str]) -> str | None:
        """The first line that has it, if enough lines do."""
        matches = [match for match in map(re.compile(self.start).match, lines) if match]
        if len(matches) <= max(2, self.least_share * len(lines)):
            return None
        lowest, highest = self.distinct_share
        distinct_share = len({match[0] for match in matches}) / len(matches)
        return matches[0].string if lowest <= distinct_share <= highest else None


def _prefix(name: str, pattern: str, distinct_share: tuple[float, float] = (0, 1)) -> _Clutter:
    extract = f"^(?:{pattern})?(.*)"
    return _Clutter(f"begin with {name}", pattern, extract, distinct_share=distinct_share)


_STAMP = r"\[?\d+[-/.:]\d+[-/.:, \dT+Z]*(?:[APap][Mm])?\]?"
_SENDER = r"(?:[^:]{1,30}: |[^：，。]{1,10}：|<[^>]{1,30}> )"
_CLUTTER = [
    _Clutter(
        "are the numbers and times of subtitles",
        start=r"[\d:,.]+ --> ",
        extract=r"^(?!\d+$|.* --> |WEBVTT)(.+)",
        least_share=0.15,
    ),
    _prefix("a time stamp and a sender", rf"{_STAMP}[-\s]+{_SENDER}"),
    _prefix("a time stamp", rf"{_STAMP}(?:[-:|\s]+|(?<=\]))"),
    _Clutter(
        "begin with markup",
        start=r"\s*<(?!(?:unk|UNK|s)>)[/!?]?[A-Za-z][^>]*>(?! [^<]*$)",
        extract=r"^\s*(?:<[^>]*>\s*)*([^<\s].*?)(?:\s*<[^>]*>)*$",
    ),
    _prefix("an id", r"[-\w.:]*\d[-\w.:]*(?:\s+|\|)", distinct_share=(0.9, 1)),
    _prefix("a sender", rf"(?!<(?:unk|UNK|s)>){_SENDER}", distinct_share=(0, 0.5)),
    _Clutter(
        "are headers that begin with >",
        start=r">\S+",
        extract="^([^>].*)",
        least_share=0.03,
        distinct_share=(0.9, 1),
    ),
]


def warn_of_clutter(lines: list[str], extracted: bool) -> None:
    """Warn if many lines hold what is not language. JSON Lines gets advice of its own."""
    lines = [line[:1000] for line in lines if line and not line.startswith('{"')]
    if len(lines) < _FEWEST_LINES:
        return
    for clutter in _CLUTTER:
        line = clutter.example_in(lines)
        if line is None:
            continue
        if extracted:
            shown = line[:_SHOWN_CHARACTERS]
            warn(f"After --extract, many lines still {clutter.description}, as in: {shown}")
        else:
            example = _before_and_after(line, _extracted(re.compile(clutter.extract), line))
            warn(
                f"Many lines {clutter.description}, which the model takes for language. To remove "
                f"that, add --extract {quoted(clutter.extract)}\n{example}"
            )
        return
