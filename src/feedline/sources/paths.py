"""Which columns of a manifest name files, and where those files are."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from feedline.core.columns import Column, as_strings
from feedline.core.errors import PlanError, unknown_column
from feedline.core.schema import ColumnType, Schema
from feedline.formats.tables.arrow import arrow_strings, to_arrow
from feedline.formats.tables.table import TableColumn
from feedline.storage.files import absolute
from feedline.storage.store import URI

PathColumns = str | Iterable[str] | None

_PATH_NAME = re.compile(r"(?:^|[^a-z])(?:file|(?:file[^a-z]?|f)name|(?:file|f)?path)s?[^a-z]?\d*$")


def is_named_like_a_path(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return _PATH_NAME.search(words) is not None


def stated_paths(paths: PathColumns, declared: Schema, names: Iterable[str]) -> set[str]:
    """The columns that `paths=` or `schema=` call paths. Also checks that both name only columns that exist."""
    names, stated = list(names), [paths] if isinstance(paths, str) else list(paths or ())
    for name in (*stated, *declared):
        if name not in names:
            raise unknown_column(name, names)
        if name in stated and name in declared and declared[name].dtype not in ("path", "text"):
            raise PlanError(f"paths= names {name!r}, but the schema declares it as {declared[name]}.")
    return {*stated, *(name for name, kind in declared.items() if kind.dtype == "path")}


def path_columns(
    types: Mapping[str, ColumnType], paths: PathColumns, declared: Schema, names: Iterable[str]
) -> set[str]:
    """Those stated, and without `paths=` also the text columns that are named like paths."""
    is_text = {name for name, kind in types.items() if kind.dtype == "text" and not kind.shape and name not in declared}
    found = {name for name in is_text if paths is None and is_named_like_a_path(name)}
    found |= stated_paths(paths, declared, names) | {name for name, kind in types.items() if kind.dtype == "path"}
    return {name for name in found if not types[name].shape or types[name].dtype != "path"}


def mark_paths(
    columns: dict[str, TableColumn], paths: PathColumns, declared: Schema, root: str | None
) -> dict[str, TableColumn]:
    chosen = path_columns({name: column.kind for name, column in columns.items()}, paths, declared, columns)
    return {name: as_paths(name, column, root) if name in chosen else column for name, column in columns.items()}


def as_paths(name: str, column: TableColumn, root: str | None) -> TableColumn:
    """Makes the column's type `path`, and starts its relative paths at `root`."""
    if column.kind.dtype not in ("text", "path") or column.kind.shape:
        raise PlanError(f"{name!r} cannot hold paths: its type is {column.kind}.")
    column = replace(column, kind=replace(column.kind, dtype="path"))
    return column if root is None else replace(column, finish=functools.partial(_rooted, absolute(root)))


def _rooted(root: str, paths: Column) -> Column:
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = to_arrow(as_strings(paths, True))
    data, _, ends = arrow_strings(cells, True).spans
    content = data[: ends.max(initial=0)].tobytes()  # One search of them all is quicker than one a cell.
    cells = pc.replace_substring(cells, "\\", "/") if b"\\" in content else cells  # Manifests often come from Windows.
    folder, nothing = (pa.scalar(os.fsencode(text), pa.large_binary()) for text in (os.path.join(root, ""), ""))
    is_complete = pc.or_(pc.starts_with(cells, "/"), pc.equal(cells, nothing))
    if b":" in content:
        is_complete = pc.or_(is_complete, pc.match_substring_regex(cells, f"^{URI}"))
    starts = pc.if_else(is_complete, nothing, folder) if pc.any(is_complete).as_py() else folder
    return arrow_strings(pc.binary_join_element_wise(starts, cells, nothing), True)
