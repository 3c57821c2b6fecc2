"""Delimited text to a DataFrame. It is read as a manifest is, so that a header and stray quotes are treated alike."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from feedline.core.errors import DataError, PlanError, brief, suggestion, warn
from feedline.core.schema import Schema
from feedline.formats.tables.csv import read_table
from feedline.formats.tables.options import CsvOptions
from feedline.formats.tables.totals import check_totals
from feedline.formats.text import decode_text

_ARGUMENTS = ("names", "schema", "header", "delimiter", "quotes", "decimal", "encoding", "skip_lines", "skip_footer")


def csv_options(given: Mapping[str, Any], missing: str | float, wanted: Collection[Any]) -> CsvOptions:
    """From the arguments of a Frame. `wanted` are the columns that it names, if any."""
    if not isinstance(given, Mapping):
        raise PlanError(f"csv must be a dict of from_csv's arguments, like {{'header': False}}, not {brief(given)}.")
    for name in given:
        if name not in _ARGUMENTS:
            raise PlanError(f"csv has no option {name!r}.{suggestion(name, _ARGUMENTS)} It has {list(_ARGUMENTS)}.")
    arguments: dict[str, Any] = {**given, "schema": Schema(given.get("schema") or "")}
    empty_rows = None if missing == "error" else missing != "drop"
    return CsvOptions(**arguments, known=wanted, numbered=True, empty_rows=empty_rows, tell=_tell)


def _for_frames(remedy: str) -> str:
    name = next((name for name in _ARGUMENTS if f"{name}=" in remedy), None)
    return remedy + (f" Frame takes such arguments in a dict: csv={{{name!r}: ...}}." if name else "")


def _tell(message: str) -> None:
    warn(_for_frames(message))


def read_csv(content: bytes, options: CsvOptions) -> Any:
    import pandas as pd

    try:
        cells, dialect, _ = read_table("the table", decode_text("the table", content, options.encoding), options)
    except DataError as error:
        raise DataError(error.fact, place=error.place, remedy=error.remedy and _for_frames(error.remedy)) from None
    for name in options.schema.keys() - cells.keys():
        raise DataError(f"the table has no column {name!r}", remedy=f"Its columns are {brief(list(cells), 200)}.")
    has_index = dialect.header is not None and not dialect.header[0].strip() and not options.names  # As to_csv writes.
    columns = {}
    for number, (name, column) in enumerate(cells.items()):
        is_used = name in options.known if options.known else number or not has_index
        columns[name] = (column if is_used else replace(column, tell=lambda _: None)).typed(options.schema.get(name))
    check_totals(cells, columns, options)
    frame = pd.DataFrame({name: cells[name].with_gaps(column) for name, column in columns.items()})
    return frame.set_index(frame.columns[0]).rename_axis(None) if has_index else frame
