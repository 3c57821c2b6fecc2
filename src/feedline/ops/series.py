"""Reads stretches of a column's first axis by position, for window. All three ways give the same values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from feedline.core.chunk import Chunk, blanks, holes_in
from feedline.core.columns import Column, Jagged, Scattered, as_jagged, concatenate
from feedline.core.dtypes import Array
from feedline.core.errors import warn
from feedline.core.schema import ColumnType
from feedline.engine.op import Op
from feedline.engine.optimize import all_origins, memoized, optimize, read_at
from feedline.engine.run import Run
from feedline.engine.streams import each_epoch, numbered
from feedline.formats.cache_file import LARGE_ROW
from feedline.ops.group import Group
from feedline.ops.lengths import Trace, lengths_in
from feedline.ops.stand_ins import Copy

HELD_BYTES = 2 << 30  # Of one column.


class Stretches(NamedTuple):
    """Each is `size` rows from one of `starts` on, in the record at that position and epoch."""

    positions: Array
    epochs: Array
    starts: Array
    size: int


def stretches_of(chunk: Chunk, name: str, spec: ColumnType, rows: Array, starts: Array, size: int) -> Jagged:
    """From these rows of the chunk. A hole gives blank values."""
    column = chunk.columns[name]
    if (is_hole := holes_in(chunk)[rows]).any():
        blank = blanks({name: ColumnType(spec.dtype, (size, *(each or 0 for each in spec.shape[1:])))})[name]
        column = concatenate([column, blank])
        rows, starts = np.where(is_hole, len(chunk), rows), np.where(is_hole, 0, starts)
    return as_jagged(column).stretches(rows, starts, size)


def unheld_reader(plan: Op, name: str, run: Run) -> Callable[[Stretches], Chunk]:
    """The result gives a row for each stretch, as far as the first failure."""
    trace = Trace.of(plan, name)
    return _by_rows(plan, name, trace, run) if _is_as_grouped(name, trace) else _by_records(plan, name, run)


def _is_as_grouped(name: str, trace: Trace) -> bool:
    for op in trace.passed:
        if name in op.writes and not isinstance(op.call.function, Copy):
            return False
        name = op.lengths_from(name)
    return trace.group is not None


def _by_rows(plan: Op, name: str, trace: Trace, run: Run) -> Callable[[Stretches], Chunk]:
    """The steps before group run for the rows of each stretch, and for no others."""
    group = cast(Group, trace.group)
    rewrite, below = trace.rewrite(), group.stretch_reader(run, {trace.column})

    def read(wanted: Stretches) -> Chunk:
        groups, epochs = rewrite(wanted.positions, wanted.epochs)
        chunk = below(group.bounds[groups] + wanted.starts, np.full(len(groups), wanted.size), epochs)
        if not len(chunk):
            return chunk
        rows = np.arange(len(chunk))
        column = stretches_of(chunk, trace.column, plan.schema[name], rows, np.zeros_like(rows), wanted.size)
        return replace(chunk, columns={name: column})

    return read


def _by_records(plan: Op, name: str, run: Run) -> Callable[[Stretches], Chunk]:
    below, count = optimize(plan, {name}).reader(run), plan.length()

    def read(wanted: Stretches) -> Chunk:
        rows, firsts = numbered(numbered(wanted.epochs)[0] * count + wanted.positions)
        records = below(wanted.positions[firsts], wanted.epochs[firsts])
        if not len(records):
            return records
        rows = rows if len(records) == len(firsts) else rows[: firsts[len(records)]]
        column = stretches_of(records, name, plan.schema[name], rows, wanted.starts[: len(rows)], wanted.size)
        return Chunk({name: column}, records.origins[rows], records.error, records.peak)

    return read


class Held(NamedTuple):
    """A column of all records, in the order of their keys. Behind a cache, it is just where they lie."""

    keys: Array
    column: Jagged

    def stretches(self, op: Op, wanted: Stretches) -> Jagged:
        rows = np.empty_like(wanted.positions)
        for epoch, own in each_epoch(wanted.epochs, op.shuffled):
            rows[own] = np.searchsorted(self.keys, _keys(op, epoch)[wanted.positions[own]])
        return self.column.stretches(rows, wanted.starts, wanted.size)


@memoized
def _keys(op: Op, epoch: int) -> Array:
    return all_origins(op.child, epoch).keys


@memoized
def _all_held(op: Op, _: int) -> dict[str, Held | None]:
    return {}


def held(op: Op, name: str) -> Held | None:
    """A column of the operation's child, computed once. None if it may vary, is too large, or has a bad record."""
    if name not in (known := _all_held(op, 0)):
        known[name] = _hold(op.original, name)
    return known[name]


def _hold(op: Op, name: str) -> Held | None:
    if not _is_cheap_and_steady(op.child, name):
        return None
    keys, positions = np.unique(_keys(op, 0), return_index=True)
    if not _fits(op, name, positions):
        return None
    (chunk,) = read_at(op.child, {name}, positions, at_once=len(positions))
    return None if chunk.error or holes_in(chunk).any() else Held(keys, as_jagged(chunk.columns[name]))


def _is_cheap_and_steady(plan: Op, name: str) -> bool:
    for op in optimize(plan, {name}, improve=False).walk():
        if op.source and (op.source.takes_epoch or not op.source.in_memory):
            return False
        if op.call and op.writes and (op.call.seed is not None or op.call.opens_files):
            return False
    return True


def _fits(op: Op, name: str, positions: Array) -> bool:
    """One row tells the size of all."""
    lengths, trace = lengths_in(op, name, 0)(positions), Trace.of(op.child, name)
    first, zero = positions[lengths.argmax()][None], np.zeros(1, np.int64)
    is_as_grouped = _is_as_grouped(name, trace)
    with Run() as run:
        if is_as_grouped:
            sample = _by_rows(op.child, name, trace, run)(Stretches(first, zero.view(np.uint64), zero, 1))
        else:
            sample = optimize(op.child, {name}).reader(run)(first, zero.view(np.uint64))
    if not len(sample) or (isinstance(column := sample.columns[name], Scattered) and not is_as_grouped):
        return bool(len(sample))
    size = _row_bytes(column) * int(lengths.sum())
    if size > HELD_BYTES and not is_as_grouped and column.nbytes >= LARGE_ROW:
        warn(
            f"{name!r} has {size / 2**30:.1f} GiB, too much for {op.label} to keep in memory, so each window reads its "
            "whole record. To shuffle quickly, put cache(dir) right before window."
        )
    return size <= HELD_BYTES


def _row_bytes(column: Column) -> int:
    flat = as_jagged(column)
    return flat.values.nbytes // max(int(flat.shapes[0, 0]), 1)
