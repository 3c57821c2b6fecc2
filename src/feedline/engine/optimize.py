"""Makes the copy of a plan that runs. Its identity is taken from the plan as built, so nothing here spoils a state."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from feedline.core.chunk import Chunk, Origins, empty_chunk, join_chunks
from feedline.core.dtypes import Array
from feedline.engine.op import Op, Scheduler
from feedline.engine.run import Chunks, Run, Watch
from feedline.engine.stride import Stride

_O = TypeVar("_O", bound=Op)
_T = TypeVar("_T")

_ROWS_AT_ONCE = 1 << 14


def optimize(plan: Op, wanted: Iterable[str], *, improve: bool = True) -> Op:
    """Tells each operation which columns are wanted of it, and leaves out those of which none is.

    With `improve`, each may then fuse with its child, or go before it.
    """
    wanted = frozenset(wanted)
    while plan.is_idle(wanted):
        plan = plan.child
    needed = plan.needs(wanted)
    inputs = [optimize(each, needed & each.schema.keys(), improve=improve) for each in plan.inputs_to_run]
    pruned: Op = plan.copy_to_run(inputs, wanted)
    return pruned.improved() if improve else pruned


def run_epoch(plan: Op, wanted: Iterable[str], epoch: int, run: Run) -> Chunks:
    return Scheduler(run, epoch).chunks(optimize(plan, wanted))


def first_chunks(plan: Op, wanted: Iterable[str], count: int, watch: Watch | None = None) -> Chunks:
    """Of epoch 0, on this thread, and without reporting or timing anything."""
    with Run(0, watch) as run:
        yield from run_epoch(Stride(plan, 0, 1, count), wanted, 0, run)


def first_row(plan: Op, wanted: Iterable[str], watch: Watch | None = None) -> Chunk | None:
    with contextlib.closing(first_chunks(plan, wanted, 1, watch)) as chunks:
        return next((chunk for chunk in chunks if len(chunk.or_raise())), None)


def read_at(plan: Op, wanted: Iterable[str], rows: Array, epoch: int = 0, at_once: int = _ROWS_AT_ONCE) -> Chunks:
    """The rows of an indexed plan at these positions, on this thread."""
    with Run() as run:
        read = optimize(plan, wanted).reader(run)
        for start in range(0, len(rows), at_once):
            yield read(positions := rows[start : start + at_once], np.full(len(positions), epoch, np.uint64))


def all_origins(plan: Op, epoch: int = 0) -> Origins:
    """Without reading a column."""
    return (
        join_chunks([empty_chunk(), *(each.only(set()) for each in read_at(plan, (), np.arange(plan.length()), epoch))])
        .or_raise()
        .origins
    )


def each_record_once(plan: Op) -> Array:
    """The positions in epoch 0 at which its records first come."""
    return np.sort(np.unique(all_origins(plan).keys, return_index=True)[1])


def memoized(work: Callable[[_O, int], _T]) -> Callable[[_O, int], _T]:
    """For an operation and an epoch: epoch 0 and the last few others are kept, until a source changes."""
    results: weakref.WeakKeyDictionary[Op, tuple[list[int], dict[int, _T]]] = weakref.WeakKeyDictionary()

    def lookup(op: _O, epoch: int) -> _T:
        op = op.original
        epoch = epoch if op.child.shuffled else 0
        versions = [each.source.version for each in op.walk() if each.source]
        known_versions, known = results.get(op, (None, {}))
        known = known if known_versions == versions else {}
        if epoch not in known:
            known = dict([*known.items()][:1] + [*known.items()][1:][-2:]) | {epoch: work(op, epoch)}
            results[op] = versions, known
        return known[epoch]

    return lookup
