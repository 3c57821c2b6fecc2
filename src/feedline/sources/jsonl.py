"""from_jsonl: a manifest with one JSON object on each line, or one array of them."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline.core.dtypes import STRINGS
from feedline.core.errors import DataError, PlanError, Report, RowError, brief, check_report, suggestion, warn
from feedline.core.public import detected_as, with_remedies
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.dataset import Dataset, dataset_of
from feedline.formats.json import array_items, check_nesting, is_array
from feedline.formats.tables import spelling
from feedline.formats.tables.arrow import TableColumn, unreadable_column
from feedline.formats.tables.cells import declaring
from feedline.formats.tables.spelling import fits
from feedline.formats.text import read_texts
from feedline.sources.arrays import infer_column, lenient_column, table_column
from feedline.sources.table import FileRows, PathColumns, TableSource, is_named_like_a_path
from feedline.storage.files import PathLike, describe_files
from feedline.storage.listing import files_at
from feedline.storage.store import StorageOptions, Store

_SAMPLE = 200
# Digits under such a name are quoted on purpose.
_NAME_OF_A_CODE = re.compile(r"(?i:(^|[^a-z])(u?u?ids?|idx|key|code|zip|phone|version)(_str)?)$|[a-z](Id|ID)$")


@detected_as("jsonl", None, "jsonl|ndjson", is_table=True)
@with_remedies
def from_jsonl(
    path: PathLike | Iterable[PathLike],
    schema: SchemaLike | None = None,
    *,
    explode: str | None = None,
    paths: PathColumns = None,
    root: PathLike | None = None,
    encoding: str | None = None,
    report: Report | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The objects of a JSON Lines file, or of one JSON array. Nested keys become columns like `speaker.age`.

    Args:
        explode: The key of a list. Each of its objects becomes a record, with columns like `segments.start`, and with
            the line's other values.
        schema, paths, root, encoding, report: As in `from_csv`.
    """
    check_report(report)
    if explode is not None and not isinstance(explode, str):
        raise PlanError(f"explode names one key, whose value is a list, not {brief(explode)}.")
    with Store.of(storage_options).in_use():
        files, declared = files_at(path), Schema(schema or "")
        lines, records, counts = [], [], []
        for file, text in zip(files, read_texts(files, encoding), strict=True):
            own_lines, own = _records(file.name, text, explode, report)
            lines += own_lines
            records += own
            counts.append(len(own))
        rows = FileRows.of(files, counts)
        place = _Places(rows, lines, explode)
        names = list(dict.fromkeys(name for record in records for name in record))
        names += [
            name for name, spec in declared.items() if name not in names and (spec.default is not None or not records)
        ]
        columns = {}
        for name in names:
            try:
                columns[name] = _column(name, [record.get(name) for record in records], declared.get(name), place)
            except RowError as error:
                raise error.moved(field=name).at(place(error.row, 0)) from None
        if not columns:
            raise DataError("the file has no records with values", place=place.name)
        if len(records) == 1 and _is_whole_frame(names):
            warn(
                f"{place.name} is read as one record, but looks like a whole DataFrame. "
                "If so, save it with to_json(orient='records')."
            )
        label = f"from_jsonl({describe_files([file.name for file in files])})"
        return dataset_of(TableSource(label, rows.mark_paths(columns, paths, declared, root), place, counts))


def _records(
    name: str, text: str, explode: str | None, report: Report | None
) -> tuple[list[tuple[int, int]], list[dict[str, Any]]]:
    """With the number of each one's line, and its own among those of that line."""
    lines, records = [], []
    for number, line in array_items(name, text) if is_array(text) else enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                own = _parse(line, f"{name}, line {number}", explode)
                records += own
                lines += [(number, item) for item in range(len(own))]
        except DataError as fault:
            if report is None:
                raise
            report(fault)
    return lines, records


def _is_whole_frame(names: list[str]) -> bool:
    """By default, pandas writes an object for each column, with the rows' numbers as keys."""
    return {"columns", "data"} <= set(names) or all(re.search(r"^\d+\.|\.\d+$", name) for name in names)


