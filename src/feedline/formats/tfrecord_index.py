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

import numpy as np

from feedline.core.dtypes import Array
from feedline.formats.tfrecord import RecordReader
from feedline.storage.atomic import PendingFile
from feedline.storage.cache_folder import cache_folder
from feedline.storage.files import File

_MAGIC = b"FLINDEX1"
_HEADER = struct.Struct("<8sqqqQ")


def record_bounds(file: File) -> Array:
    """Record `i` lies between bounds `i` and `i + 1`."""
    name = hashlib.sha256(os.fsencode(os.path.realpath(file.path))).hexdigest()[:32]
    path = os.path.join(cache_folder(), "index", name)
    bounds = _load(path, file)
    if bounds is None:
        bounds = _scan(file)
        with contextlib.suppress(OSError):  # Without a cache, the only loss is time.
            _save(path, file, bounds)
    return bounds


def _scan(file: File) -> Array:
    with RecordReader(file, None) as reader:
        parts = [block.offsets for block in iter(lambda: reader.read(1 << 16), None)]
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
    pending = PendingFile(path)
    pending.write(_header(file, bounds.data))
    pending.write(bounds.data)
    pending.publish()
