"""A manifest of delimited text."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, Report, brief, whole_number
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.formats.tables.csv import read_cells
from feedline.formats.tables.dialect import Dialect, find_dialect
from feedline.formats.tables.quoting import blanked, find_bad_rows, settle_quotes
from feedline.formats.text import read_text
from feedline.sources.paths import PathColumns, as_paths, is_named_like_a_path, stated_paths
from feedline.sources.table import TableSource
from feedline.storage.files import File, PathLike, absolute, path_text
from feedline.storage.listing import exists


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
    report: Report | None,
) -> TableSource:
    _check_arguments(names, header, delimiter, decimal)
    if "*" in path_text(path) and not exists(path_text(path)):
        raise PlanError("from_csv takes one file, not a glob. Join several with concat.")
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
    bad_lines = list[int]()
    if report is not None:
        for lines, fault in find_bad_rows(dialect, text, is_stated=bool(quotes)):
            bad_lines += lines
            report(fault)
    text = blanked(text, bad_lines)
    dialect = settle_quotes(dialect, text, is_stated=bool(quotes))
    cells = read_cells(text, dialect, names, declared, decimal)
    stated = stated_paths(paths, declared, cells)
    folder = absolute(os.path.dirname(file.path) if root is None else path_text(root))
    columns = {}
    for name, column in cells.items():
        typed = column.typed(declared.get(name, ColumnType("path") if name in stated else None))
        if paths is None and name not in declared and typed.kind.dtype == "text" and is_named_like_a_path(name):
            stated.add(name)
            typed = column.typed(ColumnType("path"))
        columns[name] = as_paths(name, typed, folder) if name in stated else typed
    return TableSource(f"from_csv({file.name!r})", columns, _Places(file, encoding, dialect, bad_lines))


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


class _Places:
    """Words a row's place. Its line is only wanted for errors, so the file is read again for it."""

    def __init__(self, file: File, encoding: str | None, dialect: Dialect, bad_lines: list[int]) -> None:
        self._file, self._encoding, self._dialect, self._bad_lines = file, encoding, dialect, bad_lines

    def __call__(self, row: int, _: int) -> str:
        line = f" (line {self._lines[row]})" if row < len(self._lines) else ""
        return f"{self._file.name}, row {row}{line}"

    @functools.cached_property
    def _lines(self) -> Array:
        try:
            rows = self._dialect.data_rows(blanked(read_text(self._file, self._encoding, quiet=True), self._bad_lines))
            return np.fromiter((row.line for row in rows), np.int64)
        except DataError:
            return np.empty(0, np.int64)
