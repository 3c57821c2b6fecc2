"""Joins the cells of several delimited files, so that each column gets its type from all of them."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.dtypes import NUMBERS, Array
from feedline.core.errors import DataError, brief, suggestion
from feedline.core.lazy import pa
from feedline.formats.tables.cells import (
    Cells,
    doubtful_point,
    has_decimal_commas,
    has_decimal_points,
    has_doubtful_points,
    may_group_by_points,
)
from feedline.formats.tables.csv import Table, check_points
from feedline.formats.tables.dialect import CsvOptions, bare
from feedline.formats.tables.slices import GrowingCells
from feedline.formats.tables.spelling import NO_NUMBER, REAL, matching

_NUMBER_WITH_EITHER_MARK = rf"{REAL}|{NO_NUMBER}|[+-]?(\d*|\d{{1,3}}(\.\d{{3}})+)(,\d*)?(e[+-]?\d+)?"


def count_rows(table: Table) -> int:
    return next((len(cells.raw) for cells in table.cells.values()), 0)


def aligned(tables: Sequence[Table], options: CsvOptions) -> list[dict[str, Cells]]:
    """Each file's cells, with the same names in the same order. A file may lack a column that has a default."""
    first = next(table for table in tables if table.cells)
    parts = [_in_order_of(first, table) if options.names else table.cells for table in tables]
    if options.names:
        _check_titles(first, tables)
    owners = {name: table for table in reversed(tables) for name in table.cells}
    names = list(dict.fromkeys(name for part in parts for name in part))
    for table, part in zip(tables, parts, strict=True):
        for name in (name for name in names if part and name not in part):
            if name not in options.schema or options.schema[name].default is None:
                raise _lacking(table, name, owners[name])
    if options.decimal is None and len(tables) > 1:
        parts = _sharing_decimal_commas(tables, parts, options)
    return [
        {name: part[name] if name in part else _empty_cells(table, name, options) for name in names}
        for table, part in zip(tables, parts, strict=True)
    ]


def _titles(table: Table) -> list[str]:
    return bare(table.dialect.header or ())[: len(table.cells)]


def _is_reordered(first: Table, table: Table) -> bool:
    """Whether it has just the titles of the first file, each once, so that they tell which column is which."""
    own = _titles(table)
    return sorted(own) == sorted(_titles(first)) and len(set(own)) == len(own) > 0


def _in_order_of(first: Table, table: Table) -> dict[str, Cells]:
    """`names=` go by the columns of the first file, and the headers tell where another has those."""
    if not _is_reordered(first, table):
        return table.cells
    by_title = dict(zip(_titles(table), table.cells.values(), strict=True))
    return {name: replace(by_title[title], name=name) for name, title in zip(first.cells, _titles(first), strict=True)}


def _check_titles(first: Table, tables: Sequence[Table]) -> None:
    """The other files get `names=` by position, which must not give two names to what has one title."""
    seen: dict[str, tuple[Table, list[str]]] = {}
    for table in (table for table in tables if table is first or not _is_reordered(first, table)):
        titles = [title.casefold() for title in _titles(table)]
        for at, title in enumerate(titles):
            owner, theirs = seen.setdefault(title, (table, titles))
            if title and theirs[at] != title:
                fact = (
                    f"{brief(_titles(table)[at])} is its column {at + 1}, but column {theirs.index(title) + 1} of "
                    f"{owner.dialect.name}, and their other titles do not tell which columns names= means"
                )
                remedy = "Give the files the same titles or the same order of columns, or read them apart."
                raise DataError(fact, place=table.dialect.name, remedy=remedy)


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


def _sharing_decimal_commas(
    tables: Sequence[Table], parts: list[dict[str, Cells]], options: CsvOptions
) -> list[dict[str, Cells]]:
    """A 0,25 in one file with semicolons settles the 1,250 in another, as it would further down the same file."""
    has_commas = any(cells.decimal for part in parts for cells in part.values())
    shared, points = list(parts), _Points(parts, options)
    for number, table in enumerate(tables):
        if table.cells and table.dialect.delimiter == ";":
            points.check(table.dialect.name, parts[number], has_commas)
            if has_commas:
                shared[number] = {name: replace(cells, decimal=",") for name, cells in parts[number].items()}
    return shared


