"""from_parquet: Parquet files, decoded one row group and column at a time. The row groups are its parts."""

from __future__ import annotations

import bisect
import contextlib
import copy
import functools
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline.core.chunk import Chunk, Origins, attempt
from feedline.core.columns import Column, concatenate, offsets_of
from feedline.core.dtypes import STRINGS, Array
from feedline.core.errors import DataError, RowError, warn
from feedline.core.lazy import pa, pc, pq
from feedline.core.limits import DECODED_VALUES, INFLATED_BYTES
from feedline.core.public import detected_as, with_remedies
from feedline.core.schema import (
    ColumnType,
    Schema,
    SchemaLike,
    asking_schema,
    formats_in,
    with_default,
    without_formats,
)
from feedline.core.threads import Lock, this_thread
from feedline.core.time_order import settled
from feedline.core.time_text import Times, as_cells, read_times
from feedline.dataset import Dataset, dataset_of
from feedline.engine.source import RECORD_BITS, ColumnSource
from feedline.formats.tables.arrow import (
    Explanation,
    TableColumn,
    arrow_type,
    as_missing,
    plain_arrow,
    unreadable_column,
)
from feedline.formats.tables.converted import leaves_of, row_of_leaf
from feedline.sources.arrays import lenient_column
from feedline.sources.parquet_columns import find_columns, is_text, partner, stored_parts, was_bytes
from feedline.sources.table import PathColumns, as_paths, path_columns
from feedline.storage.files import File, PathLike, absolute, describe_files, path_text
from feedline.storage.listing import each_path
from feedline.storage.shards import find_shards, warn_of_old_versions, warn_of_partitions
from feedline.storage.store import StorageOptions, Store, for_each_path

DECODED_BYTES = 512 << 20  # Of row groups kept for the next read.


