"""The node that takes bad records out."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.core.errors import PlanError, Report, whole_number
from feedline.plan.base import Node
from feedline.plan.nodes import Cached, Filter, FlatMap, Map, Read
from feedline.plan.walks import rewritten


@dataclass(frozen=True, eq=False)
class SkipErrors(Node):
    """`child` comes from `tolerant`. `limit` is a count if it is an int, and a share if it is a float."""

    child: Node
    limit: int | float | None
    report: Report | None

    def __post_init__(self) -> None:
        if self.child.batched:
            raise PlanError("After batch, a bad record would take its whole batch with it. Put skip_errors before.")
        if self.child.endless and isinstance(self.limit, int) and self.limit:
            raise PlanError("One bad record would pass any count in the end. Skip before repeat(), or limit a share.")

    @property
    def label(self) -> str:
        return f"skip_errors({'' if self.limit is None else f'limit={self.limit}'})"

    @cached_property
    def streamed_by(self) -> str | None:
        remedy = "Shuffle, split or shard before it, or add cache() after it."
        return self.child.streamed_by or f"skip_errors leaves out records that it cannot foresee. {remedy}"

    def needs(self, wanted: Set[str]) -> Set[str]:
        """All of them: otherwise the labels alone would keep a record that the features lose."""
        return self.child.schema.keys()


def checked_limit(limit: object) -> int | float | None:
    if isinstance(limit, float | np.floating):
        if not 0 <= limit <= 1:
            raise PlanError(f"limit is a whole number of records, or a share from 0 to 1, not {limit}.")
        return float(limit)
    return None if limit is None else whole_number(limit, "limit")


def tolerant(node: Node) -> Node:
    """The same plan, in which a bad record becomes a hole rather than the end."""

    def change(below: Node) -> Node:
        if isinstance(below, Map | FlatMap | Filter):
            return replace(below, call=replace(below.call, tolerant=True))
        if isinstance(below, Read) and not isinstance(below, Cached) and not below.tolerant:
            return replace(below, source=below.source.salvaging(), tolerant=True)
        if isinstance(rule := getattr(below, "rule", None), Filter):
            return replace(below, rule=change(rule))  # type: ignore[type-var]
        return below

    return rewritten(node, change)
