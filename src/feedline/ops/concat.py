"""concat."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from feedline.core.columns import offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError
from feedline.engine.op import Scheduler
from feedline.engine.run import Chunks
from feedline.ops.combine import Stacked


class Concat(Stacked):
    def __post_init__(self) -> None:
        if any(part.endless for part in self.parts[:-1]):
            raise PlanError(
                "concat would never get past a dataset that repeats without end. Use mix, or repeat afterwards."
            )
        super().__post_init__()

    def requests(self, positions: Array, epochs: Array, sizes: list[int]) -> Iterator[tuple[int, Array, Array, Array]]:
        firsts = offsets_of(np.array(sizes[:-1], np.int64))
        numbers = np.searchsorted(firsts, positions, "right") - 1
        for number in np.unique(numbers).tolist():
            where = np.flatnonzero(numbers == number)
            yield number, where, positions[where] - firsts[number], epochs[where]

    def stream(self, scheduler: Scheduler) -> Chunks:
        for number, part in enumerate(self.parts):
            with contextlib.closing(scheduler.chunks(part)) as chunks:
                for chunk in chunks:
                    yield self.as_part(number, chunk)
                    if chunk.error:
                        return
