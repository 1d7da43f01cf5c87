"""Lines of keys, and the map from a key to its candidates, in the format of SRILM's `disambig`."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError
from rnnlm_cli.recognition.candidates.choose import Candidates, checked_position
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.letter_case import folded
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import decoded_blocks, display_name, expand
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.text.word_ends import is_punctuation

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?%?", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,\d+%")
_FORMAT = (
    "A line is `key candidate [probability] candidate [probability] ...`, with spaces between."
)


def read_lines(path: Path, reading: Reading) -> Iterator[str]:
    """Blank ones too, and each as soon as it arrives."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file.")
    for block in decoded_blocks(expand([path])[0], reading):
        yield from normalised_lines(block)[:-1]


def without_markers(line: str) -> str:
    """As in SRILM, <s> and </s> mark the ends of a sentence, and are not text."""
    return " ".join(word for word in line.split() if word not in ("<s>", "</s>"))


class KeyMap:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.lacking: Counter[str] = Counter()  # the keys that have stood for themselves
        self._probabilities: dict[str, dict[str, float]] = {}
        entries = []
        for number, line in enumerate(read_lines(path, reading), 1):
            if line and not line.lstrip().startswith("##"):
                entries += _entries(line, f"{display_name(path)}, line {number}")
        if not entries:
            raise InputError(f"{display_name(path)} is empty. {_FORMAT}")
        _require_clear_numbers(entries)
        # The same again, without letter case and the punctuation around the keys.
        self._by_word: dict[str, dict[str, float]] = {}
        for entry in entries:
            self._add(entry.key, entry.candidate, entry.probability())
        for place, key, _, _ in entries:
            if not any(self._probabilities[key].values()):
                raise InputError(f"{place}: every candidate of {key!r} has the probability 0.")

    def _add(self, key: str, candidate: str, probability: float) -> None:
        self._probabilities.setdefault(key, {})[candidate] = probability
        before, word, after = _around_word(key)
        if word and probability and candidate.startswith(before) and candidate.endswith(after):
            bare = candidate.removeprefix(before).removesuffix(after)
            self._by_word.setdefault(folded(word), {})[bare] = probability

    def require_known_letters(self, tokenizer: Tokenizer) -> None:
        candidates = "".join("".join(each) for each in self._probabilities.values())
        own = _kinds_of_letters(tokenizer.prepared(candidates))
        known = _kinds_of_letters(re.sub(r"<\S+>|\[\S+\]", "", " ".join(tokenizer.tokens)))
        if own and known and own.isdisjoint(known):
            raise InputError(
                f"The map's candidates ({candidates[:20]!r}) are in another script or letter case "
                "than the model's text. Name another model with --model."
            )

    def positions(self, keys: str) -> Iterator[Candidates]:
        for key in without_markers(keys).split():
            yield checked_position(self._probabilities.get(key) or self._near_candidates(key))

    def _near_candidates(self, key: str) -> dict[str, float]:
        """Those of a key that differs from the map's only in letter case or in its punctuation."""
        before, word, after = _around_word(key)
        found = self._by_word.get(folded(word), {})
        if word != word.lower():  # it stays in its own script: "Long Island" is not pinyin
            found = {text: value for text, value in found.items() if text.lower() != text.upper()}
        if not found:
            self.lacking[key] += 1
            return {key: 1}
        return {before + candidate + after: value for candidate, value in found.items()}


class _Entry(NamedTuple):
    place: str
    key: str
    candidate: str
    number: str = ""  # as it is written

    def probability(self) -> float:
        if self.number.endswith("%"):
            return float(self.number[:-1]) / 100
        return float(self.number or 1)


def _entries(line: str, place: str) -> list[_Entry]:
    """A number is a probability if it follows a candidate, and otherwise a candidate."""
    key, *fields = line.split()
    if not fields:
        raise InputError(f"{place}: {key[:40]!r} has no candidate. {_FORMAT}")
    entries: list[_Entry] = []
    for field in fields:
        follows_candidate = entries and not entries[-1].number
        if follows_candidate and _DECIMAL_COMMA.fullmatch(field):
            raise InputError(f"{place}: write the probability {field} with a point.")
        if follows_candidate and _NUMBER.fullmatch(field):
            entries[-1] = entries[-1]._replace(number=field)
            if not 0 <= entries[-1].probability() < math.inf:
                raise InputError(
                    f"{place}: {entries[-1].candidate!r} has the number {field}. Give its "
                    "probability, which is 0 or more, and not a logarithm."
                )
        else:
            entries.append(_Entry(place, key, field))
    return entries


def _require_clear_numbers(entries: list[_Entry]) -> None:
    """Where other candidates go without a probability, a whole number may be a candidate too."""
    places_without = {entry.place for entry in entries if not entry.number}
    for place, key, candidate, number in entries:
        is_count = number.isdecimal() and float(number) > 1
        if (is_count and places_without) or (number == "0" and place in places_without):
            raise InputError(
                f"{place}: {number} may be a candidate, or the probability of {candidate!r}. Write "
                f"`{key} {candidate} 1 {number}` for a candidate, or {number}.0 for a probability."
            )


def _around_word(key: str) -> tuple[str, str, str]:
    """The punctuation before a word, the word, and the punctuation after it."""
    marks = "".join(filter(is_punctuation, key))
    word = key.strip(marks)
    return key.partition(word) if word else (key, "", "")


def _kinds_of_letters(text: str) -> set[tuple[str, bool]]:
    """The script of each, such as LATIN or CJK, and whether it is a capital."""
    letters = filter(str.isalpha, set(text))
    return {(unicodedata.name(each, "").partition(" ")[0], each.isupper()) for each in letters}
