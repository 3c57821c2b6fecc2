"""Python values to columns: finds the type of a value, and holds later values to it.

Where a type was `declared`, any number that it can hold is accepted, and floats are rounded to it. Where it
was inferred, NumPy values must keep their dtype, and a `watch` sees what rounding does to plain floats.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import _native
from feedline.core.columns import (
    Column,
    Dense,
    Jagged,
    Listed,
    Ragged,
    as_dense,
    as_jagged,
    offsets_of,
    snapshot,
    trusted_ragged,
)
from feedline.core.dtypes import (
    MICROSECONDS,
    NUMBERS,
    NUMPY_DTYPES,
    STRINGS,
    Array,
    as_string,
    cast,
    cast_times,
    describe,
    numpy_time,
    object_array,
    rounded_times,
)
from feedline.core.errors import PlanError, RowError, brief, map_rows, plural
from feedline.core.rounding import LARGE, RoundingWatch
from feedline.core.schema import MOST_DIMENSIONS, ColumnType, default_of, fits, write_shape
from feedline.core.time_text import as_cells, read_times

_PLAIN = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}
_IMMUTABLE = frozenset({*_PLAIN, str, bytes, *(dtype.type for dtype in NUMPY_DTYPES.values())})
_WIDENING = list(_PLAIN.values())
_STRING_CLASSES = {"bytes": (bytes, bytearray, memoryview), "path": (os.PathLike,), "text": (str, os.PathLike)}
_TIME_CLASSES = (datetime.date, np.datetime64)
_SPELLING_TIMES = ("text", "float32", "float64", *(name for name in NUMBERS if "int" in name))
GAP_IN_A_LIST = "found a missing value inside a list"
_FOR_GAPS = "Fill it in, leave the record out, or declare one value for such gaps, as in float32[?] = nan."

Watch = RoundingWatch | None


def keep(value: Any) -> Any:
    """A copy of a value from user code, which may go on to reuse its buffer."""
    if type(value) in _IMMUTABLE:
        return value
    if isinstance(value, np.ndarray | Ragged):
        return snapshot(value)
    if isinstance(value, list | tuple):
        return list(value) if _IMMUTABLE.issuperset(map(type, value)) else [keep(item) for item in value]
    if isinstance(value, Mapping):
        return {name: keep(item) for name, item in value.items()}
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return np.asarray(value).copy() if _is_array(value) and not isinstance(value, np.generic) else value


def _is_array(value: Any) -> bool:
    """A PIL image has only the second, and makes its pixels when that is asked for."""
    return hasattr(value, "__array__") or hasattr(
        value if isinstance(value, type) else type(value), "__array_interface__"
    )


def infer_type(value: Any) -> ColumnType | None:
    """The dtype and rank of a value. None for an empty list, which has no dtype."""
    if isinstance(value, Ragged):
        inner = infer_type(value.values)
        return inner and ColumnType(inner.dtype, (None, *inner.shape), ragged=True)
    array, dtype, _ = _read(value)
    return None if dtype is None else ColumnType(dtype, (None,) * array.ndim)


def infer_from_all(values: Sequence[Any]) -> ColumnType | None:
    """Like `infer_type`, but plain whole numbers become floats if floats are among them."""
    if joined := _native.join_lists(list(values)):
        return ColumnType("int64" if joined[0].dtype.kind == "i" else "float32", (None,))
    found = None
    for spec in map_rows(infer_type, values):
        if spec and (found is None or (found.dtype == "int64" and spec.dtype.startswith("float"))):
            found = spec
    return found


def _read(value: Any) -> tuple[Array, str | None, bool]:
    """The value as an array that loses nothing, its dtype, and whether it is made of plain Python values."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise RowError(0, "found an array with masked values", remedy="Fill them in with .filled().")
    if _is_array(value) and not isinstance(value, Ragged):
        array = np.asarray(value)
        if array.dtype.name in NUMBERS:
            return array, array.dtype.name, False
        if array.dtype.kind == "M":
            return _times(array), "datetime", False
        if array.dtype.kind not in "OSUT":
            raise RowError(0, f"found {array.dtype}, which is not a supported dtype", remedy="Convert it to numbers.")
        if array.size == 0:
            return array.astype(object), {"O": None, "S": "bytes"}.get(array.dtype.kind, "text"), True
        value = array.tolist()
    shape, leaves = _flatten(value)
    classes = set(map(type, leaves))
    if not classes:
        return np.empty(shape), None, True
    for dtype, bases in _STRING_CLASSES.items():
        if all(issubclass(cls, bases) for cls in classes):
            return object_array(leaves).reshape(shape), dtype, True
    if all(issubclass(cls, _TIME_CLASSES) for cls in classes):
        return np.array([_times(np.asarray(numpy_time(leaf))) for leaf in leaves]).reshape(shape), "datetime", False
    return _read_numbers(value, shape, leaves, classes)


