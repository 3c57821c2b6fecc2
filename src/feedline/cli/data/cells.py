"""A table's cells with the bad ones marked, also of one that can only be read from its start."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.core.errors import RowError
from feedline.engine.source import ColumnSource
from feedline.formats.tables.arrow import TableColumn
from feedline.sources.lines.source import LineSource


class Piece(NamedTuple):
    """Some cells of a column. `first` counts the rows before them."""

    source: ColumnSource
    name: str
    first: int
    cells: TableColumn

    def fault(self, at: int) -> BaseException | None:
        """That of one of its cells, as a pass over the records would word it."""
        row = self.first + at
        if not isinstance(self.source, LineSource):
            return self.source.take(np.array([row]), np.zeros(1, np.uint64), {self.name}).error
        try:  # A compressed file has no way to fetch the line again.
            self.cells.take(np.array([at]))
        except RowError as error:
            return error.moved(field=self.name).at(self.source.place(row, 0))
        return None


def class_name(classes: Sequence[Any], number: int) -> str:
    """One that stands for none, like the -1 of an unlabelled record, is written as it is."""
    return str(classes[number] if 0 <= number < len(classes) else number)


def bands(source: ColumnSource, names: Sequence[str]) -> Iterator[Mapping[str, Iterable[Piece]]]:
    """Runs of rows, each with all the columns. Lines come a block at a time, so that one pass serves them all."""
    if isinstance(source, LineSource):
        for first, columns in source.pieces(set(names)):
            yield {name: [Piece(source, name, first, columns[name])] for name in names}
    else:
        yield {name: _pieces(source, name) for name in names}


def _pieces(source: ColumnSource, name: str) -> Iterator[Piece]:
    first = 0
    for cells in source.cells(name) or ():
        yield Piece(source, name, first, cells)
        first += len(cells)
