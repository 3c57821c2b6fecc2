"""Cast."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from feedline.core.columns import Column, Jagged, as_dense, as_jagged
from feedline.core.dtypes import STRINGS, cast
from feedline.core.errors import PlanError, RowError, brief, one_of
from feedline.core.public import public
from feedline.core.schema import MEANINGS, ColumnType, meaning_like, write_shape
from feedline.core.values import first_misfit
from feedline.engine.step import Kernel
from feedline.steps.graph import Context, Tensor, shape_of, tf, tf_dtype


@public
@dataclass(frozen=True)
class Cast(Kernel):
    """Gives a column another dtype, fixed sizes or a meaning. A value that would change is an error.

    Floats may be rounded to shorter floats. What `type` leaves out stays as it was, and it may add a last axis of 1.

    >>> Cast("float32")(np.array([1, 2])).tolist()
    [1.0, 2.0]
    >>> Cast("float32[?, 4] @ boxes").output_type(ColumnType("int64", (None, None)))
    ColumnType.parse('float32[?, 4] @ boxes')
    """

    type: str | ColumnType

    _takes, _keeps_classes = "both", True

    def __post_init__(self) -> None:
        if not isinstance(self.type, str | ColumnType):
            try:
                object.__setattr__(self, "type", np.dtype(self.type).name)
            except TypeError:
                raise PlanError(f"Cast takes a type, like 'float32' or '@ mask', not {brief(self.type)}.") from None
        spec = self._stated(ColumnType("float32"))[0]
        if spec.dtype in STRINGS or spec.default is not None or spec.ragged:
            raise PlanError(f"Cast takes a type of numbers without a default, not {spec}.")

    def _stated(self, given: ColumnType) -> tuple[ColumnType, str | None]:
        """With the given dtype and shape, if it states none; and its meaning, which needs a shape."""
        dtype, _, mark = (part.strip() for part in str(self.type).partition("@"))
        if "[" in dtype:
            return (spec := ColumnType.parse(str(self.type))), spec.meaning
        if mark.isalpha():
            one_of(mark, "A meaning", tuple(MEANINGS))
        spec = ColumnType.parse((dtype or given.dtype) + (f" @ {mark}" if mark and not mark.isalpha() else ""))
        return replace(spec, shape=given.shape), mark if mark.isalpha() else None

    def output_type(self, given: ColumnType, /) -> ColumnType:
        if given.dtype in STRINGS:
            raise self._refuse(given, "numbers", "Lookup numbers strings.")
        spec, meaning = self._stated(given)
        shape = (*given.shape, 1) if spec.rank == given.rank + 1 and spec.shape[-1] == 1 else given.shape
        sizes = list(zip(spec.shape, shape, strict=False))
        if spec.rank != len(shape) or any(None not in pair and pair[0] != pair[1] for pair in sizes):
            raise self._refuse(given, f"arrays of the shape {write_shape(spec.shape) or '[]'}")
        shape = tuple(old if new is None else new for new, old in sizes)
        rate = spec.sample_rate or (None if meaning else given.sample_rate)
        return meaning_like(replace(spec, shape=shape, sample_rate=rate, meaning=meaning), given)

    def _run(self, column: Column, given: ColumnType) -> Column:
        spec, flat = self.output_type(given), as_jagged(column)
        shapes = np.hstack([flat.shapes, np.ones((len(flat), spec.rank - given.rank), np.int64)])
        for axis, size in enumerate(spec.shape):  # A list without rows does not tell their size.
            if axis and size is not None:
                shapes[shapes[:, 0] == 0, axis] = size
        try:
            result = Jagged(cast(flat.values, spec.dtype, rounding=True), shapes, flat.offsets)
        except RowError as error:
            raise error.moved(flat.row_of(error.row)) from None
        if (row := first_misfit(result, spec)) is not None:
            raise RowError(row, f"expected the shape {write_shape(spec.shape)}, found {write_shape(shapes[row])}")
        return result if None in spec.shape else as_dense(result)

    def _label(self) -> str:
        return f"Cast({str(self.type)!r})"

    def _graph(self, context: Context, value: Tensor) -> Tensor:
        given = context.types[0]
        spec = self.output_type(given)
        value = value[..., None] if spec.rank > given.rank else value
        if spec.rank > 1:
            stated = tf.constant([0, *(size or 0 for size in spec.shape[1:])], tf.int64)
            value = tf.reshape(value, tf.where((shape_of(value)[0] == 0) & (stated > 0), stated, shape_of(value)))
        result = tf.cast(value, tf_dtype(spec.dtype))
        if np.can_cast(given.dtype, spec.dtype) and (given.dtype[-2:] != "64" or given.dtype == spec.dtype):
            return result
        if value.dtype.is_floating and result.dtype.is_floating:
            is_kept = tf.math.is_finite(result) | ~tf.math.is_finite(value)
        else:
            signs = [tf.cast(each, tf.float64) < 0 for each in (value, result)]
            is_kept = (tf.cast(result, value.dtype) == value) & (signs[0] == signs[1])
        return context.checked(result, is_kept, f"expected {spec.dtype}, found a value that it cannot hold")
