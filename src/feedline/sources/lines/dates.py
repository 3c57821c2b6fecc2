"""Settles the order of day and month once for a column that is read in pieces, from the few dates that tell."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from feedline.core.errors import RowError
from feedline.core.lazy import pa
from feedline.core.schema import ColumnType, Schema, asking_schema
from feedline.core.time_order import settled, witnesses_in
from feedline.core.time_text import as_cells, read_times


def undecided_dates(declared: Schema) -> dict[str, int]:
    """The columns of times without a format, and their ranks."""
    return {name: spec.rank for name, spec in declared.items() if spec.dtype == "datetime" and spec.format is None}


def telling_dates(cells: Any) -> list[tuple[Hashable, int]]:
    """The rows of the strings that prove an order or need one, each with a key that is equal for those alike."""
    if not len(cells):
        return []
    return [*witnesses_in(read_times(as_cells(cells), None))]


def with_settled_order(name: str, spec: ColumnType, telling: list[str]) -> ColumnType:
    if spec.dtype != "datetime" or spec.format is not None:
        return spec
    times = read_times(as_cells(pa.array(telling, pa.string())), None)
    asking = functools.partial(asking_schema, name, spec=spec)
    try:
        # The source has made a column of the same dates, which gave any warning.
        return replace(spec, format=settled([times], asking, tell=lambda _: None))
    except RowError as error:
        raise error.moved(field=name).at(None) from None
