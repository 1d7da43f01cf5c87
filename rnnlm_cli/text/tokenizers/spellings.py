"""Tokens in the order of their spelling, to find those that agree with some text."""

import bisect

import numpy as np

from rnnlm_cli.arrays import Ids


class Spellings:
    def __init__(self, by_token: dict[int, bytes]) -> None:
        self.by_token = by_token
        self.tokens = np.array(sorted(by_token, key=by_token.__getitem__), np.int64)
        self._sorted = sorted(by_token.values())
        self._longest = max(map(len, self._sorted), default=0)

    def beginnings_of(self, text: bytes) -> list[int]:
        """The tokens that `text` begins with. One may be all of it."""
        found = []
        for length in range(1, min(len(text), self._longest) + 1):
            first = bisect.bisect_left(self._sorted, text[:length])
            found += self.tokens[first : bisect.bisect(self._sorted, text[:length])].tolist()
        return found

    def extending(self, text: bytes) -> Ids:
        """The tokens that begin with `text` and are longer."""
        first, stop = (bisect.bisect(self._sorted, text + more) for more in (b"", b"\xff\xff"))
        return self.tokens[first:stop]

    def span(self, text: bytes) -> slice:
        """Where in `tokens` those stand that begin with `text`. One may be all of it."""
        first = bisect.bisect_left(self._sorted, text)
        return slice(first, bisect.bisect(self._sorted, text + b"\xff\xff", first))

    def can_begin_with(self, text: bytes) -> bool:
        """Whether some tokens spell a text that begins so."""
        reached = {0}
        for offset in range(len(text)):
            if offset in reached:
                if len(self.extending(text[offset:])):
                    return True
                reached |= {
                    offset + len(self.by_token[t]) for t in self.beginnings_of(text[offset:])
                }
        return len(text) in reached
