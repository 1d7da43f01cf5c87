"""`--pattern`: a regular expression as an automaton, and the tokens that keep a match in reach.

Python's own `re` parses the pattern and says which characters each part matches, so the pattern
means exactly what it means there. Automaton libraries have dialects of their own: in interegular
and greenery `\\w` is only ASCII, and outlines-core does not match "ab" with `a|ab`. The parser is a
private module, so nothing may import this file unless `--pattern` is given.
"""

import bisect
import codecs
import functools
import heapq
import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.text.tokenizers.subword import STAND_IN
from rnnlm_cli.text.tokenizers.tokenizer import WORD_START, Tokenizer

DEAD = 0  # the state from which no text matches
START = 1
CODE_POINTS = 0x110000
_MOST_STATES = 10_000
_MOST_SETS = 200
_MOST_WORK = 3_000_000
_UNSUPPORTED = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a negative lookahead or lookbehind",
    "FAILURE": "a negative lookahead",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
    "AT_BOUNDARY": "a word boundary, \\b",
    "AT_NON_BOUNDARY": "a word boundary, \\B",
}
# What a node reads, if that is not a set of characters.
_TEXT_START = -1
_TEXT_END = -2
_NOTHING = -3
_MATCH_NODE = 0

Counts = NDArray[np.int32]  # of tokens
_NEVER = 1 << 30  # the count where no match can be reached
_MOST_CELLS = 10_000_000  # states × kinds of token
_CACHED_NUMBERS = 10_000_000
_SURROGATES = slice(0xD800, 0xE000)
# By the number of bytes that they take in UTF-8.
_CODE_POINT_RANGES = {2: (0x80, 0x800), 3: (0x800, 0x10000), 4: (0x10000, CODE_POINTS)}
_PATTERN_SYNTAX = re.compile(r"\\.|\{.*?\}|\(\?\w+|[][.^$*+?()|:\s-]")
_NO_CLASS = "\0"  # class 0, as a character: that of the characters which the pattern never allows


def too_large() -> InputError:
    return InputError("--pattern is too large. Use smaller repeat counts, or fewer alternatives.")


class Automaton(NamedTuple):
    classes: Ids  # of each code point. The pattern cannot tell characters of one class apart
    moves: Ids  # `[states, classes]`
    accepting: Ids  # the states in which the text matches

    def run(self, state: int, text: str) -> int:
        for character in text:
            state = self.moves[state, self.classes[ord(character)]]
        return int(state)


def compiled(pattern: str) -> Automaton:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            tree = _parser.parse(pattern)
        graph = _Graph()
        first_node = graph.add(tree, _MATCH_NODE, tree.state.flags)
        return graph.deterministic(first_node)
    except InputError:
        raise
    except (re.error, ValueError, Warning) as error:
        message = f"--pattern is not a valid Python pattern: {error}."
        if re.search(r"\\[pP]|\[:", pattern):
            message += " Write classes as ranges, such as [a-z]."
        raise InputError(message) from error
    except (RecursionError, OverflowError) as error:
        raise too_large() from error


class _Node(NamedTuple):
    reads: int  # the number of a set of characters, or else a negative constant from above
    targets: list[int]  # the nodes that may come next


