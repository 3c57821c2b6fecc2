"""Finds a column's type without holding the column.

Of each kind of value that can bear on the type, the first is kept as a witness. The code that types a whole column then
gives the same type for these few, and finds the same first misfit.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from feedline.core.errors import RowError
from feedline.core.lazy import pa, pc
from feedline.core.schema import ColumnType
from feedline.core.values import conform, infer_type
from feedline.formats.json_parsing.arrow import largest_magnitude, leaves_of
from feedline.sources.json_lines.columns import SAMPLE, inferred_type, strings_in
from feedline.sources.lines.dates import telling_dates

_EXACT = 2**53  # No whole number below this changes as a float.
_LONGEST = 200  # Of a kept string. Neither a number nor a time is longer, and messages show less.


class _Kind(NamedTuple):
    """`dtype` is None for empty lists, and "none" for what is no array."""

    dtype: str | None
    rank: int
    fits_floats: bool = False
    fits_integers: bool = False


_NO_ARRAY = _Kind("none", 1)
_PLAIN_KINDS = {str: _Kind("text", 0), bool: _Kind("bool", 0), float: _Kind("float32", 0, True)}
_SMALL_NUMBER = _Kind("int64", 0, True, True)


def _kind_of(value: Any) -> tuple[_Kind, tuple[int, ...]]:
    """And its shape."""
    if kind := _PLAIN_KINDS.get(type(value)):
        return kind, ()
    if type(value) is int and abs(value) < _EXACT:
        return _SMALL_NUMBER, ()
    try:
        spec = infer_type(value)
    except RowError:
        return _NO_ARRAY if isinstance(value, list) else _Kind("none", 0), ()
    shape = _shape_of(value)
    if spec is None or spec.dtype in ("text", "bool"):
        return _Kind(spec.dtype if spec else None, len(shape)), shape
    return _Kind(spec.dtype, len(shape), _fits(value, "float64", shape), _fits(value, "int64", shape)), shape


def _shape_of(value: Any) -> tuple[int, ...]:
    return (len(value), *(_shape_of(value[0]) if value else ())) if isinstance(value, list) else ()


def _fits(value: Any, dtype: str, shape: tuple[int, ...]) -> bool:
    with contextlib.suppress(RowError):
        conform(value, ColumnType(dtype, (None,) * len(shape)), False)
        return True
    return False


def _strings_at(values: Sequence[Any], depth: int) -> list[tuple[int, str]]:
    """Each with the number of the value that holds it."""
    found = list(enumerate(values))
    for _ in range(depth):
        found = [(at, item) for at, value in found if isinstance(value, list) for item in value]
    return [(at, value) for at, value in found if isinstance(value, str)]


class Witnesses:
    """Of one column. With a `date_rank`, it holds dates so many lists deep, in an order that is yet to be settled.

    Attributes:
        kept: The witnesses by their rows.
        sample: Some of its first strings, to see whether they look like numbers.
    """

    def __init__(self, name: str, date_rank: int | None) -> None:
        self._name, self._date_rank = name, date_rank
        self.kept: dict[int, Any] = {}
        self.sample: list[str] = []
        self._shapes: dict[_Kind, tuple[int, ...]] = {}
        self._seen: set[Hashable] = set()

    def add(self, rows: Sequence[int], values: Sequence[Any]) -> None:
        """In the order of their rows. None of them is missing."""
        for row, value in zip(rows, values, strict=True):
            if _NO_ARRAY in self._shapes and isinstance(value, list) and self._date_rank is None:
                continue  # The column's fault is settled.
            kind, shape = _kind_of(value)
            first = self._shapes.setdefault(kind, shape)
            self._keep((kind, *map(int.__eq__, shape, first)) if shape else kind, row, value)
        if self._date_rank is not None:
            cells = _strings_at(values, self._date_rank)
            for key, at in telling_dates([cell for _, cell in cells]):
                self._keep(key, rows[cells[at][0]], values[cells[at][0]])

    def add_to_sample(self, values: list[Any]) -> None:
        self.sample += (cell[:_LONGEST] for cell in itertools.islice(strings_in(values), SAMPLE - len(self.sample)))

    def _keep(self, key: Hashable, row: int, value: Any) -> None:
        if key not in self._seen:
            self._seen.add(key)
            self.kept[row] = value[:_LONGEST] if isinstance(value, str) else value
            vars(self).pop("spec", None)

    def in_order(self) -> tuple[list[int], list[Any]]:
        rows = sorted(self.kept)
        return rows, [self.kept[row] for row in rows]

    def dates(self) -> list[str]:
        return [] if self._date_rank is None else [cell for _, cell in _strings_at(self.in_order()[1], self._date_rank)]

    @functools.cached_property
    def spec(self) -> ColumnType | None:
        """What would be inferred so far. None if the values are not one array."""
        try:
            return inferred_type(self._name, self.in_order()[1]) if self.kept else None
        except RowError:
            return None

    def cover(self, array: Any) -> bool:
        """Whether it is certain that no value in this column of Arrow's would change the outcome as a witness."""
        if self._date_rank is not None and not self._cover_dates(array):
            return False
        if _NO_ARRAY in self._shapes:
            return True
        array, sizes = array.drop_null(), list[set[int]]()
        while pa.types.is_list(array.type):
            sizes.append(set(pc.min_max(array.value_lengths()).as_py().values()) - {None})
            if (array := array.flatten()).null_count:
                return False
        return (not sizes or self._cover_sizes(sizes)) and self._cover_leaves(array, len(sizes))

    def _cover_dates(self, array: Any) -> bool:
        leaves = leaves_of(array)
        return not pa.types.is_string(leaves.type) or all(key in self._seen for key, _ in telling_dates(leaves))

    def _cover_sizes(self, sizes: list[set[int]]) -> bool:
        """Each has the least and the most of one axis."""
        if self.spec is None or self.spec.rank != len(sizes):
            return False
        if any(len(own) != 1 for own in sizes[1:]):  # One record's lists may then be uneven.
            return False
        if any(0 in own for own in sizes[:-1]) and set(self.spec.shape) != {None}:
            return False
        return all(size is None or own == {size} for size, own in zip(self.spec.shape, sizes, strict=True))

    def _cover_leaves(self, leaves: Any, rank: int) -> bool:
        if not len(leaves):
            return True
        kinds = {(kind.dtype, kind.fits_floats) for kind in self._shapes if kind.rank == rank}
        if pa.types.is_timestamp(leaves.type) or pa.types.is_string(leaves.type):
            return ("text", False) in kinds
        if pa.types.is_boolean(leaves.type):
            return ("bool", False) in kinds
        if not pa.types.is_integer(leaves.type) and not pa.types.is_floating(leaves.type):
            return False
        # Once there is a float, whole numbers that it can hold change nothing. Arrow's floats may have been either.
        is_small, has_floats = largest_magnitude(leaves) < _EXACT, ("float32", True) in kinds
        if pa.types.is_floating(leaves.type):
            return is_small and has_floats
        return (has_floats or ("int64", True) in kinds) and (is_small or ("int64", False) in kinds)
