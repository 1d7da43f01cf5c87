"""Timed words as an SRT file, in cues that a viewer can read."""

import itertools
import math
import re
from typing import Any, NamedTuple

from rich.cells import cell_len

_LINE_COLUMNS = 42  # a Chinese character takes two. A cue has one line or two
_LONGEST_SECONDS = 7.0
_SHORTEST_SECONDS = 1.0  # a cue stays at least this long, unless the next one comes sooner
_PAUSE_SECONDS = 0.8  # a longer pause always ends a cue
_SENTENCE_END = re.compile(r"[.?!。？！।؟…]\W*$")
_CLAUSE_END = re.compile(r"[,;:、，；：،]\W*$")
_NEVER_FIRST = tuple(",.?!、，。？！；：…）》」』”")
_NEVER_LAST = tuple("（《「『“")


class _Piece(NamedTuple):
    text: str  # a word, with the space before it if there is one
    start: float
    end: float


def srt(text: str, words: list[dict[str, Any]]) -> str:
    cues = [cue for phrase in _phrases(_pieces(text, words)) for cue in _cues(phrase)]
    next_starts = [*(cue[0].start for cue in cues[1:]), math.inf]
    blocks = []
    for number, (cue, next_start) in enumerate(zip(cues, next_starts, strict=False), 1):
        start = cue[0].start
        end = max(cue[-1].end, min(start + _SHORTEST_SECONDS, next_start))
        lines = "\n".join(_lines(cue))
        blocks.append(f"{number}\n{_clock(start)} --> {_clock(end)}\n{lines}\n\n")
    return "".join(blocks)


def _pieces(text: str, words: list[dict[str, Any]]) -> list[_Piece]:
    pieces: list[_Piece] = []
    place = 0
    for word in words:
        word_end = text.index(word["word"], place) + len(word["word"])
        piece = _Piece(text[place:word_end], word["start"], word["end"])
        place = word_end
        if pieces and _belong_together(pieces[-1], piece):
            earlier = pieces.pop()
            piece = _Piece(earlier.text + piece.text, earlier.start, piece.end)
        pieces.append(piece)
    return pieces


def _belong_together(before: _Piece, after: _Piece) -> bool:
    is_punctuation = after.text.startswith(_NEVER_FIRST) or before.text.endswith(_NEVER_LAST)
    return is_punctuation or after.start < before.end


def _ends_at(pieces: list[_Piece], cut: int) -> tuple[bool, bool, bool]:
    """Whether a sentence, a clause and a word end there. A larger value is a better cut."""
    before, after = pieces[cut - 1].text, pieces[cut].text
    return bool(_SENTENCE_END.search(before)), bool(_CLAUSE_END.search(before)), after[0] == " "


def _phrases(pieces: list[_Piece]) -> list[list[_Piece]]:
    phrases: list[list[_Piece]] = []
    for before, piece in itertools.pairwise([None, *pieces]):
        assert piece
        if not before or piece.start - before.end > _PAUSE_SECONDS:
            phrases.append([])
        phrases[-1].append(piece)
    return phrases


def _cues(phrase: list[_Piece]) -> list[list[_Piece]]:
    """A phrase that is too long is cut at punctuation, or else at a pause in its middle half."""
    if len(phrase) == 1 or _fits(phrase):
        return [phrase]

    def merit(cut: int) -> tuple[tuple[bool, ...], bool, float, float]:
        pause = round(phrase[cut].start - phrase[cut - 1].end, 3)
        from_middle = abs(cut - len(phrase) / 2)
        return _ends_at(phrase, cut), from_middle <= len(phrase) / 4, pause, -from_middle

    edge = max(1, len(phrase) // 6)
    cut = max(range(edge, len(phrase) - edge + 1), key=merit)
    return _cues(phrase[:cut]) + _cues(phrase[cut:])


def _fits(cue: list[_Piece]) -> bool:
    if cue[-1].end - cue[0].start > _LONGEST_SECONDS or len(cue) > 2 * _LINE_COLUMNS:
        return False
    return max(map(cell_len, _lines(cue))) <= _LINE_COLUMNS


def _lines(cue: list[_Piece]) -> list[str]:
    """One line if it fits, or else two: cut at punctuation, or about equally long."""
    if len(cue) == 1 or cell_len(_text(cue)) <= _LINE_COLUMNS:
        return [_text(cue)]

    def merit(cut: int) -> tuple[bool, tuple[bool, ...], int]:
        columns = max(cell_len(_text(cue[:cut])), cell_len(_text(cue[cut:])))
        return columns <= _LINE_COLUMNS, _ends_at(cue, cut), -columns

    cut = max(range(1, len(cue)), key=merit)
    return [_text(cue[:cut]), _text(cue[cut:])]


def _text(pieces: list[_Piece]) -> str:
    return "".join(piece.text for piece in pieces).strip()


def _clock(seconds: float) -> str:
    whole_seconds, milliseconds = divmod(round(1000 * seconds), 1000)
    minutes, whole_seconds = divmod(whole_seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{whole_seconds:02},{milliseconds:03}"
