"""Tells of the ways to hand a dataset to a framework that would train on other records than the user thinks."""

from __future__ import annotations

import weakref

from feedline.bridges.selection import Selection
from feedline.core.callers import is_called_from
from feedline.core.errors import PlanError, warn
from feedline.engine import indexed
from feedline.plan.base import VALID, Node
from feedline.plan.ranks import joined_place
from feedline.plan.sharding import Masked, Shard, world_of

ADD_SHARD = (
    "Add shard() after shuffle and before batch. "
    "If each rank is meant to get all of this dataset, say so with shard(0, 1, remainder='drop')."
)
_told: weakref.WeakSet[Node] = weakref.WeakSet()


def warn_if_every_rank_gets_all(node: Node, world: int | None = None) -> None:
    """For a bridge whose rows nobody divides among the ranks."""
    world = world or (joined_place() or (0, 1))[1]
    if world > 1 and not node.sharded:
        warn(f"This dataset has no shard, so each of the {world} ranks gets every record. {ADD_SHARD}")


def may_have_fillers(node: Node) -> bool:
    def pads(shard: Shard) -> bool:
        if not shard.pads or shard.world == 1 or shard.child.endless:
            return False
        return not shard.child.indexed or indexed.length(shard.child) % shard.world > 0

    return VALID in node.schema and any(
        isinstance(below, Masked) or (isinstance(below, Shard) and pads(below))
        for below in node.chain(through_caches=True)
    )


def warn_of_unmarked_fillers(node: Node, selection: Selection) -> None:
    has_weight = len(selection.parts) == 3
    if node.sharded and not has_weight and VALID not in selection.columns and may_have_fillers(node):
        warn(
            f"Some rows after shard only fill up, and repeat a real record. Nothing that x= names marks them: add "
            f"{VALID!r} to it. Or avoid them, with shard(remainder='drop') after any filter and skip_errors."
        )


def check_use_by_index(node: Node) -> None:
    """For `len` and `[i]`, which a DataLoader takes for a dataset that never changes, and that it must divide."""
    if not is_called_from("torch.utils.data."):
        return
    if world_of(node) > 1 and is_called_from("torch.utils.data.distributed", "accelerate.data_loader"):
        raise PlanError("The sampler would divide this rank's shard among the ranks again. Pass dataset.to_torch().")
    is_evaluated = any(is_called_from("transformers.trainer", function=name) for name in ("evaluate", "predict"))
    if (cause := node.varies_by_epoch) and not is_evaluated and node not in _told:
        _told.add(node)
        warn(
            f"A DataLoader reads this dataset by position, which is always epoch 0, so {cause.label} gives the same "
            "in each epoch. Pass dataset.to_torch() in its place."
        )
