"""Operations that must see chunks one after another. A chunk with a failure is the last of its stream."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np

from feedline.core.chunk import Chunk, empty_chunk, join_chunks
from feedline.core.errors import PlanError
from feedline.sources.base import Task, Tasks

Chunks = Generator[Chunk, None, None]


def sliced(chunks: Chunks, skip: int, take: int | None) -> Chunks:
    with contextlib.closing(chunks):
        for chunk in chunks if take != 0 else ():
            part = chunk.slice(skip, len(chunk) if take is None else skip + take)
            skip = max(skip - len(chunk), 0)
            take = None if take is None else take - len(part)
            if take == 0:  # A failure beyond the last row taken does not count.
                yield part
                return
            yield part.with_error(chunk.error)


def strided(chunks: Chunks, start: int, every: int) -> Chunks:
    with contextlib.closing(chunks):
        for chunk in chunks:
            rows = np.arange(start, len(chunk), every)
            start = (rows[-1] + every if len(rows) else start) - len(chunk)
            yield chunk if len(rows) == len(chunk) else chunk.take(rows)
            if chunk.error:
                return
    if start >= every:
        remedy = "A stream cannot count on into later epochs, so pass epoch=, and the step within it."
        yield empty_chunk(PlanError(f"The epoch ends before the step at which to resume. {remedy}"))


def repeated(epoch_of: Callable[[int], Chunks], count: int | None) -> Chunks:
    repetition = 0
    while repetition != count:
        rows = 0
        with contextlib.closing(epoch_of(repetition)) as chunks:
            for chunk in chunks:
                rows += len(chunk)
                yield chunk
                if chunk.error:
                    return
        if count is None and not rows:  # It would spin forever.
            return
        repetition += 1


def window_shuffled(chunks: Chunks, window: int, seed: int, epoch: int) -> Chunks:
    """Whenever `window` records are held, a random half of them goes out."""
    generator = np.random.Generator(np.random.Philox(key=seed << 64 | epoch))
    held, count = [empty_chunk()], 0
    with contextlib.closing(chunks):
        for chunk in chunks:
            start = 0
            while count + len(chunk) - start >= window:
                stop = start + window - count
                pool, order = join_chunks([*held, chunk.slice(start, stop)]), generator.permutation(window)
                held, count, start = [pool.take(order[: window // 2])], window // 2, stop
                yield pool.take(order[window // 2 :])
            if chunk.error:
                yield empty_chunk(chunk.error)
                return
            held.append(chunk.slice(start, len(chunk)))
            count += len(chunk) - start
    yield join_chunks(held).take(generator.permutation(count))


def regrouped(chunks: Chunks, next_size: Callable[[], int], multiple: int) -> Tasks:
    """Cuts a stream into tasks again, each a multiple of `multiple` rows but the last."""
    held: list[Chunk] = []
    count = 0
    with contextlib.closing(chunks):
        for chunk in chunks:
            start = 0
            while size := min(next_size(), (count + len(chunk) - start) // multiple * multiple):
                stop = start + size - count
                yield Task(size, functools.partial(join_chunks, [*held, chunk.slice(start, stop)]))
                held, count, start = [], 0, stop
            if start < len(chunk) or chunk.error:
                held.append(chunk.slice(start, len(chunk)).with_error(chunk.error))
                count += len(chunk) - start
    if held:
        yield Task(count, functools.partial(join_chunks, held))


def evenly_cut(chunks: Iterable[Chunk], rows: int) -> Iterator[Chunk]:
    return (task.run() for task in regrouped((chunk for chunk in chunks), lambda: rows, rows))
