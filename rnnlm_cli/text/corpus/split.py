"""Which text is held out: draw some, then find its copies and keep them apart.

An equal sequence is held out too. Any other sequence that has a copy is left out. Text that is very
common, or that the parent run was trained on, is not held out at all.
Memory grows with the drawn text, and not with the corpus.
"""

import itertools
import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np

from rnnlm_cli.arrays import Ids, Mask
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.corpus.copy import LEFT_OUT, Copy, Span
from rnnlm_cli.text.corpus.seen import (
    NEARLY_ALL,
    PASSAGE_BYTES,
    contains,
    distinct,
    keys_of,
    letters_of,
    openings,
)
from rnnlm_cli.text.sequences import require_short_document

_HELD_OUT_SHARE = 0.05
_LARGEST_SHARE = 0.5
_MOST_HELD_OUT_BYTES = 500_000
_STREAM_BLOCKS = 8  # in each held-out part
_TOLERANCE, _TOLERANCE_BYTES = 0.2, 100  # how far a part's size may be from its share
_PIECE_BYTES, _MOST_PIECES = 2000, 50

WasTrained = Callable[[list[str]], Mask]  # for some neighbouring sequences
Places = list[tuple[int, int]]  # starts and stops

_COMMON_FACTOR = 3  # times the copies that a usual sequence has
_DOMINANT_SHARE, _DOMINANT_COPIES = 0.2, 10  # of the corpus
_WIDER = 10  # times as much is drawn, if the first draw leaves a part empty
_BLOCK_BYTES = 1 << 20
_UNIT_BYTES = 2000  # a longer sequence is judged in pieces
_PIECE = re.compile(rb".{1,%d}(?:\S{0,100}\s+|[\x80-\xbf]*)" % _UNIT_BYTES, re.DOTALL)
_CONTEXT_BYTES = 4 * PASSAGE_BYTES
_MOST_PLACES = 1_000_000  # of copies, in memory
_QUICK_BITS = 22


