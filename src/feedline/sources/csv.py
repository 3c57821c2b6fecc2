"""from_csv: a manifest of delimited text."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, Report, check_report
from feedline.core.public import detected_as, with_remedies
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.dataset import Dataset, dataset_of
from feedline.formats.tables.csv import check_totals, read_table, without_footer
from feedline.formats.tables.detect import blanked
from feedline.formats.tables.dialect import CsvOptions, Dialect
from feedline.formats.text import read_text
from feedline.sources.table import PathColumns, TableSource, as_paths, is_named_like_a_path, stated_paths
from feedline.storage.files import File, PathLike, absolute, path_text
from feedline.storage.listing import exists
from feedline.storage.store import StorageOptions, Store


@detected_as("csv", None, "[ct]sv", is_table=True)
@with_remedies
def from_csv(
    path: PathLike,
    names: Sequence[str] | None = None,
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quotes: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int = 0,
    skip_footer: int | None = None,
    report: Report | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of a delimited text file. Whatever is left at None is found from the file.

    Args:
        names: The columns' names. The first row is then data, unless `header` is True.
        schema: Types and defaults for some or all columns; the others are inferred.
        paths: The columns that name files. By default, those named like path, file or filename.
        root: Where relative paths start. By default, the manifest's folder.
        header: Whether the first row names the columns.
        delimiter: One character. A space also stands for runs of spaces.
        quotes: Whether double quotes enclose cells, or are ordinary text.
        decimal: The decimal mark, "." or ",".
        skip_lines: Lines to pass over at the top.
        skip_footer: Lines to pass over at the end, such as totals.
        report: Gets the error of each line that is no row, which is then left out. By default, it is raised.
    """
    check_report(report)
    with Store.of(storage_options).in_use():
        options = CsvOptions(
            names, Schema(schema or ""), header, delimiter, quotes, decimal, encoding, skip_lines, skip_footer
        )
        return dataset_of(_csv_source(path, options, paths, root, report))


def _csv_source(
    path: PathLike, options: CsvOptions, paths: PathColumns, root: PathLike | None, report: Report | None
) -> TableSource:
    if "*" in path_text(path) and not exists(path_text(path)):
        raise PlanError("from_csv takes one file, not a glob. Join several with concat.")
    file, declared = File.at(path), options.schema
    paths = paths if paths is None else [paths] if isinstance(paths, str) else list(paths)
    options = replace(options, known={*declared, *(paths or ())})
    cells, dialect, bad_lines = read_table(file.name, read_text(file, options.encoding), options, report)
    stated = stated_paths(paths, declared, cells)
    folder = absolute(os.path.dirname(file.path) if root is None else path_text(root))
    columns = {}
    for name, column in cells.items():
        typed = column.typed(declared.get(name, ColumnType("path") if name in stated else None))
        if paths is None and name not in declared and typed.spec.dtype == "text" and is_named_like_a_path(name):
            stated.add(name)
            typed = column.typed(ColumnType("path"))
        columns[name] = as_paths(name, typed, folder) if name in stated else typed
    check_totals(cells, columns, options)
    return TableSource(f"from_csv({file.name!r})", columns, _Places(file, options, dialect, bad_lines))


class _Places:
    """Words a row's place. Its line is only wanted for errors, so the file is read again for it."""

    def __init__(self, file: File, options: CsvOptions, dialect: Dialect, bad_lines: list[int]) -> None:
        self._file, self._options, self._dialect, self._bad_lines = file, options, dialect, bad_lines

    def __call__(self, row: int, _: int) -> str:
        line = f" (line {self._lines[row]})" if row < len(self._lines) else ""
        return f"{self._file.name}, row {row}{line}"

    @functools.cached_property
    def _lines(self) -> Array:
        try:
            text = without_footer(read_text(self._file, self._options.encoding, quiet=True), self._options.skip_footer)
            rows = self._dialect.data_rows(blanked(self._dialect.normalized(text), self._bad_lines))
            return np.fromiter((row.line for row in rows), np.int64)
        except DataError:
            return np.empty(0, np.int64)
