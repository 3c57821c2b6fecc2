"""Lets the engine know when a worker waits for a network, so that it can put another to work meanwhile."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")


class _Thread(threading.local):
    """
    Attributes:
        seconds: Waited so far.
        on_wait: Called now and then during a wait. It raises to end the wait.
    """

    seconds = 0.0
    on_wait: Callable[[], None] | None = None


this_thread = _Thread()


@contextlib.contextmanager
def waiting() -> Iterator[Callable[[], None]]:
    """Gives the function to call now and then."""
    before, started = this_thread.seconds, time.perf_counter()
    try:
        yield this_thread.on_wait or (lambda: None)
    finally:
        this_thread.seconds = before + time.perf_counter() - started


def result_of(future: Future[_T]) -> _T:
    """Waits for it, as for a network."""
    from concurrent.futures import wait

    with waiting() as check:
        while not future.done():
            check()
            wait([future], 0.1)
    return future.result()
