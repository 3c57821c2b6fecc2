"""The sizes of a column's first axis, where window and pack can have them without running a step."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline.core.chunk import Chunk, attempt, holes_in
from feedline.core.columns import Column, Jagged, as_dense
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, RowError
from feedline.core.schema import ColumnType
from feedline.engine.call import Call
from feedline.engine.op import Op, Rewrite
from feedline.engine.optimize import memoized, read_at
from feedline.engine.streams import each_epoch
from feedline.ops.group import Group
from feedline.ops.stand_ins import Copy

OF_A_HOLE = -1
_RECORDS_AT_ONCE = 4096


class Trace(NamedTuple):
    """Where a column's lengths come from: `column` of `origin`, through the operations `passed`, from the top down."""

    origin: Op
    column: str
    passed: tuple[Any, ...]

    @classmethod
    def of(cls, plan: Op, column: str) -> Trace:
        passed: list[Op] = []
        while earlier := plan.lengths_from(column):
            passed.append(plan)
            plan, column = plan.child, earlier
        return cls(plan, column, tuple(passed))

    @property
    def group(self) -> Group | None:
        """If that made the first axis."""
        return self.origin if isinstance(self.origin, Group) and self.column in self.origin.series else None

    def rewrite(self) -> Rewrite:
        """From the plan's positions to the origin's."""
        rewrites = [op.rewrite() for op in self.passed]

        def rewrite(positions: Array, epochs: Array) -> tuple[Array, Array]:
            for each in rewrites:
                positions, epochs = each(positions, epochs)
            return positions, epochs

        return rewrite


def with_length(spec: ColumnType, length: int | None = None) -> ColumnType:
    """With another size on its first axis, by default any."""
    return replace(spec, shape=(length, *spec.shape[1:]), default=None)


def for_any_length(call: Call) -> Call | None:
    """The call for arrays whose first axis has any size, if it treats each of its entries by itself."""
    if not call.keeps_first_axis:
        return None
    step = call.function
    step = (
        replace(step, types=tuple((n, with_length(spec)) for n, spec in step.types)) if isinstance(step, Copy) else step
    )
    try:
        call = replace(call, function=step, input_types=tuple(map(with_length, call.input_types))).with_steps_type()
    except PlanError:
        return None
    return call if all(spec.shape[0] is None for spec in call.outputs.values()) else None


def check_sequences(child: Op, names: Sequence[str], user: str) -> None:
    """For an operation that makes other records of these columns."""
    child.check_columns(names)
    if child.batched:
        raise PlanError(f"{user} works on records, not batches. Put it before batch().")
    if child.in_step:
        remedy = "Put it before shard. To deal out files first, use shard(by='part', remainder='uneven') and repeat()."
        raise PlanError(f"{user} would leave the ranks with unequal numbers of records. {remedy}")
    if len(set(names)) < len(names):
        raise PlanError(f"{user} takes each column once.")


def why_no_lengths(plan: Op, names: Sequence[str], user: str) -> str | None:
    """None if they are known, and each epoch has the same."""
    if reason := plan.streamed_by or plan.why_not_precomputed(set(), user):
        return reason
    for name in names:
        origin, column, _ = trace = Trace.of(plan, name)
        if not trace.group and origin.why_not_precomputed({column}, user):
            return f"{user} cannot know the lengths of {name!r} before {origin.label} has run. Add cache() after that."
    return None


def lengths_in(op: Op, name: str, epoch: int) -> Callable[[Array], Array]:
    """By position, for a column of the operation's child which `why_no_lengths` has let pass."""
    trace = Trace.of(op.original.child, name)
    rewrite, is_shuffled = trace.rewrite(), trace.origin.shuffled
    owner: Any = weakref.ref(op.original)  # What the operation memoizes may hold the result.

    def lengths(positions: Array) -> Array:
        rows, epochs = rewrite(positions, np.full(len(positions), epoch, np.uint64))
        found = np.empty(len(rows), np.int64)
        for its_epoch, own in each_epoch(epochs, is_shuffled):
            found[own] = _at_origin(owner(), trace, its_epoch)[rows[own]]
        return found

    return lengths


@memoized
def _known(op: Op, epoch: int) -> dict[tuple[Op, str], Array]:
    return {}


def _at_origin(op: Op, trace: Trace, epoch: int) -> Array:
    origin, name, _ = trace
    if (origin, name) not in (known := _known(op, epoch)):
        known[origin, name] = np.diff(trace.group.bounds) if trace.group else _read(origin, name, epoch)
    return known[origin, name]


def _read(plan: Op, name: str, epoch: int) -> Array:
    lengths, done = np.empty(plan.length(), np.int32), 0
    for chunk in read_at(plan, {name}, range(len(lengths)), epoch, _RECORDS_AT_ONCE):
        own = lengths_of(chunk.or_raise(), name)
        lengths = lengths.astype(np.int64, copy=False) if own.max() >= 2**31 else lengths
        lengths[done : done + len(own)], done = own, done + len(own)
    return lengths


def lengths_of(chunk: Chunk, name: str) -> Array:
    """Of each row's first axis, or OF_A_HOLE."""
    if not len(chunk):
        return np.empty(0, np.int64)
    column = chunk.columns[name]
    own = column.shapes[:, 0] if isinstance(column, Jagged) else as_dense(column).array.shape[1]
    return np.where(holes_in(chunk), OF_A_HOLE, own)


def check_equally_long(lengths: Mapping[str, Array]) -> None:
    """Raises RowError for the first record whose columns differ in length."""
    (first, expected), *others = lengths.items()
    for name, found in others:
        if (differs := (found != expected) & (found != OF_A_HOLE) & (expected != OF_A_HOLE)).any():
            row = int(differs.argmax())
            fact = f"expected the length {expected[row]:,}, as in {first!r}, found {found[row]:,}"
            raise RowError(row, fact, field=name, remedy="Make them equally long, or leave one out with select.")


def equally_long(chunk: Chunk, names: Sequence[str]) -> Chunk:
    """As far as the first record whose columns differ in length."""

    def check(rows: Chunk) -> dict[str, Column]:
        check_equally_long({name: lengths_of(rows, name) for name in names})
        return rows.columns

    return attempt(chunk, check) if len(names) > 1 else chunk
