"""Reads an indexed plan at any positions.

Each node rewrites the positions and passes them down, so a shuffle written after the steps still costs nothing.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Set

import numpy as np

from feedline.core import _native
from feedline.core.chunk import Chunk, Origins, empty_chunk
from feedline.core.columns import offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError
from feedline.engine.batches import make_batches
from feedline.engine.calls import Stage, filter_stage, map_stage
from feedline.engine.combine import as_part, deal, interleave, side_by_side
from feedline.engine.pool import Scope
from feedline.plan.combining import Concat, Mix, Stacked, Zip
from feedline.plan.nodes import Batch, Filter, Map, Node, Part, Read, Repeat, Select, Shuffle, Slice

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
            return len(kept_rows(node))
        case Zip():
            return length(node.parts[0])
        case Concat() | Mix():
            return min(sum(map(length, node.parts)), ENDLESS)
        case Part():
            return len(node.rows)
    below = length(node.child)
    match node:
        case Repeat(count=None):
            return ENDLESS if below else 0
        case Repeat(count=int(count)):
            if below * count >= ENDLESS:
                raise PlanError(f"{node.label} gives too many records to count. Use repeat() without a count.")
            return below * count
        case Slice(take=int(most)):
            return min(below, most)
        case Slice() if below != ENDLESS:
            return max(below - node.skip, 0)
        case Batch(batching=batching) if below != ENDLESS:
            return below // batching.size if batching.drop_last else -(-below // batching.size)
    return below


def reader(node: Node, wanted: Set[str], scope: Scope) -> Reader:
    if isinstance(node, Read):
        return functools.partial(node.source.read, wanted=wanted)
    if isinstance(node, Zip):
        shares = [node.share_of(part, wanted) for part in node.parts]
        sides = [reader(part, share, scope) for part, share in zip(node.parts, shares, strict=True)]
        return lambda positions, epochs: side_by_side([side(positions, epochs) for side in sides], shares)
    if isinstance(node, Stacked):
        return _stacked_reader(node, wanted, scope)
    # An indexed filter has already seen its columns.
    below = reader(node.child, wanted if isinstance(node, Filter) else node.needs(wanted), scope)
    match node:
        case Map() if node.is_needed(wanted):
            stage = map_stage(node.call, wanted, scope)
            return lambda positions, epochs: stage(below(positions, epochs))
        case Map() | Select():
            return below
        case Batch():
            return _batch_reader(node, below, wanted)
    rewrite = _rewrite(node)
    return lambda positions, epochs: below(*rewrite(positions, epochs))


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
        case Filter():
            return _filter_rewrite(node)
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


def _batch_reader(node: Batch, below: Reader, wanted: Set[str]) -> Reader:
    size, records = node.batching.size, length(node.child)

    def read(positions: Array, epochs: Array) -> Chunk:
        firsts = positions * size
        sizes = np.minimum(size, records - firsts)
        bounds = offsets_of(sizes)
        rows = np.repeat(firsts - bounds[:-1], sizes) + np.arange(bounds[-1])
        return make_batches(below(rows, np.repeat(epochs, sizes)), bounds.tolist(), node.batching, wanted)

    return read


class _Kept:
    """What passes a filter: the records' keys, and their positions in epoch 0."""

    def __init__(self, node: Filter) -> None:
        everyone = _keys(node.child, np.arange(length(node.child)), 0)
        once_each = np.sort(np.unique(everyone, return_index=True)[1])
        self.keys = _keys(node.child, once_each, 0, node.needs(set()), filter_stage(node.call, set(), Scope(0)))
        self.rows = np.flatnonzero(np.isin(everyone, self.keys))
        self.versions = _versions(node)

    def rows_in(self, node: Filter, epoch: int) -> Array:
        return np.flatnonzero(np.isin(_keys(node.child, np.arange(length(node.child)), epoch), self.keys))


def _keys(
    node: Node, rows: Array, epoch: int, wanted: Set[str] = frozenset(), stage: Stage = lambda chunk: chunk
) -> Array:
    read, parts = reader(node, wanted, Scope(0)), [np.empty(0, np.int64)]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        positions = rows[start : start + _ROWS_AT_ONCE]
        chunk = stage(read(positions, np.full(len(positions), epoch, np.uint64)))
        if chunk.error:
            raise chunk.error
        parts.append(chunk.origins.keys)
    return np.concatenate(parts)


_verdicts: weakref.WeakKeyDictionary[Filter, _Kept] = weakref.WeakKeyDictionary()


def _kept(node: Filter) -> _Kept:
    kept = _verdicts.get(node)
    if kept is None or kept.versions != _versions(node):
        kept = _verdicts[node] = _Kept(node)
    return kept


def _versions(node: Node) -> list[int]:
    return [below.source.version for below in node.chain() if isinstance(below, Read)]


def kept_rows(node: Filter) -> Array:
    return _kept(node).rows


def _filter_rewrite(node: Filter) -> Rewrite:
    kept = _kept(node)
    if not node.child.shuffled:
        return lambda positions, epochs: (kept.rows[positions], epochs)
    # After a shuffle the same records pass, but they stand elsewhere in each epoch.
    rows_in = functools.lru_cache(maxsize=4)(lambda epoch: kept.rows_in(node, epoch) if epoch else kept.rows)

    def rewrite(positions: Array, epochs: Array) -> tuple[Array, Array]:
        rows = np.empty_like(positions)
        for epoch in np.unique(epochs):
            rows[epochs == epoch] = rows_in(int(epoch))[positions[epochs == epoch]]
        return rows, epochs

    return rewrite


def all_origins(node: Node) -> Origins:
    """Of epoch 0, without reading a column."""
    rows = np.arange(length(node))
    chunk = reader(node, frozenset(), Scope(0))(rows, np.zeros(len(rows), np.uint64)) if len(rows) else empty_chunk()
    if chunk.error:
        raise chunk.error
    return chunk.origins
