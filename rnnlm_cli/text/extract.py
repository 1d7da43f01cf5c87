"""`--extract`: keeping a part of each line."""

import re
import unicodedata
from collections.abc import Sequence

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.labels import like

SHOWN_CHARACTERS = 120  # of an example in a message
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
            after = extracted(self._pattern, line)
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
        example = before_and_after(self._example_before, self._example_after)
        return f"--extract {counts}. For example:\n{example}"


def profile(pattern: str, texts: Sequence[str]) -> tuple[float, float]:
    """The share of lines that match, and the share that lose something other than plain words."""
    compiled = re.compile(unicodedata.normalize("NFC", pattern))
    lines = [line for text in texts[:_PROFILED_LINES] for line in text.split("\n") if line]
    matching = with_clutter = 0
    for line in lines[:_PROFILED_LINES]:
        after = extracted(compiled, line)
        if after is not None:
            matching += 1
            removed = line.replace(after, "", 1)
            if not all(c.isalpha() or c in " ,.'’\"" for c in removed):
                with_clutter += 1
    count = max(1, min(len(lines), _PROFILED_LINES))
    return matching / count, with_clutter / count


def extracted(pattern: re.Pattern[str], line: str) -> str | None:
    """The first group that takes part in the match, or the whole match if there are no groups."""
    match = pattern.search(line)
    if not match:
        return None
    if not pattern.groups:
        return match[0].rstrip()
    groups = [group for group in match.groups() if group is not None]
    return groups[0].rstrip() if groups else ""


def before_and_after(before: str, after: str | None) -> str:
    after = after or "(dropped)"
    return f"  before: {before[:SHOWN_CHARACTERS]}\n  after:  {after[:SHOWN_CHARACTERS]}"
