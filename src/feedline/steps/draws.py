"""Random numbers for built-in steps, a column at a time. A row's numbers follow from its key alone."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from feedline.core import _native
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, brief

Range = tuple[float, float]


def uniforms(keys: Array, count: int) -> Array:
    """`count` arrays, each with a number from 0 to just below 1 for each key. Seeded results depend on this."""
    return _native.uniforms(keys, count).reshape(count, len(keys))


def between(uniform: Array, low: Any, high: Any) -> Array:
    return np.asarray(low + uniform * (high - low))


def up_to(uniform: Array, most: Any) -> Array:
    """Whole numbers from 0 to `most`, which is included."""
    return np.asarray((uniform * (most + 1)).astype(np.int64))


def real_number(value: Any, name: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        raise PlanError(f"{name} must be a number from {least:g} to {most:g}, not {brief(value)}.")
    return float(value)


def number_range(value: Any, name: str, least: float, most: float, centre: float | None = None) -> Range:
    """Checks a pair. With `centre`, one number is how far to go to either side of that."""
    if centre is not None and not isinstance(value, list | tuple):
        reach = real_number(value, name, 0, most - centre)
        return max(centre - reach, least), centre + reach
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise PlanError(f"{name} is a pair, (least, most), not {brief(value)}.")
    low, high = (real_number(each, f"Each end of {name}", least, most) for each in value)
    if low > high:
        raise PlanError(f"{name} is (least, most), but {low:g} is above {high:g}.")
    return low, high
