"""Settles the order of day and month once for a column that is read in pieces, from the few dates that tell."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from feedline.core.lazy import pa
from feedline.core.schema import ColumnType, Schema
from feedline.core.time_text import _witnesses, as_cells, read_times, settled


def undecided_dates(declared: Schema) -> list[str]:
    return [name for name, spec in declared.items() if spec.dtype == "datetime" and spec.format is None]


def telling_dates(cells: Any) -> list[tuple[Hashable, int]]:
    """The rows of the strings that prove an order or need one, each with a key that is equal for those alike."""
    if not len(cells):
        return []
    return [((order, mark), row) for order, mark, row in _witnesses(read_times(as_cells(cells), None))]


def with_settled_order(spec: ColumnType, telling: list[str]) -> ColumnType:
    """They must be known to settle it."""
    if spec.dtype != "datetime" or spec.format is not None:
        return spec
    return replace(spec, format=settled([read_times(as_cells(pa.array(telling, pa.string())), None)], str))
