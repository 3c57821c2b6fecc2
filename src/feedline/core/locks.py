"""Locks that do not keep a dataset from being sent to another process."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import warn

STUCK_SECONDS = 10


class Turns:
    """Lets `count` threads in at a time. A copy starts free."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._lock = threading.RLock() if count == 1 else threading.Semaphore(count)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Turns, (self.count,)


class Exclusive(Turns):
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


@contextlib.contextmanager
def letting_others_in() -> Iterator[None]:
    """For a thread inside an Exclusive that waits for another pipeline, which may need to enter one of its own."""
    depth, _held.depth = _held.depth, 0
    for _ in range(depth):
        _shared.release()
    try:
        yield
    finally:
        for _ in range(depth):
            _shared.acquire()
        _held.depth = depth
