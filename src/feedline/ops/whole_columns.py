"""What split, group and balance share. Each reads some columns whole when it is made, and arranges the rows by them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.core.columns import Column, Dense, Strings, as_dense, concatenate
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, RowError
from feedline.engine.iterator import ChunkIterator
from feedline.engine.op import Op
from feedline.engine.optimize import place_at
from feedline.engine.streams import numbered
from feedline.formats.tables.arrow import to_arrow
from feedline.ops.times import with_times


def check_rows_are_fixed(plan: Op, user: str, reason: str) -> None:
    for below in plan.walk_rows():
        if below.resamples or below.repeats or below.batching or below.shard is below:
            raise PlanError(f"{user} must come before {below.label}, {reason}.")


def column_parts(plan: Op, name: str, user: str) -> Iterator[Column]:
    plan.check_columns((name,))
    if None in (spec := plan.schema[name]).shape:
        raise PlanError(f"{user} needs one value of one shape for each record, but {name!r} is {spec}.")
    with ChunkIterator(plan, [name], 0, None).shown(f"Reading for {user}") as chunks:
        yield from (chunk.columns[name] for chunk in chunks)


def _whole_column(plan: Op, name: str, user: str) -> Column:
    return concatenate([Dense(np.empty(0)), *column_parts(plan, name, user)])


def numbered_rows(plan: Op, names: Sequence[str], user: str) -> Array:
    """Rows with equal values in these columns get equal numbers, in the order in which they first appear."""
    numbers = np.zeros(plan.length(), np.int64)
    for done, name in enumerate(names):
        own = _numbered_values(_whole_column(plan, name, user))
        numbers = numbered(numbers * (own.max(initial=0) + 1) + own)[0] if done else own
    return numbers


def _numbered_values(column: Column) -> Array:
    if isinstance(column, Strings):
        return np.asarray(to_arrow(column).dictionary_encode().indices, np.int64)
    values, known = as_dense(column).array, dict[Any, int]()
    if values.ndim == 1 and values.dtype.kind in "biuM":
        return numbered(values)[0]
    labels = map(repr, values.tolist()) if values.ndim > 1 or values.dtype.kind in "fc" else values.tolist()
    return np.array([known.setdefault(label, len(known)) for label in labels], np.int64)


def with_order(plan: Op, name: str, user: str) -> tuple[Op, Array]:
    """The plan, in which the column holds times if it held text; and the column's values."""
    plan.check_columns((name,))
    spec = plan.schema[name]
    if spec.shape or spec.dtype.startswith(("complex", "bytes", "path", "bool")):
        raise PlanError(f"order= takes a column with one time or number for each record, but {name!r} is {spec}.")
    plan = with_times(plan, name)
    values = as_dense(_whole_column(plan, name, user)).array
    if not (is_finite := np.isfinite(values)).all():
        row = int(is_finite.argmin())
        remedy = "Fill it in, or filter the record out."
        raise RowError(0, f"cannot order by the value {values[row]}", field=name, remedy=remedy).at(place_at(plan, row))
    return plan, values