@dataclass(frozen=True, kw_only=True)
class Split:
    """All that decides which text is held out. Another run can repeat it on the same corpus."""

    seed: int
    sequence: str
    parts: Sequence[str]
    in_pieces: bool = False  # of equal size, where single sequences would not give a fair share
    keeps_copies_together: bool = False  # it did not, before format 3

    @property
    def mode(self) -> Mode:
        return Mode(self.sequence)

    def spans(self, copy: Copy, times: int = 1) -> list[Span]:
        """Sorted spans of bytes, before repeats are dealt with. `times` draws more than usual."""
        if not self.parts:
            return []
        share = min(_LARGEST_SHARE, times * _share(copy))
        if self.in_pieces:
            return self._pieces(copy, share)
        return self._single_sequences(copy, share)

    def _single_sequences(self, copy: Copy, share: float) -> list[Span]:
        count = sum(map(len, copy.sequence_starts(self.mode)))
        # Only a format 1 run keeps this split.
        if count == 1 and copy.size_bytes > 10_000 and self.mode != Mode.DOCUMENT:
            text = copy.path.read_bytes().decode().rstrip()
            cut = len(text) * 19 // 20
            cut = max(cut, text.find(" ", cut, cut + 100) + 1)
            return [(len(text[:cut].encode()), copy.size_bytes, "valid")]
        drawn = draw(count, share, self.parts, not self.mode.restarts, self.seed)
        indices = np.array([span[:2] for span in drawn], np.int64).ravel()
        offsets = np.full(len(indices), copy.size_bytes)
        first = 0
        for starts in copy.sequence_starts(self.mode):
            here = slice(*np.searchsorted(indices, [first, first + len(starts)]))
            offsets[here] = starts[indices[here] - first]
            first += len(starts)
        pairs = offsets.reshape(-1, 2).tolist()
        return [(start, stop, span[2]) for (start, stop), span in zip(pairs, drawn, strict=True)]

    def _pieces(self, copy: Copy, share: float) -> list[Span]:
        spans = [(0, 0, "")]
        most = _MOST_PIECES if self.mode.restarts else _STREAM_BLOCKS
        count = round(min(most, max(1, share * copy.size_bytes // _PIECE_BYTES)) / share)
        size = copy.size_bytes // count
        with copy.path.open("rb") as file:
            for index, _, part in draw(count, share, self.parts, False, self.seed):
                start = max(spans[-1][1], _cut_near(file, index * size, size // 4, self.mode))
                stop = min(start + size, copy.size_bytes - 1)
                spans.append((start, _cut_near(file, stop, size // 4, self.mode), part))
        return [span for span in spans if span[0] < span[1]]


def fair_split(copy: Copy, split: Split) -> Split:
    """A split that gives each part its share of the text, whatever the sequences' lengths."""
    if not split.parts or split.mode == Mode.DOCUMENT:  # which stays whole, whatever its size
        return split
    spans = split.spans(copy)
    wanted = _share(copy) * copy.size_bytes
    sizes = (sum(stop - start for start, stop, p in spans if p == part) for part in split.parts)
    allowed = max(_TOLERANCE * wanted, _TOLERANCE_BYTES)
    fair = all(size > wanted / 2 and abs(size - wanted) <= allowed for size in sizes)
    if wanted > _TOLERANCE_BYTES / 2 and not fair:
        return replace(split, in_pieces=True)
    return split


def _share(copy: Copy) -> float:
    return min(_HELD_OUT_SHARE, _MOST_HELD_OUT_BYTES / copy.size_bytes)


def draw(count: int, share: float, parts: Sequence[str], in_blocks: bool, seed: int) -> list[Span]:
    """Sorted runs among `count` items: one from each even stretch of them.

    A part that the items are too few for gets none.
    """
    parts = parts[: max(0, count - 1)]
    if not parts:
        return []
    wanted = min(max(1, round(count * share)), count // len(parts))
    spans = min(wanted, _STREAM_BLOCKS) if in_blocks else wanted
    length = wanted // spans
    random = np.random.default_rng(seed)
    edges = np.linspace(0, count, spans * len(parts) + 1).astype(np.int64)
    starts = random.integers(edges[:-1], edges[1:] - length, endpoint=True)
    names = random.permuted(np.tile(parts, (spans, 1)), axis=1).ravel()
    return [(s, s + length, name) for s, name in zip(starts.tolist(), names.tolist(), strict=True)]


def _cut_near(file: IO[bytes], place: int, reach: int, mode: Mode) -> int:
    """The nearest start of a sequence within reach; else of a line, a word or a character."""
    if not place:
        return 0
    first = file.seek(max(0, place - reach))
    data = file.read(place + reach + 4 - first)
    boundaries = [rb"\n", rb"\S ", rb"\S", rb""]
    if mode == Mode.PARAGRAPH:
        boundaries.insert(0, rb"\n\n")
    for before in boundaries:
        found = re.finditer(rb"(?<=" + before + rb")(?=[^\n\x80-\xbf])", data)
        cuts = [first + match.start() for match in found]
        if cuts:
            return min(cuts, key=lambda cut: abs(cut - place))
    return first + data.rfind(b"\n") + 1


class _Unit(NamedTuple):
    """A drawn sequence, or a piece of one."""

    start: int
    stop: int
    span: int  # which drawn span it is in
    key: bytes  # empty for a piece
    passages: list[bytes]  # that cover its letters. A short unit's one runs on past its end
    letters: int
    is_blank: bool


def held_out_spans(copy: Copy, split: Split, was_trained: WasTrained | None = None) -> list[Span]:
    """Sorted. There are none if no text can be held out."""
    drawn = split.spans(copy)
    if not drawn:
        return []
    wanted = Counter[str]()
    for start, stop, part in drawn:
        wanted[part] += stop - start
    spans, only_repeats = _choose(copy, split, drawn, wanted, was_trained)
    if wanted.keys() - {part for _, _, part in spans} and split.keeps_copies_together:
        spans, only_repeats = _choose(copy, split, split.spans(copy, _WIDER), wanted, was_trained)

    if not spans and only_repeats:
        return drawn  # a few lines, over and over. Its figures are called training figures
    if all(part != "valid" for _, _, part in spans) and "valid" in split.parts:
        spans = [(start, stop, part.replace("test", "valid")) for start, stop, part in spans]
    return _without_overlaps(spans)


def _choose(
    copy: Copy,
    split: Split,
    drawn: list[Span],
    wanted: Counter[str],
    was_trained: WasTrained | None,
) -> tuple[list[Span], bool]:
    """Up to the `wanted` bytes for each part; and whether most of the draw is repeated often."""
    units = list(_drawn_units(copy, split.mode, drawn, was_trained))
    if all(unit.is_blank for unit in units):
        return [], False
    found = _Copies(copy, split.mode, drawn, units)
    counts = np.array([found.count(unit) for unit in units])
    sizes = np.array([unit.stop - unit.start for unit in units])
    most_copies = min(found.most_places, _COMMON_FACTOR * np.quantile(counts, 0.25))
    if not split.keeps_copies_together:  # the old run was trained on the other copies
        most_copies = 1
    is_repeated = counts >= _DOMINANT_COPIES
    costs = sizes * counts
    usable = (counts <= most_copies) & ~(is_repeated & (costs > _DOMINANT_SHARE * copy.size_bytes))

    # A wide draw must not take all the text that is new to the parent.
    new_share = min(1, 2 * sizes.sum() / sum(stop - start for start, stop, _ in drawn))
    room = {part: new_share * size for part, size in wanted.items()}
    left_to_train = copy.size_bytes
    spans: list[Span] = []
    taken, begun = {b""}, set()
    # In a random order, so that a part that fills early is still drawn from the whole corpus.
    turns = np.random.default_rng(split.seed).permutation(len(drawn))
    for index in sorted(np.flatnonzero(usable), key=lambda index: turns[units[index].span]):
        unit, cost = units[index], costs[index]
        part = drawn[unit.span][2]
        has_room = room[part] > cost / 2 or part not in begun
        if has_room and cost < left_to_train and not (unit.key and unit.key in taken):
            room[part] -= cost
            left_to_train -= cost
            taken.add(unit.key)
            begun.add(part)
            spans.append((unit.start, unit.stop, part))
            if counts[index] > 1:
                spans += found.spans(unit, part, most_copies)
    return spans, bool(sizes[is_repeated].sum() > sizes.sum() / 2)


def _blocks(copy: Copy, mode: Mode, drawn: list[Span]) -> Iterator[tuple[Ids, list[bytes], Mask]]:
    """The corpus in units: their edges, their texts, and which are whole sequences."""
    cuts = np.array([span[:2] for span in drawn]).ravel()
    # The blank lines of a stream go with the line before them.
    all_starts = copy.sequence_starts(mode if mode.restarts else Mode.LINE)
    last = 0
    with copy.path.open("rb") as file:
        for starts in itertools.chain(all_starts, [np.array([copy.size_bytes])]):
            starts = np.append(last, starts)
            inside = cuts[(cuts > last) & (cuts < starts[-1])]
            edges = distinct(np.append(starts, inside))
            require_short_document(np.diff(edges).max(initial=0) // 4)  # before it is read
            last = int(starts[-1])
            firsts = np.flatnonzero(np.diff(edges[:-1] // _BLOCK_BYTES, prepend=-1))
            for first, stop in itertools.pairwise([*firsts, len(edges) - 1]):
                data = file.read(edges[stop] - edges[first])
                places = (edges[first : stop + 1] - edges[first]).tolist()
                texts = [data[start:end] for start, end in itertools.pairwise(places)]
                if max(map(len, texts)) > _UNIT_BYTES:
                    texts = [piece for text in texts for piece in _PIECE.findall(text)]
                unit_edges = np.cumsum([edges[first], *map(len, texts)])
                is_start = contains(starts, unit_edges)
                yield unit_edges, texts, is_start[:-1] & is_start[1:]


def _drawn_units(
    copy: Copy, mode: Mode, drawn: list[Span], was_trained: WasTrained | None
) -> Iterator[_Unit]:
    """Without those that the parent was trained on."""
    starts, stops = np.array([span[:2] for span in drawn]).T
    with copy.path.open("rb") as file:
        for edges, texts, is_whole in _blocks(copy, mode, drawn):
            spans = starts.searchsorted(edges[:-1], "right") - 1
            is_drawn = (spans >= 0) & (edges[:-1] < stops[spans])
            if was_trained and is_drawn.any():
                is_drawn &= ~was_trained([text.decode().strip("\n") for text in texts])
            for index in np.flatnonzero(is_drawn):
                start, stop = edges[index : index + 2].tolist()
                file.seek(stop)
                text = texts[index]
                letters, later = letters_of([text, file.read(_CONTEXT_BYTES)])
                key = keys_of([text], [letters], mode)[0] if is_whole[index] else b""
                passages = _covering(letters, later)
                if letters and not (key or passages) and start > _CONTEXT_BYTES:
                    continue  # the corpus ends before its passage does, so no copy can be found
                yield _Unit(start, stop, spans[index], key, passages, len(letters), text.isspace())


def _covering(letters: bytes, later: bytes) -> list[bytes]:
    if 0 < len(letters) < PASSAGE_BYTES:
        letters = (letters + later)[:PASSAGE_BYTES]
    last = len(letters) - PASSAGE_BYTES
    starts = [*range(0, last, PASSAGE_BYTES), last] if last >= 0 else []
    return [letters[start : start + PASSAGE_BYTES] for start in starts]


class _Copies:
    """Where the keys and passages of some units are in the corpus, up to `most_places` each."""

    def __init__(self, copy: Copy, mode: Mode, drawn: list[Span], units: list[_Unit]) -> None:
        self._mode = mode
        self._key_places: dict[bytes, Places] = {unit.key: [] for unit in units if unit.key}
        self._own_letters: dict[bytes, int] = {}  # how many of a passage's belong to its unit
        for unit in sorted(units, key=lambda unit: unit.letters):
            self._own_letters |= dict.fromkeys(unit.passages, min(unit.letters, PASSAGE_BYTES))
        self._places: dict[bytes, Places] = {passage: [] for passage in self._own_letters}
        self.most_places = max(_DOMINANT_COPIES, _MOST_PLACES // (len(self._places) + 1))

        # How many of the passages that are still looked for have each quick hash.
        self._wanted = np.zeros(1 << _QUICK_BITS, np.uint8)
        np.add.at(self._wanted, _quick_hashes(b"".join(self._places))[::PASSAGE_BYTES], 1)
        for edges, texts, is_whole in _blocks(copy, mode, drawn):
            letters = letters_of(texts)
            self._find_keys(edges.tolist(), keys_of(texts, letters, mode), is_whole)
            self._find_passages(edges.tolist(), letters)

    def _find_keys(self, edges: list[int], keys: list[bytes], is_whole: Mask) -> None:
        for index, places in enumerate(map(self._key_places.get, keys)):
            if places is not None and is_whole[index] and len(places) <= self.most_places:
                places.append((edges[index], edges[index + 1]))

    def _find_passages(self, edges: list[int], letters: list[bytes]) -> None:
        joined, ends = b"".join(letters), list(itertools.accumulate(map(len, letters)))
        hashes = _quick_hashes(joined)
        for start in np.flatnonzero(self._wanted.take(hashes) > 0).tolist():
            passage = joined[start : start + PASSAGE_BYTES]
            places = self._places.get(passage)
            if places is not None and len(places) <= self.most_places:
                last = bisect(ends, start + self._own_letters[passage] - 1)
                places.append((edges[bisect(ends, start)], edges[last + 1]))
                if len(places) > self.most_places:
                    self._wanted[hashes[start]] -= 1

    def count(self, unit: _Unit) -> int:
        """How often nearly all of it is in the corpus, with itself."""
        counts = sorted(len(self._places[passage]) for passage in unit.passages) or [1]
        in_passages = counts[int(len(counts) * (1 - NEARLY_ALL))]
        return max(1, in_passages, len(self._key_places.get(unit.key, ())))

    def spans(self, unit: _Unit, part: str, most_copies: float) -> list[Span]:
        """Of its copies. A very common passage inside it is a set phrase, and no copy."""
        equal_part = part if self._mode.restarts else LEFT_OUT  # a stream stays in blocks
        spans = [(*place, equal_part) for place in self._key_places.get(unit.key, ())]
        for passage in unit.passages:
            if len(self._places[passage]) <= most_copies:
                spans += [(*place, LEFT_OUT) for place in self._places[passage]]
        return spans


def _quick_hashes(letters: bytes) -> Ids:
    """Of the first and last bytes of each passage. They rule out nearly all places."""
    hashes = openings(letters)
    lasts = hashes[PASSAGE_BYTES - 8 :]
    return ((hashes[: len(lasts)] - (lasts >> 1)) >> (64 - _QUICK_BITS)).view(np.int64)


def _without_overlaps(spans: list[Span]) -> list[Span]:
    """What is held out is not left out. Neighbours in one part become one span."""
    edges = sorted({edge for span in spans for edge in span[:2]})
    number_of = {edge: number for number, edge in enumerate(edges)}
    parts = [""] * (len(edges) - 1)
    for start, stop, part in sorted(spans, key=lambda span: span[2] != LEFT_OUT):
        first, last = number_of[start], number_of[stop]
        parts[first:last] = [part] * (last - first)
    merged = []
    for part, group in itertools.groupby(range(len(parts)), key=parts.__getitem__):
        numbers = list(group)
        if part:
            merged.append((edges[numbers[0]], edges[numbers[-1] + 1], part))
    return merged
