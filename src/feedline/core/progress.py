"""A progress bar for long work. It is one line, redrawn with a carriage return, which notebooks understand too."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from feedline.core.errors import printable

QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_WIDTH = 79


def _is_watched() -> bool:
    stream = sys.stderr
    return stream is not None and (type(stream).__module__.startswith("ipykernel") or stream.isatty())


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. Shows nothing in a log, or for work that ends quickly."""
    started, done, is_watched, is_drawn = time.monotonic(), 0, _is_watched(), False
    due = started + QUIET_SECONDS

    def advance(amount: int) -> None:
        nonlocal done, due, is_drawn
        done += amount
        if is_watched and (now := time.monotonic()) >= due:
            due, is_drawn = now + _REDRAW_SECONDS, True
            _draw(printable(f"{label} {_figures(done, total, now - started)}"))

    try:
        yield advance
    finally:
        if is_drawn:
            _draw("")


def _figures(done: int, total: int | None, seconds: float) -> str:
    if not total or not done:
        return f"{done:,} records, {seconds:.0f} s"
    share = min(done / total, 1)
    return f"[{'#' * int(20 * share):.<20}] {share:.0%}, {seconds / share - seconds:.0f} s left"


def _draw(line: str) -> None:
    print(f"\r{line[-_WIDTH:]:{_WIDTH}}", end="\r", file=sys.stderr, flush=True)
