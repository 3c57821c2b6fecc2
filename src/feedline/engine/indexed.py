"""Reads an indexed plan at any positions.

Each node rewrites the positions and passes them down, so a shuffle written after the steps still costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from feedline.core import _native
from feedline.core.chunk import Chunk, Origins, empty_chunk
from feedline.core.columns import offsets_of
from feedline.core.dtypes import Array, object_array
from feedline.core.errors import DataError, NoLengthError, PlanError, warn
from feedline.core.holes import hole, past_faults
from feedline.engine.batches import BatchStage, batch_stage
from feedline.engine.buckets import arrange, buckets_of, runs
from feedline.engine.calls import judge_stage, map_stage
from feedline.engine.combine import as_part, deal, interleave, side_by_side
from feedline.engine.dropping import Tally, mask_stage, with_validity
from feedline.engine.pool import Scope
from feedline.engine.remembered import remembered
from feedline.plan.base import Node
from feedline.plan.bucketing import Bucket
from feedline.plan.combining import Concat, Mix, Stacked, Zip
from feedline.plan.nodes import Batch, Filter, FlatMap, Map, Part, Read, Repeat, Select, Shuffle, Slice, Stride
from feedline.plan.sharding import Masked, Shard
from feedline.plan.skipping import SkipErrors
from feedline.plan.walks import rewritten

Reader = Callable[[Array, Array], Chunk]  # From positions and their epochs.
Rewrite = Callable[[Array, Array], tuple[Array, Array]]

ENDLESS = 2**62
_ROWS_AT_ONCE = 1 << 14


def length(node: Node) -> int:
    """ENDLESS for a plan that repeats forever, unless there is nothing to repeat."""
    match node:
        case Read():
            return node.source.length()
        case Filter():
            return len(kept_rows(node, 0))
        case Zip():
            return length(node.parts[0])
        case Concat() | Mix():
            return min(sum(map(length, node.parts)), ENDLESS)
        case Part():
            return len(node.rows)
        case Bucket():
            return len(_arranged(node, 0)[1]) - 1
    below = length(node.child)
    match node:
        case Repeat(count=None):
            return ENDLESS if below else 0
        case Repeat(count=int(count)):
            if below * count >= ENDLESS:
                raise PlanError(f"{node.label} gives too many records to count. Use repeat() without a count.")
            return below * count if node.head is None else length(node.head) + below * max(count - node.first - 1, 0)
        case Stride() if below != ENDLESS:
            return len(range(node.start, below, node.every))
        case Shard() if below != ENDLESS:
            return max(below - node.start + (node.world - 1 if node.pads else 0), 0) // node.world
        case Slice(take=int(most)):
            return min(below, most)
        case Slice() if below != ENDLESS:
            return max(below - node.skip, 0)
        case Batch(batching=batching) if below != ENDLESS:
            return below // batching.size if batching.drop_last else -(-below // batching.size)
    return below


def reader(node: Node, wanted: Set[str], scope: Scope) -> Reader:
    if isinstance(node, Read):
        return _source_reader(node, wanted, scope)
    if isinstance(node, Zip):
        shares = [node.share_of(part, wanted) for part in node.parts]
        sides = [reader(part, share, scope) for part, share in zip(node.parts, shares, strict=True)]
        return lambda positions, epochs: side_by_side([side(positions, epochs) for side in sides], shares)
    if isinstance(node, Stacked):
        return _stacked_reader(node, wanted, scope)
    # An indexed filter has already seen its columns.
    below = reader(node.child, wanted if isinstance(node, Filter) else node.needs(wanted), scope)
    match node:
        case Filter():
            return _filter_reader(node, below)
        case Shard():
            return _shard_reader(node, below, wanted)
        case Masked():
            mask = mask_stage(node, wanted, scope, tallies(node, scope))
            return lambda positions, epochs: mask(below(positions, epochs), epochs)
        case Repeat(head=Node() as head):
            return _resumed_reader(node, reader(head, wanted, scope), length(head), below)
        case Bucket():
            return _bucket_reader(node, below, batch_stage(node, wanted, scope))
        case Map() if node.is_needed(wanted):
            stage = map_stage(node.call, wanted, scope)
            return lambda positions, epochs: stage(below(positions, epochs))
        case Map() | Select():
            return below
        case Batch():
            return _batch_reader(node, below, batch_stage(node, wanted, scope))
    rewrite = _rewrite(node)
    return lambda positions, epochs: below(*rewrite(positions, epochs))


def _source_reader(node: Read, wanted: Set[str], scope: Scope) -> Reader:
    types = {name: node.schema[name] for name in wanted}

    def read(rows: Array, epochs: Array) -> Chunk:
        if not node.tolerant:
            return node.source.read(rows, epochs, wanted)
        return past_faults(
            lambda start, stop: node.source.read(rows[start:stop], epochs[start:stop], wanted),
            len(rows),
            lambda _, fault: hole(fault, types, node.place),
        )

    timed: Reader = scope.timed(id(node), node.label, "source", read)
    return timed


def tallies(node: Masked, scope: Scope) -> Callable[[int], Tally]:
    """One for each epoch."""
    whole = rewritten(node.child, lambda below: replace(below, start=0) if isinstance(below, Shard) else below)
    rule, total, made = cast(SkipErrors, node.rule), known_length(whole), dict[int, Tally]()
    return lambda epoch: made.get(epoch) or made.setdefault(epoch, Tally(rule, total, scope))


def length_for_len(node: Node) -> int:
    if reason := node.why_no_positions("len()"):
        raise NoLengthError(reason)
    if not length(node):
        warn_if_all_are_dropped(node)
    return length(node)


def warn_if_all_are_dropped(node: Node) -> None:
    """For a plan that gives no rows. One that is resumed, or shared among workers, may well have none left."""
    nodes = list(node.chain(through_caches=True))
    if any(isinstance(below, Stride) or getattr(below, "start", 0) or getattr(below, "head", None) for below in nodes):
        return
    for below in reversed(nodes):
        drops = below.batching.drop_last if isinstance(below, Batch) else isinstance(below, Shard) and not below.pads
        if drops and not (below.indexed and (length(below) or not length(below.child))):
            warn(f"This dataset is empty: there are too few records for {below.label}, which drops them all.")
            return


def known_length(node: Node) -> int | None:
    return length(node) if node.indexed and not node.endless else None


def foreseen_length(node: Node) -> int | None:
    """Also of a stream, if only a windowed shuffle makes it one."""
    deciding = (below for below in node.chain() if isinstance(below, Read | Filter | FlatMap | Bucket | SkipErrors))
    return length(node) if all(below.indexed for below in deciding) and not node.endless else None


def _shard_reader(node: Shard, below: Reader, wanted: Set[str]) -> Reader:
    size = length(node.child)

    def read(positions: Array, epochs: Array) -> Chunk:
        rows, is_real = node.own_rows(node.start + positions * node.world, size)
        return with_validity(node, below(rows, epochs), is_real, wanted)

    return read


def _resumed_reader(node: Repeat, head: Reader, head_size: int, below: Reader) -> Reader:
    size, rewrite = length(node.child), _rewrite(node)

    def read(positions: Array, epochs: Array) -> Chunk:
        early, late = np.flatnonzero(positions < head_size), np.flatnonzero(positions >= head_size)
        parts = [(early, head(*rewrite(positions[early] + node.first * size, epochs[early])))] if len(early) else []
        if len(late):
            parts.append((late, below(*rewrite(positions[late] - head_size + (node.first + 1) * size, epochs[late]))))
        return interleave(parts)

    return read


def _rewrite(node: Node) -> Rewrite:
    size = length(node.child)
    match node:
        case Shuffle(seed=seed):
            return lambda positions, epochs: (_native.permute(positions, epochs, size, seed), epochs)
        case Repeat(stride=stride):
            return lambda positions, epochs: (
                positions % size,
                epochs * np.uint64(stride) + (positions // size).view(np.uint64),
            )
        case Slice(skip=skip):
            return lambda positions, epochs: (positions + skip, epochs)
        case Part(rows=rows):
            return lambda positions, epochs: (rows[positions], epochs)
        case Stride(start=start, every=every):
            return lambda positions, epochs: (start + positions * every, epochs)
    raise NotImplementedError(node)


def _stacked_reader(node: Stacked, wanted: Set[str], scope: Scope) -> Reader:
    parts, sizes = [reader(part, wanted, scope) for part in node.parts], list(map(length, node.parts))
    firsts = offsets_of(np.array(sizes[:-1], np.int64))

    def requests(positions: Array, epochs: Array) -> Iterator[tuple[int, Array, Array, Array]]:
        """For each part: which of the positions are its own, and what to ask it for."""
        if not isinstance(node, Mix):
            numbers = np.searchsorted(firsts, positions, "right") - 1
            for number in np.unique(numbers).tolist():
                where = np.flatnonzero(numbers == number)
                yield number, where, positions[where] - firsts[number], epochs[where]
            return
        for number, (where, turns) in enumerate(deal(positions, node.quotas)):
            if node.endless or not node.weighted:
                yield number, where, turns, epochs[where]
            else:  # A part goes on where the last epoch left it, so none of its records is left out for good.
                drawn = epochs[where] * np.uint64(node.quotas[number]) + turns.astype(np.uint64)
                passes, rows = np.divmod(drawn, np.uint64(max(sizes[number], 1)))
                yield number, where, rows.astype(np.int64), passes

    def read(positions: Array, epochs: Array) -> Chunk:
        asked = [request for request in requests(positions, epochs) if len(request[1])]
        return interleave(
            [(where, as_part(node, n, parts[n](rows, passes), wanted)) for n, where, rows, passes in asked]
        )

    return read


def _batch_reader(node: Batch, below: Reader, stage: BatchStage) -> Reader:
    size, records = node.batching.size, length(node.child)

    def read(positions: Array, epochs: Array) -> Chunk:
        sizes = np.minimum(size, records - positions * size)
        return stage(below(runs(positions * size, sizes), np.repeat(epochs, sizes)), offsets_of(sizes).tolist())

    return read


def _bucket_reader(node: Bucket, below: Reader, stage: BatchStage) -> Reader:
    def read(positions: Array, epochs: Array) -> Chunk:
        batches = []
        for position, epoch in zip(positions.tolist(), epochs.tolist(), strict=True):
            rows, bounds = _arranged(node, epoch)
            batches.append(rows[bounds[position] : bounds[position + 1]])
        sizes = np.array(list(map(len, batches)))
        return stage(below(np.concatenate(batches), np.repeat(epochs, sizes)), offsets_of(sizes).tolist())

    return read


def _filter_reader(node: Filter, below: Reader) -> Reader:
    def read(positions: Array, epochs: Array) -> Chunk:
        rows, faults = np.empty_like(positions), _judged(node, 0).faults
        for epoch in np.unique(epochs) if node.child.shuffled else [0]:
            own = epochs == epoch if node.child.shuffled else slice(None)
            rows[own] = kept_rows(node, int(epoch))[positions[own]]
        chunk = below(rows, epochs)
        if not faults:
            return chunk
        pairs = zip(chunk.origins.all_faults(), chunk.origins.keys.tolist(), strict=True)
        found = object_array([fault or faults.get(key) for fault, key in pairs])
        return replace(chunk, origins=replace(chunk.origins, faults=found))

    return read


def _in_blocks(node: Node, wanted: Set[str], rows: Array, epoch: int) -> Iterator[Chunk]:
    read = reader(node, wanted, Scope(0))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        positions = rows[start : start + _ROWS_AT_ONCE]
        yield read(positions, np.full(len(positions), epoch, np.uint64))


def _keys(node: Node, epoch: int) -> Array:
    blocks = _in_blocks(node, frozenset(), np.arange(length(node)), epoch)
    return np.concatenate([np.empty(0, np.int64), *(block.or_raise().origins.keys for block in blocks)])


class _Judged(NamedTuple):
    """The keys of the records that pass a filter, and the faults of those among them that are holes."""

    keys: Array
    faults: dict[int, DataError]


@remembered
def _judged(node: Filter, _: int) -> _Judged:
    """Each record is judged once, however often it comes."""
    everyone, judge = _keys(node.child, 0), judge_stage(node.call, Scope(0))
    once_each = np.sort(np.unique(everyone, return_index=True)[1])
    verdicts, faults = [np.empty(0, bool)], list[Any]()
    for judged, stays in map(judge, _in_blocks(node.child, node.needs(set()), once_each, 0)):
        verdicts.append(stays)
        judged.or_raise()
        faults += judged.origins.all_faults().tolist() if node.call.tolerant else []
    keys = everyone[once_each]
    return _Judged(
        keys[np.concatenate(verdicts)],
        {key: fault for key, fault in zip(keys.tolist() if faults else (), faults, strict=False) if fault},
    )


@remembered
def kept_rows(node: Filter, epoch: int) -> Array:
    """After a shuffle the same records pass, but they stand elsewhere in each epoch."""
    return np.flatnonzero(np.isin(_keys(node.child, epoch), _judged(node, 0).keys))


@remembered
def _arranged(node: Bucket, epoch: int) -> tuple[Array, Array]:
    parts = [np.empty(0, np.int64)]
    for block in _in_blocks(node.child, {node.by}, np.arange(length(node.child)), epoch):
        buckets, error = buckets_of(node, block)
        if error:
            raise error
        parts.append(buckets)
    return arrange(node, np.concatenate(parts))


def all_origins(node: Node) -> Origins:
    """Of epoch 0, without reading a column."""
    rows = np.arange(length(node))
    chunk = reader(node, frozenset(), Scope(0))(rows, np.zeros(len(rows), np.uint64)) if len(rows) else empty_chunk()
    return chunk.or_raise().origins
