"""Lets a bad record keep its position, as a hole: a row of blank values whose origin carries the fault.

So order, zips and shards are the same with and without bad records, until `skip_errors` takes the holes out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from feedline.core.chunk import Chunk, Origins, join_chunks
from feedline.core.columns import Column, Listed
from feedline.core.dtypes import Array, object_array
from feedline.core.errors import DataError
from feedline.core.schema import ColumnType, default_of, with_default
from feedline.core.values import collect

Types = Mapping[str, ColumnType | None]  # None stands for a column of Python objects.


def blanks(types: Types, count: int = 1) -> dict[str, Column]:
    rows = np.zeros(count, np.int64)
    return {name: Listed([None] * count) if kind is None else _blank(kind).take(rows) for name, kind in types.items()}


@functools.lru_cache(maxsize=256)
def _blank(kind: ColumnType) -> Column:
    return collect([np.array(default_of(with_default(kind)))], kind, True)


def hole(fault: DataError, types: Types, place: Callable[[int, int], str]) -> Chunk:
    zero = np.zeros(1, np.int64)
    return Chunk(blanks(types), Origins(place, zero, zero, zero.view(np.uint64), zero, object_array([fault])))


def holes_in(chunk: Chunk) -> Array:
    faults = chunk.origins.faults
    return np.zeros(len(chunk), bool) if faults is None else faults.astype(bool)


def past_faults(run: Callable[[int, int], Chunk], count: int, hole_at: Callable[[int, DataError], Chunk]) -> Chunk:
    """`run(start, stop)` gives a row for each of those, as far as the first fault. This goes on after each."""
    parts, start, size = [], 0, count
    while start < count:
        part = run(start, min(start + size, count))
        start += len(part)
        size = max(2 * len(part), 8)  # Where faults are dense, long runs would be read again and again.
        if isinstance(part.error, DataError) and part.error._skippable:
            parts += [part.with_error(None), hole_at(start, part.error)]
            start += 1
        else:
            parts.append(part)
            start = count if part.error else start
    return join_chunks(parts)


def leaving_holes(stage: Callable[[Chunk], Chunk], outputs: Types) -> Callable[[Chunk], Chunk]:
    """For a stage that adds the outputs to each row: it passes holes by, and makes one of each row that fails."""

    def run(chunk: Chunk) -> Chunk:
        is_hole = holes_in(chunk)
        good = chunk.take(np.flatnonzero(~is_hole)) if is_hole.any() else chunk

        def hole_at(row: int, fault: DataError) -> Chunk:
            alone = good.slice(row, row + 1)
            return Chunk(alone.columns | blanks(outputs), replace(alone.origins, faults=object_array([fault])))

        done = (
            past_faults(lambda start, stop: stage(good.slice(start, stop)), len(good), hole_at) if len(good) else good
        )
        if done.error and len(done) < len(good):
            is_hole = is_hole[: np.flatnonzero(~is_hole)[len(done)]]
        error = done.error or chunk.error
        if is_hole.any():
            old = chunk.take(np.flatnonzero(is_hole)).with_error(None)
            both = join_chunks([done.with_error(None), old.with_columns(old.columns | blanks(outputs, len(old)))])
            done = both.take(np.argsort(np.argsort(is_hole, kind="stable")))
        return done.with_error(error)

    return run
