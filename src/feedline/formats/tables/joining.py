"""Joins the cells of several delimited files, so that each column gets its type from all of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, brief, suggestion
from feedline.core.lazy import pa, pc
from feedline.formats.tables.cells import Cells, has_doubtful_points
from feedline.formats.tables.csv import Table, doubtful_points
from feedline.formats.tables.dialect import CsvOptions, bare
from feedline.formats.tables.spelling import matching

_OF_A_NUMBER = "[-+\u2212\\d\\s\xa0\u202f'.,e]*"


def count_rows(table: Table) -> int:
    return next((len(cells.raw) for cells in table.cells.values()), 0)


def aligned(tables: Sequence[Table], options: CsvOptions) -> list[dict[str, Cells]]:
    """Each file's cells, with the same names in the same order. A file may lack a column that has a default."""
    first = next(table for table in tables if table.cells)
    parts = [_in_order_of(first, table) if options.names else table.cells for table in tables]
    owners = {name: table for table in reversed(tables) for name in table.cells}
    names = list(dict.fromkeys(name for part in parts for name in part))
    for table, part in zip(tables, parts, strict=True):
        for name in (name for name in names if part and name not in part):
            if name not in options.schema or options.schema[name].default is None:
                raise _lacking(table, name, owners[name])
    if options.decimal is None:
        parts = _sharing_decimal_commas(tables, parts)
    return [
        {name: part[name] if name in part else _empty_cells(table, name, options) for name in names}
        for table, part in zip(tables, parts, strict=True)
    ]


def _in_order_of(first: Table, table: Table) -> dict[str, Cells]:
    """`names=` go by the columns of the first file, and the headers tell where another has those."""
    wanted, own = (bare(each.dialect.header or ())[: len(each.cells)] for each in (first, table))
    if sorted(own) != sorted(wanted) or len(set(own)) < max(len(own), 1):
        return table.cells
    by_title = dict(zip(own, table.cells.values(), strict=True))
    return {name: replace(by_title[title], name=name) for name, title in zip(first.cells, wanted, strict=True)}


def _lacking(table: Table, name: str, owner: Table) -> DataError:
    fact = f"expected the column {name!r}, as in {owner.dialect.name}, found {brief(list(table.cells), 200)}"
    remedy = "Give the files the same columns, read them apart, or declare a default for it with schema=."
    if (table.dialect.header is None) != (owner.dialect.header is None):
        remedy = "Only one of the two seems to have a header. Pass header=True if both have, or else read them apart."
    own = (other for other in table.cells if other not in owner.cells)
    return DataError(fact, place=table.dialect.name, remedy=remedy + suggestion(name, own))


def _empty_cells(table: Table, name: str, options: CsvOptions) -> Cells:
    nothing = pa.repeat(pa.scalar("", pa.large_string()), count_rows(table))
    return Cells(table.dialect.name, name, nothing, nothing, options.decimal, options.tell)


def _sharing_decimal_commas(tables: Sequence[Table], parts: list[dict[str, Cells]]) -> list[dict[str, Cells]]:
    """A 0,25 in one file with semicolons settles the 1,250 in another, as it would further down the same file."""
    if not any(cells.decimal for part in parts for cells in part.values()):
        return parts
    return [
        {name: _with_decimal_commas(cells) for name, cells in part.items()} if table.dialect.delimiter == ";" else part
        for table, part in zip(tables, parts, strict=True)
    ]


def _with_decimal_commas(cells: Cells) -> Cells:
    if cells.decimal is None and has_doubtful_points(cells.trimmed):
        raise doubtful_points(cells.file, "another file has decimal commas, and this one numbers like 1.250")
    return replace(cells, decimal=",")


def joined(parts: Sequence[Cells], bounds: Array, decimal: str | None, may_be_numbers: bool) -> Cells:
    """One column of all the files. `bounds` count the rows before each, and `decimal` is what the user stated."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    trimmed = [_with_points(part) if may_be_numbers and part.decimal != decimal else part.trimmed for part in parts]
    raw = pa.concat_arrays([part.raw for part in parts])
    is_same = all(cells is part.raw for cells, part in zip(trimmed, parts, strict=True))
    tell = _naming_files(first.tell, [part.file for part in parts], bounds)
    label = f"{first.file} and {len(parts) - 1:,} more"
    return Cells(label, first.name, raw, raw if is_same else pa.concat_arrays(trimmed), decimal, tell)


def _with_points(cells: Cells) -> Any:
    """Words stay as they are, for the messages that quote them."""
    return pc.if_else(matching(cells.trimmed, _OF_A_NUMBER), cells.with_points(), cells.trimmed)


def _naming_files(tell: Callable[[str], None], names: list[str], bounds: Array) -> Callable[[str], None]:
    """A warning counts the rows of the whole column, but a reader must find the cell in its file."""

    def place(found: re.Match[str]) -> str:
        file = int(np.searchsorted(bounds[:-1], int(found[1]), "right")) - 1
        return f"row {int(found[1]) - bounds[file]} of {names[file]}"

    return lambda doubt: tell(re.sub(r"\brow (\d+)(?= has )", place, doubt))
