"""What zip, concat and mix share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from feedline.core.chunk import Chunk
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, brief, warn
from feedline.core.schema import Schema, widest
from feedline.engine.call import Call
from feedline.engine.op import ENDLESS, Classes, Description, Op, Reader, StoredClasses
from feedline.engine.run import Run
from feedline.engine.streams import interleave


@dataclass(frozen=True, eq=False)
class Combined(Op):
    parts: tuple[Op, ...]
    keeps_values = True
    alignment = "keeps"

    def __post_init__(self) -> None:
        if len({part.batched for part in self.parts}) > 1:
            raise PlanError(f"{self.label} cannot join records with batches. Batch afterwards.")
        self.schema  # noqa: B018 (It refuses columns that do not go together.)

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.parts

    def _input_fields(self, inputs: Sequence[Op]) -> dict[str, Any]:
        return {"parts": tuple(inputs)}

    def describe(self) -> Description:
        return Description(self.label)

    @property
    def is_counted(self) -> bool:
        return all(part.is_counted for part in self.parts)

    def warn_of_equal_draws(self) -> Op:
        """Steps are told apart by their seed and by how many seeded ones come before, so branches may collide."""
        first: dict[tuple[int | None, int], tuple[Op, int, Op]] = {}
        for number, part in enumerate(self.parts):
            for step in part.seeded_steps:
                call = cast(Call, step.call)
                side, side_number, other = first.setdefault((call.seed, call.stream), (part, number, step))
                if side_number != number and self._draw_alike((side, part), step is other):
                    warn(
                        f"{other.label} and {step.label} get the same random numbers in two branches of {self.label}. "
                        "Give each its own seed. For draws that should match, use one step on both columns."
                    )
                    return self
        return self

    def _draw_alike(self, parts: Sequence[Op], is_one_step: bool) -> bool:
        """Parts that do not meet the same records may well use one seed."""
        one, other = ([id(op.source) for op in part.walk() if op.source] for part in parts)
        return one == other and order_of(parts[0]) == order_of(parts[1])


def order_of(plan: Op) -> list[Any]:
    """Equal for two plans only if they rearrange their sources' positions alike."""
    return [order for op in plan.walk_rows() if (order := op.order()) is not None]


class Stacked(Combined):
    """Each record comes from one of the parts, which have the same columns."""

    @cached_property
    def schema(self) -> Schema:
        types = dict(self.parts[0].schema)
        for number, part in enumerate(self.parts):
            if part.schema.keys() != types.keys():
                fact = f"dataset {number} has {list(part.schema)}, but the first has {list(types)}"
                raise PlanError(f"{self.label} needs the same columns in each; {fact}. Use select.")
            for name, spec in part.schema.items():
                if (wider := widest(types[name], spec)) is None:
                    fact = f"{name!r} is {spec} in dataset {number}, but {types[name]} before"
                    raise PlanError(f"{self.label} needs the same types in each; {fact}. Declare one with schema=.")
                types[name] = wider
        return Schema(types)

    @cached_property
    def classes(self) -> Classes:
        known = {}
        for name, last in super().classes.items():
            found = [part.classes.get(name) for part in self.parts]
            if given := [labels for labels in found if labels and not isinstance(labels, StoredClasses)]:
                known[name] = given[-1]
            elif all(labels == last for labels in found):
                known[name] = last
        return known

    def checked(self) -> Op:
        for name in self.schema:
            found = [(number, part.classes[name]) for number, part in enumerate(self.parts) if name in part.classes]
            if fact := _disagreement(name, [each for each in found if not isinstance(each[1], StoredClasses)]):
                raise PlanError(f"{fact} Give all the same classes=, or the same Lookup.")
            if fact := _disagreement(name, found):
                warn(f"{fact} {self.label} keeps the numbers as they are. Renumber them first, with map.")
        return self.warn_of_equal_draws()

    @cached_property
    def place(self) -> Callable[[int, int], str]:
        """The number of the part rides in the offset; see `Origins.within`."""
        places = [part.place for part in self.parts]
        return lambda record_id, offset: places[offset % len(places)](record_id, offset // len(places))

    def length(self) -> int:
        return min(sum(part.length() for part in self.parts), ENDLESS)

    def as_part(self, number: int, chunk: Chunk) -> Chunk:
        return replace(chunk.only(self.wanted), origins=chunk.origins.within(self.place, number, len(self.parts)))

    @abstractmethod
    def requests(self, positions: Array, epochs: Array, sizes: list[int]) -> Iterator[tuple[int, Array, Array, Array]]:
        """For each part: its number, which of the positions are its own, and the rows and epochs to ask it for."""

    def reader(self, run: Run) -> Reader:
        parts, sizes = [part.reader(run) for part in self.parts], [part.length() for part in self.parts]

        def read(positions: Array, epochs: Array) -> Chunk:
            asked = [request for request in self.requests(positions, epochs, sizes) if len(request[1])]
            return interleave([(where, self.as_part(n, parts[n](*rows))) for n, where, *rows in asked])

        return read


def _disagreement(name: str, found: Sequence[tuple[int, tuple[Any, ...]]]) -> str | None:
    for number, labels in found:
        if labels != (last := found[-1][1]):
            fact = f"{brief(list(labels))} in dataset {number}, but {brief(list(last))} in another"
            return f"The numbers in {name!r} stand for {fact}."
    return None
