"""from_text: a record for each line."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline.core.columns import offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, brief, warn
from feedline.core.lazy import pa, pc
from feedline.core.public import with_remedies
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.dataset import Dataset, dataset_of
from feedline.formats.tables.arrow import TableColumn, arrow_strings
from feedline.formats.tables.cells import Cells
from feedline.formats.text import read_text
from feedline.sources.table import PathColumns, TableSource, mark_paths, stated_paths
from feedline.storage.files import File, PathLike, describe_files, path_text
from feedline.storage.listing import find_files
from feedline.storage.store import StorageOptions, Store, for_each_path

_TEXT = ColumnType("text")


@with_remedies
def from_text(
    pattern: PathLike | Iterable[PathLike],
    names: Sequence[str] | None = None,
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The lines of a file, a glob, or a list of either, as the column `text`.

    Blank lines are records too, except at the end of a file.

    Args:
        names: Splits each line at its spaces and tabs into these columns, of which the last gets the rest of the line,
            as in Kaldi's tables. Blank lines are then passed over.
        schema: Types and defaults for some of those columns; the others are text.
        paths, root, encoding: As in `from_csv`.
    """
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if names is not None and not (is_list and 0 < len(names) == len(set(names))):
        raise PlanError(f"names is a list of different names, like ['utterance', 'text'], not {brief(names)}.")
    if names is None and (schema or paths):
        raise PlanError("schema= and paths= are for the columns that names= makes. For one, pass names=['path'].")
    with Store.of(storage_options).in_use():
        files, declared = for_each_path(File.at, find_files(pattern)), Schema(schema or "")
        label = describe_files([file.name for file in files])
        lines = [_lines(text) for text in for_each_path(lambda file: read_text(file, encoding), files)]
        bounds, whole = offsets_of(np.array(list(map(len, lines)))), pa.concat_arrays(lines)
        if not len(whole):
            raise DataError("there is no line with text", place=label)
        if names is None:
            columns, kept = {"text": TableColumn(_TEXT, arrow_strings(whole, True))}, None
        else:
            stated_paths(paths, declared, names)
            whole = pc.utf8_trim_whitespace(whole)
            kept = np.flatnonzero(pc.binary_length(whole))
            columns = _fields(label, whole.take(kept), names, declared)
            folders = {os.path.dirname(file.path) for file in files} if root is None else {path_text(root)}
            columns = mark_paths(columns, paths, declared, min(folders))
            if len(folders) > 1 and any(column.spec.dtype == "path" for column in columns.values()):
                raise PlanError("The files lie in several folders, so say with root= where their paths start.")
        return dataset_of(
            TableSource(f"from_text({label})", columns, _Places([file.name for file in files], bounds, kept))
        )


def _lines(text: str) -> Any:
    """Up to the last that is not blank."""
    filled = len(text.rstrip())
    end = text.find("\n", filled)
    lines = pc.split_pattern(pa.array([text if end < 0 else text[:end]], pa.large_string()), "\n").flatten()
    return lines if filled else lines[:0]


def _fields(label: str, lines: Any, names: Sequence[str], declared: Schema) -> dict[str, TableColumn]:
    """A line that ends early has empty cells, which are errors when they are read, unless there is a default."""
    words = "".join(rf"(?P<_{number}>[^\pZ\t]*)[\pZ\t]*" for number in range(len(names) - 1))
    fields = pc.extract_regex(lines, f"^{words}(?P<rest>.*)$").flatten()
    return {
        name: Cells(label, name, cells, cells, None, warn).typed(declared.get(name, _TEXT))
        for name, cells in zip(names, fields, strict=True)
    }


class _Places:
    """`bounds` count the lines before each file, and `kept` has the line of each record, unless all are."""

    def __init__(self, names: list[str], bounds: Array, kept: Array | None) -> None:
        self._names, self._bounds, self._kept = names, bounds, kept

    def __call__(self, row: int, _: int) -> str:
        line = row if self._kept is None else self._kept[row]
        file = int(np.searchsorted(self._bounds, line, "right")) - 1
        return f"{self._names[file]}, line {line - self._bounds[file] + 1}"
