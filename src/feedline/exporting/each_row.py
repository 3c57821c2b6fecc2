"""Applies steps to each row of a first axis: to the rows of a window in a request, or of a model's output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Origins
from feedline.core.columns import Column, as_dense, as_jagged, concatenate, rows_as_one, rows_within
from feedline.core.errors import PlanError, map_rows
from feedline.core.schema import ColumnType, Schema
from feedline.engine.apply import applied
from feedline.engine.call import Call
from feedline.engine.run import Run
from feedline.engine.step import Kernel, Output, Rows
from feedline.ops.group import with_first_axis
from feedline.steps.graph import Context, Tensor, tf, tf_dtype


@dataclass(frozen=True)
class BeforeWindow(Kernel):
    """What training did before `window`, done to the raw rows of one window.

    Attributes:
        takes: For each input: its name in the calls, and whether it has one value for all the rows.
        on_rows: The calls before `group`, which take one row.
        on_series: Those after it, which take any number.
        gives: For each output: its name in the calls, and its type.
    """

    size: int
    takes: tuple[tuple[str, bool], ...]
    on_rows: tuple[Call, ...]
    on_series: tuple[Call, ...]
    gives: Mapping[str, tuple[str, ColumnType]]

    def output_type(self, *_: Any, **__: Any) -> Schema:
        return Schema({name: spec for name, (_, spec) in self.gives.items()})

    def _label(self) -> str:
        return f"[{', '.join(call.name for call in (*self.on_rows, *self.on_series))}] on each row"

    @property
    def _rounds(self) -> bool:  # type: ignore[override]
        return any(getattr(call.function, "_rounds", False) for call in (*self.on_rows, *self.on_series))

    def _apply(self, rows: Rows) -> Output:
        numbers = range(len(rows.columns[0]))
        done = map_rows(self._one, ([column.slice(row, row + 1) for column in rows.columns] for row in numbers))
        return {name: concatenate([each[old] for each in done]) for name, (old, _) in self.gives.items()}

    def _one(self, window: list[Column]) -> dict[str, Column]:
        numbers = np.arange(self.size)
        origins = Origins.of(lambda row, _: f"row {row} of the window", numbers, numbers, numbers.view(np.uint64))
        columns = {
            name: column.take(numbers * 0) if is_shared else rows_within(column)
            for (name, is_shared), column in zip(self.takes, window, strict=True)
        }
        with Run() as run:
            chunk = Chunk(columns, origins)
            for call in self.on_rows:
                chunk = applied(call, chunk, run)
            chunk = Chunk({name: rows_as_one(column) for name, column in chunk.columns.items()}, origins[:1])
            for call in self.on_series:
                chunk = applied(call, chunk, run)
        return {
            old: as_jagged(chunk.columns[old]) if None in spec.shape else as_dense(chunk.columns[old])
            for old, spec in self.gives.values()
        }

    def _graph(self, context: Context, *values: Tensor) -> dict[str, Tensor]:
        from feedline.frameworks.tensorflow.graph import apply_call, graph_calls

        columns = {
            name: tf.repeat(value[None], self.size, axis=0) if is_shared else value
            for (name, is_shared), value in zip(self.takes, values, strict=True)
        }
        for call in graph_calls(self.on_rows):
            columns |= on_each_row(call, context, columns)
        for call in graph_calls(self.on_series):
            columns |= apply_call(call, context, columns, opens_paths=False)
        return {name: columns[old] for name, (old, _) in self.gives.items()}


def on_each_row(call: Call, context: Context, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In a graph, for columns with one more axis than the call takes."""
    from feedline.frameworks.tensorflow.graph import apply_call

    own = {name: columns[name] for name in call.inputs}
    if at_once := _for_all_rows(call):
        return apply_call(at_once, context, own, opens_paths=False)
    count = tf.shape(own[call.inputs[0]])[0]

    def next_row(number: Tensor, rows: dict[str, Any]) -> Any:
        results = apply_call(call, context, {name: value[number] for name, value in own.items()}, opens_paths=False)
        return number + 1, {name: each.write(number, results[name]) for name, each in rows.items()}

    # Not tf.map_fn: if a step is refused while that traces it, no distribution strategy can be entered afterwards.
    arrays = {
        name: tf.TensorArray(tf_dtype(spec.dtype), count, element_shape=spec.shape)
        for name, spec in call.outputs.items()
    }
    _, rows = tf.while_loop(lambda number, _: number < count, next_row, (0, arrays))
    return {name: each.stack() for name, each in rows.items()}


def _for_all_rows(call: Call) -> Call | None:
    """If its step takes the rows together, which spares a loop."""
    if not isinstance(call.function, Kernel) or call.function._takes != "both":
        return None
    try:
        wider = replace(call, input_types=tuple(map(with_first_axis, call.input_types))).with_steps_type()
    except PlanError:
        return None
    is_alike = all(wider.outputs[name].shape == (None, *spec.shape) for name, spec in call.outputs.items())
    return wider if is_alike else None
