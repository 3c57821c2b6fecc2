"""Reading a file of records from its start, a block of them at a time, whatever its framing and compression."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from feedline.core import _native
from feedline.core.columns import Strings
from feedline.core.dtypes import Array
from feedline.core.errors import DataError
from feedline.core.limits import RECORD_BYTES
from feedline.storage.compression import Compression, Inflater
from feedline.storage.files import File

RECORD = "record"  # The column of unparsed payloads.

BLOCK_BYTES = 16 << 20
SEARCHED_BYTES = 16 << 20  # At once, for a sound record behind damage.
DAMAGED = "The file is damaged. Copy it again, or salvage it with: feedline convert --skip-errors"

_Reader = TypeVar("_Reader", bound="BlockReader")


def check_sizes(payloads: Strings, subject: str) -> None:
    """`subject` is like "the record has"."""
    if len(payloads.data) > RECORD_BYTES.value and (over := payloads.ends - payloads.starts > RECORD_BYTES.value).any():
        raise RECORD_BYTES.passed(subject)._in_row(int(over.argmax()))


@dataclass(frozen=True)
class Block:
    """Consecutive records. Offsets and `nbytes` count bytes after inflating, with the framing.

    With a `fault`, it is one stretch of damage instead, which counts as a record.

    Attributes:
        shift: Added to the start of a payload, it gives its record's offset.
        memory: The array of which the payloads' data is a part, from `at` on.
    """

    payloads: Strings
    first_record: int
    shift: int
    nbytes: int
    fault: DataError | None = None
    memory: Array | None = None
    at: int = 0

    def __len__(self) -> int:
        return len(self.payloads)

    @property
    def offsets(self) -> Array:
        return self.payloads.starts + self.shift


class Arena:
    """Memory that the reads for one task share, from however many files, so that their records are decoded as one.

    Attributes:
        typical: The bytes in a record, as far as that is known.
    """

    def __init__(self) -> None:
        self.memory, self.used, self.typical, self._wanted = np.empty(0, np.uint8), 0, 1024.0, 0

    def renew(self, size: int) -> None:
        """What is read next goes into new memory, with room for about so many bytes."""
        self.memory, self.used, self._wanted = np.empty(0, np.uint8), 0, size

    def room(self, size: int) -> int:
        """Where in its memory there is that much."""
        if self.used + size > len(self.memory):
            self.memory, self.used, self._wanted = _native.empty(max(size, self._wanted)), 0, 0
        return self.used


class BlockReader(ABC):
    """Reads one file from start to end. If it is `salvaging`, damage does not raise, and it goes on behind it."""

    def __init__(self, file: File, compression: Compression | None, salvaging: bool = False) -> None:
        self._file, self._compression, self._salvaging = file, compression, salvaging
        self._opened = file.open()
        self._stream: Any = Inflater(self._opened, compression) if compression else self._opened
        self._left = np.empty(0, np.uint8)  # Read, but not yet handed out.
        self._memory, self._at = self._left, 0  # Where that lies.
        self.arena = Arena()
        self._failure: str | None = None  # Of the stream; it is raised once the records before it are out.
        self._at_end = self._has_given_up = False
        self._record = self._offset = 0
        self._read_under_way: object = None
        self.most_searched = math.inf  # Bytes to look through behind damage, before giving up on the file.

    def __enter__(self: _Reader) -> _Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    @abstractmethod
    def read(self, most: int) -> Block | None:
        """Between one and `most` records, or None at the end of the file."""

    def work_ahead(self, busy: BlockReader) -> None:
        """Inflates this file for later, until the other reader ends the read that it is in. For any thread."""
        read = busy._read_under_way
        while read and read is busy._read_under_way and self._stream.work_ahead():
            pass

    @property
    def bytes_left(self) -> int:
        """Of a file that is not compressed."""
        return self._file.size - self._offset

    def _expected_size(self, records: int) -> int:
        typical = self._offset / self._record if self._record else self.arena.typical
        return min(BLOCK_BYTES, int(typical * records * 1.02) + 4096)

    def _grown(self, needed: int) -> int:
        """Growing in steps means that a false length in a compressed file cannot claim memory by itself."""
        return min(needed, max(8 * len(self._left), 4 * BLOCK_BYTES))

    def _fill(self, size: int) -> None:
        if len(self._left) >= size or self._at_end:
            return
        if not self._compression:  # One more byte shows where it ends.
            size = min(size, max(self.bytes_left, len(self._left)) + 1)
        have, buffer = len(self._left), self._with_room(size)
        self._read_under_way = object()
        try:
            while have < size and (got := self._stream.readinto(buffer[have:].data)):
                have += got
        except DataError as error:
            if not error._skippable:  # The network failed, or the file changed.
                raise
            self._failure = error.fact
        except OSError as error:
            self._failure = f"cannot read it: {error.strerror}"
        finally:
            self._read_under_way = None
        self._file.check_unchanged(self._opened)
        self._left, self._at_end, self.arena.used = buffer[:have], have < size, self._at + have

    def _with_room(self, size: int) -> Array:
        """So many bytes of the arena, which begin with those in hand."""
        arena, have = self.arena, len(self._left)
        if self._memory is not arena.memory or self._at + have != arena.used or self._at + size > len(arena.memory):
            self._at, self._memory = arena.room(size), arena.memory
            self._memory[self._at : self._at + have] = self._left
        return self._memory[self._at : self._at + size]

    def _advance(self, size: int) -> None:
        self._left, self._offset, self._at = self._left[size:], self._offset + size, self._at + size

    def _block(self, payloads: Strings, header: int, size: int) -> Block:
        """Hands out the first `size` bytes. Each record begins `header` bytes before its payload."""
        block = Block(payloads, self._record, self._offset - header, size, None, self._memory, self._at)
        self._advance(size)
        self._record += len(block)
        return block

    def _damaged(self, fault: DataError, start: int, records: int = 1) -> Block:
        """For the stretch from `start` to here, which may have held so many records."""
        fault._records = records
        self._record += 1
        return Block(Strings.of([b""]), self._record - 1, start, self._offset - start, fault)
