"""A whole plan as a tf.data.Dataset of stock ops."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.bridges.selection import Selection
from feedline.bridges.tensorflow import graph_sources
from feedline.bridges.tensorflow.graph import apply_call, as_written, check_has_graph, check_modern_graph, check_stock
from feedline.bridges.tensorflow.graph_batches import finish_batch
from feedline.bridges.tensorflow.graph_sources import GraphSource
from feedline.bridges.tensorflow.ops.checks import Context, Tensor, shape_of, tf_dtype
from feedline.core.errors import PlanError
from feedline.engine import indexed
from feedline.plan.base import Node
from feedline.plan.call import Call
from feedline.plan.nodes import Batch, Filter, Map, Part, Read, Repeat, Select, Shuffle, Slice
from feedline.sources.fixed_records import FixedRecordSource
from feedline.sources.parquet import ParquetSource
from feedline.sources.table import TableSource
from feedline.sources.tfrecord import TFRecordSource

MOST_SHUFFLED_BYTES = 4 << 30
_SHAPE = "shape of {}"


def graph_dataset(node: Node, selection: Selection, sparse: Set[str], service: str | None) -> Any:
    """Steps give the same wherever they stand, so all that only chooses records goes first, on light elements."""
    check_modern_graph()
    nodes = _in_order(node)
    wanted: dict[Node, Set[str]] = {node: set(selection.columns)}
    for below in reversed(nodes[1:]):
        wanted[below.child] = wanted[below] if isinstance(below, Filter) else below.needs(wanted[below])
    cut = next((i for i, below in enumerate(nodes) if isinstance(below, Batch)), len(nodes))
    before, after = (
        [below.call for below in part if isinstance(below, Map) and below.is_needed(wanted[below])]
        for part in (nodes[:cut], nodes[cut:])
    )
    for call in before + after:
        check_has_graph(call)
    source, done = _source(nodes[:cut], wanted[nodes[0]])
    if service and (counted := [below for below in nodes[done:cut] if isinstance(below, Slice)]):
        raise PlanError(f"Each worker of the service would count {counted[0].label} by itself. Put it after batch.")
    elements = _ordered(source.elements, nodes[done:cut], source, is_seeded=not service)
    source = source._replace(load_batch=None) if service else source
    batch = nodes[cut] if cut < len(nodes) else None
    if isinstance(batch, Batch):
        dataset = _ordered(
            _batched(elements, source, before, batch, wanted[batch.child], service), nodes[cut + 1 :], None
        )
    else:
        dataset = _mapped(elements, lambda *element: _record(source, before, wanted[node], element))
        dataset = _served(dataset, service)

    def finish(columns: dict[str, Tensor]) -> Any:
        for call in after:
            columns = columns | apply_call(call, Context(), columns, opens_paths=True)
        return selection.arrange(
            {name: value.to_sparse() if name in sparse else value for name, value in columns.items()}
        )

    dataset = _mapped(dataset, finish) if after else dataset.map(as_written(finish))
    if node.indexed and not node.endless:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(indexed.length(node)))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its bookkeeping costs a third of the time on small records.
    return dataset.prefetch(4).with_options(options)


def _in_order(node: Node) -> list[Node]:
    nodes = list(node.chain())
    for below in nodes:
        is_known = type(below) in (Map, Select, Shuffle, Repeat, Slice, Part, Batch)
        if isinstance(below, Read):
            if below.store.options or any(file.remote for file in below.source.files):
                raise PlanError(f"{below.label} reads through fsspec, which a graph cannot. Leave out graph=True.")
            is_known = isinstance(below.source, TableSource | ParquetSource | FixedRecordSource | TFRecordSource)
        if not is_known and not (isinstance(below, Filter) and below.indexed):
            raise PlanError(
                f"{below.label} needs Python while it runs, so it cannot be part of a graph. Leave out graph=True."
            )
    return nodes[::-1]


def _source(nodes: list[Node], wanted: Set[str]) -> tuple[GraphSource, int]:
    """And how many of the nodes it has already accounted for."""
    assert isinstance(nodes[0], Read)
    source = nodes[0].source
    if isinstance(source, TFRecordSource):
        return graph_sources.tfrecord_source(source, wanted), 1
    if isinstance(source, FixedRecordSource):
        return graph_sources.fixed_source(source), 1
    # Rows that are filtered out may have gaps, so only those that are left are read.
    done = next((i for i, node in enumerate(nodes) if isinstance(node, Shuffle | Repeat)), len(nodes))
    return graph_sources.table_source(source, indexed.all_origins(nodes[done - 1]).offsets, wanted), done


def _ordered(dataset: Any, nodes: list[Node], source: GraphSource | None, is_seeded: bool = True) -> Any:
    """A service builds the graph anew for each epoch, so there a seed would give each the same order."""
    for node in nodes:
        if isinstance(node, Shuffle):
            if node.window is None and (source is None or source.held_bytes > MOST_SHUFFLED_BYTES):
                reason = "all batches" if source is None else f"all records, which are {source.held_bytes >> 30} GiB"
                raise PlanError(
                    f"In a graph, {node.label} would hold {reason}. "
                    "Shuffle records, before batch; give it window=; or leave out graph=True."
                )
            seed = node.seed % 2**31 + 1 if is_seeded else None
            dataset = dataset.shuffle(node.window or max(indexed.length(node), 1), seed=seed)
        elif isinstance(node, Repeat):
            dataset = dataset.repeat(node.count)
        elif isinstance(node, Slice):
            dataset = dataset.skip(node.skip) if node.take is None else dataset.take(node.take)
        elif isinstance(node, Part | Filter):
            dataset = _only(dataset, np.unique(indexed.all_origins(node).keys))
    return dataset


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


def _record(source: GraphSource, calls: list[Call], wanted: Set[str], element: tuple[Tensor, ...]) -> dict[str, Tensor]:
    context, columns = source.load(*element)
    for call in calls:
        columns = columns | apply_call(call, context, columns, opens_paths=True)
    return {name: columns[name] for name in wanted}


def _batched(
    elements: Any, source: GraphSource, calls: list[Call], node: Batch, wanted: Set[str], service: str | None
) -> Any:
    size, drop_last = node.batching.size, node.batching.drop_last
    rules = [rule for rule in node.batching.rules if rule.name in wanted]
    uneven = [rule for rule in rules if rule.how != "stack" or None in rule.kind.shape]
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
    fills |= {rule.name: tf.constant(rule.fill, tf_dtype(rule.kind.dtype)) for rule in uneven if rule.how == "pad"}
    return records.padded_batch(size, padding_values=fills, drop_remainder=drop_last).map(as_written(finish))
