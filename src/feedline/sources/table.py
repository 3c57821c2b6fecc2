"""A table in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Origins, attempt
from feedline.core.columns import Column, Strings, as_strings, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import RowError
from feedline.core.schema import Schema
from feedline.formats.tables.table import TableColumn
from feedline.sources.base import Source


class TableSource(Source):
    in_memory = True

    def __init__(self, label: str, columns: dict[str, TableColumn], place: Callable[[int, int], str]) -> None:
        self.label, self._columns, self._place = label, columns, place
        self.schema = Schema({name: column.kind for name, column in columns.items()})

    def place(self, record_id: int, offset: int) -> str:
        return self._place(record_id, offset)

    def identity(self) -> object:
        return [(column.values.contents(), column.bad) for column in self._columns.values()]

    def contents(self) -> Any:
        return [
            _file_names(column.values) if column.kind.dtype == "path" else column.values.contents()
            for column in self._columns.values()
        ]

    def cells(self, name: str) -> Iterator[TableColumn]:
        yield self._columns[name]

    def length(self) -> int:
        return next((len(column) for column in self._columns.values()), 0)

    def read(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        def take(chunk: Chunk) -> dict[str, Column]:
            return {name: self._take(name, chunk.origins.ids) for name in self._columns if name in wanted}

        return attempt(Chunk({}, Origins.of(self.place, rows, rows, epochs)), take)

    def _take(self, name: str, rows: Array) -> Column:
        try:
            return self._columns[name].take(rows)
        except RowError as error:
            raise error.moved(field=name) from None


def _file_names(paths: Column) -> Any:
    """Without their folders, so that data is still known after it has moved."""
    if not isinstance(paths, Strings) and not all(isinstance(path, str) for path in paths.rows()):
        return paths.contents()
    data, sizes = as_strings(paths, True).contents()
    bounds, slashes = offsets_of(sizes), np.append(-1, np.flatnonzero(data == ord("/")))
    starts = np.maximum(bounds[:-1], slashes[np.searchsorted(slashes, bounds[1:]) - 1] + 1)
    return Strings(data, starts, bounds[1:]).contents()
