"""Batches of records whose lengths are alike."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.core.dtypes import STRINGS
from feedline.core.errors import PlanError, brief
from feedline.core.schema import Schema
from feedline.plan.base import Node
from feedline.plan.batching import Batching
from feedline.plan.nodes import Batch, why_not_foreseen

_GROWTH = 1.15  # From one edge to the next, so padding is at most 13% of a batch.
_SHORTEST_REAL = 2**-10  # Lengths that are not whole numbers, such as seconds, are told apart down to this.


@dataclass(frozen=True, eq=False)
class Bucket(Batch):
    """A record goes into the first bucket whose edge its length does not pass. A full bucket is a batch."""

    by: str
    edges: tuple[float, ...]
    capacities: tuple[int, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.child.sharded:
            raise PlanError("Each rank would fill another number of buckets. Put shard after bucket.")
        kind = self.child.schema[self.by]
        if not kind.shape and (kind.dtype in STRINGS or kind.dtype.startswith("complex")):
            raise PlanError(f"bucket takes an array, or a number that is its length, but {self.by!r} is {kind}.")

    @cached_property
    def streamed_by(self) -> str | None:
        return why_not_foreseen(self.child, (self.by,), self.label)

    @cached_property
    def schema(self) -> Schema:
        return replace(self.batching, drop_last=self.batching.drop_last and len(set(self.capacities)) == 1).schema

    def needs(self, wanted: Set[str]) -> Set[str]:
        return {*super().needs(wanted), self.by}


def plan_bucket(
    child: Node, batching: Batching, by: str, size: int | None, boundaries: Sequence[float] | None, budget: float | None
) -> Bucket:
    multiple = next((rule.pad_multiple[0] for rule in batching.rules if rule.name == by and rule.pad_multiple), 1)
    kind = child.schema[by]
    unit = _SHORTEST_REAL if kind.dtype.startswith("float") and not kind.shape else multiple
    if budget is not None and not (isinstance(budget, numbers.Real) and unit <= budget <= 2**48):
        raise PlanError(f"budget must be a number from {unit} to 2**48, not {brief(budget)}.")
    edges, capacities = _edges(boundaries, size, budget, unit)
    options = {"size": size, "boundaries": None if boundaries is None else _checked(boundaries), "budget": budget}
    shown = "".join(f", {name}={brief(value)}" for name, value in options.items() if value is not None)
    label = batching.label.replace(f"batch({batching.size}", f"bucket({by!r}{shown}", 1)
    return Bucket(child, replace(batching, size=max(capacities), label=label), by, edges, capacities)


def _edges(
    boundaries: Sequence[float] | None, size: int | None, budget: float | None, multiple: float
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """The edges, and how many records each bucket takes. `multiple` is what a padded length is rounded up to."""
    if size is None and budget is None:
        raise PlanError("bucket needs size, the records in a batch; or budget, the most padded elements in one.")
    edges = _checked(boundaries)
    if boundaries is None or budget is not None:
        while not edges or edges[-1] < (budget or 2**53):
            last = edges[-1] if edges else 0
            edges.append(max(last * _GROWTH // multiple, last // multiple + 1) * multiple)
    if budget is None:
        return (*edges, np.inf), (size or 1,) * (len(edges) + 1)
    longest = budget // multiple * multiple
    edges = [*(edge for edge in edges if edge < longest), longest]
    capacities = (int(budget // max(-(-edge // multiple) * multiple, multiple)) for edge in edges)
    return tuple(edges), tuple(min(capacity, size or capacity) for capacity in capacities)


def _checked(boundaries: Sequence[float] | None) -> list[float]:
    try:
        edges = [float(edge) for edge in (() if boundaries is None else boundaries)]
        if all(0 <= low < high for low, high in itertools.pairwise([*edges, np.inf])) and not isinstance(
            boundaries, str
        ):
            return edges
    except (TypeError, ValueError):
        pass
    raise PlanError(f"boundaries must be rising lengths, like [100, 200, 400], not {brief(boundaries)}.")
