"""Rows of different lengths, without padding."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike

from feedline.core.dtypes import Array
from feedline.core.errors import DataError
from feedline.core.public import public


@public
class Ragged:
    """A batch of arrays whose first axis varies: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    >>> Ragged([1, 2, 3, 9], [0, 3, 4]).to_list()
    [[1, 2, 3], [9]]
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        self.values: Array = np.asarray(values)
        cuts = np.asarray(offsets)
        well_formed = self.values.ndim and cuts.ndim == 1 and cuts.size and cuts.dtype.kind in "iu"
        if not well_formed or cuts[0] != 0 or cuts[-1] != len(self.values) or (cuts[1:] < cuts[:-1]).any():
            raise DataError("the offsets of a Ragged must be whole numbers that rise from 0 to len(values)")
        self.offsets: Array = cuts.astype(np.int64, copy=False)

    @property
    def lengths(self) -> Array:
        """Of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: SupportsIndex) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> Ragged: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Array | Ragged:
        if isinstance(index, slice):
            rows = [self[i] for i in range(len(self))[index]]
            return Ragged(np.concatenate([self.values[:0], *rows]), np.cumsum([0, *map(len, rows)]))
        row = range(len(self))[operator.index(index)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self.values[start:end] for start, end in itertools.pairwise(self.offsets.tolist()))

    def to_list(self) -> list[Any]:
        """As nested Python lists."""
        return [row.tolist() for row in self]

    def __array__(self, *args: object, **kwargs: object) -> Array:
        raise TypeError("A Ragged is not one array. Use its .values and .offsets, or batch with pad= instead.")

    def __repr__(self) -> str:
        rows = [np.array2string(row, threshold=8, separator=", ") for row in itertools.islice(self, 6)]
        return f"Ragged([{', '.join(rows)}{', ...' if len(self) > 6 else ''}], dtype={self.values.dtype})"


def trusted_ragged(values: Array, offsets: Array) -> Ragged:
    """Skips the checks, which would cost more than making the batch."""
    ragged = Ragged.__new__(Ragged)
    ragged.values, ragged.offsets = values, offsets
    return ragged
