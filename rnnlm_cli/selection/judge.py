"""How much likelier a text's words are in the wanted text than in the pool.

The wanted text's counts alone would favour whatever is common, such as short lines of small words.
"""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable

from rnnlm_cli.text.normalise import UNSPACED

_WANTED_SHARE = 0.6  # of a word's probability. The rest is the pool's, so that it is never 0
# In a script without spaces, each letter counts as a word. So does each punctuation mark.
_WORD = re.compile(rf"[^\W{UNSPACED}]+|\S")
_NUMBER = re.compile(r"\d+")


def text_hash(text: str) -> int:
    """Copies have the same one, also in another letter case or spacing, or with other numbers."""
    without_numbers = _NUMBER.sub("0", text)
    if len(without_numbers) - without_numbers.count("0") > len(text) / 2:  # or they are the text
        text = without_numbers
    plain = " ".join(text.casefold().split()).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(plain, digest_size=8).digest()) >> 1


def _words(text: str) -> tuple[list[str], int]:
    """Those that are new in their line, and the count of all. Saying it again is no evidence."""
    lines = [_WORD.findall(line) for line in text.lower().split("\n")]
    return [word for words in lines for word in dict.fromkeys(words)], sum(map(len, lines))


class Judge:
    def __init__(self, wanted_texts: Iterable[str], pool_texts: Iterable[str]) -> None:
        wanted = Counter(word for words, _ in map(_words, wanted_texts) for word in words)
        pool: Counter[str] = Counter()  # only of the wanted words, so it cannot grow with the pool
        pool_total = 0
        for words, _ in map(_words, pool_texts):
            pool.update(filter(wanted.__contains__, words))
            pool_total += len(words)
        scale = pool_total / max(1, wanted.total())
        self._gains = {}
        for word, count in pool.items():
            ratio = scale * wanted[word] / count
            self._gains[word] = math.log(_WANTED_SHARE * ratio + 1 - _WANTED_SHARE)

    def score(self, text: str) -> float:
        """Higher is more like the wanted text. One that repeats itself gains less."""
        words, count = _words(text)
        score = sum(map(self._gains.get, words, itertools.repeat(math.log(1 - _WANTED_SHARE))))
        return score * len(words) / count if score > 0 else score
