"""TFRecord framing: finds the records of a file, verifies their checksums, and keeps an index of where they start."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import _native
from feedline.core.columns import Strings
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, RowError, plural
from feedline.core.limits import RECORD_BYTES
from feedline.storage.atomic import write_file
from feedline.storage.cache_store import cache_folder
from feedline.storage.compression import Compression, Inflater, deflate_wrapper_of
from feedline.storage.files import File

RECORD = "record"  # The column of unparsed payloads.

HEADER, FOOTER = 12, 4
LARGEST_RECORD = 2**31 - 1  # For writing. It is protobuf's own limit.
BLOCK_BYTES = 8 << 20
_SEARCHED_BYTES = 16 << 20

_DAMAGED = "The file is damaged. Copy it again, or salvage it with: feedline convert --skip-errors"
_MISMATCH = "the record does not match its checksum"

# An index file, in the user's cache folder, says where each record of an uncompressed file starts. It is a header
# (magic with the format version; the data file's size, time and inode; the CRC-32 of the rest) and then little-endian
# int64 offsets, ending with the file's size. One that does not match is rebuilt.
_INDEX_MAGIC = b"FLINDEX1"
_INDEX_HEADER = struct.Struct("<8sqqqQ")


def record_place(file: File, record: int, offset: int) -> str:
    return f"{file.name}, record {record} (byte {offset})"


def detect_compression(file: File) -> Compression | None:
    with file.open() as opened:
        head = opened.read(HEADER)
    # A record's length can look like gzip's magic number, so a sound header settles the matter.
    _, _, bad_header = _native.find_records(np.frombuffer(head, np.uint8), 1)
    found = deflate_wrapper_of(head) if bad_header or len(head) < HEADER else None
    # A damaged length may pass for zlib's two bytes, but no such stream goes on with a length's zeros.
    return None if found == "zlib" and head[4:8] == bytes(4) else found


def frame(payloads: Strings) -> memoryview:
    return _native.frame_records(*payloads.spans, LARGEST_RECORD).data


def verify(payloads: Strings) -> None:
    """Each payload must still lie between its header and footer."""
    if len(payloads.data) > RECORD_BYTES.value and (over := payloads.ends - payloads.starts > RECORD_BYTES.value).any():
        raise RECORD_BYTES.passed("the record has")._in_row(int(over.argmax()))
    sound = _native.count_sound_records(*payloads.spans)
    if sound < len(payloads):
        raise RowError(sound, _MISMATCH, remedy=_DAMAGED)


@dataclass(frozen=True)
class Block:
    """Consecutive records whose payloads are not yet verified. Offsets count bytes after inflating.

    With a `fault`, it is one stretch of damage instead, which counts as a record.
    """

    payloads: Strings
    first_record: int
    offsets: Array
    fault: DataError | None = None

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def nbytes(self) -> int:
        return int(self.payloads.ends[-1]) + FOOTER


class RecordReader:
    """Reads one file from start to end. If it is `salvaging`, damage does not raise, and it goes on behind it."""

    def __init__(self, file: File, compression: Compression | None, salvaging: bool = False) -> None:
        self._file, self._compression, self._salvaging = file, compression, salvaging
        self._opened = file.open()
        self._stream: Any = Inflater(self._opened, compression) if compression else self._opened
        self._left = np.empty(0, np.uint8)  # Read, but not yet handed out.
        self._failure: str | None = None  # Of the stream; it is raised once the records before it are out.
        self._at_end = self._has_given_up = False
        self._record = self._offset = 0
        self._read_under_way: object = None
        self.most_searched = math.inf  # Bytes to look through behind damage, before giving up on the file.

    def __enter__(self) -> RecordReader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    def work_ahead(self, busy: RecordReader) -> None:
        """Inflates this file for later, until the other reader ends the read that it is in. For any thread."""
        read = busy._read_under_way
        while read and read is busy._read_under_way and self._stream.work_ahead():
            pass

    def read(self, most: int) -> Block | None:
        """Between one and `most` records, or None at the end of the file."""
        typical = self._offset / self._record if self._record else 1024
        wanted = min(BLOCK_BYTES, int(typical * most * 1.05) + 4096)
        while not self._has_given_up:
            self._fill(wanted)
            starts, ends, bad_header = _native.find_records(self._left, most)
            # The length of a torn record leads past sound ones, so a salvage cannot leave this check for later.
            sound = _native.count_sound_records(self._left, starts, ends) if self._salvaging else len(starts)
            if sound:
                return self._hand_out(starts[:sound], ends[:sound])
            if len(starts):
                return self._pass_over(self._error(_MISMATCH))
            try:
                self._check_rest(bad_header)
            except DataError as fault:
                if not self._salvaging:
                    raise
                return self._pass_over(fault)
            if self._at_end:
                return None
            # Growing in steps means that a false length in a compressed file cannot claim memory by itself.
            wanted = min(self._next_size() + 4096, 8 * max(len(self._left), BLOCK_BYTES))
        return None

    def _fill(self, size: int) -> None:
        have = len(self._left)
        if have >= size or self._at_end:
            return
        buffer = _native.empty(size)
        buffer[:have] = self._left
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
        self._left, self._at_end = buffer[:have], have < size

    def _hand_out(self, starts: Array, ends: Array) -> Block:
        block = Block(Strings(self._left, starts, ends), self._record, starts + (self._offset - HEADER))
        self._advance(block.nbytes)
        self._record += len(block)
        return block

    def _pass_over(self, fault: DataError) -> Block:
        start, records = self._offset, 1
        if self._failure and not len(_native.find_headers(self._left[1:])):
            lost, self._has_given_up = ", which costs the rest of the file", True
        elif self._ends_inside_a_record():
            lost, self._has_given_up = "", True
        elif self._find_next_record():
            lost = ""
        else:
            lost = f", which costs {plural(self._offset - start, 'byte')} up to the next sound record or the end"
            records = max(round((self._offset - start) / self._typical_size(start)), 1)
        self._record += 1
        fault = DataError(fault.fact + lost, place=fault.place, remedy=fault.remedy)
        fault._records = records
        return Block(Strings.of([b""]), self._record - 1, np.array([start]), fault)

    def _ends_inside_a_record(self) -> bool:
        """Unlike a torn record in mid-file, after which whole records lead right up to the end."""
        if len(_native.find_records(self._left, 1)[0]) or not len(_native.find_headers(self._left[:HEADER])):
            return False
        self._fill(_SEARCHED_BYTES)
        if not self._at_end:
            return False
        rest = self._left[next(iter(_native.find_headers(self._left)[1:]), len(self._left)) :]
        return [*_native.find_records(rest, len(rest))[1][-1:] + FOOTER] != [len(rest)]

    def _typical_size(self, start: int) -> float:
        if self._record:
            return start / self._record
        return self._next_size() if len(self._left) >= HEADER else math.inf

    def _find_next_record(self) -> bool:
        """Whether it lies where the damaged header says, by its length or by its checksum.

        A payload may itself hold records, so such a place is preferred to an earlier one.
        """
        start, header = self._offset, self._left[:HEADER].tobytes()
        length, checksum = min(int.from_bytes(header[:8], "little"), 2**62), int.from_bytes(header[8:], "little")
        if len(_native.find_headers(self._left[HEADER + length + FOOTER :][:HEADER])):
            self._advance(HEADER + length + FOOTER)
            return True
        self._advance(min(len(self._left), 1))
        while self._offset - start <= self.most_searched:
            self._fill(_SEARCHED_BYTES)
            if found := _native.find_headers(self._left).tolist() + [len(self._left)] * self._at_end:
                lengths = np.array(found) + (self._offset - start - HEADER - FOOTER)
                agrees = (lengths == length) | (_native.length_checksums(lengths) == checksum)
                self._advance(found[int(agrees.argmax())])
                return bool(agrees.any())
            self._advance(len(self._left) - HEADER)
        self._has_given_up = True
        return False

    def _advance(self, size: int) -> None:
        self._left, self._offset = self._left[size:], self._offset + size

    def _next_size(self) -> int:
        return HEADER + int.from_bytes(self._left[:8].tobytes(), "little") + FOOTER

    def _check_rest(self, bad_header: bool) -> None:
        """Raises unless the bytes in hand could still become a record."""
        if bad_header:
            remedy = _DAMAGED if self._record else "This is not a TFRecord file, or its first bytes are damaged."
            raise self._error("the record's length does not match its checksum", remedy)
        if self._failure:
            raise self._error(self._failure)
        present = len(self._left) if self._compression else self._file.size - self._offset
        needed = self._next_size() if len(self._left) >= HEADER else HEADER
        if present and needed > present and (self._at_end or not self._compression):
            part = "record" if needed > HEADER else "record's header"
            raise self._error(f"the file is cut short: the {part} needs {plural(needed, 'byte')}, found {present:,}")
        if needed > HEADER + RECORD_BYTES.value + FOOTER:
            error = RECORD_BYTES.passed("the record has")
            raise self._error(error.fact, error.remedy or "")

    def _error(self, fact: str, remedy: str = _DAMAGED) -> DataError:
        return DataError(fact, place=record_place(self._file, self._record, self._offset), remedy=remedy)


def record_bounds(
    file: File, damage: dict[int, DataError] | None = None, advance: Callable[[int], None] = lambda _: None
) -> Array:
    """Record `i` lies between bounds `i` and `i + 1`. `advance` is told of the bytes read.

    Given `damage`, each damaged stretch counts as a record and goes into that by its offset, rather than raising.
    """
    name = hashlib.sha256(os.fsencode(file.path if file.remote else os.path.realpath(file.path))).hexdigest()[:32]
    path = os.path.join(cache_folder(), "index", name)
    bounds = _load_index(path, file) if file.has_version else None
    if bounds is None:
        bounds = _scan(file, damage, advance)
        with contextlib.suppress(OSError):  # Without a cache, the only loss is time.
            if not damage:
                write_file(path, _index_header(file, bounds.data), bounds.data)
    return bounds


def _scan(file: File, damage: dict[int, DataError] | None, advance: Callable[[int], None]) -> Array:
    parts = []
    with RecordReader(file, None, damage is not None) as reader:
        while block := reader.read(1 << 16):
            parts.append(block.offsets)
            advance(block.nbytes)
            if block.fault and damage is not None:
                damage[int(block.offsets[0])] = block.fault
    return np.concatenate([*parts, np.array([file.size], np.int64)])


def _index_header(file: File, body: memoryview) -> bytes:
    return _INDEX_HEADER.pack(_INDEX_MAGIC, *file.stamp, zlib.crc32(body))


def _load_index(path: str, file: File) -> Array | None:
    try:
        with open(path, "rb") as opened:
            content = memoryview(opened.read())
    except OSError:
        return None
    header, body = content[: _INDEX_HEADER.size], content[_INDEX_HEADER.size :]
    return np.frombuffer(body, np.int64) if header == _index_header(file, body) else None
