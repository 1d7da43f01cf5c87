"""Names to favour, found in a text as it grows."""

from collections.abc import Iterable
from typing import NamedTuple

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.inference.recognition.ctc.labels import Labels, is_a_word, tidy

_LONGEST = 200


class Matches(NamedTuple):
    whole: int = 0
    begun: tuple[str, ...] = ()  # the ends of the text that a hotword begins with
    credit: float = 0.0  # both together


class Hotwords:
    """A name that has only begun earns a share, which keeps it in the beam until it ends."""

    def __init__(self, phrases: Iterable[str], labels: Labels) -> None:
        self._anywhere = labels.unspaced
        spaced = " " in "".join(labels.texts)
        self._shares: dict[str, float] = {}
        self._whole: set[str] = set()
        lacking = []
        for phrase in filter(None, map(tidy, phrases)):
            if len(phrase) > _LONGEST:
                raise InputError(f"The hotword {phrase[:30]!r}... has over {_LONGEST} characters.")
            text = phrase.casefold() if spaced else phrase.casefold().replace(" ", "")
            if labels.lacking(text):
                lacking.append(repr(phrase))
                continue
            if not (self._anywhere or is_a_word(text[-1])):
                text += " "  # it must end where a word does
            self._whole.add(text)
            for length in range(1, len(text) + 1):
                share = length / len(text) * (length < len(text))
                self._shares[text[:length]] = max(share, self._shares.get(text[:length], 0))
        if lacking:
            warn(
                f"The labels cannot spell these hotwords, so they are left out: {some_of(lacking)}."
            )

    def after(self, matches: Matches, character: str, begins_word: bool) -> Matches:
        if not self._shares:
            return matches
        may_begin = begins_word or self._anywhere or is_a_word(character)
        starts = (*matches.begun, "") if may_begin else matches.begun
        begun = tuple(t for start in starts if (t := start + character.casefold()) in self._shares)
        whole = matches.whole + sum(text in self._whole for text in begun)
        return Matches(whole, begun, whole + max(map(self._shares.__getitem__, begun), default=0))
