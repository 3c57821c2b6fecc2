"""What a person is shown: a value in a few words, and a progress bar."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core.columns import Ragged
from feedline.core.errors import brief, printable
from feedline.core.schema import write_shape

_MOST_VALUES, _LONGEST_TEXT = 6, 80
QUIET_SECONDS = 1.0


def preview(value: Any) -> str:
    if isinstance(value, Ragged):
        return f"{len(value):,} ragged rows: {preview(value.values)}"
    if isinstance(value, np.ndarray):
        first = ", ".join(map(preview, itertools.islice(value.flat, _MOST_VALUES)))
        if value.ndim == 1 and value.size <= _MOST_VALUES:
            return f"[{first}]"
        return f"{write_shape(value.shape)}: {first}{', ...' * (value.size > _MOST_VALUES)}"
    if isinstance(value, bytes):
        return brief(value, 40) + (f" ({len(value):,} bytes)" if len(value) > 36 else "")
    if isinstance(value, str):
        half = _LONGEST_TEXT // 2
        return value if len(value) <= _LONGEST_TEXT else f"{value[:half]}...{value[-half:]}"
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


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
