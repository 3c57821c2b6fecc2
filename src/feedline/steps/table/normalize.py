"""Normalize: centres and scales numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.columns import Column, as_jagged, with_values
from feedline.core.dtypes import STRINGS, Array
from feedline.core.errors import PlanError, RowError, brief, warn, whole_number
from feedline.core.public import public
from feedline.core.schema import MOST_DIMENSIONS, ColumnType
from feedline.engine.step import Fittable, Kernel, type_to_fit
from feedline.steps.graph import Context, Tensor, tf, tf_dtype


@public
@dataclass(frozen=True)
class Normalize(Kernel):
    """`(x - mean) / std`, as float32. Each of the two is one number, or one for each position on `axis`."""

    mean: Any
    std: Any
    axis: int = -1

    _takes, _rescales, _is_fitted = "both", True, False

    def __post_init__(self) -> None:
        try:
            mean, std = np.broadcast_arrays(np.array(self.mean, np.float64), np.array(self.std, np.float64))
            is_sound = mean.ndim <= 1 and mean.size > 0 and np.isfinite([mean, std]).all() and (std > 0).all()
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise PlanError(
                "mean and std must be finite numbers, or equally long lists of them, and std must be above 0."
            )
        object.__setattr__(self, "axis", whole_number(self.axis, "axis", -MOST_DIMENSIONS, MOST_DIMENSIONS))
        for name, values in (("mean", mean), ("std", std)):
            object.__setattr__(self, name, tuple(values.tolist()) if values.ndim else values.item())

    @classmethod
    def fit(cls, dataset: Fittable, column: str) -> Normalize:
        """From one pass: for each position on the last axis if its size is fixed, else over all values.

        Where all values are equal, the std is taken as 1.
        """
        spec = type_to_fit(dataset, column)
        cls(0, 1).output_type(spec)
        width = spec.shape[-1] if spec.shape else None
        count, mean, squares = 0, np.zeros(width or 1), np.zeros(width or 1)
        last_sizes: set[int] = set()
        low, high = np.full(width or 1, np.inf), np.full(width or 1, -np.inf)
        for block in dataset._blocks(column, 32 if spec.rank > 1 or None in spec.shape else 1024):
            last_sizes.update(as_jagged(block.columns[column]).shapes[:, -1:].ravel().tolist())
            if len(values := _finite_values(block, column).reshape(-1, width or 1)):
                # Joins the block's mean and squared deviations to the total, without losing digits to a large mean.
                shift, total = values.mean(axis=0) - mean, count + len(values)
                squares += values.var(axis=0) * len(values) + shift**2 * count * len(values) / total
                count, mean = total, mean + shift * len(values) / total
                low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
        if not count:
            raise PlanError(f"There are no values in {column!r} to fit on.")
        if width is None and len(last_sizes) == 1 and max(last_sizes) > 1 and not spec.sample_rate:
            warn(
                f"{column!r} is {spec}, so one mean is fitted for all its values, though its last size is always "
                f"{max(last_sizes)}. For a mean for each position, declare that size with schema= where it is made."
            )
        std = np.where(low < high, np.sqrt(squares / count), 1)
        fitted = cls(mean, std) if width else cls(mean[0], std[0])
        object.__setattr__(fitted, "_is_fitted", True)
        return fitted

    def output_type(self, given: ColumnType, /) -> ColumnType:
        if given.dtype in STRINGS or given.dtype.startswith("complex"):
            raise self._refuse(given, "real numbers")
        if not isinstance(self.mean, tuple):
            return ColumnType("float32", given.shape, sample_rate=given.sample_rate)
        shape = list(given.shape)
        if not -given.rank <= self.axis < given.rank or shape[self.axis] not in (None, len(self.mean)):
            others = [axis for axis, size in enumerate(shape) if size == len(self.mean)]
            remedy = f"For channels that come first, pass axis={others[0]}." if others and given.rank > 2 else ""
            raise self._refuse(given, f"arrays whose {self._axis_name} has size {len(self.mean)}", remedy)
        shape[self.axis] = len(self.mean)
        return ColumnType("float32", tuple(shape), sample_rate=given.sample_rate)

    @property
    def _axis_name(self) -> str:
        return "last axis" if self.axis == -1 else f"axis {self.axis}"

    def _settled(self, first_rows: Iterator[Chunk], given: ColumnType, declared: Any) -> Kernel:
        """An axis that counts from the end is the same for a record and for a batch."""
        are_shares = np.min(self.mean) > 0 and np.max([self.mean, self.std]) < 1 and not self._is_fitted
        if given.dtype == "uint8" and given.rank > 1 and are_shares:
            warn(f"{self._label()} has constants for pixels from 0 to 1, but these go to 255. Multiply both by 255.")
        super()._settled(first_rows, given, declared)
        return replace(self, axis=self.axis - given.rank) if 0 <= self.axis < given.rank else self

    def _working_dtype(self, given: str) -> np.dtype[Any]:
        is_extreme = np.min(self.std) < 1e-30 or np.abs([self.mean, self.std]).max() > 1e30
        return np.result_type(given, np.float64 if is_extreme else np.float32)

    def _run(self, column: Column, given: ColumnType) -> Column:
        flat, width = as_jagged(column), np.size(self.mean)
        if isinstance(self.mean, tuple) and (wrong := flat.shapes[:, self.axis] != width).any():
            row = wrong.argmax()
            raise RowError(row, f"{self._expected} {flat.shapes[row, self.axis]}")
        # Wide values are centred before they are narrowed, since their mean may dwarf their spread.
        dtype = self._working_dtype(given.dtype)
        mean, std = (np.array(each, dtype).reshape(-1, 1) for each in (self.mean, self.std))
        inner = flat.shapes[:, self.axis % max(given.rank, 1) + 1 :].prod(axis=1) if width > 1 else np.ones(1, int)
        values = np.empty(len(flat.values), dtype)
        is_even = (inner == inner[0]).all()
        bounds = [0, len(values)] if is_even else flat.offsets.tolist()
        for start, stop, size in zip(bounds, bounds[1:], inner.tolist(), strict=False):
            own = values[start:stop].reshape(-1, width, size or 1)
            np.subtract(flat.values[start:stop].reshape(own.shape), mean, out=own)
            own /= std
        return with_values(column, values.astype(np.float32, copy=False))

    @property
    def _expected(self) -> str:
        return f"expected {'a ' * (self.axis == -1)}{self._axis_name} of size {np.size(self.mean)}, found"

    def _label(self) -> str:
        axis = "" if self.axis == -1 else f", axis={self.axis}"
        return f"Normalize(mean={brief(self.mean, 30)}, std={brief(self.std, 30)}{axis})"

    def _graph(self, context: Context, value: Tensor) -> Tensor:
        dtype = self._working_dtype(value.dtype.name)
        mean, std = np.array(self.mean, dtype), np.array(self.std, dtype)
        if mean.ndim:
            width = tf.shape(value)[self.axis]
            value = context.checked(value, width == len(mean), self._expected, width)
            later_axes = (-self.axis - 1) % value.shape.rank
            mean, std = (each.reshape(-1, *[1] * later_axes) for each in (mean, std))
        return tf.cast((tf.cast(value, tf_dtype(dtype.name)) - mean) / std, tf.float32)


def _finite_values(block: Chunk, column: str) -> Array:
    flat = as_jagged(block.columns[column])
    values = flat.values.astype(np.float64)
    if not (finite := np.isfinite(values)).all():
        row = flat.row_of(int(finite.argmin()))
        fact, remedy = f"cannot fit on the value {values[finite.argmin()]}", "Filter it out or fill it in."
        raise RowError(row, fact, field=column, remedy=remedy).at(block.origins.describe(row))
    return values
