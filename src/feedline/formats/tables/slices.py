"""Work on long columns a slice at a time, so that what it needs on the way does not grow with them."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.lazy import pa
from feedline.formats.tables.arrow import arrow_strings

SLICE_ROWS = 1 << 16
_MAPPED_BYTES = 256 << 10


def slices(count: int) -> Iterator[slice]:
    """At least one, so that an empty column has results too."""
    return (slice(start, min(start + SLICE_ROWS, count)) for start in range(0, count or 1, SLICE_ROWS))


def by_slices(work: Callable[[slice], tuple[Array, ...]], count: int) -> tuple[Array, ...]:
    """For work that gives arrays with an item for each row."""
    wholes: tuple[Array, ...] = ()
    for rows in slices(count):
        parts = work(rows)
        wholes = wholes or tuple(np.empty(count, part.dtype) for part in parts)
        for whole, part in zip(wholes, parts, strict=True):
            whole[rows] = part
    return wholes


def _block(size: int) -> Array:
    """A large one goes back to the system as soon as it is freed, which malloc does not promise."""
    if size < _MAPPED_BYTES:
        return np.empty(size, np.uint8)
    return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)


class _GrowingBytes:
    def __init__(self) -> None:
        self.size, self._blocks, self._room = 0, list[Array](), _block(0)

    def add(self, data: Array) -> None:
        while len(data):
            if not len(self._room):
                self._blocks.append(_block(max(len(data), self.size // 8)))
                self._room = self._blocks[-1]
            count = min(len(data), len(self._room))
            self._room[:count] = data[:count]
            self._room, data, self.size = self._room[count:], data[count:], self.size + count

    def finished(self) -> Array:
        """Each block is freed once it is copied."""
        rest = whole = _block(self.size)
        while self._blocks:
            block = self._blocks.pop(0)[: len(rest)]
            rest[: len(block)] = block
            rest = rest[len(block) :]
        self._room = rest
        return whole


class GrowingCells:
    """Joins Arrow's strings as they come, where concatenating would hold them twice."""

    def __init__(self) -> None:
        self._data, self._offsets = _GrowingBytes(), _GrowingBytes()
        self._offsets.add(np.zeros(8, np.uint8))

    def add(self, cells: Any) -> None:
        if len(cells):
            data, starts, ends = arrow_strings(cells, False).spans
            self._offsets.add((ends + (self._data.size - starts[0])).view(np.uint8))
            self._data.add(data[starts[0] : ends[-1]])

    def finished(self) -> Any:
        buffers = [None, pa.py_buffer(self._offsets.finished()), pa.py_buffer(self._data.finished())]
        return pa.Array.from_buffers(pa.large_string(), self._offsets.size // 8 - 1, buffers)


def changed_cells(cells: Any, change: Callable[[Any], Any]) -> Any:
    """The cells themselves, if it changes none of them."""
    if len(cells) <= SLICE_ROWS:
        return change(cells)
    if all(change(cells[rows]).equals(cells[rows]) for rows in slices(len(cells))):
        return cells
    whole = GrowingCells()
    for rows in slices(len(cells)):
        whole.add(change(cells[rows]))
    return whole.finished()
