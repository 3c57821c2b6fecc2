"""A manifest with one JSON object on each line."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.errors import DataError, PlanError, Report, RowError, brief
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.formats.json_nesting import check_nesting
from feedline.formats.tables.table import TableColumn, as_missing, unreadable_column
from feedline.formats.text import read_text
from feedline.sources.arrays import infer_column, table_column
from feedline.sources.paths import PathColumns, mark_paths
from feedline.sources.table import TableSource
from feedline.storage.files import File, PathLike, path_text


def jsonl_source(
    path: PathLike,
    schema: SchemaLike | None,
    paths: PathColumns,
    root: PathLike | None,
    encoding: str | None,
    report: Report | None,
) -> TableSource:
    file, declared = File.at(path), Schema(schema or "")
    lines, records = list[int](), list[dict[str, Any]]()
    for number, line in enumerate(read_text(file, encoding).split("\n"), 1):
        try:
            if line.strip():
                records.append(_parse(line, f"{file.name}, line {number}"))
                lines.append(number)
        except DataError as fault:
            if report is None:
                raise
            report(fault)
    place = _Places(file.name, lines)
    names = list(dict.fromkeys(name for record in records for name in record))
    names += [
        name for name, kind in declared.items() if name not in names and (kind.default is not None or not records)
    ]
    columns = {}
    for name in names:
        try:
            columns[name] = _column(name, [record.get(name) for record in records], declared.get(name), place)
        except RowError as error:
            raise error.moved(field=name).at(place(error.row, 0)) from None
    if not columns:
        raise DataError("the file has no records with values", place=file.name)
    folder = os.path.dirname(file.path) if root is None else path_text(root)
    return TableSource(f"from_jsonl({file.name!r})", mark_paths(columns, paths, declared, folder), place)


class _Places:
    def __init__(self, name: str, lines: list[int]) -> None:
        self._name, self._lines = name, np.array(lines)

    def __call__(self, row: int, _: int) -> str:
        return f"{self._name}, row {row} (line {self._lines[row]})"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {next(name for name in names if names.count(name) > 1)!r} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _parse(line: str, place: str) -> dict[str, Any]:
    remedy = "Each line must be one whole JSON object."
    try:
        check_nesting(line.encode(), "the line")
        value = _DECODER.decode(line.lstrip("\ufeff"))
        if "\\u" in line:  # An escape can stand for half of a surrogate pair, which is not text.
            json.dumps(value, ensure_ascii=False).encode()
        if isinstance(value, dict):
            return _unique(list(_flattened(value, "")))
    except DataError as error:
        raise error._in_row(0).at(place) from None
    except json.JSONDecodeError as error:
        raise DataError(
            f"cannot read it as JSON ({error.msg} at character {error.colno})", place=place, remedy=remedy
        ) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"cannot read it as JSON ({error})", place=place) from None
    raise DataError(f"expected an object, found {brief(line.strip())}", place=place, remedy=remedy)


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def _declared_column(name: str, values: list[Any], kind: ColumnType) -> TableColumn:
    """As in a CSV file, a value that does not fit fails when its row is read."""
    with contextlib.suppress(RowError):
        return table_column(name, values, kind)
    faults: dict[int, str] = {}
    for row, value in enumerate(values):
        try:
            table_column(name, [value], kind)
        except RowError as error:
            faults[row] = error.fact
    column = table_column(name, [None if row in faults else value for row, value in enumerate(values)], kind)
    wrong = np.isin(np.arange(len(values)), list(faults))
    explain = replace(as_missing(name, kind, "no value"), own=faults)
    return replace(column, bad=wrong if column.bad is None else column.bad, wrong=wrong, explain=explain)


def _column(name: str, values: list[Any], declared: ColumnType | None, place: _Places) -> TableColumn:
    if declared is not None:
        return _declared_column(name, values, declared)
    rows = [row for row, value in enumerate(values) if value is not None]
    try:
        kind = infer_column(name, [values[row] for row in rows], wide=True)
    except RowError as error:
        # It may be a column that nobody wants, so it fails only if it is read.
        return unreadable_column(
            len(values), f"the column is not one array, since at {place(rows[error.row], 0)}: {error.fact}"
        )
    except PlanError:  # Only empty lists.
        kind = ColumnType("text", (None,))
    return table_column(name, values, kind)
