"""Columns to a Parquet file, with page checksums."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, join_chunks
from feedline.core.columns import Column, as_jagged, offsets_of
from feedline.core.dtypes import NUMPY_DTYPES, Array
from feedline.core.errors import PlanError, RowError
from feedline.core.holes import blanks
from feedline.core.records import check_encodable
from feedline.core.schema import ColumnType, Schema
from feedline.storage.atomic import PendingFile

_GROUP_BYTES = 64 << 20


class _Sink(io.RawIOBase):
    def __init__(self, file: PendingFile) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        return len(data)


def write_parquet(path: str, chunks: Iterable[Chunk], schema: Schema) -> int:
    """Returns the number of rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if odd := [name for name, kind in schema.items() if kind.dtype.startswith("complex")]:
        raise PlanError(f"Parquet has no type for {odd[0]!r}, which is complex. Write a TFRecord file.")
    types = pa.schema({name: _array(column, schema[name]).type for name, column in blanks(schema).items()})
    file, held, count = PendingFile(path), list[Chunk](), 0
    try:
        with (
            io.BufferedWriter(_Sink(file), 1 << 20) as sink,
            pq.ParquetWriter(sink, types, write_page_checksum=True) as out,
        ):
            for chunk in chunks:
                count += len(chunk)
                held.append(chunk.with_columns({name: chunk.columns[name].copy() for name in schema}))
                if sum(each.peak for each in held) >= _GROUP_BYTES:
                    out.write_table(_table(join_chunks(held), schema))
                    held.clear()
            if held:
                out.write_table(_table(join_chunks(held), schema))
        file.sync()
        file.publish()
    finally:
        file.discard()
    return count


def _table(chunk: Chunk, schema: Schema) -> Any:
    import pyarrow as pa

    for name, kind in schema.items():
        try:
            check_encodable(chunk.columns[name], ColumnType("text" if kind.dtype == "path" else kind.dtype))
        except RowError as error:
            raise error.moved(field=name).at(chunk.origins.describe(error.row)) from None
    return pa.table({name: _array(chunk.columns[name], kind) for name, kind in schema.items()})


def _array(column: Column, kind: ColumnType) -> Any:
    """A list for each axis, from the innermost out."""
    import pyarrow as pa

    rows, strings = (
        as_jagged(column),
        {"bytes": pa.large_binary(), "text": pa.large_string(), "path": pa.large_string()},
    )
    array = pa.array(rows.values, strings.get(kind.dtype) or pa.from_numpy_dtype(NUMPY_DTYPES[kind.dtype]))
    for axis, size in reversed(list(enumerate(kind.shape))):
        lengths: Array = np.repeat(rows.shapes[:, axis], rows.shapes[:, :axis].prod(axis=1))
        array = (
            pa.FixedSizeListArray.from_arrays(array, size)
            if size
            else pa.LargeListArray.from_arrays(offsets_of(lengths), array)
        )
    return array