class _Graph:
    """Thompson's construction. It is built from the end of the pattern to its beginning."""

    def __init__(self) -> None:
        self._nodes = [_Node(_NOTHING, [])]
        self._sets: list[list[tuple[int, int]]] = []  # of characters, as ranges of code points
        self._set_numbers: dict[str, int] = {}  # by the parsed item and its flags
        self._scans = 0  # the sets that took a look at every character
        self._work = 0

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise too_large()

    def _add_node(self, reads: int, targets: list[int]) -> int:
        self._spend(30)
        self._nodes.append(_Node(reads, targets))
        return len(self._nodes) - 1

    def add(self, items: Any, then: int, flags: int) -> int:
        """The node that matches the parsed `items`, and goes on to `then`."""
        self._spend(10)
        for operation, value in reversed(items):
            name = str(value if str(operation) == "AT" else operation)
            if name == "BRANCH":
                _, branches = value
                then = self._add_node(_NOTHING, [self.add(each, then, flags) for each in branches])
            elif name == "SUBPATTERN":
                _, flags_on, flags_off, inner = value
                then = self.add(inner, then, _compiler._combine_flags(flags, flags_on, flags_off))
            elif name in ("MAX_REPEAT", "MIN_REPEAT"):
                least, most, inner = value
                then = self._add_repeat(least, most, inner, then, flags)
            elif name in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
                then = self._add_node(self._set_number((operation, value), flags), [then])
            elif name in ("AT_BEGINNING", "AT_END") and flags & re.MULTILINE:
                raise _unsupported("^ or $ with the flag (?m)")
            elif name.startswith("AT_BEGINNING"):
                then = self._add_node(_TEXT_START, [then])
            elif name.startswith("AT_END"):
                then = self._add_node(_TEXT_END, [then])
            else:
                raise _unsupported(_UNSUPPORTED.get(name, name))
        return then

    def _set_number(self, item: tuple[Any, Any], flags: int) -> int:
        key = repr((item, flags))
        if key not in self._set_numbers:
            self._set_numbers[key] = len(self._sets)
            self._sets.append(_spans(item, flags))
            self._scans += str(item[0]) != "LITERAL"
            if self._scans > _MOST_SETS:
                raise too_large()
        return self._set_numbers[key]

    def _add_repeat(self, least: int, most: int, items: Any, then: int, flags: int) -> int:
        if most == _parser.MAXREPEAT:  # a loop
            node = self._add_node(_NOTHING, [then])
            self._nodes[node].targets.append(self.add(items, node, flags))
        else:
            node = then
            for _ in range(most - least):
                node = self._add_node(_NOTHING, [then, self.add(items, node, flags)])
        for _ in range(least):
            node = self.add(items, node, flags)
        return node

    def _reachable(self, nodes: Iterable[int], through: list[int]) -> frozenset[int]:
        """Those nodes, and all that they lead to by way of nodes that read one of `through`."""
        stack = list(nodes)
        found = set(stack)
        while stack:
            reads, targets = self._nodes[stack.pop()]
            if reads in through:
                stack += set(targets) - found
                found.update(targets)
        self._spend(len(found))
        return frozenset(found)

    def deterministic(self, first_node: int) -> Automaton:
        """Each state stands for the nodes that the text so far can lead to."""
        classes, classes_in_set = self._character_classes()
        class_count = int(classes.max()) + 1
        states = [frozenset(), self._reachable([first_node], [_NOTHING, _TEXT_START])]
        state_numbers: dict[frozenset[int], int] = {}
        moves = []
        accepting = []
        for state, nodes in enumerate(states):  # the list grows while it is read
            anchors = [_TEXT_START, _TEXT_END] if state == START else [_TEXT_END]
            if _MATCH_NODE in self._reachable(nodes, [_NOTHING, *anchors]):
                accepting.append(state)
            targets_by_class = defaultdict(set)  # the nodes that a character of it leads to
            for node in nodes:
                reads, next_nodes = self._nodes[node]
                if reads >= 0:
                    for class_ in classes_in_set[reads]:
                        targets_by_class[class_].update(next_nodes)
            self._spend(class_count // 4 + sum(map(len, targets_by_class.values())))
            row = np.full(class_count, DEAD, np.int32)
            for class_, targets in targets_by_class.items():
                key = frozenset(targets)
                if key not in state_numbers:
                    state_numbers[key] = len(states)
                    states.append(self._reachable(key, [_NOTHING]))
                row[class_] = state_numbers[key]
            moves.append(row)
            if len(states) > _MOST_STATES:
                raise too_large()
        return Automaton(classes, np.array(moves), np.array(accepting, np.int64))

    def _character_classes(self) -> tuple[Ids, list[list[int]]]:
        """The class of each code point, and the classes in each set.

        A class has the characters that are in just the same sets. Class 0 is in none.
        """
        # The ends of the spans cut the code points into ranges. A set has all of a range, or none.
        edges = np.unique([(0, CODE_POINTS), *itertools.chain.from_iterable(self._sets)])
        sets_by_range: list[list[int]] = [[] for _ in edges[1:]]
        for set_number, spans in enumerate(self._sets):
            for first, stop in edges.searchsorted(spans).tolist():
                self._spend(stop - first)
                for sets in sets_by_range[first:stop]:
                    sets.append(set_number)

        class_numbers: dict[tuple[int, ...], int] = {(): 0}
        range_classes = []
        for sets in sets_by_range:
            range_classes.append(class_numbers.setdefault(tuple(sets), len(class_numbers)))
        classes_in_set: list[list[int]] = [[] for _ in self._sets]
        for set_numbers, class_ in class_numbers.items():
            for set_number in set_numbers:
                classes_in_set[set_number].append(class_)
        return np.repeat(np.array(range_classes, np.int32), np.diff(edges)), classes_in_set


def _unsupported(what: str) -> InputError:
    return InputError(f"--pattern does not support {what}. Write the pattern without it.")


def _spans(item: tuple[Any, Any], flags: int) -> list[tuple[int, int]]:
    """The ranges of code points that a parsed item of one character matches."""
    operation, value = item
    if str(operation) == "LITERAL":
        has_two_cases = chr(value).lower() != chr(value).upper()
        if not (flags & re.IGNORECASE and has_two_cases):
            return [(value, value + 1)]
    once = _parser.SubPattern(_parser.State(), [item])
    repeated = _parser.SubPattern(once.state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, once))])
    matches = _compiler.compile(repeated, flags).finditer(_all_characters())
    return [match.span() for match in matches]


