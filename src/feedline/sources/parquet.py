"""Parquet files, decoded one row group and column at a time."""

from __future__ import annotations

import functools
import os
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline.core.chunk import Chunk, Origins, attempt
from feedline.core.columns import Column, concatenate, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, RowError, warn
from feedline.core.limits import DECODED_VALUES, INFLATED_BYTES
from feedline.core.locks import Turns
from feedline.core.schema import ColumnType, Schema, SchemaLike, widest
from feedline.formats.tables.arrow import arrow_type
from feedline.formats.tables.table import TableColumn, unreadable_column
from feedline.sources.arrays import table_column
from feedline.sources.base import RECORD_BITS, Source
from feedline.sources.paths import PathColumns, as_paths, path_columns
from feedline.storage.files import File, PathLike, absolute, describe_files, path_text
from feedline.storage.shards import find_shards
from feedline.storage.store import for_each_path

DECODED_BYTES = 512 << 20  # Of row groups kept for the next read.


class _RowGroup(NamedTuple):
    file: int
    number: int
    first_row: int


class ParquetSource(Source):
    in_memory = True  # One column is cheap to read by itself.

    def __init__(
        self, paths: PathLike | Iterable[PathLike], schema: SchemaLike | None, named: PathColumns, root: PathLike | None
    ) -> None:
        names, self._declared = find_shards(paths), Schema(schema or "")
        self.label, self.files = f"from_parquet({describe_files(names)})", for_each_path(File.at, names)
        if part := next((part for part in names[0].split(os.sep)[:-1] if re.fullmatch(r"\w+=.*", part)), None):
            warn(f"The folder {part} looks like a partition. Its value is in no file, so it does not become a column.")
        self._metadata = for_each_path(_metadata, self.files)
        self._routes, found = self._find_columns()
        self._paths = path_columns(found | dict(self._declared), named, self._declared, found)
        self._root = None if root is None else absolute(path_text(root))
        types = found | dict(self._declared)
        self.schema = Schema(
            {name: replace(kind, dtype="path") if name in self._paths else kind for name, kind in types.items()}
        )
        self._groups, counts = list[_RowGroup](), list[int]()
        for file, metadata in enumerate(self._metadata):
            own = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
            self._groups += [
                _RowGroup(file, number, first)
                for number, first in enumerate(offsets_of(np.array(own, np.int64))[:-1].tolist())
            ]
            counts += own
        self._firsts = offsets_of(np.array(counts, np.int64))
        self._decoded: OrderedDict[tuple[int, str], tuple[TableColumn, int]] = OrderedDict()
        self._lock, self._has_warned = Turns(), False

    def _find_columns(self) -> tuple[dict[str, tuple[str, ...]], dict[str, ColumnType]]:
        """Each column's names from the top of the file down through structs, and its type in all files."""
        leaves = [dict(_leaves(metadata.schema.to_arrow_schema(), ())) for metadata in self._metadata]
        types = {".".join(route): kind for route, kind in leaves[0].items()}
        for file, own in zip(self.files, leaves, strict=True):
            for route in (*leaves[0], *own):
                name, known, kind = ".".join(route), leaves[0].get(route), own.get(route)
                wider = known and kind and widest(types[name], kind)
                if not wider and not (known and kind and name in self._declared):
                    fact = f"expected {known or 'no such column'}, as in {self.files[0].name}, found {kind or 'none'}"
                    raise DataError(
                        fact,
                        place=file.name,
                        field=name,
                        remedy="Declare one type with schema=, or read the files apart.",
                    )
                types[name] = wider or types[name]
        return {".".join(route): route for route in leaves[0]}, types

    def identity(self) -> object:
        return self._root

    def cells(self, name: str) -> Iterator[TableColumn]:
        for group, size in zip(self._groups, np.diff(self._firsts).tolist(), strict=True):
            try:
                yield self._decode(group, name)
            except RowError as error:
                yield unreadable_column(size, error.fact)

    def length(self) -> int:
        return int(self._firsts[-1])

    def place(self, record_id: int, offset: int) -> str:
        number, row = divmod(record_id, 1 << RECORD_BITS)
        return f"{self.files[number].name}, row {row}"

    @functools.cached_property
    def _first_ids(self) -> Array:
        return np.array([(group.file << RECORD_BITS) + group.first_row for group in self._groups], np.int64)

    def read(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        groups = np.searchsorted(self._firsts, rows, "right") - 1
        within = rows - self._firsts[groups]

        def load(chunk: Chunk) -> dict[str, Column]:
            return {
                name: self._take(name, groups[: len(chunk)], within[: len(chunk)])
                for name in self.schema
                if name in wanted
            }

        return attempt(Chunk({}, Origins.of(self.place, self._first_ids[groups] + within, rows, epochs)), load)

    def _take(self, name: str, groups: Array, within: Array) -> Column:
        order = np.argsort(groups, kind="stable")
        parts, is_scattered = [], bool((np.diff(groups) < 0).sum() > 2)
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            try:
                column = self._column(int(groups[rows[0]]), name, is_scattered)
            except RowError as error:
                raise error.moved(rows[0], field=name) from None
            try:
                parts.append(column.take(within[rows]))
            except RowError as error:
                raise error.moved(rows[error.row], field=name) from None
        return parts[0] if len(parts) == 1 else concatenate(parts).take(np.argsort(order))

    def _column(self, group: int, name: str, is_scattered: bool) -> TableColumn:
        with self._lock:
            if (group, name) not in self._decoded:
                column = self._decode(self._groups[group], name)
                self._decoded[group, name] = column, column.stored.nbytes
                self._evict(is_scattered)
            self._decoded.move_to_end((group, name))
            return self._decoded[group, name][0]

    def _evict(self, is_scattered: bool) -> None:
        excess = sum(size for _, size in self._decoded.values()) - DECODED_BYTES
        while excess > 0 and len(self._decoded) > 2 * len(self.schema):  # Workers may be in two neighbouring groups.
            excess -= self._decoded.popitem(last=False)[1][1]
            if is_scattered and not self._has_warned:
                self._has_warned = True
                warn(f"{self.label} is too large to shuffle quickly as it is. Add cache(dir) before shuffle.")

    def _decode(self, group: _RowGroup, name: str) -> TableColumn:
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        file, (top, *inner) = self.files[group.file], self._routes[name]
        try:
            _check_size(self._metadata[group.file].row_group(group.number), top)
            with file.reading() as opened:
                reader = pq.ParquetFile(opened, metadata=self._metadata[group.file], page_checksum_verification=True)
                array = reader.read_row_group(group.number, [name if inner else top], use_threads=False)[top]
            array = pc.struct_field(array, inner) if inner else array
        except DataError as error:
            raise error._in_row(0) from None
        except (OSError, pa.ArrowException) as error:
            raise RowError(0, f"cannot read its row group ({error})", remedy="The file is damaged.") from None
        if arrow_type(array.type) is None:
            raise RowError(
                0, f"found {array.type}, which is not a supported dtype", remedy="Leave the column out with select."
            )
        try:
            column = table_column(name, array, self._declared.get(name, self.schema[name]))
        except RowError as error:
            raise RowError(0, f"in row {group.first_row + error.row}, {error.fact}", remedy=error.remedy) from None
        return as_paths(name, column, self._root or os.path.dirname(file.path)) if name in self._paths else column


def _check_size(group: Any, name: str) -> None:
    for column in map(group.column, range(group.num_columns)):
        if f"{column.path_in_schema}.".startswith(f"{name}."):
            INFLATED_BYTES.check(column.total_uncompressed_size, "its row group inflates to")
            DECODED_VALUES.check(column.num_values, "its row group has")


def _metadata(file: File) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with file.reading() as opened:
            return pq.read_metadata(opened)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"cannot read it as Parquet ({error})", place=file.name) from None


def _leaves(fields: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], ColumnType]]:
    """A column of an unsupported type is listed as bytes, and fails if it is read."""
    import pyarrow as pa

    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*above, field.name))
        elif not field.name.startswith("__index_level_"):  # pandas's unnamed index.
            yield (*above, field.name), arrow_type(field.type) or ColumnType("bytes")
