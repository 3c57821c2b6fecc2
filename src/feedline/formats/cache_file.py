"""The file in which `cache` keeps records, for reading at any position.

It is a run of segments, one for each chunk that was written; then a footer of JSON; then the footer's size and
CRC-32, and the magic, which holds the format version. A segment has one table for each column, with a row of fixed
size for each record. For a column of fixed shape that row is the value; for any other it gives the start and end of
the value's bytes, which lie in the same segment, and its shape.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.core import _native
from feedline.core.columns import (
    Column,
    Dense,
    Jagged,
    Scattered,
    Strings,
    as_dense,
    as_jagged,
    as_strings,
    gather,
    locate,
    offsets_of,
)
from feedline.core.dtypes import NUMPY_DTYPES, STRINGS, Array, object_array
from feedline.core.errors import DataError
from feedline.core.lazy import LazyModule
from feedline.core.schema import ColumnType, Schema
from feedline.formats import tensor_proto

isal_zlib = LazyModule("isal.isal_zlib")

_MAGIC = b"FLCACHE1"
LARGE_ROW = 1 << 14  # In bytes.
_TRAILER = struct.Struct("<QQ8s")


def _is_fixed(spec: ColumnType) -> bool:
    return spec.dtype not in STRINGS and None not in spec.shape


def _row_bytes(spec: ColumnType) -> int:
    if _is_fixed(spec):
        return math.prod(size or 0 for size in spec.shape) * NUMPY_DTYPES[spec.dtype].itemsize
    return 8 * (2 + (0 if spec.dtype in STRINGS else spec.rank))


class CacheWriter:
    def __init__(self, write: Callable[[Any], Any], schema: Schema) -> None:
        self._write, self._schema = write, schema
        self._at = self._crc = 0
        self._segments: list[list[int]] = []  # Records, end, checksum, and where each table starts.

    def _put(self, array: Array) -> int:
        data, start = np.ascontiguousarray(array).reshape(-1).view(np.uint8), self._at
        self._write(data)
        self._at, self._crc = start + len(data), isal_zlib.crc32(data, self._crc)
        return start

    def add(self, columns: dict[str, Column], count: int) -> None:
        tables = [self._put(self._table(columns[name], spec)) for name, spec in self._schema.items()]
        self._segments.append([count, self._at, self._crc, *tables])
        self._crc = 0

    def _table(self, column: Column, spec: ColumnType) -> Array:
        if _is_fixed(spec):
            return as_dense(column).array
        if spec.dtype not in STRINGS:
            flat = as_jagged(column)
            bounds = self._put(flat.values) + flat.offsets * flat.values.itemsize
            return np.column_stack([bounds[:-1], bounds[1:], flat.shapes])
        if spec.shape:
            strings = Strings.of(list(map(_serialized, column.rows())))
        else:
            strings = as_strings(column, spec.dtype != "bytes")
        bounds = self._put(gather(*strings.spans)) + offsets_of(strings.ends - strings.starts)
        return np.column_stack([bounds[:-1], bounds[1:]])

    def finish(self, notes: Any, skipped: Any) -> None:
        content = {"schema": str(self._schema), "segments": self._segments, "notes": notes, "skipped": skipped}
        footer = json.dumps(content).encode()
        self._write(footer + _TRAILER.pack(len(footer), isal_zlib.crc32(footer), _MAGIC))


def _serialized(strings: Array) -> bytes:
    items = [item.encode("utf-8", "surrogatepass") if isinstance(item, str) else item for item in strings.flat]
    return tensor_proto.serialize(object_array(items).reshape(strings.shape), "bytes")


class CacheReader:
    """Verifies each segment the first time that it is read. Raises DataError for a file that is not whole."""

    def __init__(self, data: Array) -> None:
        size, crc, magic = _TRAILER.unpack(data[-_TRAILER.size :].tobytes().rjust(_TRAILER.size))
        footer = data[max(0, len(data) - _TRAILER.size - size) : -_TRAILER.size].tobytes() if magic == _MAGIC else b""
        if not footer or isal_zlib.crc32(footer) != crc:
            raise DataError("the cache is damaged")
        content = json.loads(footer)
        self._data, self.schema, self.notes = data, Schema(content["schema"]), content["notes"]
        self.skipped = content.get("skipped")  # 0.1.0 did not note them.
        segments = np.array(content["segments"], np.int64).reshape(-1, 3 + len(self.schema))
        self._firsts, self._bounds, self._checksums = offsets_of(segments[:, 0]), [0, *segments[:, 1]], segments[:, 2]
        self._tables = dict(zip(self.schema, segments[:, 3:].T.copy(), strict=True))
        self._unverified = set(np.flatnonzero(segments[:, 0]).tolist())

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def largest_mean_record(self) -> int:
        return int((np.diff(self._bounds) // np.maximum(np.diff(self._firsts), 1)).max(initial=1))

    def read(self, rows: Array, names: Iterable[str]) -> dict[str, Column]:
        segments, within = locate(self._firsts, rows)
        if self._unverified:
            self._verify(segments)
        return {name: self._column(name, segments, within) for name in names}

    def _verify(self, segments: Array) -> None:
        for number in self._unverified.intersection(np.unique(segments).tolist()):
            if isal_zlib.crc32(self._data[self._bounds[number] : self._bounds[number + 1]]) != self._checksums[number]:
                raise DataError("the cache is damaged")
            self._unverified.discard(number)

    def _column(self, name: str, segments: Array, within: Array) -> Column:
        spec = self.schema[name]
        size, dtype = _row_bytes(spec), NUMPY_DTYPES[spec.dtype]
        shape = [axis or 0 for axis in spec.shape]
        if _is_fixed(spec) and size >= LARGE_ROW:  # So that a window copies just its own part.
            starts = self._tables[name][segments] + within * size
            return Scattered((self._data, starts, starts + size), dtype, np.tile(shape, (len(starts), 1)))
        raw = _native.table_rows(self._data, self._tables[name], segments, within, size)
        if _is_fixed(spec):
            return Dense(raw.view(dtype).reshape(len(within), *shape))
        table = raw.view(np.int64).reshape(len(within), size // 8)
        spans = Strings(self._data, table[:, 0].copy(), table[:, 1].copy(), spec.dtype != "bytes" and not spec.shape)
        if spec.dtype not in STRINGS:
            return Scattered(spans.spans, dtype, table[:, 2:].copy())
        if not spec.shape:
            return spans
        column = Jagged.of_arrays(tensor_proto.parse_all(spans.rows()), dtype, spec.rank)
        if spec.dtype != "bytes":
            column.values = object_array([item.decode("utf-8", "surrogatepass") for item in column.values])
        return column
