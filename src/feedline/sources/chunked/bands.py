"""Keeps an array's decoded bands, so that each is decoded once although many tasks take rows from it."""

from __future__ import annotations

import contextlib
import os
import threading

import numpy as np

from feedline.core.columns import Dense
from feedline.core.dtypes import Array
from feedline.core.errors import RowError
from feedline.core.limits import INFLATED_BYTES
from feedline.core.threads import this_thread
from feedline.sources.chunked.array import ChunkedArray, bytes_in

_READ_AT_ONCE = 16 << 20
_LEAST_SLOTS = 8  # A shuffle of parts reads four at a time, and tasks may straddle two bands.
_MOST_SLOTS = 1 << 16  # Where not all bands fit, so that choosing among the slots stays cheap.


def runs_of(numbers: Array) -> tuple[Array, Array]:
    """The first of each run of consecutive numbers, and how many it has."""
    opens = np.flatnonzero(np.append(True, np.diff(numbers) != 1))
    return numbers[opens], np.diff(np.append(opens, len(numbers)))


class Bands:
    """They lie in the slots of one array, so that one gather serves a shuffle however many bands it touches.

    Attributes:
        wasted: How many bands had to make way before a quarter of their rows were taken.
    """

    def __init__(self, array: ChunkedArray, budget: int) -> None:
        self._array, self._budget, self._rows = array, budget, array.band_rows
        self._count, self._band_bytes = -(-len(array) // self._rows), self._rows * array.row_bytes
        self._least = min(_LEAST_SLOTS, max(INFLATED_BYTES.value // self._band_bytes, 2))
        slots = max(min(budget // self._band_bytes, _MOST_SLOTS), self._least)
        self._all_fit = len(array) * array.row_bytes <= budget or self._count <= slots
        slots = self._count if self._all_fit else slots
        # Memory is only taken as slots are written.
        self._values = np.empty((min(slots * self._rows, len(array) + self._rows), *array.shape[1:]), array.dtype)
        self._slot_of = np.zeros(self._count, np.int64)  # Counted from 1, so that 0 is none.
        self._band_in, self._used_at, self._taken, self._bytes = np.zeros((4, slots), np.int64)
        self._is_loading, self._is_worth_keeping = np.zeros((2, self._count), bool)
        self._faults: dict[int, RowError] = {}
        self._changed, self._clock, self._process, self.wasted = threading.Condition(), 0, os.getpid(), 0

    @property
    def is_inherited(self) -> bool:
        """By a fork, which lacks the threads that were loading."""
        return self._process != os.getpid()

    def forget_faults(self) -> None:
        self._faults = {}

    def take(self, rows: Array) -> Array:
        """Whole bands in order are not kept, which would cost as much as decoding them; but in a second pass."""
        if len(rows) >= max(self._rows, 2) and not self._faults and (np.diff(rows) == 1).all():
            first, end = -(-int(rows[0]) // self._rows), (int(rows[-1]) + 1) // self._rows
            if first < end and not self._is_worth_keeping[first:end].any():
                self._is_worth_keeping[first:end] = self._all_fit
                with contextlib.suppress(RowError):  # The slots find the rows that it concerns.
                    return self._around(rows, first * self._rows, end * self._rows)
        return self._from_slots(rows)

    def _around(self, rows: Array, start: int, stop: int) -> Array:
        """Only the rows outside these share their bands with other tasks."""
        middle = self._array.read(start, stop)
        if len(middle) == len(rows):
            return middle
        ends, before = self._from_slots(rows[(rows < start) | (rows >= stop)]), start - rows[0]
        return np.concatenate([ends[:before], middle, ends[before:]], dtype=middle.dtype)

    def _from_slots(self, rows: Array) -> Array:
        bands, left, parts = rows // self._rows, np.arange(len(rows)), []
        while len(left):
            this_thread.check()
            with self._changed:
                self._check_sound(bands, left)
                slots = self._slot_of[bands[left]]
                if (is_kept := slots > 0).any():
                    parts.append((left[is_kept], self._gather(slots[is_kept] - 1, rows[left[is_kept]])))
                left = left[~is_kept]
                own = self._claim(bands[left])
                if len(left) and not len(own):
                    self._changed.wait(0.1)
            if len(own) and (loaded := self._load(own, rows[left])):
                parts.append((left[loaded[0]], loaded[1]))
                left = left[~loaded[0]]
        if len(parts) == 1:
            return parts[0][1]
        out = np.empty((len(rows), *self._values.shape[1:]), self._values.dtype)
        for places, values in parts:
            out[places] = values
        return out

    def _check_sound(self, bands: Array, left: Array) -> None:
        if (faults := self._faults) and (is_lost := np.isin(bands[left], list(faults))).any():
            fault = faults[int(bands[row := left[is_lost.argmax()]])]
            raise RowError(row, fault.fact, remedy=fault.remedy)

    def _gather(self, slots: Array, rows: Array) -> Array:
        self._clock += 1
        self._used_at[slots] = self._clock
        if self._all_fit:
            return _rows_of(self._values, rows)
        np.add.at(self._taken, slots, 1)
        return _rows_of(self._values, slots * self._rows + rows % self._rows)

    def _claim(self, bands: Array) -> Array:
        """Some of those that no other thread is loading."""
        room = self._count if self._all_fit else len(self._band_in) // 4  # Other tasks still need theirs.
        most = max(min(_READ_AT_ONCE // self._band_bytes, room), 1)
        own: Array = np.unique(bands[~self._is_loading[bands]])[:most]
        self._is_loading[own], self._is_worth_keeping[own] = True, self._all_fit
        return own

    def _load(self, bands: Array, rows: Array) -> tuple[Array, Array] | None:
        """Which of the rows lie in these bands, and their values. They are taken before the bands can make way."""
        try:
            sound, pieces = self._read(bands)
            if not len(sound):
                return None
            with self._changed:
                self._keep(sound, pieces)
                is_here = np.isin(rows // self._rows, sound)
                values = self._gather(self._slot_of[rows[is_here] // self._rows] - 1, rows[is_here])
                self._trim()
            return is_here, values
        finally:
            with self._changed:
                self._is_loading[bands] = False
                self._changed.notify_all()

    def _read(self, bands: Array) -> tuple[Array, list[Array]]:
        """Those that are not damaged, and the rows of each run of them. Neighbours share a call, which is costly."""
        firsts, counts = runs_of(bands)
        starts, stops = firsts * self._rows, np.minimum((firsts + counts) * self._rows, len(self._array))
        try:
            return bands, self._array.read_each(list(zip(starts.tolist(), stops.tolist(), strict=True)))
        except RowError as error:
            if not error.skippable:
                raise
            if len(bands) == 1:
                self._faults = self._faults | {int(bands[0]): error}
                return bands[:0], []
        (low, first), (high, second) = map(self._read, np.array_split(bands, 2))
        return np.append(low, high), first + second

    def _keep(self, bands: Array, pieces: list[Array]) -> None:
        slots, done = bands if self._all_fit else self._vacated(len(bands)), 0
        for piece in pieces:
            own = slots[done : done + -(-len(piece) // self._rows)]
            if own[-1] - own[0] == len(own) - 1:  # They are in order.
                self._values[own[0] * self._rows :][: len(piece)] = piece
            else:
                self._values[(own[:, None] * self._rows + np.arange(self._rows)).reshape(-1)[: len(piece)]] = piece
            self._bytes[own], done = bytes_in(piece) // len(own), done + len(own)
        self._slot_of[bands], self._band_in[slots], self._taken[slots] = slots + 1, bands, 0
        self._used_at[slots] = self._clock + 1

    def _vacated(self, count: int) -> Array:
        """A band whose rows were all taken goes first, so that a pass in order stays within a few slots."""
        ranks = np.where(self._taken >= self._rows, -1, self._used_at)
        slots: Array = np.sort(np.argpartition(ranks, count - 1)[:count])
        self._drop(slots[self._used_at[slots] > 0])
        return slots

    def _drop(self, slots: Array) -> None:
        self.wasted += int((4 * self._taken[slots] < self._rows).sum())
        self._slot_of[self._band_in[slots]] = self._used_at[slots] = self._taken[slots] = self._bytes[slots] = 0

    def _trim(self) -> None:
        """The size of strings and of arrays that vary is only known once they are read."""
        if self._values.dtype.hasobject and self._bytes.sum() > self._budget:
            newest = np.argsort(-self._used_at)[: np.count_nonzero(self._used_at)]
            excess = newest[max(self._least, np.searchsorted(self._bytes[newest].cumsum(), 0.9 * self._budget)) :]
            self._drop(excess)
            for slot in excess.tolist():
                self._values[slot * self._rows :][: self._rows] = np.zeros((), self._values.dtype)


def _rows_of(values: Array, rows: Array) -> Array:
    return values[rows] if values.dtype.hasobject else Dense(values).take(rows).array
