"""Tokens in the order of their spelling, to find those that agree with some text."""

import bisect

import numpy as np

from rnnlm_cli.arrays import Ids

NO_SPELLING = b"\xff\xff"  # no token has these bytes, and they sort after every token


class Spellings:
    def __init__(self, by_token: dict[int, bytes]) -> None:
        self.by_token = by_token
        self.tokens = np.array(sorted(by_token, key=lambda token: by_token[token]), np.int64)
        self._sorted = sorted(by_token.values())
        self._longest = max(map(len, self._sorted), default=0)

    def beginnings_of(self, text: bytes) -> list[int]:
        """The tokens that `text` begins with. One may be all of it."""
        found = []
        for length in range(1, min(len(text), self._longest) + 1):
            first = bisect.bisect_left(self._sorted, text[:length])
            stop = bisect.bisect_right(self._sorted, text[:length])
            found += self.tokens[first:stop].tolist()
        return found

    def extending(self, text: bytes) -> Ids:
        """The tokens that begin with `text` and are longer."""
        first = bisect.bisect_right(self._sorted, text)
        stop = bisect.bisect_right(self._sorted, text + NO_SPELLING)
        return self.tokens[first:stop]

    def span(self, text: bytes) -> slice:
        """Where in `tokens` those stand that begin with `text`. One may be all of it."""
        first = bisect.bisect_left(self._sorted, text)
        stop = bisect.bisect_right(self._sorted, text + NO_SPELLING, first)
        return slice(first, stop)

    def can_begin_with(self, text: bytes) -> bool:
        """Whether some tokens spell a text that begins so."""
        reached = {0}  # the lengths of `text` that whole tokens can spell
        for offset in range(len(text)):
            if offset not in reached:
                continue
            rest = text[offset:]
            if len(self.extending(rest)):
                return True
            for token in self.beginnings_of(rest):
                reached.add(offset + len(self.by_token[token]))
        return len(text) in reached
