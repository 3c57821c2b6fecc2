"""Names a model's outputs, and gives each the steps that `outputs=` has for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.core.errors import PlanError, brief, plural, suggestion
from feedline.core.schema import ColumnType
from feedline.engine.call import Call
from feedline.engine.step import Step
from feedline.exporting.each_row import on_each_row
from feedline.exporting.graph import Columns
from feedline.exporting.plan import check_name
from feedline.frameworks.tensorflow.graph import check_steps, type_of
from feedline.steps.graph import Context, Tensor

_SOLE_OUTPUT = "scores"


class Outputs:
    def __init__(self, given: Any) -> None:
        if given is not None and not (isinstance(given, Mapping) and given):
            like = "{'forecast': scale.inverse()}"
            raise PlanError(f"outputs gives each of the model's outputs a name and a step, like {like}.")
        self._steps = {check_name(name, "An output"): _as_steps(name, each) for name, each in (given or {}).items()}

    def named(self, result: Any) -> Columns:
        """A model that names its outputs keeps the names. The others are named in their order."""
        if isinstance(result, Mapping):
            for name in (name for name in self._steps if name not in result):
                raise PlanError(f"The model has no output {name!r}, only {list(result)}.{suggestion(name, result)}")
            return dict(result)
        is_several = isinstance(result, list | tuple)
        items = list(result) if is_several else [result]
        if self._steps and len(self._steps) != len(items):
            raise PlanError(
                f"The model has {plural(len(items), 'output')}, but outputs= names {len(self._steps)}. "
                "Name each in order, with None for one that needs no step."
            )
        usual = [f"output_{i}" for i in range(len(items))] if is_several else [_SOLE_OUTPUT]
        return dict(zip(self._steps or usual, items, strict=True))

    def in_graph(self, outputs: Columns) -> Columns:
        outputs = dict(outputs)
        for name, steps in self._steps.items():
            for step in steps:
                outputs |= on_each_row(_bound(step, name, outputs[name]), Context(), outputs)
        return outputs

    def in_python(self, outputs: Columns) -> Columns:
        """What `in_graph` is held to."""
        outputs = dict(outputs)
        for name, steps in self._steps.items():
            for step in steps:
                outputs[name] = tf.constant(np.array([step(row) for row in outputs[name].numpy()]))
        return outputs


def _as_steps(name: str, given: Any) -> Sequence[Step]:
    steps = [] if given is None else given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(step, Step | type) for step in steps):
        hint = " Call it, as in scale.inverse()." if getattr(given, "__name__", "") == "inverse" else ""
        raise PlanError(f"The output {name!r} takes a step, a list of steps or None, not {brief(given)}.{hint}")
    check_steps(steps)
    return steps


def _bound(step: Step, name: str, batch: Tensor) -> Call:
    spec: ColumnType = type_of(batch)
    try:
        call = Call.of(step, {name: replace(spec, shape=spec.shape[1:])}, [name], target=name).with_steps_type()
    except PlanError as error:
        raise PlanError(f"The step of the output {name!r} does not suit what the model gives. {error}") from None
    if call.target is None:
        raise PlanError(f"{call.name} gives several columns, but the output {name!r} is one.")
    return call
