"""Names to favour, found in a text as it grows."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.letter_case import folded
from rnnlm_cli.text.normalise import tidy
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.word_ends import is_chinese_or_japanese, is_punctuation, needs_no_space

_LONGEST = 200


class Matches(NamedTuple):
    whole: int = 0
    begun: tuple[str, ...] = (" ",)  # the ends of the text that a hotword begins with
    credit: float = 0.0  # both together


NO_MATCHES = Matches()


class Hotwords:
    """A name that has only begun earns a share, which keeps it in the beam until it ends."""

    def __init__(self, phrases: Iterable[str], word_spaces: bool = False, gap: str = " ") -> None:
        """A name begins and ends where a word does. Where a text cannot show that, `gap` is ""."""
        self._word_spaces = word_spaces
        self._gap = gap
        self._compared = functools.cache(self._compared_anew)
        self._whole: set[str] = set()
        self._shares: dict[str, float] = {}  # of each beginning of a hotword
        for phrase in map(tidy, phrases):
            if len(phrase) > _LONGEST:
                raise InputError(f"The hotword {phrase[:30]!r}... has over {_LONGEST} characters.")
            words = "".join(map(self._compared, phrase)).split()
            if words:
                self._add(gap + gap.join(words) + gap)
        self.has_any = bool(self._whole)

    def _compared_anew(self, character: str) -> str:
        """Punctuation ends a word as a space does, so "Acme" is in "ACME'S"."""
        if character.isspace() or is_punctuation(character):
            return self._gap
        is_a_word = is_chinese_or_japanese if self._word_spaces else needs_no_space
        if is_a_word(character):
            return self._gap + folded(character) + self._gap
        return folded(character)

    def _add(self, text: str) -> None:
        self._whole.add(text)
        self._shares.setdefault(text, 0.0)  # it counts as whole, so it needs no share as well
        for length in range(1, len(text)):
            beginning = text[:length]
            share = len(beginning.lstrip()) / len(text.lstrip())
            self._shares[beginning] = max(share, self._shares.get(beginning, 0.0))

    def after(self, matches: Matches, text: str) -> Matches:
        if not self.has_any:
            return matches
        whole, begun, _ = matches
        for letter in "".join(map(self._compared, text)):
            if letter == " " and " " in begun:  # a word has just ended
                continue
            longer = (beginning + letter for beginning in (*begun, ""))
            begun = tuple(beginning for beginning in longer if beginning in self._shares)
            whole += len(self._whole.intersection(begun))
        share = max((self._shares.get(beginning, 0.0) for beginning in begun), default=0.0)
        return Matches(whole, begun, whole + share)

    def count(self, text: str) -> int:
        """How many of them a whole text has."""
        return self.after(NO_MATCHES, text + " ").whole


NO_HOTWORDS = Hotwords(())


def read_hotwords(path: Path, reading: Reading) -> list[str]:
    plain = Reading(encoding=reading.encoding, encoding_errors=reading.encoding_errors)
    hotwords = []
    for block in read_texts([path], plain, Mode.LINE):
        hotwords += block
    for line in hotwords:
        if "\t" in line.strip():
            raise InputError(f"{path} has columns, as in {line[:40]!r}. Put one name on each line.")
    return hotwords
