"""Turns one epoch of a plan into tasks.

A task takes its rows through as many nodes as it can. Only nodes that must see rows in order (on streams: take,
skip, repeat, a windowed shuffle, a join, skip_errors, bucket, and a filter before a batch) wait for the tasks before
them and start new ones.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Set
from dataclasses import dataclass, replace

import numpy as np

from feedline.core.chunk import Chunk
from feedline.engine import combine, dropping, indexed, sizing, streams
from feedline.engine.batches import BatchStage, batch_stage
from feedline.engine.buckets import bucketed
from feedline.engine.calls import Stage, filter_stage, flat_map_stage, map_stage
from feedline.engine.pool import Jobs, Scope, in_order
from feedline.engine.streams import Chunks
from feedline.plan.base import Node
from feedline.plan.bucketing import Bucket
from feedline.plan.combining import Concat, Mix, Zip
from feedline.plan.nodes import Batch, Filter, FlatMap, Map, Read, Repeat, Select, Shuffle, Slice, Stride
from feedline.plan.sharding import Masked, Shard
from feedline.plan.skipping import SkipErrors
from feedline.sources.base import Task, Tasks
from feedline.steps.base import Decoder, Kernel


def run_epoch(node: Node, wanted: Set[str], epoch: int, outer: Scope) -> Chunks:
    """Starts nothing until the first chunk is asked for."""
    scope = outer.inner()
    if scope.workers == 1 and any(isinstance(below, Read) and below.source.one_thread for below in node.chain()):
        scope.spares = 0
    flow = _Scheduler(epoch % 2**64, scope, _most_records(node)).flow(node, wanted, 1)
    yield from in_order(flow.jobs(), scope)


def first_row(node: Node, wanted: Set[str], outer: Scope) -> Chunk | None:
    """Of epoch 0, on this thread, and without reporting or timing anything."""
    scope = outer.inner()
    scope.workers, scope.stats = 0, None
    with contextlib.closing(run_epoch(Slice(node, 0, 1), wanted, 0, scope)) as chunks:
        return next((chunk for chunk in chunks if len(chunk.or_raise())), None)


@dataclass(frozen=True)
class _Flow:
    """Tasks, the stages that each one's chunk goes through, and what sizes them."""

    tasks: Tasks
    sizer: sizing.Sizer
    stages: tuple[Stage, ...] = ()

    def then(self, stage: Stage) -> _Flow:
        return _Flow(self.tasks, self.sizer, (*self.stages, stage))

    def jobs(self) -> Jobs:
        with contextlib.closing(self.tasks):
            for task in self.tasks:
                yield functools.partial(self.sizer.run, Task(task.rows, functools.partial(self._run, task)))

    def _run(self, task: Task) -> Chunk:
        chunk = task.run()
        for stage in self.stages:
            chunk = stage(chunk)
        return chunk


