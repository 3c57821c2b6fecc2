"""Finds the samples of a tar shard. Only headers have checksums there, so damage is judged by what lies around it."""

from __future__ import annotations

import enum
import math
import os
import re
from typing import NamedTuple

import numpy as np

from feedline.core import _native
from feedline.core.columns import Strings
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, brief, plural
from feedline.core.limits import RECORD_BYTES
from feedline.formats.blocks import DAMAGED, SEARCHED_BYTES, Block, BlockReader
from feedline.storage.compression import Compression, compression_of
from feedline.storage.files import File

SORTING = "The files of a sample must be neighbours: make the shard with tar --sort=name."

_BLOCK = 512
# An archive ends in two blocks of zeros, and is padded to a multiple of 20 blocks, or of a power of two.
_END, _USUAL_MULTIPLE, _LARGEST_MULTIPLE = 2 * _BLOCK, 20 * _BLOCK, 4 << 20
_NO_TAR = "This is not a tar file, or its first bytes are damaged."
_JOINED = "If it is several archives joined end to end, join them with tar --concatenate. " + DAMAGED


class _Stop(enum.IntEnum):
    """As `TarStop` in native/tar.h."""

    ENOUGH, REPEATED_KEY, NEEDS_MORE, ZEROS, BAD_HEADER = range(5)


class _Found(NamedTuple):
    """As `Samples` in native/tar.h."""

    bounds: Array
    stop: int
    key: bytes
    closed_key: bytes
    members: int
    content_end: int
    stop_at: int
    needed: int


def sample_place(file: File, sample: int, offset: int, key: bytes | None) -> str:
    return f"{file.name}, sample {sample} ({f'key {shown(key)}, ' if key else ''}byte {offset})"


def shown(name: bytes) -> str:
    return brief(os.fsdecode(name), 300)


def detect_compression(file: File) -> Compression | None:
    with file.open() as opened:
        head = opened.read(_BLOCK)
    return None if _is_header(np.frombuffer(head, np.uint8)) else compression_of(head)


def _is_header(data: Array) -> bool:
    return len(data) >= _BLOCK and _native.find_tar_header(data[:_BLOCK]) == 0


