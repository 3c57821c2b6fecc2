"""One pass over a plan, as its consumer sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline.core.chunk import Chunk
from feedline.core.errors import PlanError
from feedline.engine.pool import Cancelled, Scope, Watch, usable_cores
from feedline.engine.schedule import run_epoch
from feedline.engine.streams import Chunks
from feedline.plan.nodes import Node, Read


def _refreshed_epoch(node: Node, wanted: set[str], epoch: int, scope: Scope) -> Chunks:
    for below in node.chain():
        if isinstance(below, Read):
            below.source.refresh()
    yield from run_epoch(node, wanted, epoch, scope)


class Pass:
    """The chunks of one epoch, each with just the wanted columns. After a failure it raises again, and never ends.

    No worker refers to it, so dropping it stops them, as does the interpreter's exit.
    """

    def __init__(
        self, node: Node, wanted: Iterable[str], epoch: int, workers: int | None, watch: Watch | None = None
    ) -> None:
        self._wanted = list(wanted)
        self._scope = Scope(usable_cores() if workers is None else workers, watch=watch)
        self._chunks = _refreshed_epoch(node, set(self._wanted), epoch, self._scope)
        self._error: BaseException | None = None
        self._stop = weakref.finalize(self, self._scope.close)

    def __iter__(self) -> Pass:
        return self

    def __next__(self) -> Chunk:
        if self._scope.forked:
            raise PlanError("This iterator belongs to the process that made it. Make a new one after forking.")
        while self._error is None:
            try:
                chunk = next(self._chunks)
            except StopIteration:
                self._stop()
                raise
            except BaseException as error:
                self.close(error if isinstance(error, Exception) else None)
                if not isinstance(error, Cancelled):
                    raise
                break
            if chunk.error:
                self.close(chunk.error)
            if len(chunk):
                return Chunk({name: chunk.columns[name] for name in self._wanted}, chunk.origins)
        raise self._error or AssertionError

    def close(self, reason: BaseException | None = None) -> None:
        self._error = self._error or reason or PlanError("This iterator was stopped before its end. Make a new one.")
        self._stop()
        if not self._chunks.gi_running:  # type: ignore[attr-defined]
            self._chunks.close()

    def __enter__(self) -> Pass:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class DatasetIterator:
    """Yields the records, or batches, of one epoch. Dropping or closing it stops its threads."""

    def __init__(self, chunks: Pass, on_end: Callable[[], None] | None = None) -> None:
        self._chunks, self._on_end = chunks, on_end
        self._records: Iterator[dict[str, Any]] = iter(())

    def __iter__(self) -> DatasetIterator:
        return self

    def __next__(self) -> dict[str, Any]:
        record = next(self._records, None)
        if record is not None:
            return record
        chunk = next(self._chunks, None)
        if chunk is None:
            on_end, self._on_end = self._on_end, None
            if on_end:
                on_end()
            raise StopIteration
        self._records = chunk.records()
        return next(self._records)

    def close(self) -> None:
        self._records = iter(())
        self._chunks.close()

    def __enter__(self) -> DatasetIterator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
