"""A manifest with one JSON object on each line, or one array of them."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.dtypes import STRINGS
from feedline.core.errors import DataError, PlanError, Report, RowError, brief, warn
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.formats.json_array import array_items, is_array
from feedline.formats.json_nesting import check_nesting
from feedline.formats.tables.json_strings import as_numbers, strings_doubt
from feedline.formats.tables.table import TableColumn, unreadable_column
from feedline.formats.text import read_text
from feedline.sources.arrays import infer_column, lenient_column, table_column
from feedline.sources.paths import PathColumns, is_named_like_a_path, mark_paths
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
    for number, line in _items(file.name, read_text(file, encoding)):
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
    if len(records) == 1 and _is_whole_frame(names):
        warn(
            f"{file.name} is read as one record, but looks like a whole DataFrame. "
            "If so, save it with to_json(orient='records')."
        )
    folder = os.path.dirname(file.path) if root is None else path_text(root)
    return TableSource(f"from_jsonl({file.name!r})", mark_paths(columns, paths, declared, folder), place)


def _items(name: str, text: str) -> Iterator[tuple[int, str]]:
    return array_items(name, text) if is_array(text) else enumerate(text.split("\n"), 1)


def _is_whole_frame(names: list[str]) -> bool:
    """By default, pandas writes an object for each column, with the rows' numbers as keys."""
    return {"columns", "data"} <= set(names) or all(re.search(r"^\d+\.|\.\d+$", name) for name in names)


class _Places:
    def __init__(self, name: str, lines: list[int]) -> None:
        self.name, self._lines = name, np.array(lines)

    def __call__(self, row: int, _: int) -> str:
        return f"{self.name}, row {row} (line {self._lines[row]})"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {next(name for name in names if names.count(name) > 1)!r} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _parse(line: str, place: str) -> dict[str, Any]:
    remedy = "Each line must be one whole JSON object, or the file one array of objects."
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
    with contextlib.suppress(RowError):
        return table_column(name, values, kind)
    return lenient_column(name, values if kind.dtype in STRINGS else as_numbers(values), kind)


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
    if kind.dtype == "text" and not is_named_like_a_path(name) and (doubt := strings_doubt(name, values, kind)):
        warn(f"{place.name}, {name!r}: {doubt}")
    return table_column(name, values, kind)
