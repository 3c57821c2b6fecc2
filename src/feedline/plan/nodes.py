"""The nodes for sources, steps, order and batches. Each refuses, when it is made, what could not keep its promises."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from functools import cached_property

from feedline.core.dtypes import Array
from feedline.core.errors import PlanError
from feedline.core.schema import Schema
from feedline.plan.base import VALID, Classes, Node
from feedline.plan.batching import Batching
from feedline.plan.call import Call
from feedline.sources.base import Source
from feedline.steps.lookup import Lookup
from feedline.steps.one_hot import OneHot
from feedline.storage.store import Store, current_store


@dataclass(frozen=True, eq=False)
class Read(Node):
    source: Source
    tolerant: bool = field(default=False, kw_only=True)
    store: Store = field(default_factory=current_store, kw_only=True)

    @property
    def label(self) -> str:
        return self.source.label

    @cached_property
    def schema(self) -> Schema:
        return self.source.schema

    @cached_property
    def streamed_by(self) -> str | None:
        return self.source.streamed_by

    @property
    def takes_epoch(self) -> bool:
        return self.source.takes_epoch

    @cached_property
    def endless(self) -> bool:
        return False

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def place(self) -> Callable[[int, int], str]:
        return self.source.place

    @cached_property
    def classes(self) -> Classes:
        return self.source.classes


@dataclass(frozen=True, eq=False)
class Cached(Read):
    """Reads from a cache of `upstream`."""

    upstream: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.upstream,)

    def chain(self, through_caches: bool = False) -> Iterator[Node]:
        return super().chain(True) if through_caches else iter([self])

    @cached_property
    def classes(self) -> Classes:
        return self.upstream.classes


@dataclass(frozen=True, eq=False)
class _Writing(Node):
    """Writes the results of a call into columns.

    Attributes:
        keeps_numbering: Whether a column that it replaces still numbers its classes as before. It runs the call.
    """

    child: Node
    call: Call
    keeps_numbering: Callable[[str], bool] = lambda _: False

    @cached_property
    def classes(self) -> Classes:
        known, target = dict(self.child.classes), self.call.target or ""
        if isinstance(self.call.function, Lookup):
            return known | {target: tuple(self.call.function.classes)}
        if isinstance(self.call.function, OneHot) and self.call.inputs[0] in known:
            return known | {target: known[self.call.inputs[0]]}
        return {
            name: labels
            for name, labels in known.items()
            if name not in self.call.outputs or self.keeps_numbering(name)
        }

    @property
    def is_seeded_step(self) -> bool:
        return self.call.seed is not None

    @cached_property
    def schema(self) -> Schema:
        return Schema({**self.child.schema, **self.call.outputs})


@dataclass(frozen=True, eq=False)
class Map(_Writing):
    def __post_init__(self) -> None:
        if self.child.sharded and VALID in self.call.outputs and VALID not in self.call.inputs:
            raise PlanError(f"{self.label} would replace {VALID!r}, by which shard marks its fillers. Use filter.")

    @property
    def label(self) -> str:
        return self.call.label("map")

    def is_needed(self, wanted: Set[str]) -> bool:
        return not wanted.isdisjoint(self.call.outputs)

    def needs(self, wanted: Set[str]) -> Set[str]:
        return {*wanted - self.call.outputs.keys(), *self.call.inputs} if self.is_needed(wanted) else wanted


@dataclass(frozen=True, eq=False)
class FlatMap(_Writing):
    def __post_init__(self) -> None:
        if self.child.sharded:
            raise PlanError(f"{self.label} would leave the ranks with unequal numbers of records. Put it before shard.")

    @property
    def label(self) -> str:
        return self.call.label("flat_map")

    @cached_property
    def streamed_by(self) -> str | None:
        return self.child.streamed_by or f"{self.label} gives any number of records. cache() makes it indexed."

    def needs(self, wanted: Set[str]) -> Set[str]:
        return {*wanted - self.call.outputs.keys(), *self.call.inputs}


@dataclass(frozen=True, eq=False)
class Filter(Node):
    child: Node
    call: Call

    @property
    def label(self) -> str:
        return self.call.label("filter")

    @cached_property
    def streamed_by(self) -> str | None:
        return why_not_foreseen(self.child, self.call.inputs, self.label)

    def needs(self, wanted: Set[str]) -> Set[str]:
        return {*wanted, *self.call.inputs}


def why_not_foreseen(child: Node, columns: tuple[str, ...], label: str) -> str | None:
    """Why these columns cannot be read once and cheaply for all records, if they cannot."""
    if child.streamed_by:
        return child.streamed_by
    for node in child.chain():
        is_sample = (isinstance(node, Slice) and node.shuffled) or (node.resamples and not isinstance(node, Shuffle))
        if node.endless or node.sharded or isinstance(node, Batch) or is_sample:
            return f"{label} comes after {node.label}. It stays indexed if it comes before."
        if node.is_zip and any(isinstance(below, Repeat) for below in node.chain()):
            return f"{label} comes after a zip of repeats. It stays indexed if repeat comes last."
        is_decoded = isinstance(node, Map) and node.is_needed(set(columns))
        if is_decoded or (isinstance(node, Read) and not node.source.in_memory):
            remedy = "It stays indexed if it names only columns of a manifest, or comes after cache()."
            return f"{label} needs decoded values. {remedy}"
    return None


@dataclass(frozen=True, eq=False)
class Select(Node):
    child: Node
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        self.child.check_columns(self.names)
        if not self.names or len(set(self.names)) < len(self.names):
            raise PlanError("select takes one or more column names, each once.")

    @property
    def label(self) -> str:
        return f"select({', '.join(map(repr, self.names))})"

    @cached_property
    def schema(self) -> Schema:
        kept = [VALID] if self.child.sharded and VALID in self.child.schema else []  # Or fillers would pass for data.
        return Schema({name: self.child.schema[name] for name in (*self.names, *kept)})


@dataclass(frozen=True, eq=False)
class Shuffle(Node):
    child: Node
    seed: int
    window: int | None

    def __post_init__(self) -> None:
        if self.window is None and (reason := self.child.why_no_positions("A global shuffle")):
            raise PlanError(f"{reason} To mix nearby records instead, use shuffle(seed={self.seed}, window=10_000).")

    @property
    def label(self) -> str:
        return f"shuffle(seed={self.seed}{f', window={self.window}' if self.window else ''})"

    @property
    def resamples(self) -> bool:
        return True

    @cached_property
    def streamed_by(self) -> str | None:
        return self.child.streamed_by or ("a shuffle with window= reads in order." if self.window else None)


@dataclass(frozen=True, eq=False)
class Repeat(Node):
    """When resumed by another world, it begins with repetition `first`, of which `head` is what remains."""

    child: Node
    count: int | None
    first: int = 0
    head: Node | None = None

    def __post_init__(self) -> None:
        if self.child.endless:
            raise PlanError("This dataset already repeats without end.")

    @property
    def label(self) -> str:
        return f"repeat({'' if self.count is None else self.count})"

    @cached_property
    def endless(self) -> bool:
        return self.count is None

    @property
    def stride(self) -> int:
        """Repetition r of epoch e is the child's epoch e * stride + r, so that no two are alike."""
        # Epochs wrap at 2**64. An odd stride loses none of them, however deeply repeats are nested.
        return 0x9E3779B97F4A7C15 if self.count is None else self.count


