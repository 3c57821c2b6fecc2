"""Takes the instances of a request to the model's inputs, with the engine."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Origins
from feedline.core.columns import as_jagged
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, is_system_fault
from feedline.core.schema import ColumnType, Schema
from feedline.engine.apply import map_stage
from feedline.engine.call import Call
from feedline.engine.run import Run
from feedline.engine.sizing import Stage
from feedline.engine.step import Decoder
from feedline.exporting.decoding import InputDecoder, checked_filled, checked_sound, on_column
from feedline.exporting.each_row import BeforeWindow
from feedline.exporting.manifest import Preprocessing, for_requests
from feedline.exporting.plan import ServingPlan, on_the_wire
from feedline.ops.batch import Batching, make_batches
from feedline.ops.stand_ins import Copy, OfTensors, calls_for_graph

Batch = dict[str, Any]


def preprocessing_of(plan: ServingPlan, *, is_stored: bool) -> Preprocessing:
    """What is stored has the steps of `serve=` in place of their Python functions, as a graph has."""
    inputs = tuple(replace(given, columns=_with_contents(given.columns)) for given in plan.inputs)
    for rule in (rule for rule in plan.rules if rule.spec.dtype == "path"):
        raise PlanError(f"The model takes {rule.name!r}, a file's name, but a request has only the file's content.")
    return Preprocessing(inputs, _served(plan.calls, is_stored), plan.rules)


def _served(calls: Iterable[Call], is_stored: bool) -> tuple[Call, ...]:
    own = itertools.chain.from_iterable(calls_for_graph(call) if is_stored else [call] for call in calls)
    return tuple(
        replace(
            call,
            function=_served_step(call, is_stored),
            input_types=tuple(map(on_the_wire, call.input_types)),
            outputs=_with_contents(call.outputs),
            tolerant=False,
        )
        for call in own
    )


def _served_step(call: Call, is_stored: bool) -> Any:
    step = call.function
    if isinstance(step, OfTensors):
        subject = f"{step.__name__}, the function in serve= for {', '.join(map(repr, call.outputs))}"
        raise PlanError(f"Only TensorFlow can run {subject}. Give serve= a step.")
    if isinstance(step, BeforeWindow):
        return replace(step, on_rows=_served(step.on_rows, is_stored), on_series=_served(step.on_series, is_stored))
    if isinstance(step, Copy):
        return replace(step, types=tuple(_with_contents(dict(step.types)).items()))
    return for_requests(step)


def _with_contents(types: Mapping[str, ColumnType]) -> Schema:
    return Schema({name: on_the_wire(spec) for name, spec in types.items()})


class Preprocessor:
    """Several threads may use it at once. Bad input raises DataError, which names the instance and the input."""

    def __init__(self, preprocessing: Preprocessing, wanted: Collection[str]) -> None:
        run = Run()
        weakref.finalize(self, run.close)
        self._wanted, self._batching = set(wanted), Batching(1, False, preprocessing.rules, "")
        self._decoders = {given.name: InputDecoder(given, run) for given in preprocessing.inputs}
        self._stages = _stages(preprocessing.calls, {rule.name for rule in preprocessing.rules}, run)
        self._uneven = [rule.name for rule in preprocessing.rules if None in rule.spec.shape]
        self._input_of = {column: given.name for given in preprocessing.inputs for column in given.columns}
        for call in preprocessing.calls:
            self._input_of = dict.fromkeys(call.outputs, self._input_of[call.inputs[0]]) | self._input_of

    def records(self, instances: Sequence[Mapping[str, Array]]) -> Chunk:
        origins = instance_origins(len(instances))
        decoded = (decode([each[name] for each in instances], origins) for name, decode in self._decoders.items())
        chunk = Chunk({name: column for part in decoded for name, column in part.columns.items()}, origins)
        for stage in self._stages:
            chunk = self._or_raise(stage(chunk))
        return chunk

    def batch(self, records: Chunk) -> Batch:
        """As training would make it."""
        batches = self._or_raise(make_batches(records, np.array([0, len(records)]), self._batching, self._wanted))
        return {name: column.rows()[0] for name, column in batches.columns.items() if name in self._wanted}

    def alike(self, records: Chunk) -> list[Chunk]:
        """In groups of equal shapes, since padding changes what most models predict."""
        if len(records) == 1 or not self._uneven:
            return [records]
        shapes = np.hstack([as_jagged(records.columns[name]).shapes for name in self._uneven])
        groups = defaultdict(list)
        for row, shape in enumerate(shapes.tolist()):
            groups[tuple(shape)].append(row)
        return [records] if len(groups) == 1 else [records.take(np.array(rows)) for rows in groups.values()]

    def _or_raise(self, chunk: Chunk) -> Chunk:
        if not isinstance(error := chunk.error, DataError):
            return chunk.or_raise()
        if error.__cause__ and is_system_fault(error):  # The client is not to blame.
            raise error.__cause__
        field = self._input_of.get(error.field or "", error.field)
        named = DataError(error.fact, place=error.place, field=field, remedy=error.remedy)
        raise named if error._skippable else named._for_all() from error.__cause__


def instance_origins(count: int) -> Origins:
    numbers = np.arange(count)
    return Origins.of(lambda number, _: f"instance {number}", numbers, numbers, np.zeros(count, np.uint64))


def _stages(calls: Iterable[Call], wanted: Set[str], run: Run) -> list[Stage]:
    """The calls are fused where they can be, and each drops the columns that no later one needs."""
    steps = [step for call in calls for step in _guarded(call)]
    afterwards = list(itertools.accumulate(reversed(steps), _needs, initial=wanted))[-2::-1]
    fused: list[tuple[Call | _Guard, Set[str]]] = []
    for step, needed in zip(steps, afterwards, strict=True):
        while fused and isinstance(step, Call) and isinstance(earlier := fused[-1][0], Call):
            if not (both := earlier.fused_with(step, needed)):
                break
            step, _ = both, fused.pop()
        fused.append((step, needed))
    return [map_stage(step, needed, run) if isinstance(step, Call) else on_column(*step) for step, needed in fused]


_Guard = tuple[str, Any]  # A column, and a function that checks it.
_checked_frames = functools.partial(checked_filled, fact="the audio is shorter than one window")


def _guarded(call: Call) -> Iterator[Call | _Guard]:
    """Audio that has a sample rate in its type was checked when it arrived."""
    takes_sound = getattr(call.function, "_takes_sound", False)
    if takes_sound and call.input_types[0].sample_rate is None:
        yield call.inputs[0], checked_sound
    yield call
    for name, spec in call.outputs.items():
        if takes_sound or (isinstance(call.function, Decoder) and spec.sample_rate):
            yield name, _checked_frames if takes_sound else checked_sound


def _needs(wanted: Set[str], step: Call | _Guard) -> Set[str]:
    return {*wanted - step.outputs.keys(), *step.inputs} if isinstance(step, Call) else {*wanted, step[0]}
