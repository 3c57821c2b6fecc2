"""Joins the chunks of several plans."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from feedline.core.chunk import Chunk, empty_chunk, join_chunks
from feedline.core.dtypes import Array
from feedline.core.errors import DataError
from feedline.engine.streams import Chunks
from feedline.plan.combining import Mix, Stacked

_MIXED_AT_ONCE = 64


def as_part(node: Stacked, number: int, chunk: Chunk, wanted: Set[str]) -> Chunk:
    return Chunk(
        chunk.only(wanted).columns, chunk.origins.within(node.place, number, len(node.parts)), chunk.error, chunk.peak
    )


def interleave(parts: Sequence[tuple[Array, Chunk]]) -> Chunk:
    """Puts each chunk's rows at the positions beside it, as far as the first that failed."""
    failures = {int(where[len(chunk)]): chunk.error for where, chunk in parts if len(chunk) < len(where)}
    stop = min(failures, default=sum(len(where) for where, _ in parts))
    joined = join_chunks([chunk.with_error(None) for _, chunk in parts])
    order = np.argsort(np.concatenate([where[: len(chunk)] for where, chunk in parts]))[:stop]
    is_in_order = len(order) == len(joined) and (order[1:] > order[:-1]).all()
    return (joined if is_in_order else joined.take(order)).with_error(failures.get(stop))


def deal(positions: Array, quotas: Sequence[int]) -> list[tuple[Array, Array]]:
    """For each part of a mix: which of the positions are its own, and how many turns it has had before each.

    The first part's turns are spread evenly over all positions, the second's over those that are left, and so on.
    """
    hands, where = [], np.arange(len(positions))
    for number, quota in enumerate(quotas):
        total = max(sum(quotas[number:]), 1)
        rounds, within = np.divmod(positions, total)
        before, after = (rounds * quota + (step * quota + total // 2) // total for step in (within, within + 1))
        own = after > before
        hands.append((where[own], before[own]))
        where, positions = where[~own], (positions - before)[~own]
    return hands


def side_by_side(chunks: Sequence[Chunk], shares: Sequence[Set[str]]) -> Chunk:
    shortest = min(chunks, key=lambda chunk: (len(chunk), chunk.error is None))
    if not len(shortest):
        return empty_chunk(shortest.error)
    cut = [chunk.slice(0, len(shortest)) for chunk in chunks]
    columns = {name: chunk.columns[name] for chunk, share in zip(cut, shares, strict=True) for name in share}
    origins = cut[0].origins
    for faults in (chunk.origins.faults for chunk in cut[1:] if chunk.origins.faults is not None):
        origins = replace(origins, faults=np.where(faults.astype(bool), faults, origins.all_faults()))
    return Chunk(columns, origins, shortest.error, sum(chunk.peak for chunk in cut))


class _Tap:
    """Gives a stream's rows in any amounts."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self._left = chunks, empty_chunk()

    def take(self, count: int) -> Chunk:
        """Fewer only at the end, or with the failure that stopped the stream."""
        parts = [empty_chunk()]
        while count:
            if not len(self._left):
                following = None if self._left.error else next(self._chunks, None)
                if following is None:
                    return join_chunks(parts).with_error(self._left.error)
                self._left = following
                continue
            parts.append(self._left.slice(0, count))
            self._left = self._left.slice(count, len(self._left)).with_error(self._left.error)
            count -= len(parts[-1])
        return join_chunks(parts)


def zipped(streams: Sequence[Chunks], shares: Sequence[Set[str]]) -> Chunks:
    with contextlib.ExitStack() as stack:
        first, *others = (stack.enter_context(contextlib.closing(stream)) for stream in streams)
        taps, count = list(map(_Tap, others)), 0
        for chunk in first:
            joined = side_by_side([chunk, *(tap.take(len(chunk)) for tap in taps)], shares)
            count += len(joined)
            if len(joined) < len(chunk) or joined.error:
                yield joined.with_error(joined.error or _unequal(count))
                return
            yield joined
        for rest in (tap.take(1) for tap in taps):
            if len(rest) or rest.error:
                yield empty_chunk(rest.error or _unequal(count))
                return


def _unequal(count: int) -> DataError:
    return DataError(
        f"one side of zip ends after {count:,} records, and another goes on", remedy="Give them the same length."
    )


def concatenated(node: Stacked, streams: Sequence[Chunks], wanted: Set[str]) -> Chunks:
    for number, stream in enumerate(streams):
        with contextlib.closing(stream):
            for chunk in stream:
                yield as_part(node, number, chunk, wanted)
                if chunk.error:
                    return


def mixed(node: Mix, streams: Sequence[Chunks], wanted: Set[str]) -> Chunks:
    """The streams repeat without end, unless one is empty."""
    with contextlib.ExitStack() as stack:
        taps, start = [_Tap(stack.enter_context(contextlib.closing(stream))) for stream in streams], 0
        while True:
            parts = []
            for number, (where, _) in enumerate(deal(np.arange(start, start + _MIXED_AT_ONCE), node.quotas)):
                chunk = as_part(node, number, taps[number].take(len(where)), wanted)
                empty = DataError(f"dataset {number} of the mix has no records") if len(chunk) < len(where) else None
                parts.append((where, chunk.with_error(chunk.error or empty)))
            yield (chunk := interleave(parts))
            if chunk.error:
                return
            start += _MIXED_AT_ONCE