class _Places:
    def __init__(self, rows: FileRows, lines: list[tuple[int, int]], exploded: str | None) -> None:
        self._rows, self._lines, self._exploded = rows, np.array(lines), exploded
        self.name = rows.files[0].name + (f" and {len(rows.files) - 1:,} more" if rows.files[1:] else "")

    def __call__(self, row: int, _: int) -> str:
        (line, item), (number, row) = self._lines[row], self._rows.locate(row)
        within = "" if self._exploded is None else f", {self._exploded}[{item}]"
        return f"{self._rows.files[number].name}, row {row} (line {line}{within})"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {next(name for name in names if names.count(name) > 1)!r} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _parse(line: str, place: str, explode: str | None) -> list[dict[str, Any]]:
    remedy = "Each line must be one whole JSON object, or the file one array of objects."
    try:
        check_nesting(line.encode(), "the line")
        value = _DECODER.decode(line.lstrip("\ufeff"))
        if "\\u" in line:  # An escape can stand for half of a surrogate pair, which is not text.
            json.dumps(value, ensure_ascii=False).encode()
        if isinstance(value, dict):
            record = _unique(list(_flattened(value, "")))
            return [record] if explode is None else _exploded(record, explode)
    except DataError as error:
        raise error._in_row(0).at(place) from None
    except json.JSONDecodeError as error:
        fact = f"cannot read it as JSON ({error.msg} at character {error.colno})"
        raise DataError(fact, place=place, remedy=remedy) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"cannot read it as JSON ({error})", place=place) from None
    raise DataError(f"expected an object, found {brief(line.strip())}", place=place, remedy=remedy)


def _exploded(record: dict[str, Any], key: str) -> list[dict[str, Any]]:
    if not isinstance(items := record.get(key), list):
        found = brief(items) if key in record else f"the keys {brief(list(record), 120)}"
        remedy = f"A line without any has an empty list.{'' if key in record else suggestion(key, record)}"
        raise DataError(f"expected a list to explode, found {found}", field=key, remedy=remedy)
    return [_unique(list(_flattened(record | {key: item}, ""))) for item in items]


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def _declared_column(name: str, values: list[Any], spec: ColumnType) -> TableColumn:
    with contextlib.suppress(RowError):
        return table_column(name, values, spec)
    return lenient_column(name, values if spec.dtype in STRINGS else _as_numbers(values), spec)


def _column(name: str, values: list[Any], declared: ColumnType | None, place: _Places) -> TableColumn:
    if declared is not None:
        return _declared_column(name, values, declared)
    rows = [row for row, value in enumerate(values) if value is not None]
    try:
        spec = infer_column(name, [values[row] for row in rows], wide=True)
    except RowError as error:
        # It may be a column that nobody wants, so it fails only if it is read.
        return unreadable_column(
            len(values), f"the column is not one array, since at {place(rows[error.row], 0)}: {error.fact}"
        )
    except PlanError:  # Only empty lists.
        spec = ColumnType("text", (None,))
    if spec.dtype == "text" and not is_named_like_a_path(name) and (doubt := _strings_doubt(name, values, spec)):
        warn(f"{place.name}, {name!r}: {doubt}")
    return table_column(name, values, spec)


def _as_numbers(value: Any) -> Any:
    """For a column that is declared to hold them. What is no number stays as it is."""
    if isinstance(value, list):
        return list(map(_as_numbers, value))
    if not isinstance(value, str):
        return value
    cell = spelling.respelled(value.strip(), None)
    if fits(cell, r"[+-]?\d{1,40}(\.0*)?"):
        return int(cell.partition(".")[0])
    return float(cell) if fits(cell, spelling.REAL) else None if fits(cell, spelling.NO_NUMBER) else value


def _strings_doubt(name: str, values: list[Any], spec: ColumnType) -> str | None:
    present = [value for value in values if value is not None]
    sample = list(itertools.islice(_strings(present[:: len(present) // _SAMPLE + 1]), 10 * _SAMPLE))
    are_codes = _NAME_OF_A_CODE.search(name) or any(fits(cell, spelling.IDENTIFIER) for cell in sample)
    if are_codes or not spelling.are_meant_as_numbers(sample):
        return None
    numbers = list(filter(spelling.is_like_a_number, sample))
    dtype = "int64" if all(fits(cell, spelling.WHOLE) for cell in numbers) else "float64"
    as_declared, as_text = declaring(name, dtype, spec.shape), declaring(name, "text", spec.shape)
    remedy = f"To read numbers, declare {as_declared}; to keep the text, {as_text}."
    if any(isinstance(_as_numbers(cell), str) for cell in numbers):
        remedy = f"Save plain numbers, or declare {as_text} and convert it with map."
    return f"the values look like numbers, but are strings like {brief(numbers[0])}, so the column is text. {remedy}"


def _strings(values: list[Any]) -> Iterator[str]:
    for value in values:
        yield from _strings(value) if isinstance(value, list) else [value.strip()]
