"""Gives the columns of delimited text their names."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

from feedline.core.errors import DataError, plural, warn
from feedline.formats.tables.cells import Cells, has_decimal_commas, has_doubtful_points
from feedline.formats.tables.delimited import split_cells
from feedline.formats.tables.dialect import Dialect, bare
from feedline.formats.tables.quoting import second_header

_ASCII_SPACES = " \t\v\f\x1c\x1d\x1e\x1f"  # A line break can be in a cell only within quotes.


def read_cells(
    text: str,
    dialect: Dialect,
    names: Sequence[str] | None = None,
    declared: Collection[str] = (),
    decimal: str | None = None,
) -> dict[str, Cells]:
    import pyarrow as pa
    import pyarrow.compute as pc

    raw = split_cells(text, dialect)
    if not raw:
        if not names and not declared:
            raise DataError("the file has no header and no rows", place=dialect.name)
        raw = [pa.array([], pa.large_string())] * len(names or declared)
    may_be_padded = (
        not text.isascii()
        or any(space in text for space in _ASCII_SPACES.replace(dialect.delimiter, ""))
        or '"' in text
    )
    trimmed = [pc.utf8_trim_whitespace(column) if may_be_padded else column for column in raw]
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
    for name, title, column, stripped in zip(
        _names(dialect, trimmed, names, declared), titles, raw, trimmed, strict=False
    ):
        is_padded = title != title.strip() or pc.all(pc.starts_with(column, " ")).as_py()
        cells[name] = Cells(dialect.name, name, stripped if is_padded else column, stripped, decimal)
    return cells


def _check_no_second_header(dialect: Dialect, columns: list[Any]) -> None:
    import pyarrow.compute as pc

    if dialect.header and len(columns) > 1:
        pairs = list(zip(columns, bare(dialect.header), strict=False))
        alike = [pc.or_(pc.equal(column, title), pc.equal(column, f"\ufeff{title}")) for column, title in pairs[:1]]
        alike += [pc.equal(column, title) for column, title in pairs[1:]]
        if (row := pc.index(functools.reduce(pc.and_, alike), True).as_py()) >= 0:
            raise second_header(f"{dialect.name}, row {row}")


def _names(dialect: Dialect, columns: list[Any], names: Sequence[str] | None, declared: Collection[str]) -> list[str]:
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
