"""Reads a column of text as times, for the operations that put records in order."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Origins, holes_in
from feedline.core.columns import Column, Dense, as_strings
from feedline.core.errors import PlanError, RowError
from feedline.core.schema import ColumnType, Schema, asking_schema
from feedline.core.time_order import settled
from feedline.core.time_text import Fault, Times, as_cells, read_times
from feedline.engine.call import Call
from feedline.engine.iterator import ChunkIterator
from feedline.engine.op import Op
from feedline.engine.step import Kernel, Rows
from feedline.formats.tables.arrow import to_arrow
from feedline.ops.map import Map


@dataclass(frozen=True)
class ReadTimes(Kernel):
    format: str | None = None

    def output_type(self, given: ColumnType, /) -> ColumnType:
        return ColumnType("datetime")

    def _apply(self, rows: Rows) -> Column:
        times = read_times(_cells(rows.columns[0]), self.format)
        return Dense(times.or_raise(functools.partial(asking_schema, rows.names[0] or "")))

    def _graph(self, context: Any, value: Any) -> Any:
        raise PlanError(
            "A graph cannot read text as times, which order= did in training. Declare the column as datetime, with "
            "schema= at the source. A request then carries microseconds."
        )


def with_times(plan: Op, column: str) -> Op:
    """With the column as `datetime`, if it is one text for each record. Reads it once, to settle its spelling."""
    plan.check_columns((column,))
    spec = plan.schema[column]
    if spec.dtype != "text" or spec.shape:
        return plan
    step = ReadTimes(_format_of(plan, column))
    call = Call.of(step, plan.schema, (column,), target=column, replaced=Schema({column: spec}))
    return Map(plan, call.with_steps_type())


def _cells(column: Column) -> Any:
    return as_cells(to_arrow(as_strings(column, True)))


def _format_of(plan: Op, column: str) -> str | None:
    asking, seen = functools.partial(asking_schema, column), list[Origins]()

    def pieces(chunks: Iterator[Chunk]) -> Iterator[Times]:
        for chunk in (each.take(np.flatnonzero(~holes_in(each))) for each in chunks):
            times = read_times(_cells(chunk.columns[column]), None)
            if len(wrong := np.flatnonzero(~np.isin(times.faults, (Fault.NONE, Fault.SWAPPABLE)))):
                raise times.error(int(wrong[0]), asking).moved(field=column).at(chunk.origins.describe(wrong[0]))
            seen.append(chunk.origins)
            yield times

    try:
        with ChunkIterator(plan, [column], 0, None).shown("Reading times") as chunks:
            return settled(pieces(chunks), asking)
    except RowError as error:
        places = ((origins, row) for origins in seen for row in range(len(origins.ids)))
        origins, row = next(itertools.islice(places, error.row, None))
        raise error.moved(field=column).at(origins.describe(row)) from None