class SampleReader(BlockReader):
    """A payload is a sample's stretch of the archive, headers and all.

    `whole` is how many files a sample has if it lacks none. Beside damage, one with fewer may have lost the others.
    """

    def __init__(
        self, file: File, compression: Compression | None, salvaging: bool, dotted_keys: bool, whole: int
    ) -> None:
        super().__init__(file, compression, salvaging)
        self._dotted_keys, self._whole = dotted_keys, whole
        self._finder, self._last_key = _native.SampleFinder(dotted_keys), b""
        if not salvaging:
            self.most_searched = SEARCHED_BYTES  # It only looks for a key to name.

    def read(self, most: int) -> Block | None:
        if self._has_given_up:
            return None
        # Filling copies what is in hand, so it must not be done for each of many faults.
        if 2 * len(self._left) < (expected := self._expected_size(most)):
            self._fill(expected)
        found = self._find(self._finder, most)
        if len(found.bounds) > 1:
            return self._hand_out(found)
        trouble = self._trouble_at_stop(found)
        if found.members and (trouble is None or self._is_untouched(found)):
            return self._hand_out(_Found(*self._finder.find(self._left[: found.stop_at], 1, True)))
        return self._pass_over(found, trouble) if trouble else None

    def _find(self, finder: _native.SampleFinder, most: int) -> _Found:
        """Reads on until it has a sample, or more bytes would not help."""
        while True:
            found = _Found(*finder.find(self._left, most, False))
            if len(found.bounds) > 1 or found.stop != _Stop.NEEDS_MORE or self._at_end or self._is_hopeless(found):
                return found
            self._fill(self._grown(max(found.needed, len(self._left) * 5 // 4) + 4096))

    def _is_hopeless(self, found: _Found) -> bool:
        return found.stop_at > len(self._left) and (self._passes_the_end(found) or found.stop_at > RECORD_BYTES.value)

    def _passes_the_end(self, found: _Found) -> bool:
        return self._at_end or (not self._compression and self._offset + found.needed > self._file.size)

    def _hand_out(self, found: _Found) -> Block:
        bounds, self._last_key = found.bounds, found.closed_key
        if found.stop != _Stop.REPEATED_KEY:
            return self._block(Strings(self._left, bounds[:-1], bounds[1:]), 0, int(bounds[-1]))
        start = self._offset
        self._advance(int(bounds[-1]))
        remedy = f"{SORTING} No two samples of a shard may have one key."
        return self._fault(DataError("the key comes a second time in the shard", remedy=remedy), start, found.key)

    def _fault(self, trouble: DataError, start: int, key: bytes | None, records: int = 1) -> Block:
        place = sample_place(self._file, self._record, start, key)
        fault = DataError(trouble.fact, place=place, remedy=trouble.remedy)
        if not self._salvaging:
            raise fault
        return self._damaged(fault, start, records)

    def _trouble_at_stop(self, found: _Found) -> DataError | None:
        """None if the archive ends there, as it should."""
        if found.stop == _Stop.BAD_HEADER:
            name = re.match(rb"[ -~]+(?=\0)", self._left[found.stop_at :][:100].tobytes())
            header = f"the header of {shown(name[0])}" if name and b"PaxHeader" not in name[0] else "a header"
            return DataError(f"{header} is damaged", remedy=DAMAGED if self._offset + found.stop_at else _NO_TAR)
        if found.stop == _Stop.ZEROS:
            return self._trouble_with_zeros(found.stop_at)
        if not self._passes_the_end(found):
            return RECORD_BYTES.passed("the sample has")
        is_tar = self._offset + len(self._left) >= _BLOCK or not len(self._left)
        return DataError(self._failure or "the shard is cut short", remedy=DAMAGED if is_tar else _NO_TAR)

    def _trouble_with_zeros(self, at: int) -> DataError | None:
        while not self._left[at:].any() and not self._at_end and len(self._left) - at <= _LARGEST_MULTIPLE + _END:
            self._fill(len(self._left) + max(len(self._left) - at, 2 * _USUAL_MULTIPLE))
        if self._left[at:].any():
            return DataError("expected a header, found zeros that are not the end of the shard", remedy=_JOINED)
        size = self._offset + len(self._left)
        if not self._at_end or len(self._left) - at > max(_USUAL_MULTIPLE, size & -size) + _END:
            return DataError("expected a header, found more zeros than a shard ends with", remedy=DAMAGED)
        if not self._failure or self._failure.endswith("(zeros follow it)"):  # bsdtar pads what it writes to a pipe.
            return None
        return DataError(self._failure, remedy=DAMAGED)

    def _is_untouched(self, found: _Found) -> bool:
        """Whether the trouble behind the open sample began after it."""
        if found.members < self._whole or found.stop_at > len(self._left):
            return False
        header, padding = self._left[found.stop_at :][:_BLOCK], self._left[found.content_end : found.stop_at]
        if found.stop == _Stop.NEEDS_MORE or header[257:262].tobytes() == b"ustar":
            return True
        if found.stop == _Stop.ZEROS:
            return bool(self._left[found.content_end - 1])
        return len(padding) > 0 and not padding.any()

    def _pass_over(self, found: _Found, trouble: DataError) -> Block:
        start, key = self._offset, found.key if found.members else None
        if found.stop == _Stop.NEEDS_MORE and (self._passes_the_end(found) or not self._salvaging):
            self._has_given_up = True
        else:
            self._skip(found.stop_at)
            if found.stop != _Stop.NEEDS_MORE:
                self._find_next_header()
            key = self._skip_torn_sample(key)
        where = f", after the key {shown(self._last_key)}" if not key and self._last_key else ""
        size = self._offset - start
        records = max(round(size / (start / self._record if self._record and start else math.inf)), 1)
        records = records if found.stop != _Stop.NEEDS_MORE else 1
        cost = f", which costs {plural(size, 'byte')}" if records > 1 else ""
        cost = ", which costs the rest of the shard" if self._has_given_up else cost
        fact = trouble.fact + where + cost * self._salvaging
        if self._compression and "damaged" in trouble.fact:
            fact += ". Damage to a compressed shard shows late, so its earlier samples may be wrong too"
        return self._fault(DataError(fact, remedy=trouble.remedy), start, key, records)

    def _skip(self, size: int) -> None:
        end = self._offset + size
        while self._offset + len(self._left) < end and not self._at_end:
            self._advance(len(self._left))
            self._fill(min(end - self._offset, SEARCHED_BYTES))
        self._advance(min(end - self._offset, len(self._left)))

    def _find_next_header(self) -> None:
        """A file may itself be an archive, so the place that the damaged header states is preferred."""
        if digits := re.fullmatch(rb" *([0-7]+)[\0 ]*", self._left[124:136].tobytes()):
            end = min(_BLOCK + math.ceil(int(digits[1], 8) / _BLOCK) * _BLOCK, 4 * SEARCHED_BYTES)
            self._fill(end + _BLOCK)
            if _is_header(following := self._left[end:][:_BLOCK]) or following.tobytes() == bytes(_BLOCK):
                return self._advance(end)
        start = self._offset
        self._advance(1)
        while (at := _native.find_tar_header(self._left)) == len(self._left):
            if self._at_end or self._offset - start > self.most_searched:
                self._has_given_up = True
                break
            self._advance(max(len(self._left) - _BLOCK, 0))
            self._fill(SEARCHED_BYTES)
        return self._advance(at)

    def _skip_torn_sample(self, key: bytes | None) -> bytes | None:
        """Passes the files that may belong with those which were lost. Gives their key, unless one is known."""
        skipped = 0
        while not self._has_given_up:
            found = self._find(_native.SampleFinder(self._dotted_keys), 1)
            is_torn = found.members < self._whole and skipped + found.members <= self._whole
            if not found.members or not (is_torn or found.key == key):
                break
            self._skip(found.stop_at)
            key, skipped = key or found.key, skipped + max(found.members + 1, 2)
        return key
