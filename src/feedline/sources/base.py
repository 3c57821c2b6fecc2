"""What the engine needs from a source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from feedline.core.chunk import Chunk
from feedline.core.dtypes import Array
from feedline.core.schema import Schema
from feedline.formats.tables.table import TableColumn
from feedline.storage.files import File

# A record's id is its file's number and its own, so that it is the same with and without an index.
RECORD_BITS = 40


class Unknowable:
    """In a source's identity, stands for something that no hash can cover."""

    def __init__(self, what: str) -> None:
        self.what = what


class Task(NamedTuple):
    """Work on about `rows` rows that any thread may do, in any order."""

    rows: int
    run: Callable[[], Chunk]


Tasks = Generator[Task, None, None]


class Source(ABC):
    """Records that can be read by position, from start to end, or both.

    Attributes:
        label: How the plan shows it.
        streamed_by: Why `length` and `read` do not work; None if they do.
        scannable: Whether `scan` works. It is preferred when records are wanted in order.
        in_memory: Whether reading all of a column is cheap.
        one_thread: Whether a scan must stay on one thread.
        takes_epoch: Whether it may give other records in each epoch.
        files: Those that it goes on reading after it is made.
        classes: What the numbers in some columns stand for.
        version: Goes up if `refresh` changed the records.
    """

    label: str
    schema: Schema
    streamed_by: str | None = None
    scannable = False
    in_memory = False
    one_thread = False
    takes_epoch = False
    files: Sequence[File] = ()
    classes: Mapping[str, tuple[Any, ...]] = {}
    version = 0

    @abstractmethod
    def place(self, record_id: int, offset: int) -> str:
        """Says where a record is, for a message."""

    @abstractmethod
    def identity(self) -> object:
        """Whatever decides its records besides its schema and its files, for a cache's key."""

    def contents(self) -> Any:
        """Arrays and plain values that tell its records from others, where its files do not; for a saved state."""
        return None

    def cells(self, name: str) -> Iterator[TableColumn] | None:
        """Of a table: a whole column, in parts, with its bad cells marked rather than raised."""
        return None

    def salvaging(self) -> Source:
        """The same records, but damage does not hide those behind it, and `scan` gives a hole for each bad one."""
        return self

    def refresh(self) -> None:  # noqa: B027 (Most sources have nothing to do.)
        """Called as each pass starts, on the consumer's thread, where Ctrl-C reaches long work."""

    def length(self) -> int:
        raise NotImplementedError

    def read(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        """At least the wanted columns. Bad data ends the chunk early, and is not raised."""
        raise NotImplementedError

    def largest_record(self) -> int:
        """In bytes, if `read` can meet records far larger than those before them."""
        return 1

    def scan(self, epoch: int, wanted: Set[str], next_size: Callable[[], int], multiple: int) -> Tasks:
        """Each task has at most `next_size()` records, and all but the last a multiple of `multiple`."""
        raise NotImplementedError