def _times(array: Array) -> Array:
    try:
        return cast_times(array)
    except RowError as error:
        raise error.moved(0) from None


def _spelled_times(values: Any, spec: ColumnType) -> Array:
    """From text or numbers. Records come one by one here, so no other can settle the order of day and month."""
    try:
        cells = as_cells(values, spec.format)
    except UnicodeError:
        raise RowError(0, "expected datetime, found half of a surrogate pair") from None
    return read_times(cells, spec.format).or_raise(lambda format: repr(str(replace(spec, format=format))))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, _TIME_CLASSES) and bool(value != value))


def _flatten(value: Any) -> tuple[list[int], list[Any]]:
    shape: list[int] = []
    leaves = [value]
    while leaves and isinstance(leaves[0], list | tuple | range):
        size = len(leaves[0])
        if len(shape) == MOST_DIMENSIONS or any(not hasattr(v, "__len__") or len(v) != size for v in leaves):
            raise _uneven(value)
        shape.append(size)
        leaves = list(itertools.chain.from_iterable(leaves))
    return shape, leaves


def _uneven(value: Any) -> RowError:
    remedy = "Make its values of one kind and its lists of one length, or give the parts as columns, in a dict."
    fact = f"expected one array, found parts that differ in length or kind: {describe(value)}"
    return RowError(0, fact, remedy=remedy)


def _read_numbers(value: Any, shape: list[int], leaves: list[Any], classes: set[type]) -> tuple[Array, str, bool]:
    if any(map(_is_array, classes)):
        if np.ma.MaskedArray in classes:
            leaves = [_read(leaf)[0] for leaf in leaves]
        try:
            array = np.array(leaves)
        except (ValueError, TypeError):
            raise _uneven(value) from None
        if array.dtype.kind == "M" and all(np.asarray(leaf).dtype.kind == "M" for leaf in leaves):
            return np.array([_read(leaf)[0] for leaf in leaves]).reshape(*shape, *array.shape[1:]), "datetime", False
        if array.dtype.name not in NUMBERS:
            raise _uneven(value)
        return array.reshape(*shape, *array.shape[1:]), array.dtype.name, False
    names = {next((name for base, name in _PLAIN.items() if issubclass(cls, base)), "") for cls in classes}
    if "" in names:
        if shape and any(map(is_missing, leaves)):
            raise RowError(0, GAP_IN_A_LIST, remedy=_FOR_GAPS)
        odd = next(leaf for leaf in leaves if not isinstance(leaf, int | float | complex))
        if shape and isinstance(odd, str | bytes | list | tuple):
            raise _uneven(value)
        remedy = "Give the record a value, or leave it out." if odd is None else None
        raise RowError(0, f"expected a number, string or array, found {describe(odd)}", remedy=remedy)
    dtype = max(names, key=_WIDENING.index)
    return _plain_array(leaves, dtype).reshape(shape), dtype, True


