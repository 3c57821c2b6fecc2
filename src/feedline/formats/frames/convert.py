"""A DataFrame or Series to one array."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import pandas as pd

from feedline.core.dtypes import NUMBERS, Array, cast, describe, inexact, object_array
from feedline.core.errors import DataError, RowError

_MISSING = "Mend it, or pass missing='keep', missing='drop' or a number to fill in."


def to_array(data: Any, dtype: str | None, missing: str | float) -> Array:
    """`missing` is "error", "keep", "drop" or a number."""
    frame = data.to_frame() if isinstance(data, pd.Series) else data
    array = _alike_and_whole(frame, dtype)
    if array is None:
        frame = frame.dropna() if missing == "drop" else frame
        columns = [_column(series, missing) for _, series in frame.items()]
        array = _stacked(frame, columns, dtype)
    return array[:, 0] if isinstance(data, pd.Series) else array


def _alike_and_whole(frame: Any, dtype: str | None) -> Array | None:
    """The usual frame needs no look at each column. Anything else, and every error, is left to the other path."""
    kinds = set(frame.dtypes)
    if len(kinds) != 1 or not isinstance(kind := kinds.pop(), np.dtype) or kind.name not in NUMBERS:
        return None
    return if_whole(frame.to_numpy(), dtype)


def if_whole(array: Array, dtype: str | None) -> Array | None:
    """A copy in that dtype, unless a value is missing or does not fit."""
    try:
        return (
            None
            if np.isnan(array).any()
            else np.array(cast(array, dtype or array.dtype.name, rounding=True), order="C")
        )
    except RowError:
        return None


def _fault(series: Any, row: int, fact: str, remedy: str | None) -> DataError:
    label = series.index[row]
    place = f"row {row}" + ("" if isinstance(label, numbers.Integral) and label == row else f" (index {label})")
    return DataError(f"column {series.name!r}, {place}: {fact}", remedy=remedy)


def _column(series: Any, missing: str | float) -> Array:
    absent = series.isna().to_numpy()
    values = _present_values(series, absent)
    if not absent.any():
        return values
    if missing == "error" or values.dtype.hasobject:
        remedy = _MISSING if not values.dtype.hasobject else "Fill it in with a function, or pass missing='drop'."
        raise _fault(series, int(absent.argmax()), "the value is missing", remedy)
    fill = np.nan if missing == "keep" else missing
    with np.errstate(all="ignore"):
        fits = not inexact(np.array(fill), np.array(fill).astype(values.dtype), rounding=True)
    filled = np.full(len(series), fill, values.dtype if fits else np.float64)
    filled[~absent] = _converted(series[~absent], values, filled.dtype.name, rounding=False)
    return filled


def _present_values(series: Any, absent: Array) -> Array:
    """Numbers, or an object array of strings."""
    values: Array = np.asarray(series[~absent] if absent.any() else series)
    if values.dtype.name in NUMBERS:
        return values
    items = values.tolist() if values.dtype.hasobject else list(series[~absent])
    if items and all(isinstance(item, str) for item in items):
        return object_array(items)
    for row, item in zip(np.flatnonzero(~absent).tolist(), items, strict=True):
        if not isinstance(item, numbers.Complex | np.bool_) or np.asarray(item).dtype.name not in NUMBERS:
            remedy = "Leave the column out, or convert it with a function."
            raise _fault(series, row, f"expected a number, found {describe(item)}", remedy)
    values = np.array(items)
    for row, item, value in zip(np.flatnonzero(~absent).tolist(), items, values.tolist(), strict=True):
        if value != item:
            raise _fault(series, row, f"expected {values.dtype}, found {item}, which it cannot hold", None)
    return values


def _converted(series: Any, values: Array, dtype: str, *, rounding: bool) -> Array:
    try:
        return cast(values, dtype, rounding=rounding)
    except RowError as error:
        raise _fault(series, error.row, error.fact, "Choose another dtype=, or leave the column out.") from None


def _stacked(frame: Any, columns: list[Array], dtype: str | None) -> Array:
    if not columns:
        raise DataError("the frame has no columns")
    texts = [number for number, values in enumerate(columns) if values.dtype.hasobject]
    if texts and (dtype or len(texts) < len(columns)):
        fact = f"expected a number, found {describe(columns[texts[0]][0])}"
        raise _fault(frame.iloc[:, texts[0]], 0, fact, "Name the numeric columns, or convert this one with a function.")
    if not texts:
        dtype = dtype or np.result_type(*(values.dtype for values in columns)).name
        columns = [
            _converted(series, values, dtype, rounding=True)
            for (_, series), values in zip(frame.items(), columns, strict=True)
        ]
    return np.column_stack(columns)
