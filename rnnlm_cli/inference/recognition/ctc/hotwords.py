"""Names to favour, found in a text as it grows."""

from collections.abc import Iterable
from typing import NamedTuple

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.inference.recognition.ctc.labels import Labels, tidy
from rnnlm_cli.text.tokenizers.unfinished.letters import is_a_word

_LONGEST = 200


class Matches(NamedTuple):
    whole: int = 0
    begun: tuple[str, ...] = ()  # the ends of the text that a hotword begins with
    credit: float = 0.0  # both together


class Hotwords:
    """A name that has only begun earns a share, which keeps it in the beam until it ends."""

    def __init__(self, phrases: Iterable[str], labels: Labels) -> None:
        self._match_anywhere = labels.unspaced
        self._whole: set[str] = set()
        self._shares: dict[str, float] = {}  # of each beginning of a hotword
        has_spaces = " " in labels.alphabet
        lacking = []
        for phrase in map(tidy, phrases):
            if len(phrase) > _LONGEST:
                raise InputError(f"The hotword {phrase[:30]!r}... has over {_LONGEST} characters.")
            text = phrase.casefold() if has_spaces else phrase.casefold().replace(" ", "")
            if labels.lacking(text):
                lacking.append(repr(phrase))
            elif text:
                self._add(text)
        if lacking:
            warn(
                f"The labels cannot spell these hotwords, so they are left out: {some_of(lacking)}."
            )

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
