"""Some rows of an `IterableDataset`, in either form that it gives them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core.dtypes import Array, describe
from feedline.core.errors import RowError, map_rows
from feedline.core.lazy import LazyModule, pa
from feedline.core.values import keep
from feedline.formats.tables.huggingface import Leaf, leaves_in
from feedline.sources.huggingface.files import is_file_part
from feedline.sources.huggingface.gather import Gatherer

datasets = LazyModule("datasets")
Route = tuple[str, ...]


class Table:
    def __init__(self, table: Any) -> None:
        self._table, self._routes = table, dict.fromkeys(leaf.route for leaf in leaves_in(table.schema))

    def __len__(self) -> int:
        return len(self._table)

    def features(self) -> Any:
        return datasets.Features.from_arrow_schema(self._table.schema)

    def routes(self, rows: Array) -> Iterator[tuple[int, Route]]:
        """Those of the columns that these rows have, each with the first row that does."""
        return ((0, route) for route in self._routes)

    def values(self, leaf: Leaf, rows: Array) -> Any:
        if leaf.route not in self._routes:
            return pa.nulls(len(rows))
        return Gatherer(self._table[leaf.route[0]], leaf.route[1:]).take(rows)

    def in_arrow(self, leaf: Leaf) -> Any:
        return self.values(leaf, np.arange(len(self)))


class Dicts:
    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def features(self) -> Any:
        names = dict.fromkeys(name for row in self._rows for name in row)
        return datasets.Dataset.from_dict({name: [row.get(name) for row in self._rows] for name in names}).features

    def routes(self, rows: Array) -> Iterator[tuple[int, Route]]:
        return ((at, route) for at, row in enumerate(rows.tolist()) for route in _routes(self._rows[row], ()))

    def values(self, leaf: Leaf, rows: Array) -> Any:
        """A list, so that a value which does not fit spoils only its row. The parts of a file are in Arrow."""
        values = map_rows(functools.partial(_follow, leaf, leaf.route), (self._rows[row] for row in rows.tolist()))
        return pa.array(values) if is_file_part(leaf, "bytes") or is_file_part(leaf, "path") else values

    def in_arrow(self, leaf: Leaf) -> Any:
        return pa.array(self.values(leaf, np.arange(len(self))), leaf.stored)


Block = Table | Dicts


def _routes(value: Any, above: Route) -> Iterator[Route]:
    if isinstance(value, Mapping):
        for name, field in value.items():
            yield (*above, name)
            yield from _routes(field, (*above, name))
    elif isinstance(value, list) and value and isinstance(value[0], Mapping):
        for item in value:
            yield from _routes(item, above)


def _follow(leaf: Leaf, route: Sequence[str], value: Any) -> Any:
    if value is None or not route:
        return _json(value, leaf.spec.rank) if leaf.feature.get("_type") == "Json" else value
    if isinstance(value, list | tuple):
        return [_follow(leaf, route, item) for item in value]
    if not isinstance(value, Mapping):
        if len(route) > 1 or not is_file_part(leaf, route[0]):
            raise RowError(0, f"expected a dict with {route[0]!r}, found {describe(value)}")
        value = getattr(datasets, leaf.feature["_type"])().encode_example(value)  # A map or filter has decoded it.
    return _follow(leaf, route[1:], value.get(route[0]))


def _json(value: Any, rank: int) -> Any:
    """A map or filter of the dataset's has parsed it."""
    if rank and isinstance(value, list):
        return [_json(item, rank - 1) for item in value]
    return datasets.Json().encode_example(value)


def kept(value: Any) -> Any:
    """As `keep`, but an image stays one. Its copy has no format, so it is encoded without loss and not as a JPEG."""
    if isinstance(value, Mapping):
        return {name: kept(field) for name, field in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], int | float | str | bytes):
        return list(map(kept, value))
    value = value.copy() if hasattr(value, "getpixel") else keep(value)
    return value[()] if isinstance(value, np.ndarray) else value  # datasets takes an array without axes for a list.
