"""Work on long columns a slice at a time, so that what it needs on the way does not grow with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.lazy import pa
from feedline.formats.tables.arrow import arrow_strings

SLICE_ROWS = 1 << 16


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


class GrowingCells:
    """Joins Arrow's strings as they come. A bytearray grows in place, where concatenating would hold them twice."""

    def __init__(self) -> None:
        self._data, self._offsets = bytearray(), bytearray(8)

    def add(self, cells: Any) -> None:
        if len(cells):
            data, starts, ends = arrow_strings(cells, False).spans
            self._offsets += (ends + (len(self._data) - starts[0])).data
            self._data += data[starts[0] : ends[-1]].data

    def finished(self) -> Any:
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._data)]
        return pa.Array.from_buffers(pa.large_string(), len(self._offsets) // 8 - 1, buffers)


def joined_cells(parts: Iterable[Any]) -> Any:
    whole = GrowingCells()
    for part in parts:
        whole.add(part)
    return whole.finished()


def changed_cells(cells: Any, change: Callable[[Any], Any]) -> Any:
    """The cells themselves, if it changes none of them."""
    if len(cells) <= SLICE_ROWS:
        return change(cells)
    if all(change(cells[rows]).equals(cells[rows]) for rows in slices(len(cells))):
        return cells
    return joined_cells(change(cells[rows]) for rows in slices(len(cells)))
