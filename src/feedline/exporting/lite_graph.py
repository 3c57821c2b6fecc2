"""The graph between a request's inputs and a model, in a form that LiteRT can run."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from feedline.exporting.graph import Columns, ServingGraph
from feedline.frameworks.tensorflow.graph import finish_batch
from feedline.steps.graph import Context, Tensor, shape_of


class LiteGraph(ServingGraph):
    """Each instance goes through the steps and the model by itself: a recurrent layer converts only for a known batch.

    The first stays outside the loop, so that the usual batch of one runs as a plain graph. The weights are stored once.
    """

    def run(self, inputs: Columns, model: Callable[[Columns], Columns]) -> tuple[Columns, Columns]:
        count = tf.shape(next(iter(inputs.values())))[0]
        inputs = {name: _checked_shape(value, count) for name, value in inputs.items()}

        def predict(number: Tensor) -> Columns:
            record = self._record(Context(is_served=True), {name: each[number] for name, each in inputs.items()})
            return model(self._alone(record))

        def next_instance(number: Tensor, outputs: Columns) -> tuple[Tensor, Columns]:
            return number + 1, {name: tf.concat([outputs[name], row], 0) for name, row in predict(number).items()}

        first = predict(0)
        grown = {name: tf.TensorShape([None]).concatenate(value.shape[1:]) for name, value in first.items()}
        _, outputs = tf.while_loop(
            lambda number, _: number < count, next_instance, (tf.constant(1), first), (tf.TensorShape([]), grown)
        )
        # LiteRT's dense layer takes a flattened clip of twice its length for two clips.
        return {name: Context().checked(value, tf.shape(value)[0] == count) for name, value in outputs.items()}, {}

    def _alone(self, record: Columns) -> Columns:
        columns: Columns = {}
        for rule in self.plan.rules:
            value = record[rule.name]
            columns |= finish_batch(rule, Context(), tf.expand_dims(value, 0), tf.expand_dims(shape_of(value), 0))
        return {name: _as_declared(value) for name, value in columns.items()}


def _as_declared(batch: Tensor) -> Tensor:
    """The converter learns sizes only from ops, and has no EnsureShape."""
    sizes = [tf.shape(batch)[axis] if size is None else size for axis, size in enumerate(batch.shape)]
    return tf.reshape(batch, [1, *sizes[1:]])


def _checked_shape(value: Tensor, count: Tensor) -> Tensor:
    """The interpreter lets a caller resize an input to any shape, and the converter takes a declared size on trust.

    So whole shapes are compared, in a way that it does not see through. Stacking them fails for another rank.
    """
    found, is_held = tf.shape(value), [1, *(int(size is not None) for size in value.shape[1:])]
    both = tf.stack([found, [size or 0 for size in value.shape]])
    gaps = (tf.reduce_max(both, 0) - tf.reduce_min(both, 0)) * is_held  # The first is the batch's own size.
    return Context().checked(value, (tf.reduce_sum(gaps) == count) & (found[0] == count) & (count > 0))
