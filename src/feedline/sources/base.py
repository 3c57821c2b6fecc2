"""What the engine needs from a source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Set
from typing import NamedTuple

from feedline.core.chunk import Chunk
from feedline.core.dtypes import Array
from feedline.core.schema import Schema


class Task(NamedTuple):
    """Work on about `rows` rows that any thread may do, in any order."""

    rows: int
    run: Callable[[], Chunk]


Tasks = Generator[Task, None, None]


class Source(ABC):
    """Records that can be read by position, from start to end, or both.

    Attributes:
        label: How the plan shows it.
        indexed: Whether `length` and `read` work.
        scannable: Whether `scan` works. It is preferred when records are wanted in order.
        in_memory: Whether reading all of a column is cheap.
    """

    label: str
    schema: Schema
    indexed = True
    scannable = False
    in_memory = False

    @abstractmethod
    def length(self) -> int: ...

    @abstractmethod
    def read(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        """At least the wanted columns. Bad data ends the chunk early, and is not raised."""

    def largest_record(self) -> int:
        """In bytes, if `read` can meet records far larger than those before them."""
        return 1

    def scan(self, epoch: int, wanted: Set[str], next_size: Callable[[], int], multiple: int) -> Tasks:
        """Each task has at most `next_size()` records, and all but the last a multiple of `multiple`."""
        raise NotImplementedError
