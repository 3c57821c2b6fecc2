"""Runs tasks on threads and delivers their chunks in order."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, Protocol

from feedline.core.chunk import Chunk, empty_chunk
from feedline.core.errors import DataError
from feedline.core.waits import this_thread
from feedline.engine.stats import Kind, Recorder

Jobs = Generator[Callable[[], Chunk], None, None]

# A user's function cannot be interrupted. Ctrl-C waits this long for it, and then leaves it to finish alone.
_JOIN_SECONDS = 2.0
_SPARE_WORKERS = 4  # They start if workers wait for a network, so that reading runs ahead of decoding.


class Watch(Protocol):
    """Learns what a pass depends on, and what it leaves out."""

    def opening(self, paths: Iterable[str]) -> None:
        """A step is about to get these."""

    def skipped(self, node: Any, error: DataError) -> None: ...


class Cancelled(BaseException):
    """Unwinds work whose result nobody will take."""


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _container_cores() or cores)


def _container_cores() -> int | None:
    """A container often sees all of the host's cores, but may use only a share of their time."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in names for word in Path("/sys/fs/cgroup", name).read_text().split())
        except (OSError, ValueError):
            continue
        return -(-quota // period) if quota > 0 else None
    return None


class Scope:
    """The lifetime of some work. Closing it stops its threads and those of the scopes inside it."""

    def __init__(
        self, workers: int, parent: Scope | None = None, watch: Watch | None = None, stats: Recorder | None = None
    ) -> None:
        self.workers, self.spares = workers, _SPARE_WORKERS
        self.stats: Recorder | None = parent.stats if parent else stats
        self.watch: Watch | None = parent.watch if parent else watch
        self.changed: threading.Condition = parent.changed if parent else threading.Condition()
        self._parent, self._closed = parent, False
        self._threads: set[threading.Thread] = set()  # Also those of inner scopes.
        self._process = os.getpid()
        self._kept: dict[object, Any] = {}

    @property
    def closed(self) -> bool:
        return self._closed or (self._parent is not None and self._parent.closed)

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    def inner(self, most_workers: int | None = None) -> Scope:
        return Scope(min(self.workers, most_workers or self.workers), self)

    def keep(self, key: object, make: Callable[[Scope], Any]) -> Any:
        """One thing for each key, which lives as long as the outermost scope and is closed with it."""
        if self._parent:
            return self._parent.keep(key, make)
        with self.changed:
            if key not in self._kept:
                self._kept[key] = make(self)
            return self._kept[key]

    def timed(
        self, key: object, name: str, kind: Kind, work: Callable[..., Any], count: Callable[[Any], int] = len
    ) -> Callable[..., Any]:
        return self.stats.timed(key, name, kind, work, count) if self.stats else work

    def __enter__(self) -> Scope:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, work: Callable[[], None]) -> None:
        # Daemons, because Python waits for other threads before it runs the exit handler that would stop them.
        thread = threading.Thread(target=work, name="feedline", daemon=True)
        with self.changed:
            if self.closed:
                raise Cancelled
            thread.start()
            scope: Scope | None = self
            while scope:
                scope._threads = {other for other in scope._threads if other.is_alive()} | {thread}
                scope = scope._parent

    def close(self) -> None:
        self._closed = True
        if self.forked:
            return
        with self.changed:
            self.changed.notify_all()
        for thing in list(self._kept.values()):
            thing.close()
        if threading.current_thread() in self._threads:  # The garbage collector may run on any thread.
            return
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


def in_order(jobs: Jobs, scope: Scope) -> Generator[Chunk, None, None]:
    """The jobs' chunks, up to and including the first that failed. Closes the scope when it ends."""
    try:
        for chunk in _Pool(jobs, scope).results() if scope.workers else (job() for job in jobs):
            yield chunk
            if chunk.error:
                return
    finally:
        scope.close()
        if not scope.workers:
            jobs.close()


class _Pool:
    """Workers take turns to draw a job, so the serial part of reading is off the consumer's thread too."""

    def __init__(self, jobs: Jobs, scope: Scope) -> None:
        self._jobs, self._scope = jobs, scope
        self._drawing = threading.Lock()
        self._done: dict[int, Chunk | None] = {}  # None marks the end.
        self._drawn = self._delivered = 0
        self._exhausted = False
        self._spares = 0

    def results(self) -> Generator[Chunk, None, None]:
        scope = self._scope
        for _ in range(scope.workers):
            scope.start(self._work)
        while True:
            with scope.changed:
                scope.changed.wait_for(lambda: self._delivered in self._done or scope.closed)
                if scope.closed:
                    raise Cancelled
                chunk = self._done.pop(self._delivered)
                self._delivered += 1
                scope.changed.notify_all()
            if chunk is None:
                return
            yield chunk

    def _work(self) -> None:
        this_thread.on_wait = self._relieve
        while self._do_one():
            pass

    def _relieve(self) -> None:
        with self._scope.changed:
            if self._scope.closed:
                raise Cancelled
            if self._spares < self._scope.spares and not self._exhausted:
                self._spares += 1
                self._scope.start(self._work)

    def _do_one(self) -> bool:
        number = None
        try:
            with self._drawing:
                if not self._wait_for_room():
                    self._jobs.close()
                    return False
                number, self._drawn = self._drawn, self._drawn + 1
                job = next(self._jobs, None)
            result = None if job is None else job()
        except BaseException as error:
            result = empty_chunk(error)
        with self._scope.changed:
            if number is not None:
                self._done[number] = result
            self._exhausted |= result is None or result.error is not None
            self._scope.changed.notify_all()
        return True

    def _wait_for_room(self) -> bool:
        scope = self._scope
        with scope.changed:
            scope.changed.wait_for(
                lambda: (
                    self._drawn - self._delivered < scope.workers + self._spares + 2 or self._exhausted or scope.closed
                )
            )
            return not (self._exhausted or scope.closed)
