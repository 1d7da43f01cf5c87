"""Which spans of the corpus are held out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.corpus.copy import Copy

_HELD_OUT_SHARE = 0.05
_LARGEST_SHARE = 0.5
_MOST_HELD_OUT_BYTES = 500_000
_STREAM_BLOCKS = 8  # in each held-out part
_TOLERANCE, _TOLERANCE_BYTES = 0.2, 100  # how far a part's size may be from its share
_PIECE_BYTES, _MOST_PIECES = 2000, 50
Span = tuple[int, int, str]  # start, stop and part
LEFT_OUT = "copies"  # the part for copies of held-out text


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
