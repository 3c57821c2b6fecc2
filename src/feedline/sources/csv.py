"""A manifest of delimited text."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, brief, plural, warn, whole_number
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.formats.tables.cells import Cells, has_decimal_commas, has_doubtful_points
from feedline.formats.tables.delimited import split_cells
from feedline.formats.tables.dialect import Dialect, find_dialect
from feedline.formats.text import read_text
from feedline.sources.paths import PathColumns, as_paths, is_named_like_a_path, stated_paths
from feedline.sources.table import TableSource
from feedline.storage.files import File, PathLike, path_text


def csv_source(
    path: PathLike,
    names: Sequence[str] | None,
    schema: SchemaLike | None,
    *,
    paths: PathColumns,
    root: PathLike | None,
    header: bool | None,
    delimiter: str | None,
    quotes: bool | None,
    decimal: str | None,
    encoding: str | None,
    skip_lines: int,
) -> TableSource:
    _check_arguments(names, header, delimiter, decimal)
    file, declared = File.at(path), Schema(schema or "")
    text = read_text(file, encoding)
    dialect = find_dialect(
        file.name,
        text,
        delimiter=delimiter,
        quotes=quotes,
        header=False if header is None and names is not None else header,
        skip_lines=whole_number(skip_lines, "skip_lines"),
    )
    cells = _named_cells(dialect, split_cells(text, dialect), names, declared, decimal)
    stated = stated_paths(paths, declared, cells)
    folder = os.path.abspath(os.path.dirname(file.path) if root is None else path_text(root))
    columns = {}
    for name, column in cells.items():
        typed = column.typed(declared.get(name, ColumnType("path") if name in stated else None))
        if paths is None and name not in declared and typed.kind.dtype == "text" and is_named_like_a_path(name):
            stated.add(name)
            typed = column.typed(ColumnType("path"))
        columns[name] = as_paths(name, typed, folder) if name in stated else typed
    return TableSource(f"from_csv({file.name!r})", columns, _Places(file, encoding, dialect))


def _check_arguments(names: Sequence[str] | None, header: object, delimiter: str | None, decimal: str | None) -> None:
    if names is not None and (isinstance(names, str) or not all(isinstance(name, str) for name in names)):
        raise PlanError(f"names must be a list of strings, like ['path', 'label'], not {brief(names)}.")
    if header is not None and not isinstance(header, bool):
        raise PlanError(
            f"header must be True, False or None, not {brief(header)}. To pass over lines, use skip_lines=."
        )
    if delimiter is not None and (
        not isinstance(delimiter, str) or len(delimiter) != 1 or not delimiter.isascii() or delimiter in '\0\r\n"'
    ):
        raise PlanError(f"delimiter must be one ASCII character, not {brief(delimiter)}.")
    if decimal not in (None, ".", ","):
        raise PlanError(f"decimal must be '.' or ',', not {brief(decimal)}.")


def _named_cells(
    dialect: Dialect, raw: list[Any], names: Sequence[str] | None, declared: Schema, decimal: str | None
) -> dict[str, Cells]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not raw:
        if not names and not declared:
            raise DataError("the file has no header and no rows", place=dialect.name)
        raw = [pa.array([], pa.large_string())] * len(names or declared)
    trimmed = [pc.utf8_trim_whitespace(column) for column in raw]
    titles = list(dialect.header or [""] * len(raw))
    # A delimiter at the end of each line makes a column with no name and no values.
    while (
        len(raw) > len(names or [0])
        and not titles[len(raw) - 1].strip()
        and pc.all(pc.equal(trimmed[-1], ""), min_count=0).as_py()
    ):
        raw.pop(), trimmed.pop()
    if decimal is None and dialect.delimiter == ";" and any(map(has_decimal_commas, trimmed)):
        decimal = ","
        if any(map(has_doubtful_points, trimmed)):
            remedy = "Pass decimal=',' if its points separate thousands, or decimal='.' if they do not."
            raise DataError("it has decimal commas, and also numbers like 1.250", place=dialect.name, remedy=remedy)
    _check_no_second_header(dialect, trimmed)
    cells = {}
    for name, title, column, bare in zip(_names(dialect, trimmed, names, declared), titles, raw, trimmed, strict=False):
        is_padded = title != title.strip() or pc.all(pc.starts_with(column, " ")).as_py()
        cells[name] = Cells(dialect.name, name, bare if is_padded else column, bare, decimal)
    return cells


def _check_no_second_header(dialect: Dialect, columns: list[Any]) -> None:
    import pyarrow.compute as pc

    if dialect.header and len(columns) > 1:
        alike = (pc.equal(column, title.strip()) for column, title in zip(columns, dialect.header, strict=False))
        if (row := pc.index(functools.reduce(pc.and_, alike), True).as_py()) >= 0:
            remedy = "Remove it; it probably comes from joining two files."
            raise DataError("the header appears again", place=f"{dialect.name}, row {row}", remedy=remedy)


def _names(dialect: Dialect, columns: list[Any], names: Sequence[str] | None, declared: Schema) -> list[str]:
    if names is not None:
        _check_names(dialect, columns, names)
    elif dialect.header is None and len(declared) == len(columns):
        names = list(declared)
    else:
        titles = (dialect.header or [""] * len(columns))[: len(columns)]
        names = [title.strip() or f"column_{number}" for number, title in enumerate(titles)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(
            f"two columns are named {twice!r}", place=dialect.name, remedy="Rename them with names= and header=True."
        )
    return list(names)


def _check_names(dialect: Dialect, columns: list[Any], names: Sequence[str]) -> None:
    if len(names) != len(columns):
        fact = f"expected {plural(len(names), 'column')}, as in names=, found {len(columns)}"
        raise DataError(
            fact, place=dialect.name, remedy=f"If {dialect.delimiter!r} is not the delimiter, pass delimiter=."
        )
    first_row = [column[0].as_py().casefold() for column in columns if len(column)]
    if dialect.header is None and any(cell == name.casefold() for cell, name in zip(first_row, names, strict=False)):
        warn(
            f"The first row of {dialect.name} looks like a header, but with names= it is data. "
            "Pass header=True to leave it out."
        )


class _Places:
    """Words a row's place. Its line is only wanted for errors, so the file is read again for it."""

    def __init__(self, file: File, encoding: str | None, dialect: Dialect) -> None:
        self._file, self._encoding, self._dialect = file, encoding, dialect

    def __call__(self, row: int, _: int) -> str:
        line = f" (line {self._lines[row]})" if row < len(self._lines) else ""
        return f"{self._file.name}, row {row}{line}"

    @functools.cached_property
    def _lines(self) -> Array:
        try:
            rows = self._dialect.data_rows(read_text(self._file, self._encoding, quiet=True))
            return np.fromiter((row.line for row in rows), np.int64)
        except DataError:
            return np.empty(0, np.int64)
