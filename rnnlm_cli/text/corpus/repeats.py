"""Held-out means not trained on: turn the spans that were drawn into spans that keep this true.

A drawn sequence takes all its copies with it. It stays in training if it is very common, or if
the parent run was trained on it. Memory grows with the drawn text, and not with the corpus.
"""

import itertools
import struct
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from rnnlm_cli.text.corpus.copy import Copy
from rnnlm_cli.text.corpus.seen import PASSAGE_CHARACTERS, with_keys
from rnnlm_cli.text.corpus.split import Span, Split

# Takes a sequence's text and its key, and says whether a parent was trained on it.
WasTrained = Callable[[str, str], bool]

_COMMON_FACTOR = 3  # times the copies that a usual sequence has
_DOMINANT_SHARE, _DOMINANT_COPIES = 0.2, 10  # of the corpus
_WIDER = 10  # times as much is drawn, if the first draw leaves a part empty
_LOOK_AHEAD_BYTES = 8 * PASSAGE_CHARACTERS
_BLOCK_BYTES = 4 << 20
_PLACE = struct.Struct("3q")  # of one copy: its start, its stop and the number of its key


class _Unit(NamedTuple):
    """A drawn sequence, or the drawn part of one."""

    start: int
    stop: int
    span: int  # which drawn span it is in
    text: str
    key: str | bytes  # of a part, the bytes to search for


def nothing_was_trained(text: str, key: str) -> bool:
    return False


def held_out_spans(copy: Copy, split: Split, was_trained: WasTrained) -> list[Span]:
    """Sorted. There are none if no text can be held out."""
    drawn = split.spans(copy)
    wanted = Counter[str]()
    for start, stop, part in drawn:
        wanted[part] += stop - start
    spans, only_repeats = _choose(copy, split, drawn, wanted, was_trained)

    empty = wanted.keys() - {part for _, _, part in spans}
    if empty and split.keeps_copies_together:
        wider = split.spans(copy, _WIDER)
        wanted = Counter({part: wanted[part] for part in empty})
        more, only_repeats = _choose(
            copy, split, wider, wanted, was_trained, _without_overlaps(spans)
        )
        spans += more
    if not spans and only_repeats:
        return drawn  # a few lines, over and over. Its figures are called training figures
    if all(part != "valid" for _, _, part in spans) and "valid" in split.parts:
        spans = [(start, stop, "valid") for start, stop, _ in spans]
    return _without_overlaps(spans)


