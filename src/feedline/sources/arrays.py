"""from_arrays: arrays, lists, DataFrames and Arrow tables that are already in memory."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.columns import Column, Dense, Jagged, Ragged, concatenate
from feedline.core.dtypes import NUMBERS, NUMPY_DTYPES, Array, describe
from feedline.core.errors import DataError, PlanError, RowError
from feedline.core.lazy import pa
from feedline.core.public import with_remedies
from feedline.core.rounding import watches_for
from feedline.core.schema import ColumnType, Schema, SchemaLike, default_of, fits, with_default
from feedline.core.values import collect, infer_from_all
from feedline.dataset import Dataset, dataset_of
from feedline.formats.example.decode import check_storable
from feedline.formats.tables.arrow import TableColumn, arrow_column, arrow_type, as_missing, plain_arrow, untyped_rank
from feedline.sources.table import PathColumns, TableSource, mark_paths
from feedline.storage.files import PathLike, path_text
from feedline.storage.store import StorageOptions, Store


@with_remedies
def from_arrays(
    data: Any,
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of a dict of arrays or lists, a DataFrame or an Arrow table. Arrays are not copied.

    `schema`, `paths` and `root` are as in `from_csv`; without `root`, paths are left as they are.
    """
    with Store.of(storage_options).in_use():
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
        return dataset_of(TableSource(f"from_arrays({', '.join(map(repr, columns))})", columns, _place))


def _place(row: int, _: int) -> str:
    return f"row {row}"


def is_table(data: Any) -> bool:
    is_structured = isinstance(data, np.ndarray) and data.dtype.names is not None
    is_frame = _is(data, "pandas", "DataFrame") or _is(data, "pyarrow", "Table", "RecordBatch")
    return isinstance(data, Mapping) or is_structured or is_frame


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
        return _from_values(name, rows, declared or table_column(name, values.data, None).spec, True)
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


def lenient_column(name: str, values: Any, spec: ColumnType) -> TableColumn:
    """From a list or an Arrow array. As in a CSV file, a value that does not fit fails when its row is read."""
    try:
        return table_column(name, values, spec)
    except RowError:
        faults = dict(_misfits(name, values, spec))
    wrong = np.isin(np.arange(len(values)), list(faults))
    column = table_column(name, _without(values, wrong), spec)
    explain = replace(as_missing(name, spec, "no value"), own=faults)
    return replace(column, bad=wrong if column.bad is None else column.bad, wrong=wrong, explain=explain)


def _without(values: Any, rows: Array) -> Any:
    if isinstance(values, list):
        return [None if is_out else value for value, is_out in zip(values, rows, strict=True)]
    return plain_arrow(values).take(pa.array(np.arange(len(rows)), mask=rows))


def _misfits(name: str, values: Any, spec: ColumnType) -> Iterator[tuple[int, str]]:
    start, size = 0, 1
    while start < len(values):
        try:
            table_column(name, values[start : start + size], spec)
            start, size = start + size, 2 * size
        except RowError as error:
            yield start + error.row, error.fact
            start, size = start + error.row + 1, error.row + 1


def _unsupported(name: str, dtype: object) -> PlanError:
    return PlanError(f"{name!r} holds {dtype}, which is not a supported dtype. Convert it, or leave the column out.")


def _from_pandas(series: Any) -> Any:
    if isinstance(series.dtype, np.dtype) and not series.dtype.hasobject:
        return series.to_numpy()
    if isinstance(series.dtype, np.dtype):
        return [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]
    try:
        return pa.array(series)
    except pa.ArrowException:  # Sparse columns, and categories of mixed kinds.
        return _from_pandas(series.astype(object))


def _from_arrow(name: str, array: Any, declared: ColumnType | None) -> TableColumn:
    if declared is not None and untyped_rank(array.type) is not None:
        return _from_values(name, array.to_pylist(), declared, True)
    if (spec := arrow_type(array.type)) is None:
        raise _unsupported(name, array.type)
    if (column := arrow_column(array, spec)) is not None:
        return _retyped(name, column, spec, declared)
    if declared is None:
        return lenient_column(name, array, spec)
    return _from_rows(name, array.to_pylist(), spec, declared)


def _retyped(name: str, column: Column, spec: ColumnType, declared: ColumnType | None) -> TableColumn:
    if declared is None:
        return TableColumn(spec, column)
    same_dtype = spec.dtype == declared.dtype or (spec.dtype, declared.dtype) == ("text", "path")
    if same_dtype and fits(spec.shape, declared.shape) and not _fills_nans(spec, declared):
        return TableColumn(declared, column)
    return _from_rows(name, column.rows(), spec, declared)


def _fills_nans(spec: ColumnType, declared: ColumnType) -> bool:
    """NaN is how pandas marks a missing number."""
    return declared.default is not None and spec.dtype.startswith("float") and not spec.shape


def _from_rows(name: str, rows: list[Any], spec: ColumnType, declared: ColumnType) -> TableColumn:
    rows = [None if row != row else row for row in rows] if _fills_nans(spec, declared) else rows
    return _from_values(name, rows, declared, True)


def _from_values(name: str, values: list[Any], spec: ColumnType | None, declared: bool) -> TableColumn:
    missing = np.fromiter((value is None for value in values), bool, len(values))
    present = np.flatnonzero(~missing)
    given = [values[row] for row in present.tolist()] if missing.any() else values
    try:
        spec = spec or infer_column(name, given)
        column = collect(given, spec, declared, None if declared else watches_for({name: spec}).get(name))
    except RowError as error:
        raise error.moved(present[error.row]) from None
    if len(given) == len(values):
        return TableColumn(spec, column)
    filler = collect([np.array(default_of(with_default(spec)))], spec, True)
    column = concatenate([column, filler]).take(np.where(missing, len(given), np.cumsum(~missing) - 1))
    return TableColumn(spec, column, missing if spec.default is None else None, as_missing(name, spec, "no value"))


def infer_column(name: str, values: list[Any], wide: bool = False) -> ColumnType:
    """All the values are here, so the sizes that they share are known too. `wide` keeps floats whole."""
    one_of_each_class = {type(value): row for row, value in reversed(list(enumerate(values)))}
    are_scalars = not any(hasattr(cls, "__len__") and not issubclass(cls, str | bytes) for cls in one_of_each_class)
    rows = sorted(one_of_each_class.values()) if are_scalars else range(len(values))
    try:
        spec = infer_from_all([values[row] for row in rows])
    except RowError as error:
        raise error.moved(rows[error.row]) from None
    if spec is None:
        raise PlanError(f"{name!r} has no value to take its type from. Declare it with schema=.")
    spec = replace(spec, dtype="float64") if wide and spec.dtype == "float32" else spec
    if not spec.shape and not wide:
        return spec
    shapes = collect(values, spec, False)
    sizes = shapes.shapes.T if isinstance(shapes, Jagged) else ()
    return replace(spec, shape=tuple(int(axis[0]) if (axis == axis[0]).all() else None for axis in sizes))
