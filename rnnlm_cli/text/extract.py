"""`--extract`, and noticing text that needs it."""

import re
import unicodedata
from typing import NamedTuple

from rnnlm_cli.errors import InputError, quoted, warn
from rnnlm_cli.text.labels import like

_SHOWN = 120  # characters of an example
_FEWEST_LINES = 6


class Extractor:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(unicodedata.normalize("NFC", pattern))
        self._lines = self._dropped = 0
        self._example: tuple[str, str | None] | None = None  # a changed line, or a dropped one
        self._kept_any = False

    def keep(self, text: str) -> str | None:
        """What is left of a line or a record; None if no line of it matches."""
        kept = []
        for line in text.split("\n"):
            self._lines += bool(line)
            after = _extracted(self._pattern, line)
            if line and after != line and not (self._example and (self._example[1] or not after)):
                self._example = line, after
            if after is None:
                self._dropped += bool(line)
            else:
                kept.append(after)
                self._kept_any |= bool(after)
        return like(text, "\n".join(kept).rstrip()) if kept else None

    def report(self) -> str:
        if self._lines and not self._kept_any:
            raise InputError(
                f"--extract keeps nothing of the {self._lines:,} lines. Check the pattern, and put "
                "quotes around it."
            )
        counts = f"keeps {self._lines - self._dropped:,} lines and drops {self._dropped:,}"
        if not self._example:
            return f"--extract {counts}, and changes none."
        return f"--extract {counts}. For example:\n{_before_and_after(*self._example)}"


def _extracted(pattern: re.Pattern[str], line: str) -> str | None:
    """Of several groups, the first that takes part in the match."""
    if not (match := pattern.search(line)):
        return None
    groups = (group for group in match.groups() if group is not None)
    return next(groups, "" if pattern.groups else match[0]).rstrip()


def _before_and_after(before: str, after: str | None) -> str:
    return f"  before: {before[:_SHOWN]}\n  after:  {after[:_SHOWN] if after else '(dropped)'}"


class _Clutter(NamedTuple):
    what: str
    sign: str  # a pattern that the line begins with
    extract: str
    share: float = 0.5  # of the lines
    distinct: tuple[float, float] = (0, 1)  # the share of different ones among the matches


def _prefix(what: str, pattern: str, distinct: tuple[float, float] = (0, 1)) -> _Clutter:
    return _Clutter(f"begin with {what}", pattern, f"^(?:{pattern})?(.*)", 0.5, distinct)


_STAMP = r"\[?\d+[-/.:]\d+[-/.:, \dT+Z]*(?:[APap][Mm])?\]?"
_SENDER = r"(?:[^:]{1,30}: |[^：，。]{1,10}：|<[^>]{1,30}> )"
_CLUTTER = [
    _Clutter(
        "are the numbers and times of subtitles",
        r"[\d:,.]+ --> ", r"^(?!\d+$|.* --> |WEBVTT)(.+)", 0.15,
    ),
    _prefix("a time stamp and a sender", rf"{_STAMP}[-\s]+{_SENDER}"),
    _prefix("a time stamp", rf"{_STAMP}(?:[-:|\s]+|(?<=\]))"),
    _Clutter(
        "begin with markup",
        r"\s*<(?!(?:unk|UNK|s)>)[/!?]?[A-Za-z][^>]*>(?! [^<]*$)",
        r"^\s*(?:<[^>]*>\s*)*([^<\s].*?)(?:\s*<[^>]*>)*$",
    ),
    _prefix("an id", r"[-\w.:]*\d[-\w.:]*(?:\s+|\|)", (0.9, 1)),
    _prefix("a sender", rf"(?!<(?:unk|UNK|s)>){_SENDER}", (0, 0.5)),
    _Clutter("are headers that begin with >", r">\S+", "^([^>].*)", 0.03, (0.9, 1)),
]  # fmt: skip


def warn_of_clutter(lines: list[str], extracted: bool) -> None:
    """If most lines hold what is not language. JSON Lines gets advice of its own."""
    lines = [line[:1000] for line in lines if line and not line.startswith('{"')]
    if len(lines) < _FEWEST_LINES:
        return
    for clutter in _CLUTTER:
        matches = list(filter(None, map(re.compile(clutter.sign).match, lines)))
        distinct = len({match[0] for match in matches}) / max(1, len(matches))
        if (
            len(matches) > max(2, clutter.share * len(lines))
            and clutter.distinct[0] <= distinct <= clutter.distinct[1]
        ):
            pattern, line = re.compile(clutter.extract), matches[0].string
            if extracted:
                warn(f"After --extract, many lines still {clutter.what}, as in: {line[:_SHOWN]}")
                return
            warn(
                f"Many lines {clutter.what}, which the model takes for language. To remove that, "
                f"add --extract {quoted(clutter.extract)}\n"
                + _before_and_after(line, _extracted(pattern, line))
            )
            return
