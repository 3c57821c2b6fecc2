"""The nodes that deal a plan out to ranks, and keep their steps equal."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import PlanError
from feedline.core.schema import ColumnType, Schema
from feedline.plan.base import VALID, Node
from feedline.plan.nodes import Cached, Filter, Slice
from feedline.plan.ranks import Place, joined_place, launched_place
from feedline.plan.skipping import SkipErrors
from feedline.plan.walks import rewritten, straight_from_batch

# Of an endless dataset, for a stand-in. Records that pass a filter may be rare; sound ones are not.
_MOST_FILTERED, _MOST_SKIPPED = 100_000, 1000


@dataclass(frozen=True, eq=False)
class Shard(Node):
    """Every `world`th row, from `start + rank` on. `start` counts the rows that another world has already had.

    Attributes:
        is_automatic: Whether the rank and the world came from the launcher.
    """

    child: Node
    rank: int
    world: int
    pads: bool
    start: int = 0
    is_automatic: bool = False

    def __post_init__(self) -> None:
        if self.child.sharded:
            raise PlanError("This dataset is already sharded.")
        if VALID in self.child.schema:
            raise PlanError(
                f"shard adds {VALID!r}, but that column exists. Filter on it, and leave it out with select."
            )
        if self.child.batched and not any(kind.shape for kind in self.child.schema.values()):
            raise PlanError("No column of these batches has a row for each record. Put shard before batch.")

    @property
    def label(self) -> str:
        return f"shard({self.rank}, {self.world}{'' if self.pads else ', remainder=' + repr('drop')})"

    @property
    def sharded(self) -> bool:
        return True

    @cached_property
    def measure(self) -> str | None:
        """The column that tells how many records a batch has."""
        arrays = [name for name, kind in self.child.schema.items() if kind.shape]
        return [*straight_from_batch(self.child), *arrays][0] if self.child.batched else None

    @cached_property
    def schema(self) -> Schema:
        shape = self.child.schema[self.measure].shape[:1] if self.measure else ()
        return Schema({**self.child.schema, VALID: ColumnType("bool", shape)}) if self.pads else self.child.schema

    def needs(self, wanted: Set[str]) -> Set[str]:
        return {*wanted - {VALID}, *([self.measure] if self.measure and VALID in wanted else [])}

    def own_rows(self, firsts: Array, size: int) -> tuple[Array, Array]:
        """This rank's row in each round, and whether it is real. Past `size`, the round's first row fills up."""
        is_real = firsts + self.rank < size
        return np.where(is_real, firsts + self.rank, firsts), is_real


def world_of(node: Node) -> int:
    """How many ranks share the plan."""
    return max((below.world for below in node.chain(through_caches=True) if isinstance(below, Shard)), default=1)


def misplaced(node: Node) -> Place | None:
    """This process's rank and world, if `shard()` was called before those were known, and took others."""
    for below in node.chain(through_caches=True):
        if isinstance(below, Shard) and below.is_automatic:
            place = joined_place() or (launched_place() if below.world == 1 else None)
            if place not in (None, (below.rank, below.world)):
                return place
    return None


def on_rank(node: Node, rank: int, world: int) -> Node:
    """The same plan as another rank has it. A shard that was told to be the only one stays so."""

    def change(below: Node) -> Node:
        if isinstance(below, Cached) and below.sharded:
            raise PlanError(
                f"This cache holds one rank's shard, but rank {rank} of {world} is needed. Cache before shard."
            )
        is_moved = isinstance(below, Shard) and (below.is_automatic or below.world > 1)
        return replace(below, rank=rank, world=world, is_automatic=False) if is_moved else below  # type: ignore[type-var]

    return rewritten(node, change)


@dataclass(frozen=True, eq=False)
class Masked(Node):
    """A filter or skip_errors after shard: what `rule` would drop is replaced by a stand-in, and marked."""

    child: Node
    rule: Filter | SkipErrors

    def __post_init__(self) -> None:
        if self.child.batched:
            raise PlanError(f"{self.label} would leave the ranks with unequal numbers of batches. Put it before shard.")

    @property
    def label(self) -> str:
        return self.rule.label

    @cached_property
    def schema(self) -> Schema:
        return Schema({**self.child.schema, VALID: ColumnType("bool")})

    def needs(self, wanted: Set[str]) -> Set[str]:
        return self.rule.needs({*wanted, VALID} & self.child.schema.keys())

    def stand_ins(self) -> Node:
        """The records of all ranks that pass. Later steps and the model get a real one, since zeros might fail."""

        def whole(node: Node) -> Node:
            if isinstance(node, Shard):
                return replace(node, rank=0, world=1, pads=True, start=0)
            if isinstance(node, Slice) and node.sharded:
                return node.child
            if not isinstance(node, Masked):
                return node
            most = _MOST_FILTERED if isinstance(node.rule, Filter) else _MOST_SKIPPED
            child = Slice(node.child, 0, most) if node.child.endless else node.child
            return SkipErrors(replace(node.rule, child=child) if isinstance(node.rule, Filter) else child, None, None)

        return rewritten(self, whole)
