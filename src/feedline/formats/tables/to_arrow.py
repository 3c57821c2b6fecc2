"""Chunks to Arrow tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.columns import Column, as_jagged, offsets_of
from feedline.core.dtypes import NUMPY_DTYPES, Array
from feedline.core.errors import PlanError, RowError
from feedline.core.holes import blanks
from feedline.core.records import check_encodable
from feedline.core.schema import ColumnType, Schema


def arrow_schema(schema: Schema) -> Any:
    import pyarrow as pa

    if not schema:
        raise PlanError("The records have no columns, so Arrow and Parquet would not count them.")
    if odd := [name for name, kind in schema.items() if kind.dtype.startswith("complex")]:
        raise PlanError(f"Arrow and Parquet have no type for {odd[0]!r}, which is complex. Split it into two columns.")
    return pa.schema({name: _array(column, schema[name]).type for name, column in blanks(schema).items()})


def arrow_table(chunk: Chunk, schema: Schema) -> Any:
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
