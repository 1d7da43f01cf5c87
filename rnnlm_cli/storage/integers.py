"""Lists of whole numbers in few bytes, through deflate, which browsers can undo too.

Deflate gives each byte a code whose length suits how common it is, but never under one bit. So
small numbers share a byte. docs/model-file.md gives the format.
"""

import io
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]

_BITS = (2, 4, 8, 16, 32, 64)
_MOST_TOO_LARGE = 1 / 8  # of a list
_OWN_CODE_BYTES = 500  # a longer run of bytes is worth a deflate block with its own codes
_PIECE_BYTES = 16_384
_MOST_BYTES_EACH = 16  # that a number takes before deflate, with its share of the above


def _split_bytes(bits: int) -> NDArray[Any]:
    """For each byte, its numbers in a byte each, as one wider integer. That is quick to look up."""
    numbers = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return numbers.astype(np.uint8).view(f"u{8 // bits}")[:, 0]


_SPLIT_BYTES = {bits: _split_bytes(bits) for bits in (2, 4)}


class IntegerWriter:
    def __init__(self) -> None:
        # Z_RLE looks only for runs of one byte. Rounded weights have no other repeats.
        self._deflate = zlib.compressobj(strategy=zlib.Z_RLE)
        self._written: list[bytes] = []

    def write(self, numbers: Integers) -> None:
        """None of them may be negative."""
        if not numbers.size:
            return
        numbers = numbers.ravel()
        for bits in _BITS:
            top = min(2**bits - 1, np.iinfo(numbers.dtype).max)
            too_large = numbers >= top
            if bits == 8 * numbers.itemsize or too_large.mean() <= _MOST_TOO_LARGE:
                break
        self._add(np.array([bits], np.uint8))
        clipped = np.minimum(numbers, top)
        if bits < 8:
            self._add(_joined(clipped.astype(np.uint8), bits))
        else:
            for plane in clipped.astype(f"<u{bits // 8}")[:, None].view(np.uint8).T:
                self._add(plane)
        if top == 2**bits - 1:
            self.write(numbers[too_large] - top)

    def write_signed(self, numbers: Integers) -> None:
        """0, −1, 1, −2, 2... are written as 0, 1, 2, 3, 4..."""
        sign = numbers >> (8 * numbers.itemsize - 1)  # 0 or −1
        self.write(((numbers << 1) ^ sign).view(f"u{numbers.itemsize}"))

    def _add(self, data: NDArray[np.uint8]) -> None:
        self._written.append(self._deflate.compress(data.tobytes()))
        if len(data) >= _OWN_CODE_BYTES:
            self._written.append(self._deflate.flush(zlib.Z_BLOCK))

    def finish(self) -> bytes:
        return b"".join([*self._written, self._deflate.flush()])


def _joined(numbers: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    per_byte = 8 // bits
    padded = np.append(numbers, np.zeros(-len(numbers) % per_byte, np.uint8))
    joined = padded[::per_byte].copy()
    for place in range(1, per_byte):
        joined |= padded[place::per_byte] << (place * bits)
    return joined


class IntegerReader:
    """Its methods raise ValueError or zlib.error if the data is not what a writer made."""

    def __init__(self, data: bytes, most_numbers: int) -> None:
        self._deflated = io.BytesIO(data)
        self._inflate = zlib.decompressobj()
        self._ready = bytearray()
        self._allowed_bytes = _MOST_BYTES_EACH * most_numbers

    def read(self, count: int, dtype: type[np.integer[Any]] = np.int64) -> Integers:
        if not count:
            return np.zeros(0, dtype)
        bits = int(self._take(1)[0])
        if bits not in _BITS:
            raise ValueError("unknown number of bits")
        if bits < 8:
            data = self._take(-(-count * bits // 8))
            numbers = _SPLIT_BYTES[bits].take(data).view(np.uint8)[:count]
        else:
            planes = self._take(count * bits // 8).reshape(-1, count)
            numbers = planes.T.copy().view(f"<u{bits // 8}")[:, 0]
        too_large = np.flatnonzero(numbers == 2**bits - 1)
        numbers = numbers.astype(dtype, copy=False)
        numbers[too_large] += self.read(len(too_large), dtype)
        return numbers

    def read_signed(self, count: int, dtype: type[np.signedinteger[Any]]) -> Integers:
        numbers = self.read(count, np.dtype(f"u{np.dtype(dtype).itemsize}").type)
        signs = (numbers & 1).view(dtype)
        return np.bitwise_xor((numbers >> 1).view(dtype), -signs)

    def _take(self, size: int) -> NDArray[np.uint8]:
        """A piece is inflated only when it is needed, which saves memory and time."""
        while len(self._ready) < size:
            piece = self._deflated.read(_PIECE_BYTES)
            if not piece:
                raise ValueError("too few bytes")
            more = self._inflate.decompress(piece)
            self._allowed_bytes -= len(more)
            if self._allowed_bytes < 0:
                raise ValueError("too long")
            self._ready += more
        taken = self._ready[:size]
        del self._ready[:size]
        return np.frombuffer(taken, np.uint8)
