"""`keras.distribution` on several processes, for both bridges to Keras."""

from __future__ import annotations

import sys
from typing import Any

from feedline.bridges.wiring import ADD_SHARD, warn_if_every_rank_gets_all
from feedline.core.errors import PlanError
from feedline.plan.base import Node
from feedline.plan.sharding import world_of


def active_distribution() -> Any:
    """None unless it spans several processes that need different data."""
    module = getattr(sys.modules.get("keras"), "distribution", None)
    distribution = module.distribution() if module else None
    return distribution if distribution is not None and data_shards(distribution) > 1 else None


def data_shards(distribution: Any) -> int:
    """Processes that hold parts of one copy of the model must get the same batches."""
    return int(getattr(distribution, "num_data_shards", None) or getattr(distribution, "_num_process", 1))


def check_undivided(node: Node, is_training: bool) -> None:
    """For batches that Keras takes as they are, on any backend."""
    distribution = active_distribution()
    if distribution is None:
        return
    world = data_shards(distribution)
    if world_of(node) not in (1, world):
        raise PlanError(
            f"The distribution has {world} shards of data, but this is one of {world_of(node)}. "
            "Use shard(distribution.data_shard_id, distribution.num_data_shards)."
        )
    if is_training and not node.sharded and distribution.auto_shard_dataset:
        raise PlanError(
            f"Keras does not divide these batches, so all {world} processes would get them whole. {ADD_SHARD}"
        )
    warn_if_every_rank_gets_all(node, world)
