"""feedline head"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer

from feedline.cli.data import options
from feedline.cli.data.cells import Piece, bands
from feedline.cli.data.opening import Opened, open_data
from feedline.cli.data.printing import say, say_json, say_table
from feedline.core.display import preview

_MOST_SIDE_BY_SIDE = 6


def head(
    paths: options.Paths,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many records.")] = 5,
    schema: options.Schema = None,
    layout: options.Layout = None,
    select: options.Select = None,
    option: options.Options = None,
    as_json: options.Json = False,
    storage_options: options.StorageOptions = None,
) -> None:
    """Print the first records. With --json, they are whole, one on each line."""
    with options.storage(storage_options):
        opened, rows = open_data(options.Request(paths, schema, layout, select, option)), list[dict[str, Any]]()
        try:
            rows.extend(_first_rows(opened, count))
        finally:  # Those before a fault are still worth seeing.
            if as_json:
                for row in rows:
                    say_json(row)
            elif rows:
                _say_rows(rows)


def _first_rows(opened: Opened, count: int) -> Iterator[dict[str, Any]]:
    if not opened.is_table or opened.layout:
        yield from opened.decoded().records.take(count).options(workers=0)
        return
    yield from itertools.islice(_table_rows(opened), count)


def _table_rows(opened: Opened) -> Iterator[dict[str, Any]]:
    names = list(opened.records.schema)
    for band in (band for source in opened.sources for band in bands(source, names)):
        for cells in zip(*map(_cells, band.values()), strict=True):
            yield dict(zip(names, cells, strict=True))


def _cells(pieces: Iterable[Piece]) -> Iterator[Any]:
    """None for one that is missing."""
    for piece in pieces:
        part = piece.cells
        for row in range(len(part.values)):
            if part.bad is None or not part.bad[row]:
                yield part.values.slice(row, row + 1).rows()[0]
            elif part.wrong is not None and part.wrong[row] and (fault := piece.fault(row)):
                raise fault
            else:
                yield None


def _say_rows(rows: list[dict[str, Any]]) -> None:
    cells = [["(missing)" if value is None else preview(value) or '""' for value in row.values()] for row in rows]
    if len(rows[0]) <= _MOST_SIDE_BY_SIDE:
        return say_table(list(rows[0]), cells)
    for number, row in enumerate(cells):
        say_table([f"record {number}", ""], zip(rows[0], row, strict=True))
        say()
    return None
