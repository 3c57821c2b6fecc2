"""Sources as tf.data datasets of stock ops. Elements stay light, so that shuffling comes before decoding."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from feedline.bridges.tensorflow.graph import apply_step, as_written
from feedline.bridges.tensorflow.ops import example
from feedline.bridges.tensorflow.ops.checks import Context, Tensor, tf_dtype
from feedline.core.columns import Column, Jagged, as_dense, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError
from feedline.core.schema import ColumnType, Schema
from feedline.formats.tfrecord import RECORD
from feedline.sources.base import RECORD_BITS, Source
from feedline.sources.fixed_records import FixedRecordSource
from feedline.sources.tfrecord import TFRecordSource
from feedline.steps.example import Example


class GraphSource(NamedTuple):
    """
    Attributes:
        elements: Pairs of a record's key, as in `Origins`, and whatever `load` needs.
        load: From an element to its place and its columns.
        held_bytes: What a shuffle of all elements would hold.
        load_batch: From a batch of elements to stacked and ragged columns, where one op can do that.
        in_order: Given `size` and `drop_last`, a quicker way to all the batches: a dataset, and what to map over it.
    """

    elements: Any
    load: Callable[[Tensor, Tensor], tuple[Context, dict[str, Tensor]]]
    held_bytes: int = 0
    load_batch: Callable[[Tensor, Tensor], dict[str, Tensor]] | None = None
    in_order: Callable[[int, bool], tuple[Any, Callable[[Tensor, Tensor], dict[str, Tensor]]]] | None = None


def table_source(source: Source, rows: Array, wanted: Set[str]) -> GraphSource:
    """The given rows become constants of the graph."""
    chunk = source.read(rows, np.zeros(len(rows), np.uint64), wanted) if len(rows) else None
    if chunk is not None and chunk.error:
        raise chunk.error
    if chunk is None:
        raise PlanError("The dataset has no records.")
    getters = {name: _getter(chunk.columns[name], source.schema[name]) for name in wanted}
    numbers = tf.constant(rows)

    def load(key: Tensor, position: Tensor) -> tuple[Context, dict[str, Tensor]]:
        context = Context((f"{source.label}, row".replace("'", "`"), tf.gather(numbers, position)))
        return context, {name: get(position) for name, get in getters.items()}

    return GraphSource(tf.data.Dataset.from_tensor_slices((chunk.origins.keys, np.arange(len(rows)))), load)


def _getter(column: Column, kind: ColumnType) -> Callable[[Tensor], Tensor]:
    if not isinstance(column, Jagged):
        table = tf.constant(as_dense(column).array, tf_dtype(kind.dtype))
        return lambda row: tf.gather(table, row)
    values, offsets, shapes = (
        tf.constant(column.values, tf_dtype(kind.dtype)),
        tf.constant(column.offsets),
        tf.constant(column.shapes),
    )
    return lambda row: tf.ensure_shape(tf.reshape(values[offsets[row] : offsets[row + 1]], shapes[row]), kind.shape)


def _records(
    source: Source, counts: list[int], read: Callable[[Tensor, Tensor], Any], kinds: list[str], *, keyed: bool = True
) -> Any:
    def one_file(path: Tensor, kind: Tensor, first: Tensor, count: Tensor) -> Any:
        # TensorFlow takes some damage for the end of a file, so the number of records is held to ours.
        records = read(path, kind).apply(tf.data.experimental.assert_cardinality(count))
        return tf.data.Dataset.zip((tf.data.Dataset.range(first, first + count + 1), records)) if keyed else records

    firsts = np.arange(len(counts), dtype=np.int64) << RECORD_BITS
    files = ([file.path for file in source.files], kinds, firsts, np.array(counts, np.int64))
    return tf.data.Dataset.from_tensor_slices(files).flat_map(as_written(one_file))


def _file_of(source: Source, key: Tensor) -> Tensor:
    return tf.gather([file.name for file in source.files], key // 2**RECORD_BITS)


def _place(source: Source, key: Tensor) -> Context:
    return Context((_file_of(source, key), "record", key % 2**RECORD_BITS))


def fixed_source(source: FixedRecordSource) -> GraphSource:
    if source.has_compressed_files:
        raise PlanError(f"{source.label} has compressed files, which the graph cannot read. Inflate them first.")
    counts, (size, header, footer) = source.counts(), source.identity()
    elements = _records(
        source, counts, lambda path, _: tf.data.FixedLengthRecordDataset(path, size, header, footer), [""] * len(counts)
    )
    return GraphSource(elements, lambda key, record: (_place(source, key), {RECORD: record}), sum(counts) * size)


def tfrecord_source(source: TFRecordSource, wanted: Set[str]) -> GraphSource:
    counts, size = source.records.survey()
    kinds = [(kind or "").upper() for kind in source.records.compressions]
    elements = _records(source, counts, _tfrecords, kinds)
    schema, lists = (
        Schema({name: kind for name, kind in source.schema.items() if name in wanted}),
        source.feature_lists(),
    )

    def load(key: Tensor, record: Tensor) -> tuple[Context, dict[str, Tensor]]:
        context = _place(source, key)
        if source.form == "raw" or not schema:
            return context, {RECORD: record}

        def parse(data: Tensor) -> dict[str, Tensor]:
            if source.form == "tensors":
                return {name: tf.io.parse_tensor(data, tf_dtype(kind.dtype)) for name, kind in schema.items()}
            return example.example(Example(schema), context, data, lists)

        return context, apply_step(as_written(parse), context, [record], schema)

    spec = example.batch_spec(schema) if source.form in ("ours", "foreign") and lists.isdisjoint(schema) else None

    def load_batch(keys: Tensor, records: Tensor) -> dict[str, Tensor]:
        return dict(tf.io.parse_example(records, spec, example_names=_file_of(source, keys)))

    def in_order(size: int, drop_last: bool) -> tuple[Any, Callable[[Tensor, Tensor], dict[str, Tensor]]]:
        """A key for each record costs as much as parsing it, so here their files are worked out for a batch."""
        firsts = offsets_of(np.array(counts, np.int64))[:-1]

        def load_numbered(number: Tensor, records: Tensor) -> dict[str, Tensor]:
            rows = number * size + tf.range(tf.size(records, tf.int64))
            return load_batch((tf.searchsorted(firsts, rows, "right", tf.int64) - 1) * 2**RECORD_BITS, records)

        batches = _records(source, counts, _tfrecords, kinds, keyed=False).batch(size, drop_last)
        return batches.enumerate(), load_numbered

    return GraphSource(elements, load, size, load_batch, in_order) if spec else GraphSource(elements, load, size)


def _tfrecords(paths: Any, kind: Any) -> Any:
    return tf.data.TFRecordDataset(paths, kind, 1 << 20)
