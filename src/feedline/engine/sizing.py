"""Chooses how many rows go into a chunk. It affects speed and memory, never results."""

from __future__ import annotations

import time

from feedline.core.chunk import Chunk
from feedline.core.waits import this_thread
from feedline.sources.base import Task

CHUNK_BYTES = 16 << 20  # Large enough that the Python around the kernels costs little.
WORST_CHUNK_BYTES = 32 << 20  # Should every record be as large as the largest.
CHUNK_SECONDS = 0.02  # Keeps slow steps spread over the workers, and quick to stop.
MOST_RECORDS = 1 << 15
# For steps whose results have any size: a run of small files says little about the next.
MOST_OPEN_ENDED_RECORDS = 512


class Sizer:
    """Starts small, so that the first batch comes soon, and follows what recent chunks cost."""

    def __init__(self, multiple: int, most: int) -> None:
        self._multiple, self._most = multiple, most
        self._rows = multiple

    def next_size(self) -> int:
        return self._rows

    def run(self, task: Task) -> Chunk:
        start = time.perf_counter() - this_thread.seconds  # Waiting for a network is no reason to ask it for less.
        chunk = task.run()
        cost = max(chunk.peak / CHUNK_BYTES, (time.perf_counter() - this_thread.seconds - start) / CHUNK_SECONDS, 1 / 8)
        rows = min(int(task.rows / cost), self._most)
        if cost < 1:  # A short chunk at the end of a file is no reason to shrink.
            rows = max(rows, self._rows)
        self._rows = max(rows // self._multiple, 1) * self._multiple
        return chunk
