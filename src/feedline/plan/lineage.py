"""What training did to the columns that a model takes, along every branch of a plan."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline.core.dtypes import STRINGS
from feedline.core.schema import ColumnType
from feedline.plan.base import Node
from feedline.plan.call import Call
from feedline.plan.nodes import Batch, Cached, FlatMap, Map


class Stretch(NamedTuple):
    """A seeded step and the steps that follow it, which read `reads` from `start` and end with `gives`."""

    start: Node
    reads: frozenset[str]
    calls: tuple[Call, ...]
    gives: frozenset[str]


@dataclass
class Lineage:
    """
    Attributes:
        on_the_way: The steps between the inputs and the model.
        earlier: The steps that went into an input's column, each with that column, from the sources on.
        stretches: One for each seeded step on the way that follows no other.
        caches: Those on the way, with the columns that come through them.
    """

    on_the_way: list[Map | FlatMap] = field(default_factory=list)
    earlier: list[tuple[Map | FlatMap, str]] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    caches: list[tuple[Cached, frozenset[str]]] = field(default_factory=list)


def lineage_of(top: Node, wanted: Sequence[str], given: Collection[str]) -> Lineage:
    """`given` are the columns that a request carries."""
    found, seen = Lineage(), set[object]()
    pending = [(top, frozenset(wanted), tuple[Call, ...](), frozenset(wanted))]
    while pending:
        node, needed, later, gives = pending.pop()
        if (node, needed) in seen or not needed:
            continue
        seen.add((node, needed))
        if isinstance(node, Map | FlatMap) and (written := needed.intersection(node.call.outputs)):
            arriving = {name for name in written if name in given and not _ever_has(node.child, name)}
            found.earlier += [(step, name) for name in sorted(arriving) for step in _steps_behind(node, name)]
            found.on_the_way += [node] * (written != arriving)
            needed = needed - written | _reads(node) if written != arriving else needed - written
            later, gives = ((), needed) if arriving or isinstance(node, FlatMap) else ((node.call, *later), gives)
            if later and node.is_seeded_step:
                found.stretches = [each for each in found.stretches if not _ends_with(later, each.calls)]
                found.stretches.append(Stretch(node.child, needed, later, gives))
        elif isinstance(node, Batch):
            needed = frozenset(Batch.needs(node, needed))
            later, gives = (), needed
        elif node.is_zip:
            later, gives = (), frozenset()
        elif isinstance(node, Cached):
            found.caches.append((node, needed))
        for below in node.inputs:
            own = needed.intersection(below.schema)
            pending.append((below, own, later, gives or own))
    return found


def _ever_has(node: Node, name: str) -> bool:
    return any(name in below.schema for below in node.chain(through_caches=True))


def _reads(node: Map | FlatMap) -> frozenset[str]:
    """Where a seeded step is left out, the columns that it would replace go on as they were."""
    replaced = node.call.outputs.keys() & node.child.schema.keys() if node.is_seeded_step else set()
    return frozenset({*node.call.inputs, *replaced})


def _ends_with(calls: Sequence[Call], last: Sequence[Call]) -> bool:
    return list(map(id, calls[-len(last) :])) == list(map(id, last))


def _steps_behind(top: Node, name: str) -> list[Map | FlatMap]:
    steps: dict[Map | FlatMap, None] = {}
    pending: list[tuple[Node, Set[str]]] = [(top, {name})]
    while pending:
        node, needed = pending.pop()
        if isinstance(node, Map | FlatMap) and (written := needed & node.call.outputs.keys()):
            steps[node] = None
            needed = {*needed - written, *(each for name in written for each in sources_of(node.call, name))}
        pending += [(below, own) for below in node.inputs if (own := needed & below.schema.keys())]
    return list(steps)[::-1]


def sources_of(call: Call, output: str) -> Iterator[str]:
    """A function of the whole record does not say which columns it uses, so those of the output's sort are taken."""
    alike = [
        name
        for name, kind in zip(call.inputs, call.input_types, strict=True)
        if _sort_of(kind) == _sort_of(call.outputs[output])
    ]
    return iter(alike if call.takes_record and alike else call.inputs)


def _sort_of(kind: ColumnType) -> tuple[bool, bool]:
    return kind.dtype in STRINGS, bool(kind.shape)
