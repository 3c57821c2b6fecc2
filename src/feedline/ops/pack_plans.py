"""Which pieces of which records go into each packed row. It sees only their lengths."""

from __future__ import annotations

import bisect
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.core import _native
from feedline.core.columns import locate, offsets_of
from feedline.core.dtypes import Array
from feedline.engine.streams import runs

Lengths = Callable[[Array], Array]  # From the records' positions.

_BLOCK = 1 << 17  # Records at a time, so that planning holds little beside its result.


class Pieces(NamedTuple):
    """Row `i` has those from `bounds[i]` to `bounds[i + 1]`. Each is `sizes` long, from `starts` on in its record."""

    records: Array
    starts: Array
    sizes: Array
    bounds: Array

    def first(self, rows: int) -> Pieces:
        stop = self.bounds[rows]
        return Pieces(self.records[:stop], self.starts[:stop], self.sizes[:stop], self.bounds[: rows + 1])


def blocks(count: int, size: int = _BLOCK) -> Iterator[Array]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


class BestFit:
    """Rows of whole records, planned from how many have each length: longest first, each where it leaves least room.

    Rows with the same lengths share one pattern, so its size and time follow the row's length, not the records.

    Attributes:
        counts: Of the records with each length. Those without any take no place.
    """

    def __init__(self, counts: Array, length: int) -> None:
        self.counts, self.length = counts, length
        patterns = list(_patterns(counts, length))
        entries = [(size, times, rows) for rows, pattern in patterns for size, times in pattern]
        sizes, times, rows = np.array(entries, np.int64).reshape(-1, 3).T
        self._first_rows = offsets_of(np.array([rows for rows, _ in patterns], np.int64))
        self._first_entries = offsets_of(np.array([len(pattern) for _, pattern in patterns], np.int64))
        # Sorted by length, the records are dealt to the entries in turn.
        order, first_ranks = np.argsort(sizes, kind="stable"), np.empty_like(rows)
        first_ranks[order] = offsets_of((rows * times)[order])[:-1] + counts[:1].sum()
        self._entries = np.column_stack([sizes, times, first_ranks])  # As Entry in native/python/bind_lookups.cpp.

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def pieces(self, rows: Array, by_length: Array) -> Pieces:
        """`by_length` has the records' positions, sorted by length. Within a row they keep their order."""
        ranks, sizes, bounds = _native.ranks_in_rows(
            self._first_entries, self._entries, *locate(self._first_rows, rows)
        )
        records, sizes = _native.sorted_within(by_length[ranks], sizes, bounds)
        return Pieces(records, np.zeros(len(records), np.int64), sizes, bounds)


def _patterns(counts: Array, length: int) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """How many rows have each, and how many records of which length it holds."""
    rooms: list[int] = []  # Sorted. Beside each, the rows with that much room, and their pattern as a linked list.
    open_rows: list[tuple[int, Any]] = []

    def put(room: int, rows: int, pattern: Any) -> None:
        rooms.insert(at := bisect.bisect_left(rooms, room), room)
        open_rows.insert(at, (rows, pattern))

    for size in (np.flatnonzero(counts[1:])[::-1] + 1).tolist():
        left = int(counts[size])
        while left:
            is_new = (at := bisect.bisect_left(rooms, size)) == len(rooms)
            room, (rows, pattern) = (length, (left, None)) if is_new else (rooms.pop(at), open_rows.pop(at))
            times = min(room // size, left)  # A row that has taken one is the best fit for the next, too.
            filled = min(rows, left // times)
            if filled < rows and not is_new:
                put(room, rows - filled, pattern)
            put(room - size * times, filled, (size, times, pattern))
            left -= filled * times
    for rows, pattern in open_rows:
        entries = []
        while pattern:
            size, times, pattern = pattern
            entries.append((size, times))
        yield rows, entries


class Filled:
    """A `BestFit` with the records of one epoch. Its rows are shuffled if those are, and else follow them."""

    def __init__(self, fit: BestFit, lengths: Lengths, is_shuffled: bool) -> None:
        self._fit, self._by_length = fit, _sorted_by_length(fit.counts, lengths)
        # The order is all that tells one shuffle, or one epoch, from another.
        self._seed = zlib.crc32(self._by_length[:_BLOCK].astype("<u8").tobytes())
        self._order = None if is_shuffled else self._by_first_record()

    def _by_first_record(self) -> Array:
        firsts = np.empty(len(self._fit), self._by_length.dtype)
        for rows in blocks(len(firsts), max(8 * _BLOCK // self._fit.length, 1)):
            pieces = self._fit.pieces(rows, self._by_length)
            firsts[rows] = pieces.records[pieces.bounds[:-1]]
        return np.argsort(firsts)

    def pieces(self, rows: Array) -> Pieces:
        if self._order is not None:
            return self._fit.pieces(self._order[rows], self._by_length)
        rows = _native.permute(rows, np.zeros(len(rows), np.uint64), len(self._fit), self._seed)
        return self._fit.pieces(rows, self._by_length)


def _sorted_by_length(counts: Array, lengths: Lengths) -> Array:
    """The positions, by a counting sort. NumPy's sort of them all would take four times the memory."""
    cursors = offsets_of(counts)
    positions = np.empty(cursors[-1], np.min_scalar_type(cursors[-1]))
    for block in blocks(len(positions)):
        own = lengths(block).astype(np.min_scalar_type(len(counts)))
        order, own_counts = np.argsort(own, kind="stable"), np.bincount(own, minlength=len(counts))
        shifts = cursors - offsets_of(own_counts)
        positions[shifts[own[order]] + np.arange(len(own))] = block[order]
        cursors[:-1] += own_counts
    return positions


class Cut:
    """Rows that are cut from all the records laid end to end, after the first `skip` places.

    It keeps where every `every`th record begins, and works out the others for the rows that are asked for.
    """

    def __init__(self, lengths: Lengths, count: int, length: int, every: int, skip: int = 0) -> None:
        self._lengths, self._count, self._length, self._every = lengths, count, length, every
        sums = [np.add.reduceat(lengths(own), np.arange(0, len(own), every), dtype=np.int64) for own in blocks(count)]
        self._marks = offsets_of(np.concatenate([np.empty(0, np.int64), *sums])) - skip
        self.total = int(self._marks[-1])

    def pieces(self, rows: Array) -> Pieces:
        begins = rows * self._length
        marks = np.searchsorted(self._marks, begins, "right") - 1
        firsts = marks * self._every
        counts = np.minimum(np.searchsorted(self._marks, begins + self._length) * self._every, self._count) - firsts
        records = runs(firsts, counts)
        sizes, bounds = self._lengths(records).astype(np.int64), offsets_of(counts)
        ends = offsets_of(sizes)
        places = ends[:-1] + np.repeat(self._marks[marks] - begins - ends[bounds[:-1]], counts)  # In their rows.
        starts, stops = np.maximum(-places, 0), np.minimum(sizes, self._length - places)
        is_inside = stops > starts
        return Pieces(records[is_inside], starts[is_inside], (stops - starts)[is_inside], offsets_of(is_inside)[bounds])