def _choose(
    copy: Copy,
    split: Split,
    drawn: list[Span],
    wanted: Counter[str],
    was_trained: WasTrained,
    taken: list[Span] | None = None,
) -> tuple[list[Span], bool]:
    """Up to the `wanted` bytes for each part; and whether most of the draw was dominant.

    `taken` is what an earlier, narrower draw has held out.
    """
    if not drawn:
        return [], False
    units = _drawn_units(copy, split.sequence, drawn)
    with tempfile.TemporaryFile(dir=copy.path.parent) as places:
        numbers = {key: number for number, key in enumerate({unit.key: 0 for unit in units})}
        copies, sizes = _find_copies(copy, split.sequence, numbers, places)
        most_copies = _COMMON_FACTOR * np.quantile(list(copies.values()) or [1], 0.25)
        if not split.keeps_copies_together:  # the old run was trained on the other copies
            most_copies = 1

        def size(unit: _Unit) -> int:
            """With all its copies."""
            return sizes[unit.key] or unit.stop - unit.start

        def is_dominant(unit: _Unit) -> bool:
            is_large = size(unit) > _DOMINANT_SHARE * copy.size_bytes
            return is_large and copies[unit.key] >= _DOMINANT_COPIES

        def is_usable(unit: _Unit) -> bool:
            if copies[unit.key] > most_copies or is_dominant(unit):
                return False
            return not was_trained(unit.text, unit.key if isinstance(unit.key, str) else "")

        usable = _in_mostly_usable_spans(units, is_usable)
        if taken is not None:  # hold out the usual share of what is usable, and not all of it
            taken_keys = {
                unit.key
                for unit in units
                if any(start <= unit.start < stop for start, stop, _ in taken)
            }
            usable = [unit for unit in usable if unit.key not in taken_keys]
            wanted = Counter({p: n * len(usable) // len(units) + 1 for p, n in wanted.items()})

        # In a random order, so that a part that fills early is still drawn from the whole corpus.
        turns = np.random.default_rng(split.seed).permutation(len(drawn))
        parts: dict[str | bytes, str] = {}
        begun = set()
        spans = []
        left_to_train = copy.size_bytes - sum(stop - start for start, stop, _ in taken or [])
        for unit in sorted(usable, key=lambda unit: turns[unit.span]):
            part = drawn[unit.span][2]
            has_room = wanted[part] > size(unit) / 2 or part not in begun
            if unit.key not in parts and has_room and size(unit) < left_to_train:
                begun.add(part)
                parts[unit.key] = part
                wanted[part] -= size(unit)
                left_to_train -= size(unit)
                spans.append((unit.start, unit.stop, part))
        spans += _places_of({numbers[key]: part for key, part in parts.items()}, places)
    return spans, _bytes_in(filter(is_dominant, units)) > _bytes_in(units) / 2


def _in_mostly_usable_spans(units: list[_Unit], is_usable: Callable[[_Unit], bool]) -> list[_Unit]:
    """Of any other span, only short and blank lines would be left."""
    kept = []
    for _, group in itertools.groupby(units, key=lambda unit: unit.span):
        in_span = list(group)
        usable = list(filter(is_usable, in_span))
        if _bytes_in(usable) >= _bytes_in(in_span) / 2:
            kept += usable
    return kept


def _bytes_in(units: Iterable[_Unit]) -> int:
    return sum(unit.stop - unit.start for unit in units)


def _drawn_units(copy: Copy, mode: str, drawn: list[Span]) -> list[_Unit]:
    starts = np.array([start for start, _, _ in drawn])
    stops = np.array([stop for _, stop, _ in drawn])
    look_ahead = _LOOK_AHEAD_BYTES if mode == "stream" else 0
    nearby = copy.located_sequences(mode, within=(starts, stops + look_ahead))
    units = []
    with copy.path.open("rb") as file:
        for (start, stop), key in with_keys(nearby, mode):
            if mode == "stream" and len(key) < PASSAGE_CHARACTERS and start > look_ahead:
                continue  # the text ends before this passage does, so its copies cannot be found
            for span in range(stops.searchsorted(start, "right"), starts.searchsorted(stop)):
                first, last = max(start, drawn[span][0]), min(stop, drawn[span][1])
                file.seek(first)
                data = file.read(last - first)
                is_whole = (first, last) == (start, stop)
                units.append(_Unit(first, last, span, data.decode(), key if is_whole else data))
    return units


def _find_copies(
    copy: Copy, mode: str, numbers: dict[str | bytes, int], places: IO[bytes]
) -> tuple[Counter[str | bytes], Counter[str | bytes]]:
    """How often each key is in the corpus, and in how many bytes. Also write down where it is."""
    whole = with_keys(copy.located_sequences(mode), mode)
    parts = [key for key in numbers if isinstance(key, bytes) and len(key) >= PASSAGE_CHARACTERS]
    copies: Counter[str | bytes] = Counter()
    sizes: Counter[str | bytes] = Counter()
    for (start, stop), key in itertools.chain(whole, _search(copy, parts)):
        if key in numbers:
            copies[key] += 1
            sizes[key] += stop - start
            places.write(_PLACE.pack(start, stop, numbers[key]))
    return copies, sizes


def _search(copy: Copy, parts: list[bytes]) -> Iterator[tuple[tuple[int, int], bytes]]:
    if not parts:
        return
    overlap = max(map(len, parts))
    with copy.path.open("rb") as file:
        for offset in range(0, copy.size_bytes, _BLOCK_BYTES):
            file.seek(offset)
            data = file.read(_BLOCK_BYTES + overlap)
            for part in parts:
                at = data.find(part)
                while 0 <= at < _BLOCK_BYTES:
                    yield (offset + at, offset + at + len(part)), part
                    at = data.find(part, at + len(part))


def _places_of(parts: dict[int, str], places: IO[bytes]) -> list[Span]:
    places.seek(0)
    spans = []
    while data := places.read(_PLACE.size * 50_000):
        rows = _PLACE.iter_unpack(data)
        spans += [(start, stop, parts[number]) for start, stop, number in rows if number in parts]
    return spans


def _without_overlaps(spans: list[Span]) -> list[Span]:
    """Neighbours in one part become one span, so that a line that was cut is not cut again."""
    merged: list[Span] = []
    for start, stop, part in sorted(set(spans)):
        last_start, last_stop, last_part = merged[-1] if merged else (0, 0, "")
        if start <= last_stop and part == last_part:
            merged[-1] = last_start, max(stop, last_stop), part
        elif stop > last_stop:
            merged.append((max(start, last_stop), stop, part))
    return merged
