"""Paths into a record: `meta.body`, or `messages[].text` for each item of a list or object."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

ABSENT = object()  # the value of a path that a record lacks
_MAX_DEPTH = 8
_EXAMINED_ITEMS = 200  # of each list
_ID = re.compile(r"\d+$|(.*?\d){3}")
_MOST_NAMED_PARTS = 20  # an object that holds more objects than this is a collection


class Scope(NamedTuple):
    """The record, or an item of one of its lists."""

    prefix: str  # the part of the path that leads here, such as "messages[]."
    value: Any


def items_along(path: str, scopes: list[Scope]) -> Iterator[list[Scope]]:
    """For each item of the path's lists, the scopes from the record down to that item.

    If the path has no list, or the record lacks it, the record is the only item.
    """
    prefix, value = scopes[-1]
    remaining = path[len(prefix) :]
    key, brackets, after = remaining.partition("[]")
    is_a_key = isinstance(value, dict) and remaining in value  # a key may have [] in its name
    items = _follow(key, value) if brackets and not is_a_key else None
    if isinstance(items, dict):
        items = list(items.values())
    if not isinstance(items, list):
        yield scopes
        return
    prefix += f"{key}[]." if after.startswith(".") else f"{key}[]"
    for item in items:
        yield from items_along(path, [*scopes, Scope(prefix, item)])


def value_at(path: str, scopes: list[Scope]) -> Any:
    """The path's value in the innermost scope that has one, or ABSENT."""
    for prefix, value in reversed(scopes):
        if path.startswith(prefix):
            found = _follow(path[len(prefix) :], value)
            if found is not ABSENT:
                return found
    return ABSENT


def _follow(path: str, value: Any) -> Any:
    """The value at a path without lists. A key may have dots in its name: longer keys win."""
    if not path:
        return value
    if not isinstance(value, dict):
        return ABSENT
    if path in value:
        return value[path]
    key = path.rpartition(".")[0]
    while key:
        if key in value:
            found = _follow(path[len(key) + 1 :], value[key])
            if found is not ABSENT:
                return found
        key = key.rpartition(".")[0]
    return ABSENT


def _is_collection(value: dict[str, Any]) -> bool:
    """Whether its keys are the ids of items, and not the names of fields."""
    ids = [key for key in value if _ID.match(key)]
    nested = [inner for inner in value.values() if isinstance(inner, dict | list)]
    return len(ids) > len(value) / 2 or len(nested) == len(value) > _MOST_NAMED_PARTS


def paths_holding(kinds: tuple[type, ...], records: Sequence[Any]) -> Counter[str]:
    """Each path that leads to values of those types, with the total length of its values."""
    lengths: Counter[str] = Counter()

    def visit(path: str, value: Any, depth: int) -> None:
        is_one_of_many_records = depth == 0 and len(records) > 1
        if isinstance(value, dict) and not is_one_of_many_records and _is_collection(value):
            value = list(value.values())
        if isinstance(value, kinds):
            lengths[path] += len(str(value))
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            for key, inner in value.items():
                visit(f"{path}.{key}" if depth else key, inner, depth + 1)
        elif isinstance(value, list) and depth < _MAX_DEPTH:
            for inner in value[:_EXAMINED_ITEMS]:
                visit(f"{path}[]", inner, depth + 1)

    for record in records:
        visit("", record, 0)
    # A field that is a string in one record and a list in another is a text made of parts.
    # Its parts are not offered as fields.
    parts = [path for path in lengths if "[]" in path and path.rpartition("[]")[0] in lengths]
    for path in parts:
        del lengths[path]
    return lengths
