"""`--extract`: keeping a part of each line."""

import re
import unicodedata

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.labels import like

_SHOWN_CHARACTERS = 120  # of an example in a message
_MERE_WORDS = re.compile(r"(?:[^\W\d_]|[ ,.;!?'‘’\"“”-])+")


class Extractor:
    """Applies the pattern of `--extract`, and counts what it keeps."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(unicodedata.normalize("NFC", pattern))
        self._lines = 0
        self._dropped = 0
        self._kept_any = False
        self._example_before = ""
        self._example_after: str | None = None

    def fits(self, line: str) -> bool:
        """Whether it matches, and would not cut mere words from the line, as from a clean text."""
        after = self._extracted(line)
        return after is not None and not _MERE_WORDS.fullmatch(line.replace(after, "", 1))

    def keep(self, text: str, only_where_it_fits: bool = False) -> str | None:
        """What is left of a line or a record; None if no line of it matches."""
        kept = []
        for line in text.split("\n"):
            after = line if only_where_it_fits and not self.fits(line) else self._extracted(line)
            if line:
                self._count(line, after)
            if after is not None:
                kept.append(after)
        return like(text, "\n".join(kept).rstrip()) if kept else None

    def _extracted(self, line: str) -> str | None:
        """The first group that takes part in the match, or the whole match if it has no groups."""
        match = self._pattern.search(line)
        if not match:
            return None
        groups = match.groups() or [match[0]]
        return next((group.rstrip() for group in groups if group is not None), "")

    def _count(self, before: str, after: str | None) -> None:
        self._lines += 1
        if after is None:
            self._dropped += 1
        elif after:
            self._kept_any = True
        # The example is the first line that is shortened, or else the first that is dropped.
        if after != before and not self._example_after and (after or not self._example_before):
            self._example_before = before[:_SHOWN_CHARACTERS]
            self._example_after = after

    def report(self) -> str:
        if self._lines and not self._kept_any:
            raise InputError(
                f"--extract keeps nothing of the {self._lines:,} lines. Check the pattern, and put "
                "quotes around it."
            )
        counts = (
            f"--extract keeps {self._lines - self._dropped:,} lines and drops {self._dropped:,}"
        )
        if not self._example_before:
            return f"{counts}, and changes none."
        after = (self._example_after or "(dropped)")[:_SHOWN_CHARACTERS]
        return f"{counts}. For example:\n  before: {self._example_before}\n  after:  {after}"
