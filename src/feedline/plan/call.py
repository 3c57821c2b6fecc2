"""A step or function, bound to its columns and types."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from feedline.core.errors import PlanError, brief
from feedline.core.locks import Turns
from feedline.core.rounding import RoundingWatch
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.steps.base import Kernel, Step
from feedline.storage.store import Store


@dataclass(frozen=True)
class Call:
    """
    Attributes:
        inputs: The columns that it reads.
        input_types: Their types, in the same order.
        takes_record: Whether it gets them as one dict.
        target: The column for its one result; None if it returns a dict.
        outputs: What it writes.
        declared: Those outputs whose types were stated rather than inferred.
        watches: For those of the others that are floats.
        stream: Tells apart the seeded steps of a plan.
        turn: Limits the threads in the function, across all iterators.
        on_batches: Whether its rows are batches.
        flat: Whether it returns any number of results for each record.
        serve: What stands in for the function in a graph.
        tolerant: Whether a record that fails becomes a hole.
        store: For the URIs among its paths.
    """

    function: Callable[..., Any]
    inputs: tuple[str, ...]
    input_types: tuple[ColumnType, ...]
    takes_record: bool
    target: str | None = None
    outputs: Schema = field(default_factory=Schema)
    declared: frozenset[str] = frozenset()
    watches: Mapping[str, RoundingWatch] = field(default_factory=dict, compare=False)
    seed: int | None = None
    stream: int = 0
    batched: bool = False
    turn: Turns | None = None
    on_batches: bool = False
    flat: bool = False
    serve: Callable[..., Any] | None = None
    processes: bool = False
    tolerant: bool = False
    store: Store = field(default_factory=Store)

    @property
    def name(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        if isinstance(function, Kernel):
            return function._label()
        return str(getattr(function, "__name__", type(function).__name__))

    def label(self, method: str) -> str:
        parts = [self.name, *(() if self.takes_record else map(repr, self.inputs))]
        if method != "filter" and self.target is not None and (self.takes_record or self.target != self.inputs[0]):
            parts.append(f"into={self.target!r}")
        if self.seed is not None:
            parts.append(f"seed={self.seed}")
        return f"{method}({', '.join(parts)})"

    def check_signature(self) -> None:
        if isinstance(self.function, type) and issubclass(self.function, Step):
            raise PlanError(f"{self.name} is a class. Make the step first, as in {self.name}(...).")
        if not callable(self.function):
            raise PlanError(f"Expected a step or a function, found {brief(self.function)}. Columns come after it.")
        arguments = ["the record"] if self.takes_record else list(map(repr, self.inputs))
        arguments += [] if self.seed is None else ["a random generator"]
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):  # Many functions written in C have none.
            return
        try:
            signature.bind(*arguments)
        except TypeError as error:
            hint = " Pass seed= to give it a random generator." if "'rng'" in str(error) else ""
            hint = hint or " Name the columns that it takes, as in map(function, 'a', 'b')." * self.takes_record
            raise PlanError(f"{self.name} cannot be called with {' and '.join(arguments)}: {error}.{hint}") from None

    def with_stated(self, stated: ColumnType | Schema) -> Call:
        """With the outputs that a Step or `schema=` states."""
        if isinstance(stated, Schema):
            return replace(self, target=None, outputs=stated, declared=frozenset(stated))
        if self.target is None:
            raise PlanError(f"{self.name} has one result and no column to replace. Name one with into=.")
        return replace(self, outputs=Schema({self.target: stated}), declared=frozenset([self.target]))

    def with_rates(self) -> Call:
        """Python code is taken to keep the sample rate of the audio that it is given."""
        return replace(self, outputs=Schema({name: self._rated(name, kind) for name, kind in self.outputs.items()}))

    def _rated(self, name: str, kind: ColumnType) -> ColumnType:
        given = dict(zip(self.inputs, self.input_types, strict=True))
        sources = [given[name]] if name in given else given.values()
        mono_rank = 2 if self.on_batches else 1
        rates = {s.sample_rate for s in sources if s.sample_rate and kind.rank in (mono_rank, s.rank)}
        if kind.sample_rate or not rates or not kind.dtype.startswith("float"):
            return kind
        return replace(kind, sample_rate=rates.pop() if len(rates) == 1 else "?")


def stated_type(stated: ColumnType | SchemaLike) -> ColumnType | Schema:
    """Reads either a bare type, like 'float32[3]', or a schema."""
    if isinstance(stated, ColumnType):
        return stated
    if isinstance(stated, str) and not re.match(r"[^=]*:", stated):
        return ColumnType.parse(stated)
    return Schema(stated)
