"""A SentencePiece model, taken apart and put together again, without the protobuf library.

The model is a list of numbered fields. Each piece is a field 1, which holds its text (1), its
score (2) and its type (3). The other fields say how the model was trained and how it cuts text.

SentencePiece has a module for this, but it fails with all but the newest protobuf, and the
package does not ask for that version.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rnnlm_cli.text.tokenizers.tokenizer import WORD_START

_NUMBER, _EIGHT_BYTES, _SIZED, _FOUR_BYTES = 0, 1, 2, 5  # the kinds of field
_PIECE, _NORMAL_TYPE = 1, 1
_USERS_AND_UNUSED_TYPES = {4, 5}
_FALSE, _TRUE = b"\0", b"\1"
# SentencePiece records the paths that it was trained with, and may keep some of the text. These
# are such fields: in the trainer's settings, in both normalisers, and in the self-test.
_PRIVATE = {2: (1, 2, 54), 3: (6,), 5: (6,)}
_SELF_TEST = 4


class SubwordModel(NamedTuple):
    pieces: list[bytes]
    scores: list[bytes]  # each a float32
    types: list[int]
    settings: bytes  # all other fields


def taken_apart(model: bytes) -> SubwordModel:
    """What it says of its origin is left out."""
    pieces, scores, types = [], [], []
    settings = b""
    for number, content, whole in _fields(model):
        if number == _PIECE:
            parts = {part: value for part, value, _ in _fields(content)}
            pieces.append(parts[1])
            scores.append(parts.get(2, bytes(4)))
            types.append(parts[3][0] if 3 in parts else _NORMAL_TYPE)
        elif number in _PRIVATE:
            kept = [field for part, _, field in _fields(content) if part not in _PRIVATE[number]]
            settings += _sized(number, b"".join(kept))
        elif number != _SELF_TEST:
            settings += whole
    return SubwordModel(pieces, scores, types, settings)


def put_together(model: SubwordModel) -> bytes:
    fields = []
    score_tag = bytes([2 << 3 | _FOUR_BYTES])
    for piece, score, type_ in zip(model.pieces, model.scores, model.types, strict=True):
        content = _sized(1, piece) + score_tag + score
        if type_ != _NORMAL_TYPE:
            content += bytes([3 << 3 | _NUMBER, type_])
        fields.append(_sized(_PIECE, content))
    return b"".join(fields) + model.settings


def cuts_as_ours(model: bytes) -> bool:
    """Whether it is plain bpe that changes no text, falls back on bytes, and keeps words apart."""
    parts = taken_apart(model)
    settings = _by_number(parts.settings)
    training, normalising = _by_number(settings.get(2, b"")), _by_number(settings.get(3, b""))
    return (
        training.get(3) == b"\2"  # the algorithm is bpe
        and training.get(35) == _TRUE  # byte_fallback
        and training.get(24) != _TRUE  # treat_whitespace_as_suffix
        and not normalising.get(2)  # rules that rewrite characters
        and normalising.get(4) == _FALSE  # remove_extra_whitespaces
        and normalising.get(5) != _FALSE  # escape_whitespaces
        and _USERS_AND_UNUSED_TYPES.isdisjoint(parts.types)
        and not any(WORD_START in piece.decode().lstrip(WORD_START) for piece in parts.pieces)
    )


def _by_number(message: bytes) -> dict[int, bytes]:
    return {number: content for number, content, _ in _fields(message)}


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, its content, and all of its bytes."""
    end = 0
    while end < len(message):
        start = end
        tag, content_start = _read_number(message, start)
        number, kind = divmod(tag, 8)
        if kind == _NUMBER:
            _, end = _read_number(message, content_start)
        elif kind == _SIZED:
            size, content_start = _read_number(message, content_start)
            end = content_start + size
        else:
            end = content_start + (8 if kind == _EIGHT_BYTES else 4)
        yield number, message[content_start:end], message[start:end]


def _read_number(message: bytes, place: int) -> tuple[int, int]:
    """A number has 7 bits in each byte, and the 8th says that more follow. Also gives its end."""
    number = shift = 0
    while True:
        byte = message[place]
        number |= (byte & 127) << shift
        place += 1
        shift += 7
        if byte < 128:
            return number, place


def _sized(number: int, content: bytes) -> bytes:
    start = [number << 3 | _SIZED]
    size = len(content)
    while size >= 128:
        start.append(size & 127 | 128)
        size >>= 7
    return bytes([*start, size]) + content
