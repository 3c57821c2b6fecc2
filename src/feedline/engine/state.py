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
from feedline.plan.sharding import Masked, Shard, world_of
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
    return Position(epoch, 0, world_of(node))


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
    saved = Position(*(whole_number(state[name], f"The state's {name}", int(name == "world"), 2**62) for name in names))
    if state["plan"] is not None and (part := _first_difference(node, state["plan"])):
        old = _with_same_global_batch(node, saved.world)
        if old is not None and not _first_difference(old, state["plan"]):
            return _for_batch_size(node, old, saved)
        what = {"data": "other data", "steps": "another pipeline"}.get(part, "a pipeline with other functions")
        raise PlanError(
            f"The state is from {what}, so its position would mean other records. Build the dataset as it was. "
            "Only if each step gives the same records as before, in batches of the same size, pass "
            "state | {'plan': None}."
        )
    if (
        saved.world == world_of(node)
        and node.indexed
        and saved.step > (length := indexed.length(_taken_over(node, saved)))
    ):
        raise PlanError(f"The state is at step {saved.step:,}, but this epoch has only {length:,}.")
    return in_world(node, saved)


def _first_difference(node: Node, hashes: Mapping[str, str]) -> str | None:
    """Another version of Python has its own hash of the code, which cannot be compared."""
    own = plan_hashes(node)
    return next((part for part in own if hashes.get(part, own[part] if "code" in part else None) != own[part]), None)


def _with_same_global_batch(node: Node, world: int) -> Node | None:
    """The plan that so many ranks would have had, for a step to take as many records in all."""
    batches = [below for below in node.chain() if type(below) is Batch]
    if len(batches) != 1 or not any(isinstance(below, Shard) for below in node.chain()):
        return None
    if world == world_of(node) or batches[0].batching.size * world_of(node) % world:
        return None
    batching = batches[0].batching.with_size(batches[0].batching.size * world_of(node) // world)
    return rewritten(node, lambda below: replace(below, batching=batching) if type(below) is Batch else below)


def _for_batch_size(node: Node, old: Node, saved: Position) -> Position:
    """`old` is the plan as it was but for its shard."""
    if not node.indexed:  # Each step took the same records of the stream, so the count of steps holds.
        _line_to_shard(node, saved.world, most_repeats=0)
        return replace(saved, world=world_of(node))
    moved = in_world(old, saved)
    shard = next(below for below in node.chain() if isinstance(below, Shard))
    if not shard.child.batched:
        return moved
    start, rest = divmod(moved.start * world_of(node), saved.world)  # It counts batches.
    if moved.start == indexed.length(next(below for below in old.chain() if isinstance(below, Shard)).child):
        start, rest = indexed.length(shard.child), 0
    if rest:
        raise PlanError("The state lies within one of the new batches. Put shard before batch, or keep their size.")
    return replace(moved, start=min(start, indexed.length(shard.child)))


def in_world(node: Node, saved: Position) -> Position:
    """Works out, from the top down to the shard, how many rows all the old ranks have had together."""
    if saved.world == (world := world_of(node)):
        return saved
    if not (saved.step or saved.start or saved.repetition):
        return epoch_start(node, saved.epoch)
    _check_can_move(node, saved.world)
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


def _check_can_move(node: Node, world: int) -> None:
    if node.streamed_by:
        raise _cannot_move(world, f"this dataset is streamed: {node.streamed_by}")
    _line_to_shard(node, world, most_repeats=1)


def _line_to_shard(node: Node, world: int, most_repeats: int) -> None:
    while not isinstance(node, Shard):
        most_repeats -= isinstance(node, Repeat)
        if not node.sharded:
            raise _cannot_move(world, "this dataset has no shard.")
        if type(node) not in (Map, Select, Masked, Batch, Repeat) or most_repeats < 0:
            raise _cannot_move(world, f"{node.label} comes after shard. Put it before.")
        node = node.child


def _cannot_move(world: int, reason: str) -> PlanError:
    return PlanError(f"The state is from a world of {world}, and cannot move to another in mid-epoch, because {reason}")


def _taken_over(node: Node, position: Position) -> Node:
    """The plan without what earlier worlds have had."""
    if not (position.start or position.repetition):
        return node
    if isinstance(node, Shard):
        return replace(node, start=position.start)
    if isinstance(node, Repeat):
        return replace(node, head=_taken_over(node.child, position), first=position.repetition)
    _check_can_move(node, position.world)
    return replace(node, child=_taken_over(node.child, position))  # type: ignore[type-var]


def rest_of(node: Node, position: Position, part: int = 0, parts: int = 1) -> Node:
    """The rows of the epoch from the position on; or of those, the share of one among several readers."""
    node = _taken_over(node, position)
    return Stride(node, position.step + part, parts) if position.step or parts > 1 else node
