"""Arrays, lists, DataFrames and Arrow tables that are already in memory."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.columns import Column, Dense, Jagged
from feedline.core.dtypes import NUMBERS, NUMPY_DTYPES, describe
from feedline.core.errors import DataError, PlanError, RowError
from feedline.core.ragged import Ragged
from feedline.core.schema import ColumnType, Schema, SchemaLike, default_of, fits, with_default
from feedline.core.values import collect, infer_from_all
from feedline.formats.example.decode import check_storable
from feedline.formats.tables.arrow import arrow_column, arrow_type, plain_arrow
from feedline.formats.tables.table import TableColumn, as_missing
from feedline.sources.paths import PathColumns, mark_paths
from feedline.sources.table import TableSource
from feedline.storage.files import PathLike, path_text


def arrays_source(data: Any, schema: SchemaLike | None, paths: PathColumns, root: PathLike | None) -> TableSource:
    given, declared = _by_name(data), Schema(schema or "")
    check_storable(declared)
    columns = {}
    for name, values in given.items():
        try:
            columns[name] = table_column(name, values, declared.get(name))
        except RowError as error:
            raise error.moved(field=name).at(_place(error.row, 0)) from None
    columns = mark_paths(columns, paths, declared, None if root is None else path_text(root))
    _check_lengths(columns)
    return TableSource(f"from_arrays({', '.join(map(repr, columns))})", columns, _place)


def _place(row: int, _: int) -> str:
    return f"row {row}"


def is_table(data: Any) -> bool:
    is_structured = isinstance(data, np.ndarray) and data.dtype.names is not None
    return (
        isinstance(data, Mapping)
        or is_structured
        or _is(data, "pandas", "DataFrame")
        or _is(data, "pyarrow", "Table", "RecordBatch")
    )


def _is(value: Any, module: str, *classes: str) -> bool:
    """Without importing the module: if it is not loaded, the value cannot be from it."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def _by_name(data: Any) -> dict[str, Any]:
    if not is_table(data):
        hint = " Name them, as in {'x': x, 'y': y}." if isinstance(data, tuple | np.ndarray) else ""
        raise PlanError(f"Expected a dict of arrays, a DataFrame or an Arrow table, found {describe(data)}.{hint}")
    if isinstance(data, np.ndarray):
        pairs = [(name, data[name]) for name in data.dtype.names or ()]
    else:
        pairs = list(data.items() if hasattr(data, "items") else zip(data.schema.names, data.columns, strict=True))
    columns = {str(name): values for name, values in pairs}
    if len(columns) < len(pairs) or not pairs:
        raise PlanError("Two columns have the same name." if pairs else "There are no columns.")
    return columns


def _check_lengths(columns: dict[str, TableColumn]) -> None:
    (first, length), *others = ((name, len(column)) for name, column in columns.items())
    for name, found in others:
        if found != length:
            raise DataError(f"expected {length:,} rows, as in {first!r}, found {found:,}", field=name)