def _plain_array(numbers: Sequence[Any], dtype: str) -> Array:
    try:
        return np.array(numbers, {"float32": "float64", "complex64": "complex128"}.get(dtype, dtype))
    except OverflowError:
        if dtype == "int64" and min(numbers) >= 0 and max(numbers) < 2**64:
            return np.array(numbers, np.uint64)
        raise RowError(0, "found a whole number that does not fit in 64 bits") from None


def conform(value: Any, spec: ColumnType, declared: bool, watch: Watch = None) -> Any:
    """The value as an array of this type (a Ragged, if the type is), or a RowError."""
    if spec.ragged != isinstance(value, Ragged):
        raise RowError(0, f"expected {_bare(spec)}, found {describe(value)}")
    if spec.ragged:
        return trusted_ragged(conform(value.values, ColumnType(spec.dtype, spec.shape[1:]), declared), value.offsets)
    if _fills_gaps(spec):
        value = _gaps_filled(value, _single_default(spec), spec.rank)
    if declared and spec.dtype == "datetime":
        value = _to_microseconds(value, spec.rank)
    array, dtype, is_plain = _read(value)
    if array.shape == (0,) and (dtype is None or declared) and None in spec.shape:
        array = array.reshape([size or 0 for size in spec.shape])
    if not fits(array.shape, spec.shape) or not _converts(dtype, spec.dtype, is_plain, declared):
        raise RowError(0, f"expected {_bare(spec)}, found {dtype or 'a list '}{write_shape(array.shape)}")
    if spec.dtype in STRINGS:
        return object_array([as_string(item, spec.dtype) for item in array.flat]).reshape(array.shape)
    try:
        if spec.dtype == "datetime":
            is_spelled = dtype != "datetime" and array.size
            return (
                _spelled_times(array.ravel(), spec).reshape(array.shape) if is_spelled else array.astype(MICROSECONDS)
            )
        is_nested = isinstance(value, list | tuple) or (is_plain and array.ndim)
        if is_nested and array.dtype.kind == "f" and (np.abs(array) > 2**24).any():
            # Among floats, or of mixed signedness, large whole numbers may have been rounded already.
            leaves = _flatten(value if isinstance(value, list | tuple) else np.asarray(value).tolist())[1]
            if len({getattr(leaf, "dtype", type(leaf)) for leaf in leaves}) > 1:
                each = replace(spec, shape=(None,) * np.ndim(leaves[0]), default=None)
                return np.array([conform(leaf, each, True, watch) for leaf in leaves]).reshape(array.shape)
        return _rounded(array, spec.dtype, watch)
    except RowError as error:
        if not declared and spec.dtype == "float32":
            error.remedy = "Declare a type that holds all its values with schema=, such as float64."
        raise error.moved(0) from None


def _to_microseconds(value: Any, depth: int) -> Any:
    """Whoever declares datetime has accepted that finer times are rounded."""
    if depth and _is_nested(value):
        return [_to_microseconds(item, depth - 1) for item in value]
    if hasattr(value, "to_datetime64"):
        value = numpy_time(value)
    is_times = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M" and not np.ma.is_masked(value)
    return rounded_times(np.asarray(value))[()] if is_times else value


def _is_nested(value: Any) -> bool:
    """Whether it holds Python's values, one by one."""
    is_of_objects = type(value) is np.ndarray and value.dtype.hasobject and value.ndim > 0 and value.size > 0
    return is_of_objects or isinstance(value, list | tuple)


def _fills_gaps(spec: ColumnType) -> bool:
    return bool(spec.shape) and spec.default is not None and not isinstance(spec.default, list | tuple)


@functools.lru_cache(maxsize=64)
def _single_default(spec: ColumnType) -> Any:
    return default_of(ColumnType(spec.dtype, default=spec.default)).item()


def _gaps_filled(value: Any, fill: Any, depth: int) -> Any:
    if not depth:
        return fill if is_missing(value) else value
    return [_gaps_filled(item, fill, depth - 1) for item in value] if _is_nested(value) else value


