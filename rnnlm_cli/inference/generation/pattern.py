"""`--pattern`: for each place in a pattern and each token, how many more tokens a match needs.

The tables here are indexed by *positions*. A position is 2 × the state of the automaton, plus 1 at
the start of a line, where a token's leading space is not part of the text.
"""

import codecs
import functools
import heapq
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.inference.generation.automaton import CODE_POINTS, DEAD, START, compiled, too_large
from rnnlm_cli.text.tokenizers.subword import STAND_IN
from rnnlm_cli.text.tokenizers.tokenizer import WORD_START, Tokenizer

Counts = NDArray[np.int32]  # of tokens
_NEVER = 1 << 30  # the count where no match can be reached
_MOST_CELLS = 10_000_000  # states × kinds of token
_CACHED_NUMBERS = 10_000_000
_SURROGATES = slice(0xD800, 0xE000)
# By the number of bytes that they take in UTF-8.
_CODE_POINT_RANGES = {2: (0x80, 0x800), 3: (0x800, 0x10000), 4: (0x10000, CODE_POINTS)}
_PATTERN_SYNTAX = re.compile(r"\\.|\{.*?\}|\(\?\w+|[][.^$*+?()|:\s-]")
_NO_CLASS = "\0"  # class 0, as a character: that of the characters which the pattern never allows


class Place(NamedTuple):
    state: int
    shown: bytes = b""  # is left out of the next token, as its space is at the start of a line
    partial: bytes = b""  # the first bytes of a character that is spread over several tokens


