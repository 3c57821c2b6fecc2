"""Walks over a whole plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from feedline.core.errors import PlanError
from feedline.plan.base import Node
from feedline.plan.nodes import Batch, FlatMap, Map, Read
from feedline.storage.store import Store


def straight_from_batch(node: Node) -> list[str]:
    """The columns that `batch` made and no later function replaced. Their first axis is known to be the batch's."""
    kept = list(node.schema)
    while len(node.inputs) == 1 and not isinstance(node, Batch):
        kept = [name for name in kept if not isinstance(node, Map | FlatMap) or name not in node.call.outputs]
        node = node.inputs[0]
    return [name for name in kept if name in node.schema] if isinstance(node, Batch) else []


def rewritten(node: Any, change: Callable[[Node], Node]) -> Node:
    """A copy of the plan, with `change` applied to each node from the sources up. A cache counts as a source."""
    if hasattr(node, "parts"):
        node = replace(node, parts=tuple(rewritten(part, change) for part in node.parts))
    elif not isinstance(node, Read) and (child := rewritten(node.child, change)) is not node.child:
        node = replace(node, child=child)
    return change(node)


def store_of(node: Node, user: str) -> Store:
    """With which to open the paths in its columns. `user` says, for a message, what opens them."""
    reads = [below for below in node.chain(through_caches=True) if isinstance(below, Read)]
    stores = [read.store for read in reads if read.store.options]
    if any(store != stores[0] for store in stores):
        raise PlanError(f"The datasets have different storage_options. Put {user} before joining them.")
    return stores[0] if stores else Store()
