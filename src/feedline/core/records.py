"""Records, which are dicts of Python values, to columns."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core.columns import (
    Column,
)
from feedline.core.dtypes import (
    describe,
)
from feedline.core.errors import RowError, suggestion
from feedline.core.rounding import RoundingWatch
from feedline.core.schema import ColumnType, Schema, default_of
from feedline.core.values import Watch, collect, infer_from_all, is_missing


def infer_records(records: Sequence[Any]) -> Schema:
    """The names of the first record, with their dtypes and ranks."""
    _check_dict(records[0], 0)
    types = {}
    for name in records[0]:
        if not isinstance(name, str):
            raise RowError(0, f"expected a string to name a column, found {describe(name)}")
        rows = [row for row, each in enumerate(records) if isinstance(each, Mapping) and not is_missing(each.get(name))]
        try:
            spec = infer_from_all([records[row][name] for row in rows])
        except RowError as error:
            raise error.moved(rows[error.row], field=name) from None
        if spec is None or spec.ragged:
            fact = f"cannot tell the type of {describe(records[0][name])}"
            raise RowError(0, fact, field=name, remedy="Declare it with schema=.")
        types[name] = spec
    return Schema(types)


def collect_records(
    records: Sequence[Any], schema: Schema, declared: bool, watches: Mapping[str, RoundingWatch]
) -> dict[str, Column]:
    """Raises for the first record that does not fit."""
    try:
        return {
            name: _column(values, name, schema[name], declared, watches.get(name))
            for name, values in _by_name(records, schema).items()
        }
    except RowError as error:
        if error.row:  # A later column may fail in an earlier record.
            collect_records(records[: error.row], schema, declared, {})
        raise


def _by_name(records: Sequence[Any], schema: Schema) -> dict[str, list[Any]]:
    """Each column's values, with None where a record leaves it to the default."""
    if set(map(type, records)) == {dict} and set(map(len, records)) == {len(schema)}:
        with contextlib.suppress(KeyError):
            return {name: list(map(operator.itemgetter(name), records)) for name in schema}
    for row, record in enumerate(records):
        _check_names(record, schema, row)
    return {name: [record.get(name) for record in records] for name in schema}


def _check_dict(record: Any, row: int) -> None:
    if not isinstance(record, Mapping):
        is_serialized = isinstance(record, bytes) or hasattr(record, "SerializeToString")
        remedy = "To write serialized records as they are, pass their bytes, with raw=True." if is_serialized else None
        raise RowError(row, f"expected a dict by column name, found {type(record).__name__}", remedy=remedy)


def _check_names(record: Any, schema: Schema, row: int) -> None:
    _check_dict(record, row)
    for name in record:
        if name not in schema:
            remedy = f"Declare every column with schema=.{suggestion(name, schema)}"
            raise RowError(row, "the schema has no such column", field=name, remedy=remedy)
    for name, spec in schema.items():
        if name not in record and spec.default is None:
            fact = f"expected {spec}, but the record lacks it"
            raise RowError(row, fact, field=name, remedy="Add it, or declare a default.")


def check_encodable(column: Column, spec: ColumnType) -> None:
    """Python strings can hold what UTF-8 cannot. Only a path may stand for arbitrary bytes."""
    errors = "surrogateescape" if spec.dtype == "path" else "strict"
    for row, value in enumerate(column.rows() if spec.dtype in ("text", "path") else ()):
        try:
            (value if isinstance(value, str) else "".join(value.flat)).encode("utf-8", errors)
        except UnicodeEncodeError:
            raise RowError(row, "expected text, found half of a surrogate pair", remedy="Store it as bytes.") from None


def _column(values: list[Any], name: str, spec: ColumnType, declared: bool, watch: Watch) -> Column:
    if spec.default is not None:
        default = np.array(default_of(spec))
        values = [default if is_missing(value) else value for value in values]
    try:
        column = collect(values, spec, declared, watch)
        check_encodable(column, spec)
        return column
    except RowError as error:
        if not declared:
            error.remedy = error.remedy or "The type comes from the first records. Declare another with schema=."
        raise error.moved(field=name) from None
