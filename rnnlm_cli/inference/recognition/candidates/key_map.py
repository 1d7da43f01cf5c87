"""Lines of keys, and the map from a key to its candidates, in the format of SRILM's `disambig`."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.inference.recognition.candidates.choose import Candidates, checked_position
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalised_lines
from rnnlm_cli.text.readers import decoded_blocks, display_name, expand

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"0,\d+")
_FORMAT = (
    "A line is `key candidate [probability] candidate [probability] ...`, with spaces between."
)


def read_lines(path: Path, reading: Reading) -> Iterator[str]:
    """Blank ones too, and each as soon as it arrives."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file.")
    for block in decoded_blocks(expand([path])[0], reading):
        yield from normalised_lines(block)[:-1]


class KeyMap:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.lacking: Counter[str] = Counter()  # the keys that have stood for themselves
        self._probabilities: dict[str, dict[str, float]] = {}
        for number, line in enumerate(read_lines(path, reading), 1):
            if line:
                self._add(line.split(), f"{display_name(path)}, line {number}")
        if not self._probabilities:
            raise InputError(f"{display_name(path)} is empty. {_FORMAT}")
        values = [value for each in self._probabilities.values() for value in each.values()]
        large = [value for value in values if value > 1]
        if large and values.count(1) > len(values) / 2 and all(v == int(v) for v in values):
            warn(
                f"The map's {large[0]:g} is read as a probability, because it follows a candidate. "
                "To make a number a candidate, write a probability before it, as in `ate ate 1 8`."
            )

    def _add(self, fields: list[str], place: str) -> None:
        """A number is a probability if it follows a candidate, and otherwise a candidate."""
        key, *rest = fields
        if not rest:
            raise InputError(f"{place}: {key[:40]!r} has no candidate. {_FORMAT}")
        probabilities = self._probabilities.setdefault(key, {})
        candidate = None
        for field in rest:
            if candidate and _DECIMAL_COMMA.fullmatch(field):
                raise InputError(f"{place}: write the probability {field} with a point.")
            if candidate and _NUMBER.fullmatch(field):
                if not 0 <= float(field) < math.inf:
                    raise InputError(
                        f"{place}: {candidate!r} has the number {field}. Give its probability, "
                        "which is 0 or more, and not a logarithm."
                    )
                probabilities[candidate] = float(field)
                candidate = None
            else:
                candidate = field
                probabilities[candidate] = 1.0
        if not any(probabilities.values()):
            raise InputError(f"{place}: every candidate of {key!r} has the probability 0.")

    def letters(self) -> str:
        """All the different characters of the candidates."""
        return "".join({*"".join("".join(each) for each in self._probabilities.values())})

    def positions(self, keys: str) -> Iterator[Candidates]:
        for key in keys.split():
            if key not in self._probabilities:
                self.lacking[key] += 1
            yield checked_position(self._probabilities.get(key, [key]))
