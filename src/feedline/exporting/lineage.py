"""Which steps went into the columns that a model gets, on all branches of a plan."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline.core.dtypes import STRINGS
from feedline.core.schema import ColumnType
from feedline.engine.call import Call
from feedline.engine.op import Op
from feedline.engine.step import Decoder
from feedline.ops.group import Group
from feedline.ops.window import Window


class Stretch(NamedTuple):
    """A seeded step and the steps that follow it, which read `reads` from `start` and end with `gives`."""

    start: Op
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

    on_the_way: list[Op] = field(default_factory=list)
    earlier: list[tuple[Op, str]] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    caches: list[tuple[Op, frozenset[str]]] = field(default_factory=list)


def lineage_of(top: Op, wanted: Sequence[str], given: Collection[str]) -> Lineage:
    """`given` are the columns that a request carries."""
    found, seen = Lineage(), set[object]()
    pending = [(top, frozenset(wanted), tuple[Call, ...](), frozenset(wanted))]
    while pending:
        op, needed, later, gives = pending.pop()
        if (op, needed) in seen or not needed:
            continue
        seen.add((op, needed))
        if op.call and (written := needed.intersection(op.writes)):
            call = op.call if isinstance(op.call.function, Decoder) else op.call_for(written)
            arriving = {name for name in written if name in given and not _ever_has(op.child, name)}
            found.earlier += [(step, name) for name in sorted(arriving) for step in _steps_behind(op, name)]
            found.on_the_way += [op] * (written != arriving)
            needed = needed - written | _reads(call) if written != arriving else needed - written
            later, gives = ((), needed) if arriving or not op.keeps_count else ((call, *later), gives)
            if later and op.call.seed is not None:
                found.stretches = [each for each in found.stretches if not _ends_with(later, each.calls)]
                found.stretches.append(Stretch(op.child, needed, later, gives))
        elif op.batching:
            needed = frozenset(rule.name for rule in op.batching.rules if not needed.isdisjoint(rule.outputs))
            later, gives = (), needed
        elif op.joins_columns:
            later, gives = (), frozenset()
        elif isinstance(op, Window | Group):
            needed = frozenset(op.cut_from(needed)) if isinstance(op, Window) else needed
            later, gives = (), needed
        elif op.cached:
            found.caches.append((op, needed))
        for below in op.upstream:
            own = needed.intersection(below.schema)
            pending.append((below, own, later, gives or own))
    return found


def _ever_has(op: Op, name: str) -> bool:
    return any(name in below.schema for below in op.walk(through_caches=True))


def _reads(call: Call) -> frozenset[str]:
    """Where a seeded step is left out, the columns that it would replace go on as they were."""
    return frozenset({*call.inputs, *(() if call.seed is None else call.replaced)})


def _ends_with(calls: Sequence[Call], last: Sequence[Call]) -> bool:
    return list(map(id, calls[-len(last) :])) == list(map(id, last))


def _steps_behind(top: Op, name: str) -> list[Op]:
    steps: dict[Op, None] = {}
    pending: list[tuple[Op, Set[str]]] = [(top, {name})]
    while pending:
        op, needed = pending.pop()
        if op.call and (written := needed & op.writes):
            steps[op] = None
            needed = {*needed - written, *(each for name in written for each in sources_of(op.call, name))}
        pending += [(below, own) for below in op.upstream if (own := needed & below.schema.keys())]
    return list(steps)[::-1]


def sources_of(call: Call, output: str) -> Iterator[str]:
    """A function of the whole record does not say which columns it uses, so those of the output's sort are taken."""
    inputs = zip(call.inputs, call.input_types, strict=True)
    alike = [name for name, spec in inputs if _sort_of(spec) == _sort_of(call.outputs[output])]
    return iter(alike if call.takes_record and alike else call.inputs)


def _sort_of(spec: ColumnType) -> tuple[bool, bool]:
    return spec.dtype in STRINGS, bool(spec.shape)
