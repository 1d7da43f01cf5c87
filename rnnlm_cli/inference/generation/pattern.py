"""`--pattern`: for each place in a pattern and each token, how many more tokens a match needs."""

import codecs
import functools
import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids
from rnnlm_cli.inference.generation.automaton import CODE_POINTS, START, compiled, too_large
from rnnlm_cli.text.tokenizers.specials import WORD_START
from rnnlm_cli.text.tokenizers.subword import STAND_IN
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

Counts = NDArray[np.int32]  # of tokens
NEVER = 1 << 30
_MOST_CELLS = 10_000_000  # states × kinds of token
_CODE_POINTS_OF_LENGTH = {2: (0x80, 0x800), 3: (0x800, 0x10000), 4: (0x10000, CODE_POINTS)}


class Place(NamedTuple):
    state: int
    shown: bytes = b""  # is left out of the next token, as its space is at the start of a line
    partial: bytes = b""  # the first bytes of a character that is spread over several tokens


class Pattern:
    def __init__(self, pattern: str, tokenizer: Tokenizer, banned: tuple[int, ...]) -> None:
        self._automaton, self._tokenizer = compiled(pattern), tokenizer
        classes, self._moves = self._automaton.classes.copy(), self._automaton.moves
        classes[ord(STAND_IN)], classes[0xD800:0xE000] = classes[ord(WORD_START)], 0
        self._classes = classes
        self._run_spelling = self._automaton._replace(classes=classes).run
        usable = set(range(len(tokenizer))) - {tokenizer.eos, *banned}
        self._spelt = {token: tokenizer.spelling(token) for token in usable}
        self._bytes = {t: s for t, s in self._spelt.items() if len(s) == 1 and not s.isascii()}
        self._classes_after = functools.cache(self._find_classes_after)
        self._sort_tokens()
        self._distance = self._distances()
        self.needs = functools.lru_cache(max(8, 10_000_000 // len(tokenizer)))(self._needs)

    def start(self, text: str) -> int:
        return self._automaton.run(START, text)

    def advance(self, place: Place, token: int) -> Place:
        spelling = self._spelt[token].removeprefix(place.shown)
        text, used = codecs.utf_8_decode(data := place.partial + spelling)
        state = self._run_spelling(place.state, text)
        return Place(state, b" " * self._opens_line(spelling), data[used:])

    def _opens_line(self, spelling: bytes) -> bool:
        return self._tokenizer.marks_line_start and spelling.endswith(b"\n")

    def _sort_tokens(self) -> None:
        """Tokens of one kind have the same classes of characters, and so move alike.

        Here a place is the number 2 × state, plus 1 at the start of a line.
        """
        kinds: dict[tuple[str, bool], int] = {("\0", False): 0}  # kind 0 leads nowhere
        used = set(map(ord, b"".join(self._spelt.values()).decode(errors="ignore")))
        to_class = {point: int(self._classes[point]) for point in used}
        self._kinds = np.zeros((2, len(self._tokenizer)), np.int64)
        for token in self._spelt.keys() - self._bytes.keys():
            text = self._spelt[token].decode().translate(to_class)
            for at_line_start in (0, 1):
                rest = text[at_line_start and self._spelt[token].startswith(b" ") :]
                if "\0" not in rest:
                    kind = rest, self._opens_line(self._spelt[token])
                    self._kinds[at_line_start, token] = kinds.setdefault(kind, len(kinds))
        if len(kinds) * len(self._moves) > _MOST_CELLS:
            raise too_large()
        by_class = self._moves.T.copy()
        self._after = np.empty((len(self._moves), len(kinds)), np.int32)
        for index, (text, opens_line) in enumerate(kinds):
            states = np.arange(len(self._moves))
            for class_ in text:
                states = by_class[ord(class_), states]
            self._after[:, index] = 2 * states + opens_line

    def _distances(self) -> Counts:
        """The fewest tokens from each place to a match, by Dijkstra's method."""
        steps = [self._after[:, np.unique(kinds)] for kinds in self._kinds]
        in_bytes = [
            (length, 2 * self._moves[:, _present(self._classes[slice(*points)])])
            for length, points in _CODE_POINTS_OF_LENGTH.items()
            if self._bytes
        ]
        sources = defaultdict(list)
        for place in range(2 * len(self._moves)):
            rows = [(length, targets[place // 2]) for length, targets in in_bytes]
            for cost, row in [(1, steps[place % 2][place // 2]), *rows]:
                for target in set(row.tolist()):
                    sources[target].append((cost, place))
        distance = np.full(2 * len(self._moves), NEVER, np.int32)
        queue = [(0, 2 * s + flag) for s in self._automaton.accepting.tolist() for flag in (0, 1)]
        while queue:
            found, place = heapq.heappop(queue)
            if distance[place] == NEVER:
                distance[place] = found
                for cost, source in sources[place]:
                    heapq.heappush(queue, (found + cost, source))
        return distance

    def _needs(self, place: Place) -> Counts:
        """For each token, the fewest more that a match needs after it. <eos> needs a match."""
        needs = np.full(len(self._tokenizer), NEVER, np.int32)
        if place.shown not in (b"", b" "):  # only in a prompt's last word
            for token in self._tokenizer.spellings.extending(place.shown).tolist():
                if token in self._spelt:
                    after = self.advance(place, token)
                    needs[token] = self._distance[2 * after.state + len(after.shown)]
            return needs
        if not place.partial:
            needs = self._distance[self._after[place.state]][self._kinds[len(place.shown)]]
            if place.state in self._automaton.accepting:
                needs[self._tokenizer.eos] = 0
        by_class = self._distance[2 * self._moves[place.state]]
        for token, byte in self._bytes.items():
            missing, classes = self._classes_after(place.partial + byte)
            if len(classes):
                needs[token] = min(NEVER, missing + by_class[classes].min())
        return needs

    def _find_classes_after(self, partial: bytes) -> tuple[int, Ids]:
        """How many bytes a UTF-8 character still lacks, and the classes that it can be in."""
        length = 8 - (partial[0] ^ 0xFF).bit_length()  # the number of leading ones
        if length not in _CODE_POINTS_OF_LENGTH or any(byte >> 6 != 2 for byte in partial[1:]):
            return 0, np.zeros(0, np.int64)
        point, missing = partial[0] & 0x7F >> length, length - len(partial)
        for byte in partial[1:]:
            point = point << 6 | byte & 0x3F
        first, stop = _CODE_POINTS_OF_LENGTH[length]
        span = slice(max(first, point << 6 * missing), min(stop, point + 1 << 6 * missing))
        return missing, _present(self._classes[span])


def _present(classes: Ids) -> Ids:
    return np.flatnonzero(np.bincount(classes))
