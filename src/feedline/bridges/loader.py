"""What the loaders for PyTorch and JAX share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from feedline.bridges.selection import Selection
from feedline.core.errors import PlanError
from feedline.engine import indexed
from feedline.engine.iterator import DatasetIterator, Passes, Progress
from feedline.engine.state import first_position
from feedline.engine.stats import Stats


class Loader(ABC):
    """Each pass over it is the next epoch."""

    def __init__(self, passes: Passes, selection: Selection) -> None:
        self._passes, self._selection = passes, selection
        self._started = 0
        self._latest: Progress | None = None  # Not the iterator, which must stop when the loop drops it.

    @abstractmethod
    def _convert(self, name: str, value: Any) -> Any: ...

    def __iter__(self) -> Iterator[Any]:
        self._started += 1
        rows = DatasetIterator(self._passes, self._started - 1)
        self._latest = rows._progress
        return self._converted(rows)

    def _converted(self, rows: DatasetIterator) -> Iterator[Any]:
        with rows:
            for row in rows:
                yield self._selection.arrange({name: self._convert(name, value) for name, value in row.items()})

    def __len__(self) -> int:
        """Of a whole epoch."""
        return indexed.length_for_len(self._passes.node)

    def state(self) -> dict[str, Any]:
        """Where the latest pass stands; or once that has ended, the start of the next epoch."""
        if self._latest and not self._latest.has_ended:
            return self._passes.state(self._started - 1, self._latest.delivered)
        return self._passes.state(self._started, 0)

    def stats(self) -> Stats:
        """Of the latest pass."""
        if self._latest is None:
            raise PlanError("There are no figures until a pass has started in this process.")
        return self._latest.recorder.summary()

    def _restart(self, state: Mapping[str, Any]) -> None:
        self._passes = replace(self._passes, first=first_position(self._passes.plan, None, 0, state))
        self._started, self._latest = 0, None
