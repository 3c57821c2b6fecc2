"""Takes a few training records from a request's inputs to the model's, the way that training does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from feedline.core.chunk import Chunk
from feedline.core.errors import DataError, PlanError
from feedline.engine.batches import make_batches
from feedline.engine.calls import map_stage
from feedline.engine.iterator import Pass
from feedline.engine.pool import Scope
from feedline.plan.base import Node
from feedline.plan.batching import Batching
from feedline.plan.call import Call
from feedline.plan.nodes import Slice
from feedline.plan.serving import ServingPlan
from feedline.plan.skipping import tolerant

RECORDS, _MOST_TRIED = 8, 64


class Rehearsal(NamedTuple):
    """A record's values for the inputs, and the batch of one that training would make of them."""

    place: str
    values: dict[str, Any]
    batch: dict[str, Any]


def rehearse(plan: ServingPlan) -> list[Rehearsal]:
    samples = {column: _first_records(node, column) for column, node in plan.origins.items()}
    rehearsals, errors = list[Rehearsal](), list[DataError]()
    for rows in zip(*samples.values(), strict=False):
        try:
            rehearsals.append(_rehearse(plan, dict(zip(samples, rows, strict=True))))
        except DataError as error:  # Training may skip this record, or filter it out.
            errors.append(error)
        if len(rehearsals) == RECORDS:
            break
    if not rehearsals:
        raise errors[0] if errors else PlanError("The dataset has no records with which to check the export.")
    return rehearsals


def _first_records(node: Node, column: str) -> Iterator[Chunk]:
    with Pass(Slice(tolerant(node), 0, _MOST_TRIED), [column], 0, 0) as chunks:
        yield from (chunk.slice(row, row + 1) for chunk in chunks for row in range(len(chunk)))


def _rehearse(plan: ServingPlan, rows: dict[str, Chunk]) -> Rehearsal:
    for fault in filter(None, (row.origins.all_faults()[0] for row in rows.values())):
        raise fault
    chunk = Chunk({column: row.columns[column] for column, row in rows.items()}, next(iter(rows.values())).origins)
    place, values = chunk.origins.describe(0), next(chunk.records())
    for call in plan.calls:
        chunk = map_stage(
            replace(_predictable(call), processes=False, tolerant=False), {*chunk.columns, *call.outputs}, Scope(0)
        )(chunk)
    names = {name for rule in plan.rules for name in rule.outputs}
    chunk = make_batches(chunk, [0, 1], Batching(1, False, plan.rules, ""), names).or_raise()
    return Rehearsal(place, values, next(chunk.records()))


def _predictable(call: Call) -> Call:
    """A random step has no one right result, so its stand-in is all that there is to compare with."""
    stand_in = call.serve
    if call.seed is None or stand_in is None:
        return call
    if hasattr(stand_in, "output_type"):
        return replace(call, function=stand_in, seed=None)
    return replace(call, function=lambda *values: stand_in(*values), seed=None, declared=frozenset(call.outputs))