class _Points:
    """Raises the doubts about numbers like 1.250 that the rest of their column, in the other files, leaves open."""

    def __init__(self, parts: Sequence[dict[str, Cells]], options: CsvOptions) -> None:
        self._options = options
        # Each takes a pass over all the files, so it is only asked when one file has a doubt, and only once.
        # Neither refers to `self`: that cycle would keep the files' cells in memory after they are joined.
        self._is_numbers = functools.cache(lambda name: _is_numbers(parts, name, options))
        self._has_commas = functools.cache(lambda name: has_decimal_commas(_whole(parts, name)))

    def check(self, file: str, part: dict[str, Cells], any_has_commas: bool) -> None:
        if not any_has_commas:
            if may_group_by_points([cells.trimmed for cells in part.values()]):
                numbers = [cells.trimmed for name, cells in part.items() if self._is_numbers(name)]
                check_points(file, numbers, None, self._options)
            return
        for name, cells in part.items():
            if has_doubtful_points(cells.trimmed) and self._is_numbers(name):
                if cells.decimal is None:  # Nothing shows that this file was written like the others.
                    raise _other_mark(file, cells)
                if not self._has_commas(name):
                    check_points(file, [cells.trimmed], cells.decimal, self._options)


def _whole(parts: Sequence[dict[str, Cells]], name: str) -> Any:
    return pa.concat_arrays([part[name].trimmed for part in parts if name in part])


def _is_numbers(parts: Sequence[dict[str, Cells]], name: str, options: CsvOptions) -> bool:
    is_declared = name in options.schema and options.schema[name].dtype in NUMBERS
    return is_declared or bool(matching(_whole(parts, name), _NUMBER_WITH_EITHER_MARK).all())


def _other_mark(file: str, cells: Cells) -> DataError:
    fact = f"another file has decimal commas, and this one numbers like {brief(doubtful_point(cells.trimmed))}"
    remedy = "If the files have different decimal marks, read the files apart and concat them."
    if not has_decimal_points(cells.trimmed):  # With a 1.5 beside it, no one mark suits all the files.
        remedy = "Pass decimal=',' if its points separate thousands. If not, read the files apart and concat them."
    return DataError(fact, place=file, remedy=remedy)


def joined(files: Sequence[dict[str, Cells]], name: str, bounds: Array, decimal: str | None) -> Cells:
    """One column of all the files. `bounds` count the rows before each, and `decimal` is what the user stated.

    Each file's cells become a slice of it, so that they are not held twice.
    """
    if len(files) == 1:
        return files[0][name]
    is_same = all(file[name].trimmed.equals(file[name].raw) for file in files)
    wholes = [GrowingCells() for _ in range(1 if is_same else 2)]
    for count, file in enumerate(files, 1):
        for whole, cells in zip(wholes, (file[name].raw, file[name].trimmed), strict=False):
            whole.add(cells)
        file[name] = replace(file[name], raw=None, trimmed=None)
        if count % 16 == 0:  # Arrow would keep the memory for itself, and the whole lies outside its pool.
            pa.default_memory_pool().release_unused()
    raw = wholes[0].finished()
    trimmed = raw if is_same else wholes[1].finished()
    for file, (start, stop) in zip(files, itertools.pairwise(bounds.tolist()), strict=True):
        file[name] = replace(file[name], raw=raw[start:stop], trimmed=trimmed[start:stop])
    parts, first = [file[name] for file in files], files[0][name]
    marks = {part.decimal for part in parts if len(part.raw)}
    label, mark = f"{first.file} and {len(parts) - 1:,} more", marks.pop() if len(marks) == 1 else decimal
    return _Joined(label, first.name, raw, trimmed, mark, first.tell, parts, bounds, decimal is not None)


@dataclass(frozen=True)
class _Joined(Cells):
    """Its cells stay as they were written, for the messages that quote them."""

    parts: Sequence[Cells]
    bounds: Array
    is_mark_stated: bool

    def with_points(self) -> Any:
        if self.is_mark_stated or not any(part.decimal for part in self.parts):
            return super().with_points()
        return pa.concat_arrays([part.with_points() for part in self.parts])

    def _files(self) -> list[tuple[str, int]]:
        return [(part.file, len(part.raw)) for part in self.parts]

    def _tell(self, doubt: str | None) -> None:
        """A doubt counts the rows of the whole column, but a reader must find the cell in its file."""
        # What follows a quotation mark may be data.
        super()._tell(doubt and re.sub(r"^([^'\"]*\brow )(\d+)(?= has )", self._in_its_file, doubt))

    def _in_its_file(self, found: re.Match[str]) -> str:
        number = int(np.searchsorted(self.bounds[:-1], row := int(found[2]), "right")) - 1
        return f"{found[1]}{row - self.bounds[number]} of {self.parts[number].file}"
