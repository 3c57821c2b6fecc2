"""What takes a step's place in `eval()`, in an export and in a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.core.columns import as_jagged
from feedline.core.errors import PlanError, RowError, brief
from feedline.core.schema import ColumnType, Schema, fits, write_shape
from feedline.core.values import first_misfit
from feedline.engine.call import Call, misfit_of
from feedline.engine.step import Kernel, Output, Rows, Step, Wrapper, is_random, label_of


@dataclass(frozen=True)
class Copy(Kernel):
    """Gives each input as it is, under the name and with the type beside it."""

    types: tuple[tuple[str, ColumnType], ...]
    remedy: str | None = None
    _takes = "both"

    def output_type(self, *_: Any, **__: Any) -> Schema:
        return Schema(dict(self.types))

    def _apply(self, rows: Rows) -> Output:
        for column, given, (name, spec) in zip(rows.columns, rows.types, self.types, strict=True):
            if given.shape != spec.shape and (row := first_misfit(arrays := as_jagged(column), spec)) is not None:
                fact = f"expected {spec}, as in training, found the shape {write_shape(arrays.shapes[row])}"
                raise RowError(row, fact, field=name, remedy=self.remedy)
        return dict(zip(dict(self.types), rows.columns, strict=True))

    def _graph(self, context: Any, *values: Any) -> dict[str, Any]:
        return dict(zip(dict(self.types), values, strict=True))


class OfTensors(Step):
    """A function in `serve=`. It is a graph form, and runs on NumPy's arrays only to check an export."""

    def __init__(self, function: Callable[..., Any], stated: ColumnType | Schema) -> None:
        self.graph, self._stated, self.__name__ = function, stated, label_of(function)

    def output_type(self, *_: Any, **__: Any) -> ColumnType | Schema:
        return self._stated

    def __call__(self, *values: Any, **_: Any) -> Any:
        return self.graph(*values)


def checked_stand_in(serve: Any) -> Any:
    steps = serve if isinstance(serve, list | tuple) else [serve]
    if step := next(filter(is_random, steps), None):
        raise PlanError(f"{label_of(step)} is random, so it cannot be a stand-in, whose results must not vary.")
    if (
        serve is None
        or all(isinstance(step, Step) for step in steps)
        or (callable(serve) and not isinstance(serve, type))
    ):
        return list(serve) if isinstance(serve, tuple) else serve
    raise PlanError(f"serve takes a step, a list of steps, or a function of tensors, not {brief(serve)}.")


def is_left_out(call: Call) -> bool:
    """Whether it is seeded, and nothing takes its place. Sizes do not count: a Python step's are seldom known."""
    says_nothing = call.stand_in == [] or (call.stand_in is None and not isinstance(call.function, Wrapper))
    is_in_place = all(
        name in call.replaced and _are_alike(call.replaced[name], spec) for name, spec in call.outputs.items()
    )
    return call.seed is not None and says_nothing and is_in_place


def _are_alike(one: ColumnType, other: ColumnType) -> bool:
    return (one.dtype, one.rank, one.sample_rate) == (other.dtype, other.rank, other.sample_rate)


def calls_for_serving(call: Call) -> list[Call]:
    """What the engine runs in its place, outside training. A random step has no one right result, so that is all."""
    if call.seed is None or is_left_out(call):
        return [call] if call.seed is None else []
    if call.stand_in is None and not (is_random(call.function) and isinstance(call.function, Step)):
        remedy = "Give its map a stand-in with serve=: a step, a list of steps, or [] for a copy of its input."
        raise PlanError(f"{call.label('map')} runs in Python and is random, so nothing can take its place. {remedy}")
    return _chain(call, checked_stand_in(call.stand_in) or [])


def calls_for_eval(call: Call) -> list[Call]:
    if call.stand_in is not None and not isinstance(call.stand_in, Step | list | tuple):
        raise PlanError(f"Only TensorFlow can run the stand-in of {call.label('map')}, a function. Give serve= a step.")
    return _chain(call, []) if is_left_out(call) else calls_for_serving(call)


def calls_for_graph(call: Call) -> list[Call]:
    return [call] if call.serve is None else _chain(call, call.serve)


def _chain(call: Call, stand_in: Any) -> list[Call]:
    """The first step gets the call's columns, and each later one the result of the one before."""
    steps = stand_in if isinstance(stand_in, list | tuple) else [stand_in]
    stated = call.outputs if call.target is None else call.outputs[call.target]
    types = {**call.replaced, **dict(zip(call.inputs, call.input_types, strict=True))}
    options = {"on_batches": call.on_batches, "store": call.store, "tolerant": call.tolerant}
    calls, columns = list[Call](), () if call.takes_record else call.inputs
    for step in steps:
        step = step if isinstance(step, Step) else OfTensors(step, stated)
        if isinstance(step, Kernel):
            step = step._settled(iter(()), call.input_types[0], stated if step._learns_its_type else None)
        for own in _columns_for(step, columns):
            target = call.target or (own[0] if own else None)
            calls.append(
                Call.of(
                    step,
                    types if own else dict(zip(call.inputs, call.input_types, strict=True)),
                    own,
                    target=target,
                    **options,
                ).with_steps_type()
            )
            types |= calls[-1].outputs
        columns = (call.target,) if call.target else columns
    return calls + _held_to_training(call, types, bool(steps), options)


def _columns_for(step: Step, columns: Sequence[str]) -> list[Sequence[str]]:
    """A step for one column, in place of one that replaces several, is applied to each."""
    if getattr(step, "_is_for_last_column", False):
        return [columns[-1:]]
    takes_one = len(columns) > 1 and callable(step.output_type) and misfit_of(step.output_type, columns)
    return [[name] for name in columns] if takes_one and isinstance(step, Kernel) else [columns]


def _held_to_training(
    call: Call, types: Mapping[str, ColumnType], has_run: bool, options: dict[str, Any]
) -> list[Call]:
    """Later steps were bound to the call's types, so a copy sees to it that they get those."""
    sources = {
        name: name if has_run or call.target is None or call.takes_record else call.inputs[0] for name in call.outputs
    }
    sources |= {name: name for name in call.replaced if name in call.inputs}
    for name, spec in call.outputs.items():
        found = types.get(sources[name])
        if found is None or (found.dtype, found.rank) != (spec.dtype, spec.rank):
            raise PlanError(
                f"{call.label('map')} gives {name!r} as {spec}, but its stand-in gives {found or 'no such column'}."
            )
    held = {
        name: spec
        for name, spec in call.outputs.items()
        if sources[name] != name or not fits(types[name].shape, spec.shape)
    }
    step = Copy(tuple(held.items()), f"Give {call.label('map')} a stand-in of that shape with serve=.")
    return [Call.of(step, types, [sources[name] for name in held], **options).with_steps_type()] if held else []
