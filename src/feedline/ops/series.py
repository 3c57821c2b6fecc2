"""Reads stretches of a column's first axis by position, for window.

It holds the column if it can. Otherwise it reads the stretch's own rows of a group, or else the whole record.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from feedline.core.chunk import Chunk, blanks, holes_in, join_chunks
from feedline.core.columns import Column, Jagged, Scattered, as_jagged, concatenate
from feedline.core.dtypes import Array
from feedline.core.errors import warn
from feedline.core.schema import ColumnType
from feedline.engine.apply import map_stage
from feedline.engine.op import Op
from feedline.engine.optimize import all_origins, in_blocks, memoized, optimize
from feedline.engine.run import Run
from feedline.engine.sizing import Stage
from feedline.engine.streams import by_epoch, numbered
from feedline.formats.cache_file import LARGE_ROW
from feedline.ops.lengths import Trace, for_any_length, lengths_in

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
    return _by_rows(plan, name, run) or _by_records(plan, name, run)


def _by_rows(plan: Op, name: str, run: Run) -> Callable[[Stretches], Chunk] | None:
    """For a column that is made of a group's. The steps run for the rows of each stretch, and for no others."""
    trace, needed, stages = Trace.of(plan, name), {name}, list[Stage]()
    for op in trace.passed:
        if written := needed & op.writes:
            if not (call := for_any_length(op.call_for(written))):
                return None
            stages.insert(0, map_stage(call, needed, run))
            needed = {*needed - written, *call.inputs}
        if not needed <= op.child.series:
            return None
    if not (group := trace.group):
        return None
    rewrite, below = trace.rewrite(), group.stretch_reader(run, needed)

    def read(wanted: Stretches) -> Chunk:
        groups, epochs = rewrite(wanted.positions, wanted.epochs)
        chunk = below(group.bounds[groups] + wanted.starts, np.full(len(groups), wanted.size), epochs)
        if not len(chunk := functools.reduce(lambda done, stage: stage(done), stages, chunk)):
            return chunk
        rows = np.arange(len(chunk))
        return replace(chunk, columns={name: stretches_of(chunk, name, plan.schema[name], rows, rows * 0, wanted.size)})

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


def held_stretches(op: Op, column: Jagged, wanted: Stretches) -> Jagged:
    """From what `held` gave."""
    (rows,) = by_epoch(lambda epoch, own: [_records(op, epoch)[own]], wanted.positions, wanted.epochs, op.shuffled)
    return column.stretches(rows, wanted.starts, wanted.size)


@memoized
def _records(op: Op, epoch: int) -> Array:
    """For each of the child's positions, a number that its record has in every epoch: the rank of its key."""
    return np.unique(all_origins(op.child, epoch).keys, return_inverse=True)[1]


@memoized
def _all_held(op: Op, _: int) -> dict[str, Jagged | None]:
    return {}


def held(op: Op, name: str) -> Jagged | None:
    """A column of the operation's child, computed once. Behind a cache, it is just where the records lie.

    None if it may vary, is too large, or has a bad record.
    """
    if name not in (known := _all_held(op, 0)):
        known[name] = _hold(op.original, name)
    return known[name]


def _hold(op: Op, name: str) -> Jagged | None:
    if not _is_cheap_and_steady(op.child, name):
        return None
    positions = np.unique(_records(op, 0), return_index=True)[1]
    epochs, lengths = np.zeros(len(positions), np.uint64), lengths_in(op, name, 0)(positions)
    with Run() as run:
        read, longest = optimize(op.child, {name}).reader(run), positions[lengths.argmax()][None]
        by_rows = _by_rows(op.child, name, run)
        sample = by_rows(Stretches(longest, epochs[:1], longest * 0, 1)) if by_rows else read(longest, epochs[:1])
        if not len(sample):
            return None
        if Trace.of(op.child, name).origin.cached and isinstance(sample.columns[name], Scattered):
            whole = read(positions, epochs)  # It copies nothing.
        elif _fits(op, name, sample.columns[name], int(lengths.sum()), is_quick_anyway=by_rows is not None):
            whole = join_chunks([block.only({name}) for block in in_blocks(read, positions, epochs)])
        else:
            return None
    return None if whole.error or holes_in(whole).any() else as_jagged(whole.columns[name])


def _is_cheap_and_steady(plan: Op, name: str) -> bool:
    for op in optimize(plan, {name}, improve=False).walk():
        if op.source and (op.source.takes_epoch or not op.source.in_memory):
            return False
        if op.call and op.writes and (op.call.seed is not None or op.call.opens_files):
            return False
    return True


def _fits(op: Op, name: str, sample: Column, rows: int, is_quick_anyway: bool) -> bool:
    flat = as_jagged(sample)
    size = flat.values.nbytes // max(int(flat.shapes[0, 0]), 1) * rows
    if size > HELD_BYTES and not is_quick_anyway and flat.values.nbytes >= LARGE_ROW:
        warn(
            f"{name!r} has {size / 2**30:.1f} GiB, too much for {op.label} to keep in memory, so each window reads its "
            "whole record. To shuffle quickly, put cache(dir) right before window."
        )
    return size <= HELD_BYTES