def table_column(name: str, values: Any, declared: ColumnType | None) -> TableColumn:
    if _is(values, "pandas", "Series", "Index"):
        values = _from_pandas(values)
    if _is(values, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(name, plain_arrow(values), declared)
    if isinstance(values, np.ma.MaskedArray):
        rows = [None if np.ma.is_masked(row) else np.asarray(row) for row in values]
        return _from_values(name, rows, declared or table_column(name, values.data, None).kind, True)
    if hasattr(values, "__array__") and not isinstance(values, Ragged):
        values = np.asarray(values)
    if not (values.ndim if isinstance(values, np.ndarray) else isinstance(values, list | tuple | range | Ragged)):
        raise PlanError(
            f"{name!r} must be an array or a list, with one value for each record; found {describe(values)}."
        )
    array = values.values if isinstance(values, Ragged) else values
    if isinstance(array, np.ndarray) and array.dtype.name in NUMBERS:
        array = array.astype(NUMPY_DTYPES[array.dtype.name], copy=False)  # To this machine's byte order.
        if isinstance(values, Ragged):
            ragged = Jagged.of_lengths(np.ascontiguousarray(array), values.lengths, array.shape[1:])
            return _retyped(name, ragged, ColumnType(array.dtype.name, (None, *array.shape[1:])), declared)
        return _retyped(name, Dense(array), ColumnType(array.dtype.name, array.shape[1:]), declared)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "OSUT":
        raise _unsupported(name, array.dtype)
    return _from_values(name, list(values), declared, declared is not None)


def _unsupported(name: str, dtype: object) -> PlanError:
    return PlanError(f"{name!r} holds {dtype}, which is not a supported dtype. Convert it, or leave the column out.")


def _from_pandas(series: Any) -> Any:
    if isinstance(series.dtype, np.dtype) and not series.dtype.hasobject:
        return series.to_numpy()
    if isinstance(series.dtype, np.dtype):
        return [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]
    import pyarrow as pa

    try:
        return pa.array(series)
    except pa.ArrowException:  # Sparse columns, and categories of mixed kinds.
        return _from_pandas(series.astype(object))


def _from_arrow(name: str, array: Any, declared: ColumnType | None) -> TableColumn:
    kind = declared if str(array.type) == "null" else arrow_type(array.type)
    if kind is None:
        raise _unsupported(name, array.type)
    if (column := arrow_column(array, kind)) is not None:
        return _retyped(name, column, kind, declared)
    return _from_values(name, array.to_pylist(), declared or kind, True)


def _retyped(name: str, column: Column, kind: ColumnType, declared: ColumnType | None) -> TableColumn:
    if declared is None:
        return TableColumn(kind, column)
    same_dtype = kind.dtype == declared.dtype or (kind.dtype, declared.dtype) == ("text", "path")
    fills_nans = declared.default is not None and kind.dtype.startswith("float") and not kind.shape
    if same_dtype and fits(kind.shape, declared.shape) and not fills_nans:
        return TableColumn(declared, column)
    rows = column.rows()  # NaN is how pandas marks a missing number.
    return _from_values(name, [None if row != row else row for row in rows] if fills_nans else rows, declared, True)


def _from_values(name: str, values: list[Any], kind: ColumnType | None, declared: bool) -> TableColumn:
    missing = np.fromiter((value is None for value in values), bool, len(values))
    present = np.flatnonzero(~missing)
    try:
        kind = kind or infer_column(name, [values[row] for row in present.tolist()] if missing.any() else values)
    except RowError as error:
        raise error.moved(present[error.row]) from None
    if not missing.any():
        return TableColumn(kind, collect(values, kind, declared))
    filler = np.array(default_of(with_default(kind)))
    column = collect([filler if value is None else value for value in values], kind, declared)
    return TableColumn(kind, column, missing if kind.default is None else None, as_missing(name, kind, "no value"))


def infer_column(name: str, values: list[Any], wide: bool = False) -> ColumnType:
    """All the values are here, so the sizes that they share are known too. `wide` keeps floats whole."""
    one_of_each_class = {type(value): row for row, value in reversed(list(enumerate(values)))}
    are_scalars = not any(hasattr(cls, "__len__") and not issubclass(cls, str | bytes) for cls in one_of_each_class)
    rows = sorted(one_of_each_class.values()) if are_scalars else range(len(values))
    try:
        kind = infer_from_all([values[row] for row in rows])
    except RowError as error:
        raise error.moved(rows[error.row]) from None
    if kind is None:
        raise PlanError(f"{name!r} has no value to take its type from. Declare it with schema=.")
    kind = replace(kind, dtype="float64") if wide and kind.dtype == "float32" else kind
    if not kind.shape and not wide:
        return kind
    shapes = collect(values, kind, False)
    sizes = shapes.shapes.T if isinstance(shapes, Jagged) else ()
    return replace(kind, shape=tuple(int(axis[0]) if (axis == axis[0]).all() else None for axis in sizes))
