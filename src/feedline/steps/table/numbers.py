"""What the steps for numbers share: which columns they take, and widening those without loss."""

from __future__ import annotations

import numpy as np

from feedline.core.columns import Jagged
from feedline.core.dtypes import STRINGS, Array, cast
from feedline.core.errors import RowError
from feedline.core.schema import ColumnType
from feedline.steps.graph import Context, Tensor, tf, tf_dtype

_TO_ROUND = "If rounding it does no harm, declare the column as float64 with schema=."


def remedy_for(spec: ColumnType) -> str:
    """How to make numbers of a column that holds none."""
    if spec.dtype == "datetime":
        return 'Cast("int64") gives its microseconds since 1970.'
    return "Lookup and Hash turn strings into numbers." if spec.dtype in STRINGS else ""


def _may_round(given: str, dtype: str) -> bool:
    """NumPy promotes these to float64, though they have more digits. Its other promotions lose nothing."""
    return given in ("int64", "uint64") and given != dtype


def widened(column: Jagged, dtype: str, name: str | None) -> Array:
    """Its values, in a dtype that NumPy promotes them to."""
    if not _may_round(column.values.dtype.name, dtype):
        return column.values.astype(dtype, copy=False)
    try:
        return cast(column.values, dtype, rounding=False)
    except RowError as error:
        raise RowError(column.row_of(error.row), error.fact, field=name, remedy=_TO_ROUND) from None


def widened_in_graph(context: Context, value: Tensor, dtype: str) -> Tensor:
    if _may_round(value.dtype.name, dtype):
        real = tf.cast(value, tf_dtype("float64"))
        # The largest numbers round up to one beyond the range, and some processors cast that back to the largest.
        is_kept = (tf.cast(real, value.dtype) == value) & (real < np.float64(value.dtype.max))
        value = context.checked(real, is_kept, f"expected {dtype}, found a whole number that it cannot hold")
    elif value.dtype == tf.bool:  # There is no cast from bool to complex.
        value = tf.cast(value, tf.uint8)
    return tf.cast(value, tf_dtype(dtype))
