"""A progress bar for long work. tqdm redraws one line with a carriage return, which notebooks understand too."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline.core.errors import printable

QUIET_SECONDS = 1.0


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. Shows nothing in a log, or for work that ends quickly."""
    is_watched = sys.stderr is not None and (type(sys.stderr).__module__.startswith("ipykernel") or sys.stderr.isatty())
    due, done, bar, lock = time.monotonic() + QUIET_SECONDS, 0, None, threading.Lock()

    def advance(amount: int) -> None:
        nonlocal done, bar
        with lock:
            done = min(done + amount, total or sys.maxsize)
            if bar is not None:
                bar.update(done - bar.n)
            elif is_watched and time.monotonic() >= due:
                bar = stack.enter_context(_bar(label, total, done))

    with contextlib.ExitStack() as stack:
        yield advance


def _bar(label: str, total: int | None, done: int) -> Any:
    from tqdm import tqdm

    # tqdm's own class leaves a thread running, and its lock settles the start method of multiprocessing.
    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    layout = "{desc} |{bar:20}| {percentage:.0f}%, {remaining} left" if total else "{desc} {n:,} records, {elapsed}"
    return bar(desc=printable(label), total=total, initial=done, bar_format=layout, leave=False, miniters=1)
