"""Figures about one column, gathered a part at a time in bounded memory."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.columns import Column, as_jagged, as_strings
from feedline.core.dtypes import STRINGS, Array
from feedline.core.schema import ColumnType, widest

MOST_CLASSES = 1000
_LONGEST_CLASS = 100


class ColumnSummary:
    """
    Attributes:
        missing: Records without a value: an empty cell, an empty list, or no such feature.
        lengths: How often each occurs. Of an array's first axis that varies, or of a string in bytes.
        counts: How often each value occurs, while they look like classes.
    """

    def __init__(self, kind: ColumnType, classes: list[Any] | None = None) -> None:
        self.kind, self._classes = kind, classes
        self.missing = self._not_finite = 0
        self.lengths = Counter[int]()
        self._shapes: list[Array] = []
        self._extremes: list[Any] = []
        is_discrete = not kind.dtype.startswith(("float", "complex", "path")) and not kind.shape
        self.counts = Counter[Any]() if is_discrete else None

    def add(self, column: Column) -> None:
        if not len(column):
            return
        if self.kind.dtype in STRINGS and not self.kind.shape:
            strings = as_strings(column, self.kind.dtype != "bytes")
            lengths = strings.ends - strings.starts
            self.lengths.update(_tally(lengths))
            self.counts = self.counts if lengths.max() <= _LONGEST_CLASS else None
            self._count(Counter(strings.rows()) if self.counts is not None else {})
            return
        rows = as_jagged(column)
        if None in self.kind.shape:
            self.lengths.update(_tally(rows.shapes[:, self.kind.shape.index(None)]))
            self.missing += int((np.diff(rows.offsets) == 0).sum())
            shapes = np.vstack([rows.shapes, *self._shapes])
            self._shapes = [shapes.min(axis=0), shapes.max(axis=0)]
        if rows.values.dtype.kind in "biuf":
            self._add_numbers(rows.values)

    def merged(self, other: ColumnSummary) -> ColumnSummary:
        """Of both; or just of this one, if no type covers both."""
        if (kind := widest(self.kind, other.kind)) is None:
            return self
        both = ColumnSummary(kind, self._classes)
        both.missing, both._not_finite = self.missing + other.missing, self._not_finite + other._not_finite
        both.lengths = self.lengths + other.lengths
        both.counts = None if self.counts is None or other.counts is None else self.counts + other.counts
        if shapes := self._shapes + other._shapes:
            both._shapes = [np.min(shapes, axis=0), np.max(shapes, axis=0)]
        if extremes := self._extremes + other._extremes:
            both._extremes = [min(extremes), max(extremes)]
        return both

    def _add_numbers(self, values: Array) -> None:
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        self._not_finite += len(values) - len(finite)
        if len(finite):
            known = [finite.min(), finite.max(), *self._extremes]
            self._extremes = [min(known), max(known)]
        self._count(_tally(values) if self.counts is not None else {})

    def _count(self, more: dict[Any, int]) -> None:
        if self.counts is not None:
            self.counts.update(more)
            self.counts = self.counts if len(self.counts) <= max(MOST_CLASSES, len(self._classes or ())) else None

    @property
    def classes(self) -> dict[str, int] | None:
        """Commonest first. None unless values repeat, as classes do."""
        if self._classes:
            return {self._classes[n]: count for n, count in (self.counts or Counter()).most_common()}
        if not self.counts or len(self.counts) > max(self.counts.total() // 2, 2 * math.log(self.counts.total())):
            return None
        return {
            value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value): count
            for value, count in self.counts.most_common()
        }

    def figures(self) -> dict[str, Any]:
        found: dict[str, Any] = {"type": str(replace(self.kind, default=None)), "missing": self.missing}
        if self.lengths and self.kind.dtype != "path":
            mean = sum(length * count for length, count in self.lengths.items()) / self.lengths.total()
            found["length"] = {"min": min(self.lengths), "max": max(self.lengths), "mean": mean}
        if self.kind.rank > 1 and self._shapes:
            found["shape"] = {"min": self._shapes[0].tolist(), "max": self._shapes[1].tolist()}
        if self._extremes:
            found["values"] = {"min": self._extremes[0].item(), "max": self._extremes[1].item()}
        if self.kind.dtype.startswith("float"):
            found["not_finite"] = self._not_finite
        return found | ({"classes": classes} if (classes := self.classes) else {})


def _tally(values: Array) -> dict[Any, int]:
    return dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True)), strict=True))
