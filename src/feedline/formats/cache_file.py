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

from feedline.core.columns import Column, Dense, Jagged, Strings, as_dense, as_jagged, as_strings, gather, offsets_of
from feedline.core.dtypes import NUMPY_DTYPES, STRINGS, Array, object_array
from feedline.core.errors import DataError
from feedline.core.schema import ColumnType, Schema
from feedline.formats import tensor_proto

MAGIC = b"FLCACHE1"
_TRAILER = struct.Struct("<QQ8s")


def _crc32(data: Any, start: int = 0) -> int:
    from isal import isal_zlib

    return int(isal_zlib.crc32(data, start))


def _is_fixed(kind: ColumnType) -> bool:
    return kind.dtype not in STRINGS and None not in kind.shape


def _row_bytes(kind: ColumnType) -> int:
    if _is_fixed(kind):
        return math.prod(size or 0 for size in kind.shape) * NUMPY_DTYPES[kind.dtype].itemsize
    return 8 * (2 + (0 if kind.dtype in STRINGS else kind.rank))


class CacheWriter:
    def __init__(self, write: Callable[[Any], Any], schema: Schema) -> None:
        self._write, self._schema = write, schema
        self._at = self._crc = 0
        self._segments: list[list[int]] = []  # Records, end, checksum, and where each table starts.

    def _put(self, array: Array) -> int:
        data, start = np.ascontiguousarray(array).reshape(-1).view(np.uint8), self._at
        self._write(data)
        self._at, self._crc = start + len(data), _crc32(data, self._crc)
        return start

    def add(self, columns: dict[str, Column], count: int) -> None:
        tables = [self._put(self._table(columns[name], kind)) for name, kind in self._schema.items()]
        self._segments.append([count, self._at, self._crc, *tables])
        self._crc = 0

    def _table(self, column: Column, kind: ColumnType) -> Array:
        if _is_fixed(kind):
            return as_dense(column).array
        if kind.dtype not in STRINGS:
            flat = as_jagged(column)
            bounds = self._put(flat.values) + flat.offsets * flat.values.itemsize
            return np.column_stack([bounds[:-1], bounds[1:], flat.shapes])
        strings = (
            Strings.of(list(map(_serialized, column.rows())))
            if kind.shape
            else as_strings(column, kind.dtype != "bytes")
        )
        bounds = self._put(gather(*strings.spans)) + offsets_of(strings.ends - strings.starts)
        return np.column_stack([bounds[:-1], bounds[1:]])

    def finish(self, notes: Any, skipped: Any) -> None:
        content = {"schema": str(self._schema), "segments": self._segments, "notes": notes, "skipped": skipped}
        footer = json.dumps(content).encode()
        self._write(footer + _TRAILER.pack(len(footer), _crc32(footer), MAGIC))


def _serialized(strings: Array) -> bytes:
    items = [item.encode("utf-8", "surrogatepass") if isinstance(item, str) else item for item in strings.flat]
    return tensor_proto.serialize(object_array(items).reshape(strings.shape), "bytes")


class CacheReader:
    """Verifies each segment the first time that it is read. Raises DataError for a file that is not whole."""

    def __init__(self, data: Array) -> None:
        size, crc, magic = _TRAILER.unpack(data[-_TRAILER.size :].tobytes().rjust(_TRAILER.size))
        footer = data[max(0, len(data) - _TRAILER.size - size) : -_TRAILER.size].tobytes() if magic == MAGIC else b""
        if not footer or _crc32(footer) != crc:
            raise DataError("the cache is damaged")
        content = json.loads(footer)
        self._data, self.schema, self.notes = data, Schema(content["schema"]), content["notes"]
        self.skipped = content.get("skipped")  # 0.1.0 did not note them.
        segments = np.array(content["segments"], np.int64).reshape(-1, 3 + len(self.schema))
        self._firsts, self._bounds, self._checksums = offsets_of(segments[:, 0]), [0, *segments[:, 1]], segments[:, 2]
        self._tables = dict(zip(self.schema, segments[:, 3:].T, strict=True))
        self._verified = np.zeros(len(segments), bool)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def largest_mean_record(self) -> int:
        return int((np.diff(self._bounds) // np.maximum(np.diff(self._firsts), 1)).max(initial=1))

    def read(self, rows: Array, names: Iterable[str]) -> dict[str, Column]:
        segments = np.searchsorted(self._firsts, rows, "right") - 1
        for number in np.unique(segments[~self._verified[segments]]).tolist():
            if _crc32(self._data[self._bounds[number] : self._bounds[number + 1]]) != self._checksums[number]:
                raise DataError("the cache is damaged")
            self._verified[number] = True
        return {name: self._column(name, segments, rows - self._firsts[segments]) for name in names}

    def _column(self, name: str, segments: Array, within: Array) -> Column:
        kind = self.schema[name]
        size, dtype = _row_bytes(kind), NUMPY_DTYPES[kind.dtype]
        starts = self._tables[name][segments] + within * size
        raw = gather(self._data, starts, starts + size)
        if _is_fixed(kind):
            return Dense(raw.view(dtype).reshape(len(within), *(axis or 0 for axis in kind.shape)))
        table = raw.view(np.int64).reshape(len(within), size // 8)
        spans = Strings(self._data, table[:, 0].copy(), table[:, 1].copy(), kind.dtype != "bytes" and not kind.shape)
        if kind.dtype not in STRINGS:
            return Jagged(gather(*spans.spans).view(dtype), table[:, 2:].copy())
        if not kind.shape:
            return spans
        column = Jagged.of_arrays(tensor_proto.parse_all(spans.rows()), dtype, kind.rank)
        if kind.dtype != "bytes":
            column.values = object_array([item.decode("utf-8", "surrogatepass") for item in column.values])
        return column
