"""A `Dataset` or a saved folder, read by position where its Arrow data lies."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Origins, attempt
from feedline.core.dtypes import NUMPY_DTYPES, Array
from feedline.core.errors import RowError
from feedline.core.lazy import pa, pc
from feedline.core.schema import formats_in
from feedline.formats.tables.arrow import TableColumn, unreadable_column
from feedline.formats.tables.converted import leaves_of
from feedline.formats.tables.huggingface import Leaf
from feedline.sources.huggingface.files import is_file_part, named_stamps
from feedline.sources.huggingface.gather import Gatherer
from feedline.sources.huggingface.source import FeatureSource, is_supported, paths_of
from feedline.sources.huggingface.tables import Loaded, Saved
from feedline.sources.table import FileRows, PathChoice

_SAMPLED_ROWS = 16
_PIECE_BYTES, _MOST_PIECE_ROWS = 16 << 20, 1 << 15


class IndexedSource(FeatureSource):
    in_memory = True  # One column is cheap to read by itself.

    def __init__(self, data: Loaded | Saved, choice: PathChoice) -> None:
        self._data, self._gatherers = data, _Gatherers()
        self._length = len(data.table if data.mapping is None else data.mapping)
        self.files, self.part_count = data.files, len(data.part_lengths)
        super().__init__(data.name, data.schema, choice)

    def place(self, record_id: int, offset: int) -> str:
        if not self.files:
            return f"{self._name}, row {record_id}"
        number, row = FileRows.of(self.files, self._data.part_lengths).locate(record_id)
        return f"{self.files[number].name}, row {row}"

    def identity(self) -> object:
        with self.store.in_use():
            named = [self._named_stamps(leaf) for leaf in self._leaves.values() if is_file_part(leaf, "bytes")]
        return self._data.version(), self.contents(), self._root, formats_in(self._declared), named

    def _named_stamps(self, leaf: Leaf) -> list[Any]:
        """Only the pieces with a file that is not embedded are read, and for a plain column only their paths."""
        column = self._data.table[leaf.route[0]]
        if len(leaf.route) == 2 and not leaf.spec.shape:
            is_named = np.asarray(pc.struct_field(column, "bytes").is_null())
            rows = np.flatnonzero(is_named if self._data.mapping is None else is_named[self._data.mapping])
            return named_stamps(
                [(pa.nulls(len(rows)), self._gather(rows, paths_of(leaf)))] * bool(len(rows)), self._root
            )
        return named_stamps(zip(self._pieces(leaf), self._pieces(paths_of(leaf)), strict=True), self._root)

    def contents(self) -> Any:
        """Not the fingerprint, which can be random or follow a file's time, so that ranks would differ in it."""
        rows = np.arange(0, self._length, self._length // _SAMPLED_ROWS + 1)
        own = [leaf for name, leaf in self._leaves.items() if name not in self._paths and is_supported(leaf)]
        samples: list[Any] = []
        for leaf in own if self._length else ():
            with contextlib.suppress(RowError):  # Damage is told when its rows are read.
                buffers = leaves_of(self._gather(rows, leaf)).drop_null().buffers()[1:]
                samples += [np.frombuffer(each or b"", np.uint8) for each in buffers]
        return self._length, self._data.mapping, samples

    def length(self) -> int:
        return self._length

    def part_lengths(self) -> Sequence[int] | None:
        return self._data.part_lengths or None

    def take(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        return attempt(
            Chunk({}, Origins.of(self.place, rows, rows, epochs)),
            lambda chunk: self._columns(functools.partial(self._fetch, chunk.origins.ids), wanted),
        )

    def _fetch(self, rows: Array, leaf: Leaf) -> Any:
        """Lists of whole numbers, such as tokens, stay where they lie until they are padded or packed."""
        spec = self._types[leaf.name]
        if spec.shape == (None,) and "int" in spec.dtype:
            column = self._gatherer(leaf).in_place(self._in_table(rows), NUMPY_DTYPES[spec.dtype])
            if column is not None:
                return column
        return self._gather(rows, leaf)

    def cells(self, name: str) -> Iterator[TableColumn]:
        for rows in self._rows_of_pieces(self._leaves[name]):
            try:
                yield self._cells(name, self._values(name, functools.partial(self._gather, rows)))
            except RowError as error:
                yield unreadable_column(len(rows), error.fact)

    def _pieces(self, leaf: Leaf) -> Iterator[Any]:
        return (self._gather(rows, leaf) for rows in self._rows_of_pieces(leaf))

    def _rows_of_pieces(self, leaf: Leaf) -> Iterator[Array]:
        column = self._data.table[leaf.route[0]]
        size = min(_PIECE_BYTES * len(column) // (column.get_total_buffer_size() + 1) + 1, _MOST_PIECE_ROWS)
        return (np.arange(start, min(start + size, self._length)) for start in range(0, self._length, size))

    def _gather(self, rows: Array, leaf: Leaf) -> Any:
        return self._gatherer(leaf).take(self._in_table(rows))

    def _in_table(self, rows: Array) -> Array:
        return rows if self._data.mapping is None else self._data.mapping[rows]

    def _gatherer(self, leaf: Leaf) -> Gatherer:
        if (gatherer := self._gatherers.get(leaf.route)) is None:
            gatherer = self._gatherers[leaf.route] = Gatherer(self._data.table[leaf.route[0]], leaf.route[1:])
        return gatherer


class _Gatherers(dict[tuple[str, ...], Gatherer]):
    """Made for each column when it is first wanted. They hold addresses, so another process makes its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Gatherers, ()
