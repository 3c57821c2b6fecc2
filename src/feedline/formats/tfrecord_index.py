"""Where each record of an uncompressed TFRecord file starts. Kept in the user's cache folder.

An index file is a header (magic with the format version; the data file's size, time and inode; the CRC-32 of
the rest) and then little-endian int64 offsets, ending with the file's size. One that does not match is rebuilt.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import struct
import zlib
from collections.abc import Callable

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError
from feedline.formats.tfrecord import RecordReader
from feedline.storage.atomic import write_file
from feedline.storage.cache_folder import cache_folder
from feedline.storage.files import File

_MAGIC = b"FLINDEX1"
_HEADER = struct.Struct("<8sqqqQ")


def record_bounds(
    file: File, damage: dict[int, DataError] | None = None, advance: Callable[[int], None] = lambda _: None
) -> Array:
    """Record `i` lies between bounds `i` and `i + 1`. `advance` is told of the bytes read.

    Given `damage`, each damaged stretch counts as a record and goes into that by its offset, rather than raising.
    """
    name = hashlib.sha256(os.fsencode(file.path if file.remote else os.path.realpath(file.path))).hexdigest()[:32]
    path = os.path.join(cache_folder(), "index", name)
    bounds = _load(path, file) if file.has_version else None
    if bounds is None:
        bounds = _scan(file, damage, advance)
        with contextlib.suppress(OSError):  # Without a cache, the only loss is time.
            if not damage:
                _save(path, file, bounds)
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


def _header(file: File, body: memoryview) -> bytes:
    return _HEADER.pack(_MAGIC, *file.stamp, zlib.crc32(body))


def _load(path: str, file: File) -> Array | None:
    try:
        with open(path, "rb") as opened:
            content = memoryview(opened.read())
    except OSError:
        return None
    header, body = content[: _HEADER.size], content[_HEADER.size :]
    return np.frombuffer(body, np.int64) if header == _header(file, body) else None


def _save(path: str, file: File, bounds: Array) -> None:
    write_file(path, _header(file, bounds.data), bounds.data)
