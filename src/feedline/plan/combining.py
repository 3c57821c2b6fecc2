"""The nodes that join several plans."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from feedline.core.errors import PlanError, brief
from feedline.core.schema import Schema, widest
from feedline.plan.base import Classes, Node


@dataclass(frozen=True, eq=False)
class Combined(Node):
    parts: tuple[Node, ...]

    def __post_init__(self) -> None:
        if len({part.batched for part in self.parts}) > 1:
            raise PlanError(f"{self.label} cannot join records with batches. Batch afterwards.")
        self.schema  # noqa: B018 (It refuses columns that do not go together.)

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    @cached_property
    def streamed_by(self) -> str | None:
        return next((part.streamed_by for part in self.parts if part.streamed_by), None)

    @cached_property
    def endless(self) -> bool:
        return any(part.endless for part in self.parts)


class Zip(Combined):
    """Joins the columns of records at the same position."""

    is_zip = True

    @cached_property
    def schema(self) -> Schema:
        types: dict[str, Any] = {}
        for part in self.parts:
            if shared := [name for name in part.schema if name in types]:
                remedy = "Leave it out of one with select, or copy it to another name with map(..., into=) first."
                raise PlanError(f"More than one side of zip has the column {shared[0]!r}. {remedy}")
            types |= part.schema
        return Schema(types)

    def share_of(self, part: Node, wanted: Set[str]) -> Set[str]:
        return wanted & part.schema.keys()


class Stacked(Combined):
    """Each record comes from one of the parts, which have the same columns."""

    @cached_property
    def schema(self) -> Schema:
        types = dict(self.parts[0].schema)
        for number, part in enumerate(self.parts):
            if part.schema.keys() != types.keys():
                fact = f"dataset {number} has {list(part.schema)}, but the first has {list(types)}"
                raise PlanError(f"{self.label} needs the same columns in each; {fact}. Use select.")
            for name, kind in part.schema.items():
                if (wider := widest(types[name], kind)) is None:
                    fact = f"{name!r} is {kind} in dataset {number}, but {types[name]} before"
                    raise PlanError(f"{self.label} needs the same types in each; {fact}. Declare one with schema=.")
                types[name] = wider
            self._check_classes(number, part.classes, types)
        return Schema(types)

    def _check_classes(self, number: int, classes: Classes, columns: dict[str, Any]) -> None:
        for name, labels in classes.items():
            if name in columns and labels != self.classes[name]:
                fact = f"{brief(list(labels))} in dataset {number}, but {brief(list(self.classes[name]))} in another"
                raise PlanError(
                    f"The numbers in {name!r} stand for {fact}. Give all the same classes=, or the same Lookup."
                )

    @cached_property
    def place(self) -> Callable[[int, int], str]:
        """The number of the part rides in the offset; see `Origins.within`."""
        places = [part.place for part in self.parts]
        return lambda record_id, offset: places[offset % len(places)](record_id, offset // len(places))


class Concat(Stacked):
    def __post_init__(self) -> None:
        if any(part.endless for part in self.parts[:-1]):
            raise PlanError(
                "concat would never get past a dataset that repeats without end. Use mix, or repeat afterwards."
            )
        super().__post_init__()


@dataclass(frozen=True, eq=False)
class Mix(Stacked):
    """Takes turns among the parts, so that `quotas[i]` of each `sum(quotas)` records come from part `i`."""

    quotas: tuple[int, ...]
    weighted: bool

    @property
    def resamples(self) -> bool:
        return self.weighted
