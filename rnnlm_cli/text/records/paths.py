"""Paths into a record: `meta.body`, or `messages[].text` for each item of a list."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

ABSENT = object()
# The record, and then the item of each list on the way, with the part of the path that led there.
Scopes = tuple[tuple[str, Any], ...]
_DEEPEST, _EXAMINED_ITEMS = 8, 200


def items_along(path: str, scopes: Scopes) -> Iterator[Scopes]:
    """One for each item of the path's lists; just one if it has none, or the record lacks it."""
    prefix, value = scopes[-1]
    key, brackets, rest = path[len(prefix) :].partition("[]")
    is_key = isinstance(value, dict) and path[len(prefix) :] in value
    if not brackets or is_key or not isinstance(items := _get(value, key), list):
        yield scopes
        return
    prefix += key + brackets + "." * rest.startswith(".")
    for item in items:
        yield from items_along(path, (*scopes, (prefix, item)))


def value_at(path: str, scopes: Scopes) -> Any:
    """From the innermost item that the path leads through."""
    for prefix, value in reversed(scopes):
        if path.startswith(prefix) and (found := _get(value, path[len(prefix) :])) is not ABSENT:
            return found
    return ABSENT


def _get(value: Any, path: str) -> Any:
    """A key with a dot in its name wins over the keys that it seems to join."""
    if not path:
        return value
    if not isinstance(value, dict):
        return ABSENT
    if path in value:
        return value[path]
    dot = len(path)
    while (dot := path.rfind(".", 0, dot)) > 0:
        if (
            path[:dot] in value
            and (found := _get(value[path[:dot]], path[dot + 1 :])) is not ABSENT
        ):
            return found
    return ABSENT


def paths_holding(kinds: tuple[type, ...], records: Iterable[Any]) -> Counter[str]:
    """Each path to such values, with their length in all. Not those inside a text's parts."""
    lengths: Counter[str] = Counter()

    def visit(path: str, value: Any, depth: int) -> None:
        if isinstance(value, kinds):
            lengths[path] += len(str(value))
        elif isinstance(value, dict) and depth < _DEEPEST:
            for key, inner in value.items():
                visit(f"{path}.{key}" if depth else key, inner, depth + 1)
        elif isinstance(value, list) and depth < _DEEPEST:
            for inner in value[:_EXAMINED_ITEMS]:
                visit(f"{path}[]", inner, depth + 1)

    for record in records:
        visit("", record, 0)
    return Counter(
        {p: n for p, n in lengths.items() if "[]" not in p or p.rpartition("[]")[0] not in lengths}
    )
