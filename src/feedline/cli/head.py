"""feedline head"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

from feedline.cli.data import options
from feedline.cli.data.opening import Opened, open_data
from feedline.cli.data.printing import say, say_json, say_table
from feedline.core.display import preview
from feedline.engine.source import ColumnSource

_MOST_SIDE_BY_SIDE = 6
_WRONG = object()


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
    for source in opened.sources:
        names = list(opened.records.schema)
        for row, cells in enumerate(zip(*(_cells(source, name) for name in names), strict=True)):
            if count == 0:
                return
            for name in (name for name, cell in zip(names, cells, strict=True) if cell is _WRONG):
                source.take(np.array([row]), np.zeros(1, np.uint64), {name}).or_raise()
            count -= 1
            yield dict(zip(names, cells, strict=True))


def _cells(source: ColumnSource, name: str) -> Iterator[Any]:
    """None for one that is missing."""
    for part in source.cells(name) or ():
        for row in range(len(part.values)):
            if part.bad is None or not part.bad[row]:
                yield part.values.slice(row, row + 1).rows()[0]
            else:
                yield _WRONG if part.wrong is not None and part.wrong[row] else None


def _say_rows(rows: list[dict[str, Any]]) -> None:
    cells = [["(missing)" if value is None else preview(value) or '""' for value in row.values()] for row in rows]
    if len(rows[0]) <= _MOST_SIDE_BY_SIDE:
        return say_table(list(rows[0]), cells)
    for number, row in enumerate(cells):
        say_table([f"record {number}", ""], zip(rows[0], row, strict=True))
        say()
    return None
