"""Tells when Python floats lose what matters by becoming float32, where nobody asked for that dtype."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import warn
from feedline.core.schema import ColumnType, declaration

LARGE = 2.0**16  # From here on, float32 cannot keep two decimals.

# Among enough random floats some always merge, so only the first few are compared with each other.
_FIRST_VALUES, _FIRST_LARGE_VALUES = 32, 256
_TYPED_DIGITS = 12  # A small number with more is the result of arithmetic, like 0.1 + 0.2, and its end is noise.
_KEPT_DIGITS = 6  # A number with no more, like 1e12, stays apart from all others of its sort.


class RoundingWatch:
    """Sees one column's floats as they are rounded, and warns once if two merge or a whole number changes."""

    def __init__(self, name: str, spec: ColumnType) -> None:
        self._name, self._spec, self._has_warned = name, spec, False
        self._originals: dict[float, float] = {}
        self._left, self._large_left = _FIRST_VALUES, _FIRST_LARGE_VALUES

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what it has seen, which must not reach the key of a cache."""
        return RoundingWatch, (self._name, self._spec)

    def see(self, exact: Array, rounded: Array, may_be_large: bool) -> None:
        if self._has_warned or not (may_be_large or self._left > 0):
            return
        exact, rounded = exact.ravel(), rounded.ravel()
        count, self._left = max(self._left, 0), self._left - len(exact)
        loss = self._merged(exact[:count], rounded[:count])
        if loss := loss or (self._among_large(exact, rounded) if may_be_large else None):
            self._has_warned = True
            wide = declaration(self._name, replace(self._spec, dtype="float64"))
            warn(
                f"Python floats become {self._spec.dtype} in {self._name!r}, so {loss}. To keep every digit, declare "
                f"{wide!r} in schema=. To accept the rounding, declare it as {self._spec.dtype}."
            )

    def _among_large(self, exact: Array, rounded: Array) -> str | None:
        if (count := self._large_left) > 0:
            first = np.flatnonzero(np.abs(exact) >= LARGE)[:count]
            self._large_left -= len(first)
            if loss := self._merged(exact[first], rounded[first]):
                return loss
        # Such as ids, counts and times. Above 2**53 every float is whole.
        changed = exact[(exact != rounded) & (exact == np.rint(exact))]
        for value in dict.fromkeys(changed[np.abs(changed) <= 2**53].tolist()):
            if not _has_digits(value, _KEPT_DIGITS):
                return f"{value!r} is rounded to {rounded[exact == value][0].item()!r}"
        return None

    def _merged(self, exact: Array, rounded: Array) -> str | None:
        for value, result in zip(exact.tolist(), rounded.tolist(), strict=True):
            other = self._originals.setdefault(result, value)
            if abs(value - other) > abs(value) * 1e-15 and _is_meant(value) and _is_meant(other):
                return f"{other!r} and {value!r} merge into one value"
        return None


def _has_digits(value: float, most: int) -> bool:
    return float(f"{value:.{most}g}") == value


def _is_meant(value: float) -> bool:
    return abs(value) >= LARGE or _has_digits(value, _TYPED_DIGITS)


def watches_for(inferred: Mapping[str, ColumnType]) -> dict[str, RoundingWatch]:
    return {name: RoundingWatch(name, spec) for name, spec in inferred.items() if spec.dtype in ("float16", "float32")}
