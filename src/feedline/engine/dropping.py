"""Takes rows out: for good, or after a shard by marking them."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Set

import numpy as np

from feedline.core.chunk import Chunk, empty_chunk, join_chunks
from feedline.core.columns import Column, Dense, Listed, as_dense
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, plural, warn
from feedline.core.holes import blanks, holes_in
from feedline.engine.calls import Stage, judge_stage
from feedline.engine.pool import Scope
from feedline.engine.streams import Chunks
from feedline.plan.base import VALID
from feedline.plan.nodes import Filter
from feedline.plan.sharding import Masked, Shard
from feedline.plan.skipping import SkipErrors

_FEWEST_JUDGED = 1000  # Until a stream has ended, its share of bad records is of at least this many.
_ALL_BUT_ONE = 1 - 1 / _FEWEST_JUDGED  # Or an endless dataset of nothing but bad records would hang.


class Tally:
    """Reports the bad records of one epoch, and holds them to the limit."""

    def __init__(self, node: SkipErrors, total: int | None, scope: Scope) -> None:
        self._node, self._total, self._stats, self._watch = node, total, scope.stats, scope.watch
        self._seen = self._bad = 0
        self._limit = _ALL_BUT_ONE if node.limit is None and node.endless else node.limit
        self._lock = threading.Lock()

    def count(self, chunk: Chunk, rows: Array) -> Chunk:
        """The chunk, as far as the one among these holes that is too many."""
        with self._lock:
            for row in rows.tolist():
                assert chunk.origins.faults is not None
                self._last = chunk.origins.faults[row]
                self._bad += self._last._records
                if error := self._excess(self._total or max(self._seen + row + 1, _FEWEST_JUDGED)):
                    return chunk.slice(0, row).with_error(error)
                if self._stats:  # There are none while a dataset is being built.
                    self._stats.skipped += self._last._records
                    report_skipped(self._node, self._last)
                    if self._watch:
                        self._watch.skipped(self._node, self._last)
            self._seen += len(chunk)
        return chunk

    def at_end(self) -> DataError | None:
        return self._excess(self._total or self._seen)

    def _excess(self, records: int) -> DataError | None:
        limit = self._limit
        if limit is None or self._bad <= (limit if isinstance(limit, int) else round(limit * records, 9)):
            return None
        last: DataError = self._last
        remedy = f"That makes {plural(self._bad, 'bad record')}, more than {self._node.label} allows."
        remedy = "Nearly all records are bad." if self._node.limit is None else remedy
        error = DataError(last.fact, place=last.place, field=last.field, remedy=f"{remedy} {last.remedy or ''}".strip())
        error.__cause__ = last.__cause__
        return error._for_all()


def report_skipped(node: SkipErrors, error: DataError, note: str = "") -> None:
    if node.report:
        node.report(error)
    else:
        warn(f"Skipped {str(error).splitlines()[0]}{note}")


def tallied(chunks: Chunks, stage: Stage, tally: Tally) -> Chunks:
    """Takes a stream through a stage that counts, in order, and judges the count at the end."""
    with contextlib.closing(chunks):
        for chunk in map(stage, chunks):
            yield chunk
            if chunk.error:
                return
    yield empty_chunk(tally.at_end())


def skip_stage(tally: Tally, wanted: Set[str]) -> Stage:
    def stage(whole: Chunk) -> Chunk:
        chunk = tally.count(whole, np.flatnonzero(holes_in(whole))).only(wanted)
        return chunk if chunk.origins.faults is None else chunk.take(np.flatnonzero(~holes_in(chunk)))

    return stage


def with_validity(node: Shard, chunk: Chunk, is_real: Array, wanted: Set[str]) -> Chunk:
    if VALID not in wanted or not len(chunk):
        return chunk
    flags: Column = Dense(is_real[: len(chunk)])
    if node.measure:
        flags = Listed(
            [
                np.full(len(batch), flag)
                for batch, flag in zip(chunk.columns[node.measure].rows(), is_real, strict=False)
            ]
        )
    return chunk.with_columns(chunk.columns | {VALID: flags})


def deal_stage(node: Shard, wanted: Set[str]) -> Stage:
    """For a stream whose chunks are whole rounds, but for the last."""

    def stage(chunk: Chunk) -> Chunk:
        firsts = np.arange(0, len(chunk) - (0 if node.pads else node.world - 1), node.world)
        rows, is_real = node.own_rows(firsts, len(chunk))
        return with_validity(node, chunk.take(rows[is_real] if chunk.error else rows), is_real, wanted)

    return stage


def mask_stage(node: Masked, wanted: Set[str], scope: Scope, tally_of: Callable[[int], Tally]) -> Callable[..., Chunk]:
    """It also takes the epoch of each row, if they may differ."""
    judge = judge_stage(node.rule.call, scope) if isinstance(node.rule, Filter) else None
    names = wanted - {VALID}

    searching = threading.Lock()

    @functools.cache
    def stand_in() -> Chunk | None:
        from feedline.engine.schedule import first_row  # It runs plans, and so uses this module.

        return first_row(node.stand_ins(), names, scope)

    def stage(chunk: Chunk, epochs: Array | None = None) -> Chunk:
        if not len(chunk):
            return chunk
        is_valid = as_dense(chunk.columns[VALID]).array if VALID in chunk.columns else np.ones(len(chunk), bool)
        if judge:
            chunk, stays = judge(chunk)
        else:
            stays = ~holes_in(chunk)
            is_lost, epochs = ~stays & is_valid, np.zeros(len(chunk)) if epochs is None else epochs[: len(chunk)]
            for epoch in {epochs[0], *epochs[is_lost]}:
                chunk = tally_of(int(epoch)).count(chunk, np.flatnonzero((is_lost & (epochs == epoch))[: len(chunk)]))
        stays, chunk = stays[: len(chunk)], chunk.only(names)
        if not stays.all():
            with searching:
                other = stand_in()
            other = other or Chunk(blanks({name: node.schema[name] for name in names}), chunk.origins[:1].sound())
            both = join_chunks([chunk.with_error(None), other]).with_error(chunk.error)
            chunk = both.take(np.where(stays, np.arange(len(chunk)), len(chunk)))
        return chunk.with_columns(chunk.columns | {VALID: Dense(stays & is_valid[: len(chunk)])})

    return stage
