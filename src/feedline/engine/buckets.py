"""Sorts records into the batches of a Bucket node. Batches come as they fill, and then those that did not."""

from __future__ import annotations

import contextlib

import numpy as np

from feedline.core.chunk import Chunk, empty_chunk, join_chunks
from feedline.core.columns import as_dense, as_jagged, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import RowError
from feedline.engine.batches import BatchStage
from feedline.engine.streams import Chunks
from feedline.plan.bucketing import Bucket


def buckets_of(node: Bucket, chunk: Chunk) -> tuple[Array, BaseException | None]:
    """For each row, as far as the first failure."""
    if not len(chunk):
        return np.empty(0, np.int64), chunk.error
    column = chunk.columns[node.by]
    lengths = as_jagged(column).shapes[:, 0] if node.child.schema[node.by].shape else as_dense(column).array
    buckets = np.searchsorted(node.edges, lengths)
    if not (wrong := (buckets == len(node.edges)) | (lengths < 0)).any():
        return buckets, chunk.error
    row = int(wrong.argmax())
    fact = f"expected a length from 0 to {node.edges[-1]:,.10g}, found {lengths[row]:,}"
    fault = RowError(row, fact, field=node.by, remedy="Raise the budget, or filter such records out.")
    return buckets[:row], chunk.until(fault).error


def arrange(node: Bucket, buckets: Array) -> tuple[Array, Array]:
    """The positions of an epoch's records, batch after batch; and where each batch begins and ends among them."""
    order, counts = np.argsort(buckets, kind="stable"), np.bincount(buckets, minlength=len(node.edges))
    firsts, capacities = offsets_of(counts), np.array(node.capacities)
    starts = np.concatenate([np.arange(firsts[n], firsts[n + 1], size) for n, size in enumerate(node.capacities)])
    own = buckets[order[starts]]
    sizes = np.minimum(capacities[own], firsts[own + 1] - starts)
    is_full = sizes == capacities[own]
    turns = np.argsort(np.where(is_full, order[starts + sizes - 1], len(buckets) + own))
    turns = turns[: is_full.sum()] if node.batching.drop_last else turns
    return order[runs(starts[turns], sizes[turns])], offsets_of(sizes[turns])


def runs(starts: Array, sizes: Array) -> Array:
    """The numbers from each start on, one run after another."""
    bounds = offsets_of(sizes)
    return np.asarray(np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1]))


def bucketed(node: Bucket, chunks: Chunks, stage: BatchStage) -> Chunks:
    held: list[list[Chunk]] = [[] for _ in node.edges]

    def batch(bucket: int) -> Chunk:
        records, held[bucket] = join_chunks(held[bucket]), []
        return stage(records, [0, len(records)])

    def fill(chunk: Chunk, buckets: Array) -> Chunks:
        finished = []
        for bucket in np.unique(buckets).tolist():
            rows, capacity = np.flatnonzero(buckets == bucket), node.capacities[bucket]
            *full, rest = np.split(rows, range(capacity - sum(map(len, held[bucket])), len(rows) + 1, capacity))
            for part in full:
                held[bucket].append(chunk.take(part))
                finished.append((part[-1], batch(bucket)))
            held[bucket] += [chunk.take(rest)] if len(rest) else []
        yield from (each for _, each in sorted(finished, key=lambda pair: pair[0]))

    with contextlib.closing(chunks):
        for chunk in chunks:
            buckets, error = buckets_of(node, chunk)
            yield from fill(chunk.with_error(None), buckets)
            if error:
                yield empty_chunk(error)
                return
    yield from (batch(bucket) for bucket, parts in enumerate(held) if parts and not node.batching.drop_last)
