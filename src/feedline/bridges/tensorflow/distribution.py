"""Keeps TensorFlow and Keras from dividing a shard again, or from miscounting its steps when they do."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from feedline.bridges.keras_distribution import active_distribution, check_undivided
from feedline.core.callers import callers, is_called_from
from feedline.core.errors import PlanError
from feedline.plan.base import Node
from feedline.plan.sharding import world_of

KERAS = ("keras.", "tf_keras.")


def with_shard_policy(elements: Any, node: Node) -> Any:
    """Without a shard, each worker runs the whole pipeline and keeps its part of each batch."""
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if world_of(node) > 1 else policies.DATA
    return elements.with_options(options)


def guard_from_keras_sharding(elements: Any, node: Node) -> None:
    """`keras.distribution` heeds no option of the dataset, only its own switch."""
    if distribution := active_distribution():
        distribution.auto_shard_dataset &= world_of(node) == 1
        if not distribution.auto_shard_dataset:
            check_undivided(node, is_training=False)
    if world_of(node) == 1:
        return
    rebatch = elements.rebatch

    def checked_rebatch(*arguments: Any, **options: Any) -> Any:
        if is_called_from("keras.") and not is_called_from("tensorflow.python.distribute"):
            raise PlanError(
                "keras.distribution would divide this shard again, and leave records out. Set the distribution before "
                "calling to_tf, or make it with auto_shard_dataset=False."
            )
        return rebatch(*arguments, **options)

    elements.rebatch = checked_rebatch


def steps_for_a_batch(node: Node) -> int:
    """A strategy cuts each batch into a piece for each worker. Of a shard, one worker takes them all in turn."""
    if world_of(node) == 1 or not is_called_from(*KERAS):
        return 1
    named = (frame.f_locals.get("distribute_strategy") for frame in callers(*KERAS))
    models = (getattr(frame.f_locals.get("self"), "_distribute_strategy", None) for frame in callers(*KERAS))
    strategy = next(filter(None, (*named, *models)), tf.distribute.get_strategy())
    replicas: int = strategy.num_replicas_in_sync
    return replicas // len(strategy.extended.worker_devices) if replicas > 1 else 1
