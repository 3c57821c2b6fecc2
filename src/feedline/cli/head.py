"""feedline head"""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from feedline.cli.data import options
from feedline.cli.data.opening import Opened, open_data
from feedline.cli.data.printing import say, say_json, say_table
from feedline.core.errors import DataError
from feedline.core.preview import preview

_MOST_SIDE_BY_SIDE = 6


def head(
    paths: options.Paths,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many records.")] = 5,
    schema: options.Schema = None,
    layout: options.Layout = None,
    option: options.Options = None,
    as_json: options.Json = False,
) -> None:
    """Print the first records. With --json, they are whole, one on each line."""
    opened, rows = open_data(paths, schema, layout, option), list[dict[str, Any]]()
    opened = opened if opened.is_table and not opened.layout else opened.decoded()
    try:
        rows.extend(_first_rows(opened, count))
    finally:  # Those before a fault are still worth seeing.
        if as_json:
            for row in rows:
                say_json(row)
        elif rows:
            _say_rows(rows)


def _first_rows(opened: Opened, count: int) -> Iterator[dict[str, Any]]:
    dataset = opened.records
    if not opened.is_table or opened.layout:
        yield from dataset.take(count).options(workers=0)
        return

    def cell(name: str, row: int) -> Any:
        try:
            return dataset.select(name)[row][name]
        except DataError as error:
            if "declare a default" not in (error.remedy or ""):
                raise
            return None

    yield from ({name: cell(name, row) for name in dataset.schema} for row in range(min(count, len(dataset))))


def _say_rows(rows: list[dict[str, Any]]) -> None:
    cells = [["(missing)" if value is None else preview(value) or '""' for value in row.values()] for row in rows]
    if len(rows[0]) <= _MOST_SIDE_BY_SIDE:
        return say_table(list(rows[0]), cells)
    for number, row in enumerate(cells):
        say_table([f"record {number}", ""], zip(rows[0], row, strict=True))
        say()
    return None