@dataclass(frozen=True)
class _Scheduler:
    epoch: int
    scope: Scope
    most_records: int

    def flow(self, node: Node, wanted: Set[str], multiple: int) -> _Flow:
        """Each task but the last gives a multiple of `multiple` rows."""
        if node.indexed and not is_better_scanned(node):
            largest = max(below.source.largest_record() for below in node.chain() if isinstance(below, Read))
            sizer = self._sizer(node, multiple, largest)
            return _Flow(self._by_position(node, wanted, sizer), sizer)
        needed = node.needs(wanted)
        match node:
            case Read() if not node.source.one_thread or self.scope.workers <= 1:
                sizer = self._sizer(node, multiple)
                return _Flow(self._scanned(node, wanted, sizer, multiple), sizer)
            case Map() if node.is_needed(wanted):
                return self.flow(node.child, needed, multiple).then(map_stage(node.call, wanted, self.scope))
            case Map() | Select():
                return self.flow(node.child, needed, multiple)
            case Filter() if multiple == 1:
                return self.flow(node.child, needed, 1).then(filter_stage(node.call, wanted, self.scope))
            case FlatMap() if multiple == 1:
                return self.flow(node.child, needed, 1).then(flat_map_stage(node.call, wanted, self.scope))
            case Shard(child=Map() as step) if not step.batched:  # So that each rank decodes only its own records.
                return self.flow(replace(step, child=replace(node, child=step.child)), wanted, multiple)
            case Shard():
                return self.flow(node.child, needed, multiple * node.world).then(dropping.deal_stage(node, wanted))
            case Masked(rule=Filter()):
                mask = dropping.mask_stage(node, wanted, self.scope, indexed.tallies(node, self.scope))
                return self.flow(node.child, needed, multiple).then(mask)
            case Batch() if not isinstance(node, Bucket):
                records = self.flow(node.child, needed, multiple * node.batching.size)
                return records.then(functools.partial(_batches, node, batch_stage(node, wanted, self.scope)))
        sizer = self._sizer(node, multiple)
        return _Flow(streams.regrouped(self._serial(node, wanted), sizer.next_size, multiple), sizer)

    def _serial(self, node: Node, wanted: Set[str]) -> Chunks:
        def run(part: Node, epoch: int = self.epoch) -> Chunks:
            return run_epoch(part, wanted, epoch, self.scope)

        match node:
            case Read():
                return run_epoch(node, wanted, self.epoch, self.scope.inner(most_workers=1))
            case Filter() | FlatMap():
                return run(node)
            case Zip():
                shares = [node.share_of(part, wanted) for part in node.parts]
                sides = zip(node.parts, shares, strict=True)
                return combine.zipped([run_epoch(part, share, self.epoch, self.scope) for part, share in sides], shares)
            case Concat():
                return combine.concatenated(node, list(map(run, node.parts)), wanted)
            case Mix():
                return combine.mixed(node, list(map(run, node.parts)), wanted)
            case Stride():
                return streams.strided(run(node.child), node.start, node.every)
            case SkipErrors():
                total = indexed.known_length(node.child) if isinstance(node.limit, float) else None
                rows = run_epoch(node.child, node.needs(wanted), self.epoch, self.scope)
                tally = dropping.Tally(node, total, self.scope)
                return dropping.tallied(rows, dropping.skip_stage(tally, wanted), tally)
            case Masked():
                tallies = indexed.tallies(node, self.scope)
                rows = run_epoch(node.child, node.needs(wanted), self.epoch, self.scope)
                return dropping.tallied(rows, dropping.mask_stage(node, wanted, self.scope, tallies), tallies(0))
            case Bucket():
                rows = run_epoch(node.child, node.needs(wanted), self.epoch, self.scope)
                return bucketed(node, rows, batch_stage(node, wanted, self.scope))
            case Slice():
                return streams.sliced(run(node.child), node.skip, node.take)
            case Shuffle(window=int(window)):
                return streams.window_shuffled(run(node.child), window, node.seed, self.epoch)
            case Repeat(stride=stride):
                return streams.repeated(
                    lambda repetition: run(node.child, self.epoch * stride + repetition), node.count
                )
        raise NotImplementedError(node)

    def _scanned(self, node: Read, wanted: Set[str], sizer: sizing.Sizer, multiple: int) -> Tasks:
        """Both parts of the work count: finding the records, which is serial, and decoding them."""
        tasks = node.source.scan(self.epoch, wanted, sizer.next_size, multiple)
        find = self.scope.timed(id(node), node.label, "source", lambda: next(tasks, None), lambda _: 0)
        decode = self.scope.timed(id(node), node.label, "source", lambda task: task.run())

        def timed() -> Tasks:
            with contextlib.closing(tasks):
                yield from (Task(task.rows, functools.partial(decode, task)) for task in iter(find, None))

        return timed()

    def _by_position(self, node: Node, wanted: Set[str], sizer: sizing.Sizer) -> Tasks:
        read, total, start = indexed.reader(node, wanted, self.scope), indexed.length(node), 0

        def run(start: int, stop: int) -> Chunk:
            return read(np.arange(start, stop), np.full(stop - start, self.epoch, np.uint64))

        while start < total:
            stop = min(start + sizer.next_size(), total)
            yield Task(stop - start, functools.partial(run, start, stop))
            start = stop

    def _sizer(self, node: Node, multiple: int, largest_record: int = 1) -> sizing.Sizer:
        records_a_row = next(
            (below.batching.size for below in node.chain(through_caches=True) if isinstance(below, Batch)), 1
        )
        return sizing.Sizer(
            multiple, min(self.most_records, sizing.WORST_CHUNK_BYTES // largest_record) // records_a_row
        )


def _batches(node: Batch, stage: BatchStage, chunk: Chunk) -> Chunk:
    size = node.batching.size
    bounds = list(range(0, len(chunk) + 1, size))
    if len(chunk) % size and not chunk.error and not node.batching.drop_last:
        bounds.append(len(chunk))
    return stage(chunk, bounds)


def is_better_scanned(node: Node) -> bool:
    """Reading in order needs no index, so the first batch of a large file comes at once."""
    return all(
        below.source.scannable
        if isinstance(below, Read)
        else type(below) in (Map, Select, Batch, Repeat) or (isinstance(below, Slice) and not below.skip)
        for below in node.chain()
    )


def _most_records(node: Node) -> int:
    steps: list[Callable[..., object]] = [
        below.call.function for below in node.chain() if isinstance(below, Map | FlatMap)
    ]
    is_open_ended = any(isinstance(step, Decoder) or not isinstance(step, Kernel) for step in steps)
    return sizing.MOST_OPEN_ENDED_RECORDS if is_open_ended else sizing.MOST_RECORDS
