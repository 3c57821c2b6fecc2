"""Where each record of an uncompressed file starts. The user's cache folder keeps that.

An index file is a header (magic with the format's version; the data file's size, time and inode; the CRC-32 of the
rest) and then little-endian int64 offsets, ending with the file's size. One that does not match is rebuilt.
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
from feedline.formats.blocks import BlockReader
from feedline.storage.atomic import write_file
from feedline.storage.cache_store import cache_folder
from feedline.storage.files import File

_HEADER = struct.Struct("<8sqqqQ")

Damage = dict[int, DataError]


def record_bounds(
    file: File, magic: bytes, open_reader: Callable[[], BlockReader], advance: Callable[[int], None]
) -> tuple[Array, Damage]:
    """Record `i` lies between bounds `i` and `i + 1`. `advance` is told of the bytes read.

    If the reader salvages, each damaged stretch counts as a record, and its fault is given by its offset.
    """
    name = hashlib.sha256(os.fsencode(file.path if file.remote else os.path.realpath(file.path))).hexdigest()[:32]
    path = os.path.join(cache_folder(), "index", name)
    if file.has_version and (stored := _load(path, file, magic)) is not None:
        return stored, {}
    with open_reader() as reader:
        bounds, damage = _scan(reader, file.size, advance)
    with contextlib.suppress(OSError):  # Without a cache, the only loss is time.
        if not damage:
            write_file(path, _header(file, magic, bounds.data), bounds.data)
    return bounds, damage


def _scan(reader: BlockReader, size: int, advance: Callable[[int], None]) -> tuple[Array, Damage]:
    parts, damage = [], Damage()
    while block := reader.read(1 << 16):
        parts.append(block.offsets)
        advance(block.nbytes)
        if block.fault:
            damage[int(block.offsets[0])] = block.fault
    return np.concatenate([*parts, np.array([size], np.int64)]), damage


def _header(file: File, magic: bytes, body: memoryview) -> bytes:
    return _HEADER.pack(magic, *file.stamp, zlib.crc32(body))


def _load(path: str, file: File, magic: bytes) -> Array | None:
    try:
        with open(path, "rb") as opened:
            content = memoryview(opened.read())
    except OSError:
        return None
    header, body = content[: _HEADER.size], content[_HEADER.size :]
    return np.frombuffer(body, np.int64) if header == _header(file, magic, body) else None
