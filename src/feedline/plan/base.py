"""What every node of a plan can say about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any

from feedline.core.errors import unknown_column
from feedline.core.schema import Schema

Classes = Mapping[str, tuple[Any, ...]]


VALID = "_valid"


class Node:
    """Compared by identity. Unless it says otherwise, a node has the properties of its child."""

    child: Node
    is_zip = False

    @property
    def label(self) -> str:
        """How a plan shows it. Saved states hold a hash of it, so its wording must not change."""
        raise NotImplementedError

    @cached_property
    def schema(self) -> Schema:
        return self.child.schema

    @cached_property
    def streamed_by(self) -> str | None:
        """Why positions cannot be known, or None if they can."""
        return self.child.streamed_by

    @cached_property
    def endless(self) -> bool:
        return self.child.endless

    def needs(self, wanted: Set[str]) -> Set[str]:
        """The child's columns that it takes to give the wanted ones."""
        return wanted

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.child,)

    def chain(self, through_caches: bool = False) -> Iterator[Node]:
        """This node and all that come before it, back to the sources. To run a plan, a cache is one."""
        yield self
        for node in self.inputs:
            yield from node.chain(through_caches)

    @cached_property
    def place(self) -> Callable[[int, int], str]:
        """Words the origin of one of its rows."""
        return self.inputs[0].place

    @cached_property
    def classes(self) -> Classes:
        """What the numbers in some columns stand for."""
        return {name: labels for node in self.inputs for name, labels in node.classes.items()}

    @property
    def resamples(self) -> bool:
        """Whether this node by itself gives other positions other records in each epoch."""
        return False

    @property
    def indexed(self) -> bool:
        return self.streamed_by is None

    @property
    def batched(self) -> bool:
        return any(node.batched for node in self.inputs)

    @property
    def sharded(self) -> bool:
        return any(node.sharded for node in self.inputs)

    @property
    def shuffled(self) -> bool:
        return any(node.resamples for node in self.chain())

    @property
    def is_seeded_step(self) -> bool:
        return False

    @property
    def takes_epoch(self) -> bool:
        """Whether it is a source that may give other records in each epoch."""
        return False

    @property
    def seeded_steps(self) -> list[Node]:
        return [node for node in self.chain() if node.is_seeded_step]

    @property
    def varies_by_epoch(self) -> Node | None:
        """A node that makes it so."""
        return next((node for node in self.chain() if node.resamples or node.is_seeded_step or node.takes_epoch), None)

    def check_columns(self, names: tuple[str, ...]) -> None:
        for name in names:
            if not isinstance(name, str) or name not in self.schema:
                raise unknown_column(name, self.schema)

    def why_no_positions(self, purpose: str) -> str | None:
        if self.streamed_by:
            return f"{purpose} needs an indexed dataset, but this one is streamed: {self.streamed_by}"
        return (
            f"{purpose} needs an end, but repeat() has none. Do it before repeat, or give that a count."
            if self.endless
            else None
        )