@dataclass(frozen=True, eq=False)
class Slice(Node):
    """`take` and `skip`."""

    child: Node
    skip: int
    take: int | None

    def __post_init__(self) -> None:
        # take(n) and skip(n) of one shuffle look like a split, but trade records in each epoch.
        if self.skip and (cause := _resampled_once(self.child)):
            raise PlanError(
                f"skip after {cause.label} would leave out other records in each epoch, so test records would leak "
                "into training. Use split({'train': 0.8, 'test': 0.2}, seed=0) before it, or skip before it."
            )

    @property
    def label(self) -> str:
        return f"skip({self.skip})" if self.take is None else f"take({self.take})"

    @cached_property
    def endless(self) -> bool:
        return self.child.endless and self.take is None


@dataclass(frozen=True, eq=False)
class Stride(Node):
    """Every `every`th row from `start` on. It resumes a pass, or shares one out among a loader's workers."""

    child: Node
    start: int
    every: int

    @property
    def label(self) -> str:
        return f"[{self.start}::{self.every}]"


def _resampled_once(node: Node) -> Node | None:
    """Skipping into several epochs is no split, but a way to resume."""
    if isinstance(node, Read) or (isinstance(node, Repeat) and node.count != 1):
        return None
    return node if node.resamples else next(filter(None, map(_resampled_once, node.inputs)), None)


@dataclass(frozen=True, eq=False)
class Part(Node):
    """One part of a split: the child's rows at these positions."""

    child: Node
    name: str
    rows: Array

    @property
    def label(self) -> str:
        return f"split(...)[{self.name!r}]"


@dataclass(frozen=True, eq=False)
class Batch(Node):
    child: Node
    batching: Batching

    def __post_init__(self) -> None:
        if self.child.batched:
            raise PlanError("This dataset is already batched.")

    @property
    def label(self) -> str:
        return self.batching.label

    @property
    def batched(self) -> bool:
        return True

    @cached_property
    def schema(self) -> Schema:
        return self.batching.schema

    def needs(self, wanted: Set[str]) -> Set[str]:
        return {rule.name for rule in self.batching.rules if not wanted.isdisjoint(rule.outputs)}
