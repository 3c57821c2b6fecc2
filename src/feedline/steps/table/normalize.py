"""Normalize: centres and scales numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.columns import Column, as_jagged, with_values
from feedline.core.dtypes import STRINGS, Array
from feedline.core.errors import PlanError, RowError, brief, warn
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.engine.step import Fittable, Kernel, type_to_fit
from feedline.steps.graph import Context, Tensor, tf, tf_dtype


@public
@dataclass(frozen=True)
class Normalize(Kernel):
    """`(x - mean) / std`, as float32. Each of the two is one number, or one for each position on the last axis."""

    mean: Any
    std: Any

    _takes, _rescales = "both", True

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
        return cls(mean, std) if width else cls(mean[0], std[0])

    def output_type(self, given: ColumnType, /) -> ColumnType:
        if given.dtype in STRINGS or given.dtype.startswith("complex"):
            raise self._refuse(given, "real numbers")
        if not isinstance(self.mean, tuple):
            return ColumnType("float32", given.shape, sample_rate=given.sample_rate)
        if not given.shape or given.shape[-1] not in (None, len(self.mean)):
            raise self._refuse(given, f"arrays whose last axis has size {len(self.mean)}")
        return ColumnType("float32", (*given.shape[:-1], len(self.mean)), sample_rate=given.sample_rate)

    def _working_dtype(self, given: str) -> np.dtype[Any]:
        is_extreme = np.min(self.std) < 1e-30 or np.abs([self.mean, self.std]).max() > 1e30
        return np.result_type(given, np.float64 if is_extreme else np.float32)

    def _run(self, column: Column, given: ColumnType) -> Column:
        flat, width = as_jagged(column), np.size(self.mean)
        if isinstance(self.mean, tuple) and (wrong := flat.shapes[:, -1] != width).any():
            row = wrong.argmax()
            raise RowError(row, f"expected a last axis of size {width}, found {flat.shapes[row, -1]}")
        # Wide values are centred before they are narrowed, since their mean may dwarf their spread.
        dtype = self._working_dtype(given.dtype)
        values = flat.values.reshape(-1, width) - np.array(self.mean, dtype)
        values /= np.array(self.std, dtype)
        return with_values(column, values.astype(np.float32, copy=False).reshape(-1))

    def _label(self) -> str:
        return f"Normalize(mean={brief(self.mean, 30)}, std={brief(self.std, 30)})"

    def _graph(self, context: Context, value: Tensor) -> Tensor:
        if isinstance(self.mean, tuple):
            width = tf.shape(value)[-1]
            value = context.checked(
                value, width == len(self.mean), f"expected a last axis of size {len(self.mean)}, found", width
            )
        dtype = self._working_dtype(value.dtype.name)
        centred = tf.cast(value, tf_dtype(dtype.name)) - np.array(self.mean, dtype)
        return tf.cast(centred / np.array(self.std, dtype), tf.float32)


def _finite_values(block: Chunk, column: str) -> Array:
    flat = as_jagged(block.columns[column])
    values = flat.values.astype(np.float64)
    if not (finite := np.isfinite(values)).all():
        row = flat.row_of(int(finite.argmin()))
        fact, remedy = f"cannot fit on the value {values[finite.argmin()]}", "Filter it out or fill it in."
        raise RowError(row, fact, field=column, remedy=remedy).at(block.origins.describe(row))
    return values
