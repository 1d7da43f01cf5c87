"""A regular expression as a deterministic automaton over classes of characters.

Python's own `re` parses the pattern and says which characters each part matches, so the pattern
means exactly what it means there. Automaton libraries have dialects of their own. The parser is a
private module, so nothing may import this file unless `--pattern` is given.
"""

import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError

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
_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_FLAG_LETTERS = {re.IGNORECASE: "i", re.DOTALL: "s", re.ASCII: "a"}
# What a node reads, if that is not a set of characters.
_TEXT_START = -1
_TEXT_END = -2
_NOTHING = -3
_MATCH_NODE = 0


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
        # The number of each set: a code point, or a pattern that matches one character.
        self._sets: dict[int | str, int] = {}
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
                then = self.add(inner, then, (flags | flags_on) & ~flags_off)
            elif name in ("MAX_REPEAT", "MIN_REPEAT"):
                least, most, inner = value
                then = self._add_repeat(least, most, inner, then, flags)
            elif name in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
                key = _character_set(name, value, flags)
                then = self._add_node(self._sets.setdefault(key, len(self._sets)), [then])
            elif name in ("AT_BEGINNING", "AT_END") and flags & re.MULTILINE:
                raise _unsupported("^ or $ with the flag (?m)")
            elif name.startswith("AT_BEGINNING"):
                then = self._add_node(_TEXT_START, [then])
            elif name.startswith("AT_END"):
                then = self._add_node(_TEXT_END, [then])
            else:
                raise _unsupported(_UNSUPPORTED.get(name, name))
        return then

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
            if self._accepts(nodes, at_text_start=state == START):
                accepting.append(state)
            targets_by_class = self._targets_by_class(nodes, classes_in_set)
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

    def _accepts(self, nodes: frozenset[int], at_text_start: bool) -> bool:
        through = [_NOTHING, _TEXT_END]
        if at_text_start:
            through.append(_TEXT_START)
        return _MATCH_NODE in self._reachable(nodes, through)

    def _targets_by_class(
        self, nodes: frozenset[int], classes_in_set: list[list[int]]
    ) -> dict[int, set[int]]:
        """The nodes that a character of each class leads to from those nodes."""
        found = defaultdict(set)
        for node in nodes:
            reads, targets = self._nodes[node]
            if reads >= 0:
                for class_ in classes_in_set[reads]:
                    found[class_].add(targets[0])
        return found

    def _character_classes(self) -> tuple[Ids, list[list[int]]]:
        """The class of each code point, and the classes in each set.

        A class has the characters that are in just the same sets. Class 0 is in none.
        """
        if sum(isinstance(key, str) for key in self._sets) > _MOST_SETS:
            raise too_large()
        spans_by_set = [_spans(key) for key in self._sets]
        # The ends of the spans cut the code points into ranges. A set has all of a range, or none.
        ends = [0, CODE_POINTS]
        for spans in spans_by_set:
            for span in spans:
                ends += span
        edges = np.unique(ends)
        sets_by_range: list[list[int]] = [[] for _ in edges[1:]]
        for set_number, spans in enumerate(spans_by_set):
            for first, stop in edges.searchsorted(spans).tolist():
                self._spend(stop - first)
                for sets in sets_by_range[first:stop]:
                    sets.append(set_number)

        class_numbers: dict[tuple[int, ...], int] = {(): 0}
        range_classes = []
        for sets in sets_by_range:
            range_classes.append(class_numbers.setdefault(tuple(sets), len(class_numbers)))
        classes_in_set: list[list[int]] = [[] for _ in spans_by_set]
        for set_numbers, class_ in class_numbers.items():
            for set_number in set_numbers:
                classes_in_set[set_number].append(class_)
        return np.repeat(np.array(range_classes, np.int32), np.diff(edges)), classes_in_set


def _unsupported(what: str) -> InputError:
    return InputError(f"--pattern does not support {what}. Write the pattern without it.")


def _character_set(name: str, value: Any, flags: int) -> int | str:
    """A parsed item as a pattern again, or as its code point if it matches only that."""
    if name == "LITERAL":
        has_two_cases = chr(value).lower() != chr(value).upper()
        if not (flags & re.IGNORECASE and has_two_cases):
            return int(value)
    if name == "ANY":
        body = "."
    else:
        items = value if name == "IN" else [(name, value)]
        body = "[" + "".join(_in_brackets(str(kind), item) for kind, item in items) + "]"
    letters = "".join(letter for flag, letter in _FLAG_LETTERS.items() if flags & flag)
    return f"(?{letters}:{body})"


def _in_brackets(kind: str, item: Any) -> str:
    """How a parsed item is written between [ and ]."""
    if kind == "CATEGORY":
        letter = _CATEGORIES[str(item).rpartition("_")[2]]
        return "\\" + (letter.upper() if "NOT" in str(item) else letter)
    if kind == "RANGE":
        return f"\\U{item[0]:08x}-\\U{item[1]:08x}"
    if kind == "NEGATE":
        return "^"
    if kind == "NOT_LITERAL":
        return f"^\\U{item:08x}"
    return f"\\U{item:08x}"


def _spans(key: int | str) -> list[tuple[int, int]]:
    """The ranges of code points that a set has."""
    if isinstance(key, int):
        return [(key, key + 1)]
    return [match.span() for match in re.finditer(key + "+", _all_characters())]


@functools.cache
def _all_characters() -> str:
    return np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
