"""A whole plan as a tf.data.Dataset of stock ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Set
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
import tensorflow as tf

from feedline.core.columns import Column, Jagged, Strings, as_dense, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError
from feedline.core.schema import ColumnType, Schema
from feedline.engine.call import Call
from feedline.engine.op import Op
from feedline.engine.optimize import all_origins, optimize
from feedline.engine.source import RECORD_BITS, ColumnSource
from feedline.formats.blocks import RECORD
from feedline.frameworks.selection import Selection
from feedline.frameworks.tensorflow.graph import (
    apply_call,
    apply_step,
    as_written,
    check_modern_graph,
    check_stock,
    finish_batch,
    graph_calls,
)
from feedline.ops.batch import Batching
from feedline.ops.read import Read
from feedline.steps.binary.example import Example, batch_features
from feedline.steps.graph import Context, Tensor, shape_of, tf_constant, tf_dtype
from feedline.storage.files import any_in_zip

_MOST_SHUFFLED_BYTES = 4 << 30
_SHAPE = "shape of {}"
_LoadBatch = Callable[[Tensor, Tensor], dict[str, Tensor]]


class _Builder:
    """Each operation tells it what it does. Order goes before the steps, while the elements are light."""

    def __init__(self, service: str | None) -> None:
        self._service = service
        self.batching: Batching | None = None
        self.calls: list[list[Call]] = [[]]  # Those on records, and after `batch` those on batches.
        self.orders: list[list[tuple[Op, Callable[[Any], Any], bool]]] = [[]]

    def read(self, op: Read) -> None:
        self._read = op

    def apply(self, call: Call) -> None:
        self.calls[-1].append(call)

    def batch(self, batching: Batching, wanted: Set[str]) -> None:
        self.batching, self.batched_columns = batching, wanted
        self.calls.append([])
        self.orders.append([])

    def reorder(self, op: Op, change: Callable[[Any], Any], counts: bool = False) -> None:
        self.orders[-1].append((op, change, counts))

    def keep(self, op: Op) -> None:
        """It keeps the same records in each epoch."""
        self.reorder(op, lambda dataset: _only(dataset, np.unique(all_origins(op.original).keys)))

    def shuffle(self, op: Any) -> None:
        """A service builds the graph anew for each epoch, so there a seed would give each the same order."""
        on_batches = self.batching is not None

        def change(dataset: Any) -> Any:
            if op.window is None and (on_batches or self.source.held_bytes > _MOST_SHUFFLED_BYTES):
                held = "all batches" if on_batches else f"all records, which are {self.source.held_bytes >> 30} GiB"
                remedy = "Shuffle records, before batch; give it window=; or leave out graph=True."
                raise PlanError(f"In a graph, {op.label} would hold {held}. {remedy}")
            return dataset.shuffle(
                op.window or max(op.length(), 1), None if self._service and not on_batches else op.seed % 2**31 + 1
            )

        self.reorder(op, change)

    def records(self) -> Any:
        """In their order, but not yet loaded."""
        source: Any = self._read.filled_source
        orders, last = self.orders[0], cast(Op, self._read)
        while source.graph_form == "table" and orders and not (orders[0][0].resamples or orders[0][0].repeats):
            last = orders.pop(0)[0]  # Rows that are filtered out may have gaps, so only those that are left are read.
        if source.graph_form == "table":
            self.source = _table_source(source, all_origins(last.original).offsets, self._read.wanted)
        elif source.graph_form == "fixed":
            self.source = _fixed_source(source)
        else:
            self.source = _tfrecord_source(source, self._read.wanted)
        if self._service and (counted := [op for op, _, counts in orders if counts]):
            raise PlanError(f"Each worker of the service would count {counted[0].label} by itself. Put it after batch.")
        self.source = self.source._replace(load_batch=None) if self._service else self.source
        return self.ordered(self.source.elements, 0)

    def ordered(self, dataset: Any, level: int) -> Any:
        for _, change, _ in self.orders[level]:
            dataset = change(dataset)
        return dataset


def graph_dataset(plan: Op, selection: Selection, sparse: Set[str], service: str | None) -> Any:
    check_modern_graph()
    pruned, graph = optimize(plan, selection.columns, improve=False), _Builder(service)
    for op in reversed(list(pruned.walk())):
        op.in_graph(graph)
    calls, after = graph_calls(graph.calls[0]), graph_calls(graph.calls[1] if graph.batching else [])
    elements, source = graph.records(), graph.source
    if graph.batching:
        dataset = graph.ordered(_batched(elements, source, calls, graph.batching, graph.batched_columns, service), 1)
    else:
        dataset = _served(_mapped(elements, lambda *element: _record(source, calls, pruned.wanted, element)), service)

    def finish(columns: dict[str, Tensor]) -> Any:
        for call in after:
            columns = columns | apply_call(call, Context(), columns, opens_paths=True)
        return selection.arrange(
            {name: value.to_sparse() if name in sparse else value for name, value in columns.items()}
        )

    dataset = _mapped(dataset, finish) if after else dataset.map(as_written(finish))
    if plan.indexed and not plan.endless:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(plan.length()))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its bookkeeping costs a third of the time on small records.
    dataset = dataset.prefetch(4).with_options(options)
    dataset.stats = _no_stats_in_a_graph
    return dataset


def _no_stats_in_a_graph() -> NoReturn:
    raise PlanError("With graph=True, TensorFlow does all the work, so only its profiler has the figures.")


def _only(dataset: Any, keys: Any) -> Any:
    known = tf.constant(np.append(keys, np.iinfo(np.int64).max))
    return dataset.filter(as_written(lambda key, _: known[tf.searchsorted(known, [key])[0]] == key))


def _served(records: Any, service: str | None) -> Any:
    """Records are batched here and not on the workers, so an epoch has a known length, which is checked."""
    if service is None:
        return records
    return records.apply(tf.data.experimental.service.distribute("distributed_epoch", service))


def _mapped(dataset: Any, function: Any) -> Any:
    specs = dataset.element_spec if isinstance(dataset.element_spec, tuple) else [dataset.element_spec]
    check_stock(tf.function(function, autograph=False).get_concrete_function(*specs))
    return dataset.map(as_written(function), tf.data.AUTOTUNE)


def _record(
    source: _GraphSource, calls: list[Call], wanted: Set[str], element: tuple[Tensor, ...]
) -> dict[str, Tensor]:
    context, columns = source.load(*element)
    for call in calls:
        columns = columns | apply_call(call, context, columns, opens_paths=True)
    return {name: columns[name] for name in wanted}


def _batched(
    elements: Any, source: _GraphSource, calls: list[Call], batching: Batching, wanted: Set[str], service: str | None
) -> Any:
    size, drop_last = batching.size, batching.drop_last
    rules = [rule for rule in batching.rules if rule.name in wanted]
    uneven = [rule for rule in rules if rule.how != "stack" or None in rule.spec.shape]
    if source.load_batch and not calls and all(rule.how == "ragged" for rule in uneven):
        if source.in_order and elements is source.elements:
            return _mapped(*source.in_order(size, drop_last))
        return _mapped(elements.batch(size, drop_last), source.load_batch)

    def with_shapes(*element: Tensor) -> dict[str, Tensor]:
        columns = _record(source, calls, wanted, element)
        return columns | {_SHAPE.format(rule.name): shape_of(columns[rule.name]) for rule in uneven}

    def finish(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        columns = {rule.name: batch[rule.name] for rule in rules}
        for rule in uneven:
            columns |= finish_batch(rule, Context(), batch[rule.name], batch[_SHAPE.format(rule.name)])
        return columns

    records = _served(_mapped(elements, with_shapes), service)
    if not uneven:
        return records.batch(size, drop_last)
    fills = {name: tf.zeros([], spec.dtype) for name, spec in records.element_spec.items()}
    fills |= {rule.name: tf_constant(rule.fill, rule.spec.dtype) for rule in uneven if rule.how == "pad"}
    return records.padded_batch(size, padding_values=fills, drop_remainder=drop_last).map(as_written(finish))


class _GraphSource(NamedTuple):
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
    load_batch: _LoadBatch | None = None
    in_order: Callable[[int, bool], tuple[Any, _LoadBatch]] | None = None


def _table_source(source: ColumnSource, rows: Array, wanted: Set[str]) -> _GraphSource:
    """The given rows become constants of the graph."""
    if not len(rows):
        raise PlanError("The dataset has no records.")
    chunk = source.take(rows, np.zeros(len(rows), np.uint64), wanted).or_raise()
    for name in sorted(wanted):
        column = chunk.columns[name]
        if source.schema[name].dtype == "path" and isinstance(column, Strings) and any_in_zip(column.rows()):
            raise PlanError(f"The column {name!r} leads into a zip, which a graph cannot read. Leave out graph=True.")
    getters = {name: _getter(chunk.columns[name], source.schema[name]) for name in wanted}
    numbers = tf.constant(rows)

    def load(key: Tensor, position: Tensor) -> tuple[Context, dict[str, Tensor]]:
        context = Context((f"{source.label}, row".replace("'", "`"), tf.gather(numbers, position)))
        return context, {name: get(position) for name, get in getters.items()}

    return _GraphSource(tf.data.Dataset.from_tensor_slices((chunk.origins.keys, np.arange(len(rows)))), load)


def _getter(column: Column, spec: ColumnType) -> Callable[[Tensor], Tensor]:
    if not isinstance(column, Jagged):
        table = tf_constant(as_dense(column).array, spec.dtype)
        return lambda row: tf.gather(table, row)
    values = tf_constant(column.values, spec.dtype)
    offsets, shapes = tf.constant(column.offsets), tf.constant(column.shapes)
    return lambda row: tf.ensure_shape(tf.reshape(values[offsets[row] : offsets[row + 1]], shapes[row]), spec.shape)


def _records(source: ColumnSource, counts: list[int], read: Any, compressions: list[str], keyed: bool = True) -> Any:
    def one_file(path: Tensor, compression: Tensor, first: Tensor, count: Tensor) -> Any:
        # TensorFlow takes some damage for the end of a file, so the number of records is held to ours.
        records = read(path, compression).apply(tf.data.experimental.assert_cardinality(count))
        return tf.data.Dataset.zip((tf.data.Dataset.range(first, first + count + 1), records)) if keyed else records

    firsts = np.arange(len(counts), dtype=np.int64) << RECORD_BITS
    files = ([file.path for file in source.files], compressions, firsts, np.array(counts, np.int64))
    return tf.data.Dataset.from_tensor_slices(files).flat_map(as_written(one_file))


def _file_of(source: ColumnSource, key: Tensor) -> Tensor:
    return tf.gather([file.name for file in source.files], key // 2**RECORD_BITS)


def _place(source: ColumnSource, key: Tensor) -> Context:
    return Context((_file_of(source, key), "record", key % 2**RECORD_BITS))


def _fixed_source(source: Any) -> _GraphSource:
    if source.inflated:
        raise PlanError(f"{source.label} has compressed files, which the graph cannot read. Inflate them first.")
    counts, (size, header, footer) = source.part_lengths(), source.identity()
    elements = _records(
        source, counts, lambda path, _: tf.data.FixedLengthRecordDataset(path, size, header, footer), [""] * len(counts)
    )
    return _GraphSource(elements, lambda key, record: (_place(source, key), {RECORD: record}), sum(counts) * size)


def _tfrecord_source(source: Any, wanted: Set[str]) -> _GraphSource:
    counts, size = source.records.survey()
    compressions = [(each or "").upper() for each in source.records.compressions]
    read = functools.partial(tf.data.TFRecordDataset, buffer_size=1 << 20)
    elements = _records(source, counts, read, compressions)
    schema = Schema({name: spec for name, spec in source.schema.items() if name in wanted})
    lists = source.feature_lists()

    def load(key: Tensor, record: Tensor) -> tuple[Context, dict[str, Tensor]]:
        context = _place(source, key)
        if source.form == "raw" or not schema:
            return context, {RECORD: record}

        def parse(data: Tensor) -> dict[str, Tensor]:
            if source.form == "tensors":
                return {name: tf.io.parse_tensor(data, tf_dtype(spec.dtype)) for name, spec in schema.items()}
            return Example(schema)._graph(context, data, lists)

        return context, apply_step(as_written(parse), context, [record], schema)

    features = batch_features(schema) if source.form in ("ours", "foreign") and lists.isdisjoint(schema) else None

    def load_batch(keys: Tensor, records: Tensor) -> dict[str, Tensor]:
        return dict(tf.io.parse_example(records, features, example_names=_file_of(source, keys)))

    def in_order(size: int, drop_last: bool) -> tuple[Any, _LoadBatch]:
        """A key for each record costs as much as parsing it, so here their files are worked out for a batch."""
        firsts = offsets_of(np.array(counts, np.int64))[:-1]

        def load_numbered(number: Tensor, records: Tensor) -> dict[str, Tensor]:
            rows = number * size + tf.range(tf.size(records, tf.int64))
            return load_batch((tf.searchsorted(firsts, rows, "right", tf.int64) - 1) * 2**RECORD_BITS, records)

        batches = _records(source, counts, read, compressions, keyed=False).batch(size, drop_last)
        return batches.enumerate(), load_numbered

    return _GraphSource(elements, load, size, load_batch, in_order) if features else _GraphSource(elements, load, size)
