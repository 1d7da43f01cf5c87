"""A regular expression as a deterministic automaton over classes of characters.

Python's own `re` parses the pattern and says which characters each part matches, so the pattern
means exactly what it means there. Automaton libraries have dialects of their own.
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

DEAD, START = 0, 1
CODE_POINTS = 0x110000
_MOST_STATES, _MOST_SETS, _MOST_WORK = 10_000, 200, 3_000_000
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
_BEGINS, _ENDS, _FORK = -1, -2, -3  # nodes that read no character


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
        return graph.deterministic(graph.add(tree, 0, tree.state.flags))
    except (re.error, ValueError, Warning) as error:
        if isinstance(error, InputError):
            raise
        hint = " Write classes as ranges, such as [a-z]." * bool(re.search(r"\\[pP]|\[:", pattern))
        raise InputError(f"--pattern is not a valid Python pattern: {error}.{hint}") from error
    except (RecursionError, OverflowError) as error:
        raise too_large() from error


class _Graph:
    """Thompson's construction. A node reads a set of characters, or none. Node 0 is the end."""

    def __init__(self) -> None:
        self._nodes: list[tuple[int, list[int]]] = [(_FORK, [])]
        self._sets: dict[int | str, int] = {}  # a code point, or a pattern for one character
        self._work = 0

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise too_large()

    def _node(self, reads: int, *targets: int) -> int:
        self._spend(30)
        self._nodes.append((reads, list(targets)))
        return len(self._nodes) - 1

    def add(self, items: Any, then: int, flags: int) -> int:
        """The node that matches the parsed `items`, and goes on to `then`."""
        self._spend(10)
        for operation, value in reversed(items):
            name = str(value if str(operation) == "AT" else operation)
            if name == "BRANCH":
                then = self._node(_FORK, *(self.add(each, then, flags) for each in value[1]))
            elif name == "SUBPATTERN":
                then = self.add(value[3], then, (flags | value[1]) & ~value[2])
            elif name in ("MAX_REPEAT", "MIN_REPEAT"):
                then = self._repeat(value[0], value[1], value[2], then, flags)
            elif name in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
                key = _one_character(name, value, flags)
                then = self._node(self._sets.setdefault(key, len(self._sets)), then)
            elif name in ("AT_BEGINNING", "AT_END") and flags & re.MULTILINE:
                raise _unsupported("^ or $ with the flag (?m)")
            elif name.startswith(("AT_BEGINNING", "AT_END")):
                then = self._node(_ENDS if "END" in name else _BEGINS, then)
            else:
                raise _unsupported(_UNSUPPORTED.get(name, name))
        return then

    def _repeat(self, least: int, most: int, items: Any, then: int, flags: int) -> int:
        if most == _parser.MAXREPEAT:
            node = self._node(_FORK, then)
            self._nodes[node][1].append(self.add(items, node, flags))
        else:
            node = then
            for _ in range(most - least):
                node = self._node(_FORK, then, self.add(items, node, flags))
        for _ in range(least):
            node = self.add(items, node, flags)
        return node

    def _reachable(self, nodes: Iterable[int], *through: int) -> frozenset[int]:
        found = set(stack := list(nodes))
        while stack:
            reads, targets = self._nodes[stack.pop()]
            if reads in through:
                stack += set(targets) - found
                found.update(targets)
        self._spend(len(found))
        return frozenset(found)

    def deterministic(self, first: int) -> Automaton:
        """Each state stands for the nodes that the text so far can lead to."""
        classes, members = self._classes()
        width = int(classes.max()) + 1
        states = [frozenset(), self._reachable([first], _FORK, _BEGINS)]
        numbers: dict[frozenset[int], int] = {}
        moves, accepting = [], []
        for state, nodes in enumerate(states):
            if 0 in self._reachable(nodes, _FORK, _ENDS, *[_BEGINS] * (state == START)):
                accepting.append(state)
            following = defaultdict(set)
            for reads, targets in map(self._nodes.__getitem__, nodes):
                for class_ in members[reads] if reads >= 0 else ():
                    following[class_].add(targets[0])
            self._spend(width // 4 + sum(map(len, following.values())))
            moves.append(np.zeros(width, np.int32))
            for class_, reached in following.items():
                if (key := frozenset(reached)) not in numbers:
                    numbers[key] = len(states)
                    states.append(self._reachable(key, _FORK))
                moves[-1][class_] = numbers[key]
            if len(states) > _MOST_STATES:
                raise too_large()
        return Automaton(classes, np.array(moves), np.array(accepting, np.int64))

    def _classes(self) -> tuple[Ids, list[list[int]]]:
        """The class of each code point, and the classes in each set. Class 0 is in none."""
        if sum(isinstance(key, str) for key in self._sets) > _MOST_SETS:
            raise too_large()
        spans = [_spans(key) for key in self._sets]
        edges = np.unique([0, CODE_POINTS, *(e for some in spans for span in some for e in span)])
        owners: list[list[int]] = [[] for _ in edges[1:]]
        for index, some in enumerate(spans):
            for first, stop in edges.searchsorted(some).tolist():
                self._spend(stop - first)
                for piece in range(first, stop):
                    owners[piece].append(index)
        numbers: dict[tuple[int, ...], int] = {(): 0}
        pieces = [numbers.setdefault(tuple(sets), len(numbers)) for sets in owners]
        members: list[list[int]] = [[] for _ in spans]
        for sets, class_ in numbers.items():
            for index in sets:
                members[index].append(class_)
        return np.repeat(np.array(pieces, np.int32), np.diff(edges)), members


def _unsupported(what: str) -> InputError:
    return InputError(f"--pattern does not support {what}. Write the pattern without it.")


def _one_character(name: str, value: Any, flags: int) -> int | str:
    """A parsed item as a pattern again, or as its code point if it matches only that."""
    if name == "LITERAL" and not (
        flags & re.IGNORECASE and chr(value).lower() != chr(value).upper()
    ):
        return int(value)

    def written(kind: str, item: Any) -> str:
        if kind == "CATEGORY":
            letter = _CATEGORIES[str(item).rpartition("_")[2]]
            return "\\" + (letter.upper() if "NOT" in str(item) else letter)
        if kind == "RANGE":
            return "-".join(written("LITERAL", end) for end in item)
        return "^" if kind == "NEGATE" else "^" * (kind == "NOT_LITERAL") + f"\\U{item:08x}"

    items = value if name == "IN" else [(name, value)]
    body = "." if name == "ANY" else f"[{''.join(written(str(k), item) for k, item in items)}]"
    letters = "i" * bool(flags & re.I) + "s" * bool(flags & re.S) + "a" * bool(flags & re.A)
    return f"(?{letters}:{body})"


def _spans(key: int | str) -> list[tuple[int, int]]:
    if isinstance(key, int):
        return [(key, key + 1)]
    return [match.span() for match in re.finditer(key + "+", _all_characters())]


@functools.cache
def _all_characters() -> str:
    return np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
