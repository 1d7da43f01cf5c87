"""Names to favour, found in a text as it grows."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import tidy
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.unfinished.letters import is_a_word

_LONGEST = 200


class Matches(NamedTuple):
    whole: int = 0
    begun: tuple[str, ...] = ()  # the ends of the text that a hotword begins with
    credit: float = 0.0  # both together


NO_MATCHES = Matches()


class Hotwords:
    """A name that has only begun earns a share, which keeps it in the beam until it ends."""

    def __init__(self, phrases: Iterable[str], match_anywhere: bool) -> None:
        """With `match_anywhere`, a name need not begin or end where a word does."""
        self._match_anywhere = match_anywhere
        self._whole: set[str] = set()
        self._shares: dict[str, float] = {}  # of each beginning of a hotword
        for phrase in map(tidy, phrases):
            if len(phrase) > _LONGEST:
                raise InputError(f"The hotword {phrase[:30]!r}... has over {_LONGEST} characters.")
            if phrase:
                self._add(phrase.casefold())

    def _add(self, text: str) -> None:
        if not (self._match_anywhere or is_a_word(text[-1])):
            text += " "  # it must end where a word does
        self._whole.add(text)
        self._shares.setdefault(text, 0.0)  # it counts as whole, so it needs no share as well
        for length in range(1, len(text)):
            beginning = text[:length]
            self._shares[beginning] = max(length / len(text), self._shares.get(beginning, 0.0))

    def after(self, matches: Matches, character: str, begins_word: bool) -> Matches:
        if not self._shares:
            return matches
        beginnings = matches.begun
        if begins_word or self._match_anywhere or is_a_word(character):
            beginnings += ("",)
        letter = character.casefold()
        whole = matches.whole
        begun = []
        share = 0.0
        for beginning in beginnings:
            text = beginning + letter
            if text in self._shares:
                begun.append(text)
                share = max(share, self._shares[text])
                if text in self._whole:
                    whole += 1
        return Matches(whole, tuple(begun), whole + share)

    def count(self, text: str) -> int:
        """How many of them a whole text has."""
        matches = NO_MATCHES
        for before, character in zip(" " + text, text + " ", strict=True):
            matches = self.after(matches, character, begins_word=before == " ")
        return matches.whole


def read_hotwords(path: Path, reading: Reading) -> list[str]:
    plain = Reading(encoding=reading.encoding, encoding_errors=reading.encoding_errors)
    hotwords = []
    for block in read_texts([path], plain, "line"):
        hotwords += block
    for line in hotwords:
        if "\t" in line.strip():
            raise InputError(f"{path} has columns, as in {line[:40]!r}. Put one name on each line.")
    return hotwords
