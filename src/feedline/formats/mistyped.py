"""Raw values do not carry their dtype, but where they are of another, they often show it.

Each test takes some pairs of neighbouring values, along the last axis. It uses only operators, which NumPy and
TensorFlow share, and that library's `count_nonzero`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.schema import ColumnType

FIRST_PAIRS, MOST_PAIRS = 8, 128
_FEWEST = 4

Test = Callable[[Any, Any, Any], Any]


def is_ordinary(low: Any) -> Any:
    """If that holds for the first value of `FIRST_PAIRS` pairs, floats are spared the tests. Most are."""
    size = abs(low)
    return (size >= 2.0**-40) & (size <= 2.0**40) & (size != 2)


def _is_wild(size: Any) -> Any:
    """As are two in three of all bit patterns, and hardly any measurement."""
    return (size != 0) & ~((size >= 2.0**-40) & (size <= 2.0**40))


def _has_digits_of_float64(low: Any, high: Any, count: Any) -> Any:
    """The high half of a float64 reads as a float32 near 2. The low half has only digits, which read as anything."""
    low, high = abs(low), abs(high)
    is_near = (high >= 2.0**-16) & (high <= 2.0**16)
    wild = count(_is_wild(low) & is_near, axis=-1)
    return (count((high != 0) & ~is_near, axis=-1) == 0) & (wild >= _FEWEST) & (3 * wild >= count(is_near, axis=-1))


def _is_short_float64(low: Any, high: Any, count: Any) -> Any:
    """One that was a float32 or a 16-bit sample has at most three bits in its low half."""
    low, high = abs(low), abs(high)
    is_bare = (low == 0) | (low == 2.0**-63) | (low == 2) | (low == 2.0**65)
    is_near = (high == 0) | ((high >= 2.0**-16) & (high <= 32))
    fractions = count(is_near & (high >= 0.875) & (high % 1 != 0), axis=-1)
    return (count(~(is_bare & is_near), axis=-1) == 0) & (fractions >= 2 * _FEWEST)


def _is_int16(low: Any, high: Any, count: Any) -> Any:
    """Each second sample becomes an exponent, and one near zero makes the least or the greatest."""
    high = abs(high)
    tiny, wild = count((high != 0) & (high < 2.0**-40), axis=-1), count(_is_wild(high), axis=-1)
    return (tiny >= _FEWEST) & (wild - tiny >= _FEWEST) & (2 * wild >= count(high != 0, axis=-1))


def _is_int64(low: Any, high: Any, count: Any) -> Any:
    is_sign = ((low >= 0) & (high == 0)) | ((low < 0) & (high == -1))
    return (count(~is_sign, axis=-1) == 0) & (count(abs(low) > 1, axis=-1) >= _FEWEST)


def tests_for(spec: ColumnType) -> list[tuple[str, Test]]:
    """Each with the dtype that it finds. With fixed sizes, the number of bytes has told already."""
    has_two_columns = spec.shape[-1:] == (2,)  # One of them may well be all zeros.
    tests: list[tuple[str, Test]] = []
    if spec.dtype == "float32":
        tests = [("float64", _has_digits_of_float64), *[("float64", _is_short_float64)] * (not has_two_columns)]
        tests.append(("int16", _is_int16))
    elif spec.dtype == "int32" and not has_two_columns:
        tests = [("int64", _is_int64)]
    return tests if None in spec.shape else []


def look_like(dtype: str, spec: ColumnType, values: Array, offsets: Array) -> Array:
    """For each row of the flat values, whether it seems to be of that dtype."""
    starts, found = offsets[:-1, None], np.zeros(len(offsets) - 1, bool)
    pairs, tests = (offsets[1:, None] - starts) // 2, [test for other, test in tests_for(spec) if other == dtype]
    if not tests or not values.size:
        return found
    glimpse = values.take(starts + np.arange(FIRST_PAIRS) * pairs // FIRST_PAIRS * 2, mode="clip")
    is_spared = is_ordinary(glimpse).all(axis=1) & (values.dtype.kind == "f")
    if is_spared.all():
        return found
    starts, pairs = starts[~is_spared], pairs[~is_spared]
    most = min(int(pairs.max()), MOST_PAIRS)
    places = starts + np.arange(most) * np.maximum(pairs, most) // max(most, 1) * 2
    low, high = (np.where(np.arange(most) < pairs, values.take(places + half, mode="clip"), 0) for half in (0, 1))
    with np.errstate(invalid="ignore"):
        found[~is_spared] = np.any([test(low, high, np.count_nonzero) for test in tests], axis=0)
    return found


def complaint(spec: ColumnType, dtype: str) -> tuple[str, str]:
    """The fact and the remedy."""
    scale = ", divided by 32768 if they are audio" if dtype == "int16" else ""
    return (
        f"expected raw {spec.dtype} values, but these look like {dtype}",
        f"Convert them to {spec.dtype} first{scale}",
    )
