"""Where a pass stands, and the plan that goes on from there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from feedline.core.errors import PlanError, brief, whole_number
from feedline.engine import indexed
from feedline.engine.plan_hash import plan_hashes
from feedline.plan.base import Node
from feedline.plan.nodes import Batch, Map, Repeat, Select, Stride
from feedline.plan.sharding import Masked, Shard
from feedline.plan.walks import rewritten

STATE_VERSION = 1


@dataclass(frozen=True)
class Position:
    """
    Attributes:
        step: The records, or batches, delivered since this world took over.
        world: How many ranks share the plan.
        start: How many rows went through `shard` in earlier worlds.
        repetition: Of a `repeat` after `shard`, the one to which `start` applies.
    """

    epoch: int
    step: int
    world: int
    start: int = 0
    repetition: int = 0


def epoch_start(node: Node, epoch: int) -> Position:
    return Position(
        epoch, 0, max((n.world for n in node.chain(through_caches=True) if isinstance(n, Shard)), default=1)
    )


def state_of(node: Node, position: Position) -> dict[str, Any]:
    return {"version": STATE_VERSION, "plan": plan_hashes(node), **asdict(position)}


def first_position(node: Node, epoch: int | None, step: int, state: Mapping[str, Any] | None) -> Position:
    """From the arguments that `iterate` and the bridges share."""
    epoch, step = None if epoch is None else whole_number(epoch, "epoch"), whole_number(step, "step", 0, 2**48)
    position = epoch_start(node, epoch or 0) if state is None else _read(node, state)
    if epoch not in (None, position.epoch):
        raise PlanError(f"The state is of epoch {position.epoch}, not {epoch}. Pass only one of the two.")
    position = replace(position, step=position.step + step)
    if step and node.indexed and (beyond := position.step - indexed.length(_taken_over(node, position))) >= 0:
        epochs, step = divmod(beyond, indexed.length(node) or 1)
        return replace(epoch_start(node, position.epoch + 1 + epochs), step=step)
    return position


def _read(node: Node, state: Mapping[str, Any]) -> Position:
    names = [field.name for field in fields(Position)]
    if not isinstance(state, Mapping) or "version" not in state:
        raise PlanError(f"state must be what an iterator's state() gave, not {brief(state)}.")
    if state["version"] != STATE_VERSION:
        raise PlanError(f"The state has version {brief(state['version'])}; this feedline reads {STATE_VERSION}.")
    if not state.keys() >= {*names, "plan"} or not isinstance(state["plan"], Mapping | None):
        raise PlanError(f"The state is not whole: {brief(dict(state), 200)}.")
    hashes: Mapping[str, str] = plan_hashes(node) if state["plan"] is None else state["plan"]
    for part, digest in plan_hashes(node).items():
        if hashes.get(part, digest if part.startswith("code") else None) != digest:
            what = {"data": "other data", "steps": "another pipeline"}.get(part, "a pipeline with other functions")
            raise PlanError(
                f"The state is from {what}, so its position would mean other records. Build the dataset as it was. "
                "Only if each step gives the same records as before, in batches of the same size, pass "
                "state | {'plan': None}."
            )
    saved = Position(*(whole_number(state[name], f"The state's {name}", int(name == "world"), 2**62) for name in names))
    world = epoch_start(node, 0).world
    if saved.world != world:
        return _for_world(node, saved, world)
    if node.indexed and saved.step > (length := indexed.length(_taken_over(node, saved))):
        raise PlanError(f"The state is at step {saved.step:,}, but this epoch has only {length:,}.")
    return saved


def _for_world(node: Node, saved: Position, world: int) -> Position:
    """Works out, from the top down to the shard, how many rows all the old ranks have had together."""
    if not (saved.step or saved.start or saved.repetition):
        return epoch_start(node, saved.epoch)
    _line_to_shard(node, saved.world)
    old = rewritten(node, lambda n: replace(n, rank=0, world=saved.world) if isinstance(n, Shard) else n)
    below, step, repetition = _taken_over(old, saved), saved.step, 0
    while not isinstance(below, Shard):
        if isinstance(below, Repeat):
            head, repetition = below.head or below.child, below.first
            if step > indexed.length(head):
                more, step = divmod(step - indexed.length(head) - 1, indexed.length(below.child) or 1)
                head, step, repetition = below.child, step + 1, repetition + 1 + more
            below = head
        else:
            step, below = step * (below.batching.size if isinstance(below, Batch) else 1), below.child
            step = min(step, indexed.length(below))  # The last batch may be short.
    start = min(below.start + step * saved.world, indexed.length(below.child))
    return Position(saved.epoch, 0, world, start, repetition)


def _line_to_shard(node: Node, world: int) -> None:
    opening, repeats = f"The state is from a world of {world}, and cannot move to another in mid-epoch", 0
    if node.streamed_by:
        raise PlanError(f"{opening}, because this dataset is streamed: {node.streamed_by}")
    while not isinstance(node, Shard):
        repeats += isinstance(node, Repeat)
        if not node.sharded:
            raise PlanError(f"{opening}, because this dataset has no shard.")
        if type(node) not in (Map, Select, Masked, Batch, Repeat) or repeats > 1:
            raise PlanError(f"{opening}, because {node.label} comes after shard. Put it before.")
        node = node.child


def _taken_over(node: Node, position: Position) -> Node:
    """The plan without what earlier worlds have had."""
    if not (position.start or position.repetition):
        return node
    if isinstance(node, Shard):
        return replace(node, start=position.start)
    if isinstance(node, Repeat):
        return replace(node, head=_taken_over(node.child, position), first=position.repetition)
    _line_to_shard(node, position.world)
    return replace(node, child=_taken_over(node.child, position))  # type: ignore[type-var]


def rest_of(node: Node, position: Position, part: int = 0, parts: int = 1) -> Node:
    """The rows of the epoch from the position on; or of those, the share of one among several readers."""
    node = _taken_over(node, position)
    return Stride(node, position.step + part, parts) if position.step or parts > 1 else node