def _rounded(array: Array, dtype: str, watch: Watch) -> Array:
    if array.dtype != np.float64 or dtype not in ("float16", "float32") or not array.size:
        return cast(array, dtype, rounding=True)
    largest = abs(array.item()) if array.size == 1 else np.fmax.reduce(np.abs(array), None)
    is_small = dtype == "float32" and largest < LARGE  # Then nothing overflows.
    rounded = array.astype(np.float32) if is_small else cast(array, dtype, rounding=True)
    if watch:
        watch.see(array, rounded, not is_small)
    return rounded


def _bare(spec: ColumnType) -> ColumnType:
    return replace(spec, default=None, sample_rate=None, meaning=None, format=None)


def _converts(found: str | None, wanted: str, is_plain: bool, declared: bool) -> bool:
    if found is None or found == wanted:
        return True
    if "datetime" in (found, wanted):
        return declared and found in _SPELLING_TIMES
    if found in STRINGS or wanted in STRINGS:
        return {found, wanted} == {"text", "path"}
    return declared or (is_plain and np.dtype(wanted).kind in {"int64": "iufc", "float32": "fc"}.get(found, "c"))


def collect(
    values: Sequence[Any], spec: ColumnType, declared: bool, watch: Watch = None, *, batches: bool = False
) -> Column:
    """One column from each record's value, or from each batch's."""
    if not batches and (column := _collect_alike(values, spec, declared, watch)) is not None:
        return column
    arrays: list[Any] = []
    try:
        arrays.extend(conform(value, spec, declared, watch) for value in values)
    except RowError as error:
        raise error.moved(len(arrays)) from None
    if batches:
        return Listed([array if spec.shape else array[()] for array in arrays])
    return _packed(Jagged.of_arrays(arrays, NUMPY_DTYPES[spec.dtype], spec.rank), spec)


def _packed(column: Jagged, spec: ColumnType) -> Column:
    if None in spec.shape:
        return column
    return Dense(column.values.reshape(len(column), *(size or 0 for size in spec.shape)))


def _collect_alike(values: Sequence[Any], spec: ColumnType, declared: bool, watch: Watch) -> Column | None:
    """The common cases, without a Python step for each value. Leaves all else, and every error, to `conform`."""
    classes, dtype = set(map(type, values)), NUMPY_DTYPES[spec.dtype]
    if not spec.shape:
        flat = _scalars(values, classes, spec, declared, watch)
        return None if flat is None else Dense(flat)
    if classes == {np.ndarray} and not dtype.hasobject:
        if {(value.dtype, value.ndim) for value in values} != {(dtype, spec.rank)}:
            return None
        column = Jagged.of_arrays(values, dtype, spec.rank)
    elif classes == {list} and spec.rank == 1:
        flat, lengths = _joined_lists(values, spec, declared, watch)
        if flat is None:
            return None
        column = Jagged.of_lengths(flat, lengths)
    else:
        return None
    return _packed(column, spec) if first_misfit(column, spec) is None else None


def _joined_lists(lists: Sequence[Any], spec: ColumnType, declared: bool, watch: Watch) -> tuple[Array | None, Array]:
    if joined := _native.join_lists(list(lists)):
        return _from_plain(joined[0], spec, declared, watch), joined[1]
    leaves = list(itertools.chain.from_iterable(lists))
    if _fills_gaps(spec):
        fill = _single_default(spec)
        leaves = [fill if leaf is None else leaf for leaf in leaves]
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return _scalars(leaves, set(map(type, leaves)), spec, declared, watch), lengths


def _scalars(values: Sequence[Any], classes: set[type], spec: ColumnType, declared: bool, watch: Watch) -> Array | None:
    dtype = NUMPY_DTYPES[spec.dtype]
    if dtype.hasobject:
        return object_array(list(values)) if classes == {bytes if spec.dtype == "bytes" else str} else None
    if spec.dtype == "datetime":
        return _scalar_times(values, classes, spec, declared)
    if classes == {dtype.type}:
        return np.fromiter(values, dtype, len(values))
    plain = _PLAIN.get(classes.pop()) if len(classes) == 1 else None
    try:
        return None if plain is None else _from_plain(_plain_array(values, plain), spec, declared, watch)
    except RowError:
        return None


