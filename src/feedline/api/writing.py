"""Writes a whole dataset, table or list of dicts as TFRecords."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.api.dataset import Dataset
from feedline.api.destination import GROUP_BYTES, GROUP_RECORDS, Destination
from feedline.api.sources import from_arrays
from feedline.core.columns import Column, as_dense, size_of
from feedline.core.dtypes import describe
from feedline.core.errors import PlanError, RowError
from feedline.core.optional import require
from feedline.core.progress import progress
from feedline.core.records import check_encodable
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.core.values import collect, keep
from feedline.formats.tfrecord_writer import choose_compression
from feedline.plan.base import VALID, Node
from feedline.sources.arrays import is_table
from feedline.storage.atomic import writable
from feedline.storage.files import PathLike, path_text
from feedline.storage.shards import shard_paths
from feedline.storage.store import StorageOptions, Store, current_store
from feedline.storage.uploads import hidden_name, remove, rename_all


def write_tfrecord(
    path: PathLike,
    data: Any,
    schema: SchemaLike | None = None,
    *,
    shards: int = 1,
    compression: str | None = None,
    raw: bool = False,
    ray: bool = False,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Writes Examples, and returns the paths of the files. They appear whole or not at all.

    Args:
        data: Dicts, one for each record; or a dataset; or whatever `from_arrays` takes.
        schema: The type of every column. By default, that of the data.
        shards: How many files. `train.tfrecord` becomes `train-00000-of-00004.tfrecord` and so on.
        compression: "gzip", "zlib" or "none". By default, as the name says: `.gz`, `.zz` or `.zlib`.
        raw: Writes serialized records as they are: bytes, or a dataset with just the column `record`.
        ray: Writes each shard of a dataset in a Ray task. All nodes must see the path.
    """
    with Store.of(storage_options).in_use():
        return (write_on_ray if ray else write_and_count)(path, data, schema, shards, compression, raw)[0]


def write_on_ray(
    path: PathLike, data: Any, schema: SchemaLike | None, shards: int, compression: str | None, raw: bool
) -> tuple[list[str], int]:
    """Tasks write under hidden names, which change only once all have succeeded."""
    require("ray.data", "ray")
    from feedline.bridges.ray import run_pieces

    if not isinstance(data, Dataset):
        raise PlanError(f"With ray=True, the data must be a dataset, not {describe(data)}.")
    names, kind = shard_paths(path_text(path), shards), choose_compression(path_text(path), compression) or "none"
    targets, store = list(map(writable, names)), current_store()
    hidden = list(map(hidden_name, targets))

    def write(name: str, piece: Node) -> int:
        with store.in_use():
            return write_and_count(name, Dataset(piece, 1), schema, 1, kind, raw)[1]

    try:
        counts = run_pieces(data._node, [functools.partial(write, name) for name in hidden])
    except BaseException:
        remove(hidden)
        raise
    rename_all(hidden, targets)
    return names, sum(counts)


def write_and_count(
    path: PathLike, data: Any, schema: SchemaLike | None, shards: int, compression: str | None, raw: bool
) -> tuple[list[str], int]:
    if (not isinstance(data, Iterable) and not is_table(data)) or isinstance(data, str | bytes):
        raise PlanError(f"Expected dicts, a dataset or a dict of arrays to write, found {describe(data)}.")
    if is_table(data):
        data = from_arrays(data, schema, paths=())
    output = Destination(path, schema, shards, compression, raw)
    try:
        if isinstance(data, Dataset):
            _write_dataset(output, data)
        else:
            _write_records(output, data)
        output.files.publish()
    finally:
        output.files.discard()
    return output.files.paths, output.count


def _write_dataset(output: Destination, dataset: Dataset) -> None:
    node = dataset._node
    if node.batched or node.endless:
        raise PlanError(f"Cannot write a dataset that {'is batched' if node.batched else 'repeats without end'}.")
    marks = [VALID] if node.sharded and VALID in dataset.schema else []  # Only real records are written.
    own = Schema({name: kind for name, kind in dataset.schema.items() if name not in marks})
    schema = output.schema = own if output.schema is None else output.schema
    node.check_columns(tuple(schema))
    if left_out := [name for name in own if name not in schema]:
        raise PlanError(f"The schema lacks {left_out[0]!r}. Declare it too, or leave it out with select.")
    output.total = len(dataset) if node.indexed and not marks and len(output.files.paths) > 1 else None
    with dataset._pass([*schema, *marks]).shown("Writing") as chunks:
        for chunk in chunks:
            chunk = chunk.take(np.flatnonzero(as_dense(chunk.columns[VALID]).array)) if marks else chunk
            try:
                columns = {
                    name: _storable(name, chunk.columns[name], kind, kind != dataset.schema[name])
                    for name, kind in schema.items()
                }
            except RowError as error:
                raise error.at(chunk.origins.describe(error.row)) from None
            output.write(columns, len(chunk))


def _storable(name: str, column: Column, kind: ColumnType, is_retyped: bool) -> Column:
    try:
        column = collect(column.rows(), kind, True) if is_retyped else column
        check_encodable(column, kind)
        return column
    except RowError as error:
        raise error.moved(field=name) from None


def _write_records(output: Destination, records: Iterable[Any]) -> None:
    output.total = len(records) if isinstance(records, Sequence) else None
    with progress("Writing", output.total) as advance:
        for group in _slices(records) if isinstance(records, list | tuple) else _groups(records):
            output.write(output.columns_of(group, output.count), len(group))
            advance(len(group))


def _size_of(record: Any) -> int:
    return sum(map(size_of, record.values())) if isinstance(record, Mapping) else size_of(record)


def _slices(records: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """They are in memory already, so a sample tells well enough how many to encode at once."""
    start = 0
    while start < len(records):
        most = 4 * GROUP_RECORDS if start else GROUP_RECORDS  # The first group decides the types.
        largest = max(map(_size_of, records[start : start + most : most // 16]))
        count = min(most, GROUP_BYTES // max(largest, 1) + 1)
        yield records[start : start + count]
        start += count


def _groups(records: Iterable[Any]) -> Iterator[Sequence[Any]]:
    group, size = [], 0
    for record in records:
        group.append(keep(record))  # A generator may reuse its arrays.
        size += _size_of(record)
        if len(group) >= GROUP_RECORDS or size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
