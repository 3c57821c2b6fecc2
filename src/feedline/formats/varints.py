"""Protobuf's packed integers, an array at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from feedline.core.dtypes import Array

_LONGEST = 10
_BLOCK = 1 << 16  # The work takes some 40 bytes for each one, so it is done in blocks.


def count(packed: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(packed, np.uint8) < 0x80))


def unpack(packed: bytes) -> Iterator[Array]:
    """Blocks of uint64. Raises ValueError if a number is cut short, or has more than 64 bits."""
    rest = np.frombuffer(packed, np.uint8)
    while len(rest):
        ends = np.flatnonzero(rest[:_BLOCK] < 0x80)
        sizes = np.diff(ends, prepend=-1)
        if not len(ends) or sizes.max() > _LONGEST or (rest[ends[sizes == _LONGEST]] > 1).any():
            raise ValueError
        numbers = rest[ends].astype(np.uint64)
        for back in range(1, sizes.max()):
            longer = np.flatnonzero(sizes > back)
            numbers[longer] = numbers[longer] << 7 | rest[ends[longer] - back] & 0x7F
        yield numbers
        rest = rest[ends[-1] + 1 :]


def pack(numbers: Array) -> bytes:
    """Of a flat array. Negative numbers take ten bytes, whatever their dtype."""
    return b"".join(_packed(numbers[at : at + _BLOCK].astype(np.uint64)) for at in range(0, len(numbers), _BLOCK))


def _packed(numbers: Array) -> bytes:
    shifted = numbers[:, None] >> np.arange(0, int(numbers.max()).bit_length() or 1, 7, dtype=np.uint64)
    is_used = shifted != 0
    is_used[:, 0] = True
    return bytes((shifted.astype(np.uint8) & 0x7F | (shifted >= 0x80).view(np.uint8) << 7)[is_used].data)