@functools.cache
def _all_characters() -> str:
    return np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


class Place(NamedTuple):
    state: int
    shown: bytes = b""  # is left out of the next token, as its space is at the start of a line
    partial: bytes = b""  # the first bytes of a character that is spread over several tokens


class Pattern:
    """For each place in a pattern and each token, how many more tokens a match needs.

    Its tables are indexed by *positions*. A position is 2 × the state of the automaton, plus 1 at
    the start of a line, where a token's leading space is not part of the text.
    """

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
        # A step is one token, or one character that is written in byte tokens.
        in_bytes: list[tuple[int, NDArray[np.integer]]] = []
        if self._byte_tokens:
            for length, (first, stop) in _CODE_POINT_RANGES.items():
                in_bytes.append((length, 2 * self._moves[:, _distinct(self._classes[first:stop])]))
        steps_into = defaultdict(list)  # each position: how many tokens, and from which position
        for row, kinds in enumerate(self._kind_of_token):
            in_one_token = (1, self._position_after[:, np.unique(kinds)])
            for tokens, targets_by_state in [in_one_token, *in_bytes]:
                for state, targets in enumerate(targets_by_state):
                    for target in set(targets.tolist()):
                        steps_into[target].append((tokens, 2 * state + row))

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

        UTF-8 sorts as code points do, so the characters that begin with those bytes are a range.
        """
        first = bisect.bisect_left(range(CODE_POINTS), partial, key=_utf8)
        stop = bisect.bisect_left(range(CODE_POINTS), partial + b"\xff", first, key=_utf8)
        return len(_utf8(stop - 1)) - len(partial), _distinct(self._classes[first:stop])


cached_pattern = functools.lru_cache(maxsize=1)(Pattern)  # the next prompt often has the same one


def _distinct(classes: Ids) -> Ids:
    """Faster than `np.unique`, which sorts."""
    return np.flatnonzero(np.bincount(classes))


def _utf8(code_point: int) -> bytes:
    return chr(code_point).encode(errors="surrogatepass")