@detected_as("parquet", rb"PAR1", "parquet", is_table=True)
@with_remedies
def from_parquet(
    path: PathLike | Iterable[PathLike],
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of a Parquet file, a folder, a glob, or a list of those. The options are as in `from_csv`."""
    with Store.of(storage_options).in_use():
        return dataset_of(ParquetSource(path, schema, paths, root))


class _RowGroup(NamedTuple):
    file: int
    number: int
    first_row: int


class ParquetSource(ColumnSource):
    in_memory, graph_form = True, "table"  # One column is cheap to read by itself.

    def __init__(
        self, paths: PathLike | Iterable[PathLike], schema: SchemaLike | None, named: PathColumns, root: PathLike | None
    ) -> None:
        patterns = each_path(paths)
        names, self._declared = find_shards(patterns, r"\.(parquet|parq|pq)$"), Schema(schema or "")
        self.label, self.files = f"from_parquet({describe_files(names)})", for_each_path(File.at, names)
        warn_of_partitions(names[0])
        for pattern in sorted(set(patterns).difference(names)):
            warn_of_old_versions(pattern)
        self._metadata = for_each_path(_metadata, self.files)
        self._leaves, found = find_columns(self.files, self._metadata, self._declared)
        types = found | dict(self._declared)
        self._paths = path_columns(types, named, self._declared, found)
        self._root = None if root is None else absolute(path_text(root))
        self.schema = without_formats(
            {name: replace(spec, dtype="path") if name in self._paths else spec for name, spec in types.items()}
        )
        self._groups, counts = list[_RowGroup](), list[int]()
        for file, metadata in enumerate(self._metadata):
            own = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
            firsts = offsets_of(np.array(own, np.int64))[:-1].tolist()
            self._groups += [_RowGroup(file, number, first) for number, first in enumerate(firsts)]
            counts += own
        self._firsts = offsets_of(np.array(counts, np.int64))
        self._decoded: OrderedDict[tuple[int, str], tuple[TableColumn, int]] = OrderedDict()
        self._lock, self._has_warned, self.part_count = Lock(), False, len(self._groups)
        self._decoding = [Lock() for _ in range(64)]  # So that each is decoded once, and different ones at once.
        self._fills: Mapping[str, Any] = {}
        self._declared = Schema({name: self._with_format(name, spec) for name, spec in self._declared.items()})
        # Release 0.1.0 could not read these, and its states know them as bytes.
        self.once_listed_as_bytes = {
            name for name in found.keys() - self._declared.keys() if was_bytes(name, self._leaves)
        }

    def _with_format(self, name: str, spec: ColumnType) -> ColumnType:
        """One row group may not tell whether the day or the month comes first, so such text is read once now."""
        if spec.dtype != "datetime" or spec.format:
            return spec
        groups = [each for each in self._groups if is_text(self._leaves[each.file].get(name))]
        counts = [0]

        def pieces() -> Iterator[Times]:
            for group in groups:
                cells = pa.array([], pa.string())
                with contextlib.suppress(RowError):  # Damage is told when its rows are read.
                    cells = leaves_of(plain_arrow(self._values(group, name)))
                counts.append(counts[-1] + len(cells))
                yield read_times(as_cells(cells), None)

        asking, files = (
            functools.partial(asking_schema, name, spec=spec),
            [self.files[each.file].name for each in groups],
        )
        try:
            return replace(spec, format=settled(pieces(), asking, files=files))
        except RowError as error:
            number = bisect.bisect_right(counts, error.row) - 1
            group = groups[number]
            row = row_of_leaf(plain_arrow(self._values(group, name)), error.row - counts[number])
            raise error.moved(field=name).at(f"{self.files[group.file].name}, row {group.first_row + row}") from None

    def filling(self, fills: Mapping[str, Any]) -> ColumnSource:
        filled = copy.copy(self)  # The decoded row groups are shared, and so are their locks.
        filled._fills = {**fills, **self._fills}
        return filled

    def identity(self) -> object:
        return (self._root, formats) if (formats := formats_in(self._declared)) else self._root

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

    def take(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        groups = np.searchsorted(self._firsts, rows, "right") - 1
        within = rows - self._firsts[groups]

        def load(chunk: Chunk) -> dict[str, Column]:
            own = groups[: len(chunk)], within[: len(chunk)]
            return {name: self._take(name, *own) for name in self.schema if name in wanted}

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
                parts.append(column.take(within[rows], self._fills.get(name)))
            except RowError as error:
                raise error.moved(rows[error.row], field=name) from None
        return parts[0] if len(parts) == 1 else concatenate(parts).take(np.argsort(order))

    def _column(self, group: int, name: str, is_scattered: bool) -> TableColumn:
        this_thread.check()
        with self._decoding[hash((group, name)) % len(self._decoding)]:
            if (kept := self._decoded.get((group, name))) is None:
                column = self._decode(self._groups[group], name)
                kept = column, column.stored.nbytes
            with self._lock:
                is_new = self._decoded.pop((group, name), None) is None
                self._decoded[group, name] = kept
                if is_new:
                    self._evict(is_scattered)
        return kept[0]

    def _evict(self, is_scattered: bool) -> None:
        excess = sum(size for _, size in self._decoded.values()) - DECODED_BYTES
        while excess > 0 and len(self._decoded) > 2 * len(self.schema):  # Workers may be in two neighbouring groups.
            excess -= self._decoded.popitem(last=False)[1][1]
            if is_scattered and not self._has_warned:
                self._has_warned = True
                warn(f"{self.label} is too large to shuffle quickly as it is. Add cache(dir) before shuffle.")

    def _decode(self, group: _RowGroup, name: str) -> TableColumn:
        spec, values = self._declared.get(name, self.schema[name]), self._values(group, name)
        other = partner(name) if partner(name) in self.schema and not spec.shape else None
        if other and name.endswith(".path") and spec.dtype in STRINGS:  # A file that is embedded needs no name.
            column = replace(lenient_column(name, values, with_default(spec)), spec=spec)
        else:
            column = lenient_column(name, values, spec, is_declared=name in self._declared)
        if column.bad is not None and column.wrong is None:
            if other:
                remedy = f"If {other!r} names the file, decode that, and leave this column out with select."
                fault = functools.partial(RowError, 0, f"expected {spec}, found no value", remedy=remedy)
                column = replace(column, explain=Explanation(fault))
            elif name not in self._leaves[group.file]:
                column = replace(column, explain=as_missing(name, column.spec, "no such column in this file"))
        folder = self._root or os.path.dirname(self.files[group.file].path)
        return as_paths(name, column, folder) if name in self._paths else column

    def _values(self, group: _RowGroup, name: str) -> Any:
        """An Arrow array; or a list, where the file has nothing to say of the type."""
        file, footer = self.files[group.file], self._metadata[group.file]
        try:
            if (leaf := self._leaves[group.file].get(name)) is None:
                DECODED_VALUES.check(count := footer.row_group(group.number).num_rows, "its row group has")
                return [None] * count
            _check_size(footer.row_group(group.number), leaf.route[0])
            with file.reading() as opened:
                array = (read := functools.partial(_read, opened, footer, group.number, leaf.route))("ns")
                if any(part.physical_type == "INT96" for part in stored_parts(footer.row_group(group.number), name)):
                    array = _from_int96(array, read("us"))
        except DataError as error:
            raise error._in_row(0) from None
        except (OSError, pa.ArrowException) as error:
            raise RowError(0, f"cannot read its row group ({error})", remedy="The file is damaged.") from None
        if leaf.is_blank:
            return array.to_pylist()
        if arrow_type(array.type) is None:
            raise RowError(
                0, f"found {array.type}, which is not a supported dtype", remedy="Leave the column out with select."
            )
        if leaf.is_converted and name not in self._declared and self.schema[name].dtype == "bytes":
            remedy = "Leave the column out with select, or read the files apart."
            raise RowError(0, f"found {array.type}, but another file has another type for it", remedy=remedy)
        return array

    def part_lengths(self) -> list[int]:
        return list(np.diff(self._firsts).tolist())


def _read(opened: Any, footer: Any, group: int, route: tuple[str, ...], int96_unit: str) -> Any:
    reader = pq.ParquetFile(
        opened,
        metadata=footer,
        page_checksum_verification=True,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
    )
    array = reader.read_row_group(group, [".".join(route)], use_threads=False)[route[0]]
    return pc.struct_field(array, list(route[1:])) if route[1:] else array


def _from_int96(fine: Any, coarse: Any) -> Any:
    """Spark and Hive write these. In nanoseconds, Arrow wraps the year 9999 around; in microseconds, it cuts digits."""
    if (arrow_type(fine.type) or ColumnType("bytes")).dtype != "datetime":
        return fine
    nano, micro = (np.asarray(leaves_of(plain_arrow(each)).view(pa.int64()).fill_null(0)) for each in (fine, coarse))
    if np.array_equal(nano, micro * 1000):  # This wraps around alike.
        return coarse
    if np.array_equal(nano // 1000, micro):
        return fine
    fact = "its row group has both times that are finer than a microsecond, and years outside 1678 to 2261"
    raise RowError(0, fact, remedy="Round them to microseconds.")


def _check_size(group: Any, name: str) -> None:
    for part in stored_parts(group, name):
        INFLATED_BYTES.check(part.total_uncompressed_size, "its row group inflates to")
        DECODED_VALUES.check(part.num_values, "its row group has")


def _metadata(file: File) -> Any:
    try:
        with file.reading() as opened:
            return pq.read_metadata(opened)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"cannot read it as Parquet ({error})", place=file.name) from None
