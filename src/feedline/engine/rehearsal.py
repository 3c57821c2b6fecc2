"""Takes a few training records from a request's inputs to the model's, through the steps that are served."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.errors import DataError, PlanError
from feedline.core.holes import holes_in
from feedline.engine.batches import make_batches
from feedline.engine.calls import flat_map_stage, map_stage
from feedline.engine.pool import Scope
from feedline.engine.schedule import run_epoch
from feedline.formats.mistyped import look_like, tests_for
from feedline.plan.base import Node
from feedline.plan.batching import Batching
from feedline.plan.call import Call
from feedline.plan.nodes import Read, Slice
from feedline.plan.serving import Input, ServingPlan
from feedline.plan.skipping import tolerant

RECORDS, _MOST_TRIED, _MOST_IN_MEMORY = 8, 64, 100_000


class Rehearsal(NamedTuple):
    """A record's values for the inputs, and the batch of one that the served steps make of them."""

    place: str
    values: dict[str, Any]
    batch: dict[str, Any]


def rehearse(plan: ServingPlan) -> list[Rehearsal]:
    samples = {column: _rows(node, {column}) for column, node in plan.origins.items()}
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


def _chunks(node: Node, columns: Set[str], most: int = _MOST_TRIED) -> Iterator[Chunk]:
    """Bad records are holes, and nobody is told of them again."""
    first = Slice(node if node.batched else tolerant(node), 0, most)
    with Scope(0) as scope, contextlib.closing(run_epoch(first, columns, 0, scope)) as chunks:
        for chunk in chunks:
            yield from [chunk.only(columns)] * bool(len(chunk))
            chunk.or_raise()


def _rows(node: Node, columns: Set[str], most: int = _MOST_TRIED) -> Iterator[Chunk]:
    return (chunk.slice(row, row + 1) for chunk in _chunks(node, columns, most) for row in range(len(chunk)))


def first_rows(node: Node, columns: Set[str], count: int) -> list[Chunk]:
    """Sound ones, each as a chunk. Fewer, if the plan fails before."""
    rows: list[Chunk] = []
    with contextlib.suppress(DataError):
        for row in _rows(node, columns, count if node.batched else _MOST_TRIED):
            rows += [] if holes_in(row).any() else [row]
            if len(rows) == count:
                break
    return rows


def _rehearse(plan: ServingPlan, rows: dict[str, Chunk]) -> Rehearsal:
    for fault in filter(None, (row.origins.all_faults()[0] for row in rows.values())):
        raise fault
    chunk = Chunk({column: row.columns[column] for column, row in rows.items()}, next(iter(rows.values())).origins)
    place, values = chunk.origins.describe(0), next(chunk.records())
    for call in plan.calls:
        chunk = applied(predictable(call), chunk, Scope(0))
    names = {name for rule in plan.rules for name in rule.outputs}
    chunk = make_batches(chunk, [0, 1], Batching(1, False, plan.rules, ""), names).or_raise()
    return Rehearsal(place, values, next(chunk.records()))


def applied(call: Call, chunk: Chunk, scope: Scope) -> Chunk:
    """On this thread, and keeping all columns."""
    stage = flat_map_stage if call.flat else map_stage
    own = replace(call, processes=False, tolerant=False)
    return stage(own, {*chunk.columns, *call.outputs}, scope)(chunk).or_raise()


def predictable(call: Call) -> Call:
    """A random step has no one right result, so its stand-in is all that there is to compare with."""
    stand_in = call.serve
    if call.seed is None or stand_in is None:
        return call
    if hasattr(stand_in, "output_type"):
        return replace(call, function=stand_in, seed=None)
    return replace(call, function=lambda *values: stand_in(*values), seed=None, declared=frozenset(call.outputs))


def fitted_to_training(plan: ServingPlan) -> ServingPlan:
    """Whatever training has among its own values is no mistake in a request, and no sign of a missing value."""
    return replace(plan, inputs=tuple(_fitted(given, plan) for given in plan.inputs))


def _fitted(given: Input, plan: ServingPlan) -> Input:
    blanks = frozenset(name for name in given.blanks if not _has_blanks(plan.origins[name], name))
    mistypings = set()
    for name, kind in given.columns.items() if given.is_raw else ():
        others = {other for other, _ in tests_for(kind)}
        for row in first_rows(plan.origins[name], {name}, _MOST_TRIED) if others else ():
            values = row.columns[name].rows()[0].ravel()
            others = {other for other in others if not look_like(other, kind, values, np.array([0, values.size]))[0]}
        mistypings |= others
    return replace(given, blanks=blanks, mistypings=frozenset(mistypings))


def _has_blanks(node: Node, name: str) -> bool:
    """A CSV file has none, but a TFRecord keeps its NaN, and JSON its empty text."""
    most = _MOST_IN_MEMORY if isinstance(node, Read) and node.source.in_memory else _MOST_TRIED
    with contextlib.suppress(DataError):
        for chunk in _chunks(node, {name}, most):
            values = chunk.columns[name].take(np.flatnonzero(~holes_in(chunk))).rows()
            if any(not value.strip() if isinstance(value, str | bytes) else value != value for value in values):
                return True
    return False
