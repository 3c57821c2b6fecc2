"""A lock that does not keep a dataset from being sent to another process."""

from __future__ import annotations

import threading
from typing import Any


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
