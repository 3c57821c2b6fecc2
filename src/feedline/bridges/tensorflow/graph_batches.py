"""Batches in a graph, with the lengths, masks and checks of the engine's."""

from __future__ import annotations

import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import Context, Tensor, shape_of
from feedline.bridges.tensorflow.ops.transforms import padded_to
from feedline.core.schema import write_shape
from feedline.plan.batching import Rule


def finish_batch(rule: Rule, context: Context, batch: Tensor, shapes: Tensor) -> dict[str, Tensor]:
    """`batch` is padded to its largest record, and `shapes` has each record's own shape."""
    context = context.at(rule.name)
    if rule.how != "pad":
        first = 1 if rule.how == "ragged" else 0
        alike = shapes[:, first:] == shape_of(batch)[1 + first :]
        batch = context.checked(batch, alike, "the records of a batch differ in shape. Use pad= or ragged=True")
        return {rule.name: tf.RaggedTensor.from_tensor(batch, shapes[:, 0]) if first else batch}
    target = tf.unstack(shape_of(batch), batch.shape.rank)
    for i, axis in enumerate(rule.axes):
        longest = target[axis + 1]
        if rule.pad_to:
            fact = f"expected at most {write_shape(rule.pad_to)}, as in pad_to, found"
            target[axis + 1] = context.checked(
                tf.constant(rule.pad_to[i], tf.int64), longest <= rule.pad_to[i], fact, longest
            )
        elif rule.pad_multiple:
            target[axis + 1] = -(-longest // rule.pad_multiple[i]) * rule.pad_multiple[i]
    columns = {rule.name: padded_to(batch, tf.stack(target), rule.fill) if rule.pad_to or rule.pad_multiple else batch}
    columns[rule.sizes_name] = shapes[:, rule.axes[0]] if len(rule.axes) == 1 else shapes
    if rule.mask:
        mask = tf.ones(target[:1], tf.bool)
        for done, axis in enumerate(rule.axes):
            inside = tf.range(target[axis + 1]) < shapes[:, axis, None]
            mask = mask[..., None] & inside[(slice(None), *[None] * done)]
        columns[rule.mask_name] = mask
    for name, kind in rule.outputs.items():
        columns[name].set_shape([None, *kind.shape])
    return columns
