"""What low layers need of threads: to be cancelled, to wait for a network, and locks that can be pickled."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from feedline.core.errors import warn

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_T = TypeVar("_T")
STUCK_SECONDS = 10


class Cancelled(BaseException):
    """Unwinds work whose result nobody will take."""


class IOPool:
    """Threads that only wait. They start as they are needed."""

    def __init__(self) -> None:
        self._executor: ThreadPoolExecutor | None = None
        self._lock, self._is_closed = threading.RLock(), False

    def submit(self, size: int, work: Callable[[], _T]) -> Future[_T]:
        from concurrent.futures import ThreadPoolExecutor

        with self._lock:
            if self._is_closed:
                raise Cancelled
            self._executor = self._executor or ThreadPoolExecutor(size, "feedline-network", self._adopt)
            return self._executor.submit(work)

    def _adopt(self) -> None:
        this_thread.io, this_thread.is_io = self, True

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._executor:
                self._executor.shutdown(wait=False, cancel_futures=True)


class _Thread(threading.local):
    """
    Attributes:
        seconds: Waited for a network so far.
        check: Raises Cancelled if the work in hand is no longer wanted. Long work calls it now and then.
        on_wait: Likewise during a wait, so that the run can put another thread to work meanwhile.
    """

    seconds = 0.0
    check: Callable[[], None] = staticmethod(lambda: None)
    on_wait: Callable[[], None] | None = None
    io: IOPool | None = None
    is_io = False


this_thread = _Thread()


@contextlib.contextmanager
def waiting() -> Iterator[Callable[[], None]]:
    """Gives the function to call now and then."""
    before, started = this_thread.seconds, time.perf_counter()
    try:
        yield this_thread.on_wait or this_thread.check
    finally:
        this_thread.seconds = before + time.perf_counter() - started


def result_of(future: Future[_T]) -> _T:
    """Waits for it, as for a network."""
    from concurrent.futures import wait

    with waiting() as check:
        while not future.done():
            check()
            wait([future], 0.1)
    if future.cancelled():
        raise Cancelled
    return future.result()


def on_io_pool(work: Callable[[Any], _T], items: Sequence[Any], size: int) -> list[_T]:
    """All at once, on the run's pool or else on one of their own. The first failure, in their order, is raised."""
    pool, outer, is_over = this_thread.io or IOPool(), this_thread.check if this_thread.is_io else None, False

    def check() -> None:
        if is_over:
            raise Cancelled
        if outer:
            outer()

    def run(item: Any) -> _T:
        this_thread.check = check
        check()
        return work(item)

    futures: list[Future[_T]] = []
    try:
        futures += (pool.submit(size, functools.partial(contextvars.copy_context().run, run, item)) for item in items)
        # A thread of the pool does itself what has not begun, since all the others may be waiting like it.
        return [
            work(item) if outer and each.cancel() else result_of(each)
            for item, each in zip(items, futures, strict=True)
        ]
    finally:
        is_over = True
        if pool is not this_thread.io:
            pool.close()


class Lock:
    """Lets `count` threads in at a time. A copy starts free."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._lock = threading.RLock() if count == 1 else threading.Semaphore(count)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, (self.count,)


class Exclusive(Lock):
    """Lets one thread in, and none into any other Exclusive meanwhile: steps often share what is not thread-safe."""

    _is_apart = False
    _entries = 0  # Into any of them.

    def __enter__(self) -> None:
        super().__enter__()
        try:
            self._enter_shared()
        except BaseException:
            super().__exit__()
            raise

    def _enter_shared(self) -> None:
        """A step that never lets go may be waiting for this one's results, through a queue, say."""
        while not self._is_apart:
            entries = Exclusive._entries
            if _shared.acquire(timeout=STUCK_SECONDS):
                Exclusive._entries, _held.depth = Exclusive._entries + 1, _held.depth + 1
                return
            if entries == Exclusive._entries:
                self._is_apart = True
                warn(
                    f"A step with workers=1 has kept another waiting for {STUCK_SECONDS} seconds, so the two now run "
                    "at once. If they share what is not thread-safe, give each its own."
                )

    def __exit__(self, *_: object) -> None:
        if not self._is_apart:
            _held.depth -= 1
            _shared.release()
        super().__exit__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Exclusive, ()


class _Held(threading.local):
    depth = 0


_shared, _held = threading.RLock(), _Held()


def _after_fork() -> None:
    """The thread that held it may not exist in the child."""
    global _shared
    _shared = _shared if _held.depth else threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


def letting_others_in(wait: Callable[[], _T]) -> _T:
    """For a thread inside an Exclusive that waits for another pipeline, which may need to enter one of its own."""
    depth, _held.depth = _held.depth, 0
    for _ in range(depth):
        _shared.release()
    try:
        return wait()
    finally:
        for _ in range(depth):
            _shared.acquire()
        _held.depth = depth