class Pattern:
    def __init__(self, pattern: str, tokenizer: Tokenizer, banned: tuple[int, ...]) -> None:
        self._pattern = pattern
        self._tokenizer = tokenizer
        self._automaton = compiled(pattern)
        self._moves = self._automaton.moves
        # The classes of characters as tokens spell them.
        self._classes = self._automaton.classes.copy()
        self._classes[ord(STAND_IN)] = self._classes[ord(WORD_START)]
        if tokenizer.writes_space_in_bytes:
            self._classes[ord(WORD_START)] = self._classes[ord(" ")]
        self._classes[_SURROGATES] = 0
        self._spelling_automaton = self._automaton._replace(classes=self._classes)

        usable = set(range(len(tokenizer))) - {tokenizer.eos, *banned}
        self._spellings = {token: tokenizer.spelling(token) for token in usable}
        self._byte_tokens = {
            token: spelling
            for token, spelling in self._spellings.items()
            if len(spelling) == 1 and not spelling.isascii()
        }
        kinds, self._kind_of_token = self._token_kinds()
        self._position_after = self._positions_after(kinds)
        self._distance = self._distances()
        self._classes_after = functools.cache(self._find_classes_after)
        cache_size = max(8, _CACHED_NUMBERS // len(tokenizer))
        self._needed_at = functools.lru_cache(cache_size)(self._find_needed_at)

    def places_after(self, prompt: str, shown_by_way: list[bytes]) -> list[Place]:
        """A place for each way to spell the end of the prompt."""
        state = self._automaton.run(START, prompt)
        if state == DEAD:
            raise InputError(
                "No text that begins with this prompt matches --pattern. "
                "The pattern must match the whole text, with the prompt."
            )
        return [Place(state, shown) for shown in shown_by_way]

    def advance(self, place: Place, token: int) -> Place:
        spelling = self._spellings[token].removeprefix(place.shown)
        data = place.partial + spelling
        text, bytes_used = codecs.utf_8_decode(data)
        state = self._spelling_automaton.run(place.state, text)
        return Place(state, b" " if self._opens_line(spelling) else b"", data[bytes_used:])

    def tokens_needed(self, places: list[Place]) -> Counts:
        """`[places, vocab]`: the fewest more tokens that a match needs after each token."""
        return np.stack([self._needed_at(place) for place in places])

    def require_room(self, needed: Counts, max_tokens: int) -> None:
        """`needed` has a count for each token that can come first."""
        fewest = int(needed.min(initial=_NEVER))
        if fewest == _NEVER:
            raise InputError(
                f"This model cannot write any text that matches --pattern. {self._why_no_match()}"
            )
        if fewest >= max_tokens:
            raise InputError(
                f"The shortest match of --pattern takes {fewest + 1:,} tokens, and --max-tokens is "
                f"{max_tokens:,}. Raise it."
            )

    def _why_no_match(self) -> str:
        if "\n" in self._pattern or "\\n" in self._pattern:
            return "Only a model of paragraphs or documents can write a line break."
        literals = _PATTERN_SYNTAX.sub("", self._pattern)
        known = "".join(self._tokenizer.tokens)
        lacking = [repr(character) for character in sorted(set(literals) - set(known))]
        if lacking and "<0x00>" not in known:  # bytes can write any character
            return f"Its vocabulary does not have {some_of(lacking)}."
        return "Its vocabulary may lack a word of the pattern."

    def _opens_line(self, spelling: bytes) -> bool:
        return self._tokenizer.marks_line_start and spelling.endswith(b"\n")

    def _token_kinds(self) -> tuple[list[tuple[str, bool]], Ids]:
        """Tokens of one kind have the same classes of characters, and so move alike.

        A kind is those classes, written as characters, and whether the token opens a line. Returns
        the kinds, and the number of each token's kind: in row 1 at the start of a line, else row 0.
        """
        numbers = {(_NO_CLASS, False): 0}  # kind 0 leads nowhere
        characters = set(b"".join(self._spellings.values()).decode(errors="ignore"))
        to_class = {ord(character): int(self._classes[ord(character)]) for character in characters}
        kind_of_token = np.zeros((2, len(self._tokenizer)), np.int64)
        for token in self._spellings.keys() - self._byte_tokens.keys():
            spelling = self._spellings[token]
            inside_line = spelling.decode().translate(to_class)
            at_line_start = inside_line[1:] if spelling.startswith(b" ") else inside_line
            for row, classes in enumerate([inside_line, at_line_start]):
                if _NO_CLASS not in classes:
                    kind = (classes, self._opens_line(spelling))
                    kind_of_token[row, token] = numbers.setdefault(kind, len(numbers))
        return list(numbers), kind_of_token

    def _positions_after(self, kinds: list[tuple[str, bool]]) -> NDArray[np.int32]:
        """`[states, kinds]`: the position that a token of each kind leads to from each state."""
        state_count = len(self._moves)
        if len(kinds) * state_count > _MOST_CELLS:
            raise too_large()
        moves_by_class = self._moves.T.copy()
        positions = np.empty((state_count, len(kinds)), np.int32)
        for number, (classes, opens_line) in enumerate(kinds):
            states = np.arange(state_count)
            for class_ in classes:
                states = moves_by_class[ord(class_), states]
            positions[:, number] = 2 * states + 1 if opens_line else 2 * states
        return positions

    def _distances(self) -> Counts:
        """The fewest tokens from each position to a match, by Dijkstra's method."""
        steps_into = self._steps_into_positions()
        distance = np.full(2 * len(self._moves), _NEVER, np.int32)
        queue = []
        for state in self._automaton.accepting.tolist():
            queue += [(0, 2 * state), (0, 2 * state + 1)]
        while queue:
            tokens_so_far, position = heapq.heappop(queue)
            if distance[position] == _NEVER:
                distance[position] = tokens_so_far
                for tokens, source in steps_into[position]:
                    heapq.heappush(queue, (tokens_so_far + tokens, source))
        return distance

    def _steps_into_positions(self) -> dict[int, list[tuple[int, int]]]:
        """For each position, the steps that lead to it: how many tokens, and from which position.

        A step is one token, or one character that is written in byte tokens.
        """
        in_bytes: list[tuple[int, NDArray[np.integer]]] = []
        if self._byte_tokens:
            for length, (first, stop) in _CODE_POINT_RANGES.items():
                classes = _distinct(self._classes[first:stop])
                in_bytes.append((length, 2 * self._moves[:, classes]))
        steps_into = defaultdict(list)
        for row, kinds in enumerate(self._kind_of_token):
            in_one_token = (1, self._position_after[:, np.unique(kinds)])
            for tokens, targets_by_state in [in_one_token, *in_bytes]:
                for state, targets in enumerate(targets_by_state):
                    for target in set(targets.tolist()):
                        steps_into[target].append((tokens, 2 * state + row))
        return steps_into

    def _find_needed_at(self, place: Place) -> Counts:
        """For each token, the fewest more that a match needs after it. <eos> needs a match."""
        needed = np.full(len(self._tokenizer), _NEVER, np.int32)
        if place.shown not in (b"", b" "):  # only in a prompt's last word
            for token in self._tokenizer.spellings.extending(place.shown).tolist():
                if token in self._spellings:
                    after = self.advance(place, token)
                    position = 2 * after.state + 1 if after.shown else 2 * after.state
                    needed[token] = self._distance[position]
            return needed
        if not place.partial:
            needed_by_kind = self._distance[self._position_after[place.state]]
            needed = needed_by_kind[self._kind_of_token[1 if place.shown else 0]]
            if place.state in self._automaton.accepting:
                needed[self._tokenizer.eos] = 0
        needed_by_class = self._distance[2 * self._moves[place.state]]
        for token, byte in self._byte_tokens.items():
            missing_bytes, classes = self._classes_after(place.partial + byte)
            if len(classes):
                needed[token] = min(_NEVER, missing_bytes + needed_by_class[classes].min())
        return needed

    def _find_classes_after(self, partial: bytes) -> tuple[int, Ids]:
        """How many bytes a UTF-8 character still lacks, and the classes that it can be in.

        The first byte has as many leading ones as the character has bytes, and then a zero. Each
        later byte begins with 10. All the other bits, in order, are the code point.
        """
        first_byte, *later_bytes = (f"{byte:08b}" for byte in partial)
        length = len(first_byte) - len(first_byte.lstrip("1"))
        if length not in _CODE_POINT_RANGES or any(byte[:2] != "10" for byte in later_bytes):
            return 0, np.zeros(0, np.int64)
        known_bits = first_byte[length + 1 :] + "".join(byte[2:] for byte in later_bytes)
        missing_bytes = length - len(partial)
        lowest = int(known_bits + "000000" * missing_bytes, 2)
        highest = int(known_bits + "111111" * missing_bytes, 2)
        first, stop = _CODE_POINT_RANGES[length]
        return missing_bytes, _distinct(self._classes[max(first, lowest) : min(stop, highest + 1)])


cached_pattern = functools.lru_cache(maxsize=1)(Pattern)  # the next prompt often has the same one


def _distinct(classes: Ids) -> Ids:
    """Faster than `np.unique`, which sorts."""
    return np.flatnonzero(np.bincount(classes))