def _scalar_times(values: Sequence[Any], classes: set[type], spec: ColumnType, declared: bool) -> Array | None:
    with contextlib.suppress(RowError, OverflowError):
        if declared and classes in ({str}, {int}, {float}):
            return _spelled_times(list(values), spec)
        if classes and all(issubclass(cls, _TIME_CLASSES) for cls in classes):
            times = list(values if classes == {np.datetime64} else map(numpy_time, values))
            if len({time.dtype for time in times}) == 1:  # In the finest of several units, some might overflow.
                return cast_times(rounded_times(np.array(times)) if declared else np.array(times))
    return None


def _from_plain(numbers: Array, spec: ColumnType, declared: bool, watch: Watch) -> Array | None:
    if spec.dtype == "datetime":
        return None
    plain = {"b": "bool", "f": "float32", "c": "complex64"}.get(numbers.dtype.kind, "int64")
    try:
        return _rounded(numbers, spec.dtype, watch) if _converts(plain, spec.dtype, True, declared) else None
    except RowError:
        return None


def first_misfit(column: Jagged, spec: ColumnType) -> int | None:
    """The first row whose shape differs from the type's on a fixed axis."""
    axes = [axis for axis, size in enumerate(spec.shape) if size is not None]
    wrong = (column.shapes[:, axes] != [spec.shape[axis] for axis in axes]).any(axis=1)
    return int(wrong.argmax()) if wrong.any() else None


def whole(column: Column, spec: ColumnType) -> Array | Ragged:
    """A column as user code gets it at once. The form follows the type, never the rows that happen to be in it."""
    if None not in spec.shape:
        return as_dense(column).array
    if None in spec.shape[1:]:
        return object_array(column.rows())
    jagged = as_jagged(column)
    offsets = offsets_of(jagged.shapes[:, 0])
    return trusted_ragged(jagged.values.reshape(offsets[-1], *(size or 0 for size in spec.shape[1:])), offsets)


def split_whole(value: Any, count: int) -> Any:
    """Checks that what user code gave for a whole column has a value for each record."""
    is_sized = isinstance(value, list | tuple | Ragged) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_sized or len(value) != count:
        raise RowError(0, f"expected one value for each of {plural(count, 'record')}, found {describe(value)}")
    return value


def collect_whole(value: Any, spec: ColumnType, declared: bool, watch: Watch = None) -> Column:
    """The reverse of `whole`; a list of the records' values will do too."""
    array = value.values if isinstance(value, Ragged) else value
    if (
        type(array) is np.ndarray
        and array.dtype == NUMPY_DTYPES[spec.dtype]
        and spec.dtype not in STRINGS
        and not _has_nat(array)
    ):
        if isinstance(value, Ragged) and fits((None, *array.shape[1:]), spec.shape):
            return Jagged.of_lengths(np.ascontiguousarray(array), value.lengths, array.shape[1:])
        if value is array and fits(array.shape[1:], spec.shape):
            return Dense(array)
    return collect(list(value), spec, declared, watch)


def _has_nat(array: Array) -> bool:
    return array.dtype.kind == "M" and bool(np.isnat(array).any())


def fill_value(pad: Any, spec: ColumnType) -> Any:
    """`pad` as an element of the type. Strings are padded with empty ones, unless `pad` is a string.

    For times, a whole number counts microseconds, so that a framework gets that same number.
    """
    if (
        spec.dtype == "datetime"
        and isinstance(pad, int | float | np.integer)
        and pad % 1 == 0
        and abs(int(pad)) < 2**63
    ):
        return np.datetime64(int(pad), "us")
    if spec.dtype in STRINGS and not isinstance(pad, str | bytes):
        pad = ""
    try:
        if pad is not None:
            return default_of(ColumnType(spec.dtype, default=pad))[()]
    except PlanError:
        pass
    raise PlanError(f"Cannot pad {spec.dtype} values with {brief(pad)}.")
