"""Turns steps into stock TensorFlow ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from feedline.bridges.tensorflow import mistakes
from feedline.bridges.tensorflow.ops import audio, decoders, example, image, layout, transforms
from feedline.bridges.tensorflow.ops.checks import Context, Tensor, shape_of, tf_dtype
from feedline.core.errors import PlanError, brief, unknown_column
from feedline.core.schema import ColumnType, Schema, write_shape
from feedline.plan.call import Call, stated_type
from feedline.steps.audio import Audio
from feedline.steps.base import Decoder, Kernel, Step
from feedline.steps.base64 import Base64
from feedline.steps.example import Example
from feedline.steps.fix_length import FixLength
from feedline.steps.image import Image
from feedline.steps.layout import Layout, Raw
from feedline.steps.lookup import Lookup
from feedline.steps.normalize import Normalize
from feedline.steps.npy import Npy
from feedline.steps.one_hot import OneHot
from feedline.steps.resample import Resample
from feedline.steps.sampled import Sampled
from feedline.steps.spectral import MFCC, LogMel, Spectrogram

as_written: Callable[[Any], Any] = tf.autograph.experimental.do_not_convert

# By exact class: a subclass may compute something else.
_OPS: dict[type, Callable[[Any, Context, Tensor], Any]] = {
    Audio: audio.audio,
    Base64: decoders.base64,
    Example: example.example,
    FixLength: transforms.fix_length,
    Image: image.image,
    Layout: layout.layout,
    LogMel: transforms.log_mel,
    Lookup: transforms.lookup,
    MFCC: transforms.mfcc,
    Normalize: transforms.normalize,
    Npy: decoders.npy,
    OneHot: transforms.one_hot,
    Raw: layout.raw,
    Resample: audio.resample,
    Spectrogram: transforms.spectrogram,
}
_CALLS_PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def has_graph(step: Any) -> bool:
    return type(step) in _OPS or (isinstance(step, Step) and hasattr(step, "graph"))


def check_has_graph(call: Call) -> None:
    if isinstance(call.serve, Step):
        check_steps([call.serve])
    if call.serve is None and (call.seed is not None or not has_graph(call.function)):
        remedy = "Give its map a stand-in with serve=, or make it a Step that defines graph."
        raise PlanError(f"{call.label('map')} runs in Python, so it cannot be part of a graph. {remedy}")


def nodes_of(function: Any) -> list[Any]:
    """Also those of the functions that it calls."""
    definition = function.graph.as_graph_def()
    return [*definition.node, *(node for inner in definition.library.function for node in inner.node_def)]


def check_stock(function: Any) -> None:
    """Users' graph code, or their model, may itself call back into Python."""
    if found := next((node for node in nodes_of(function) if node.op in _CALLS_PYTHON), None):
        raise PlanError(f"The graph calls Python, at {found.name}, so it would run nowhere else.")


def apply_step(step: Any, context: Context, values: Sequence[Any], stated: ColumnType | Schema) -> Any:
    """`step` may also be a function of tensors. The result is held to the stated type, and has its static shape."""
    if type(step) in _OPS:
        result = _OPS[type(step)](step, context, *values)
    else:  # Users' code gets AutoGraph, so that it can use `if` on tensors.
        result = tf.autograph.to_graph(_calling)(getattr(step, "graph", step), values)
    if isinstance(stated, ColumnType):
        return _held_to(stated, context, result)
    if not isinstance(result, dict) or not result.keys() >= stated.keys():
        raise PlanError(f"The graph form of {brief(step)} must return a dict with {list(stated)}.")
    return {name: _held_to(kind, context.at(name), result[name]) for name, kind in stated.items()}


def _calling(function: Any, values: Sequence[Any]) -> Any:
    return function(*values)


def _held_to(kind: ColumnType, context: Context, value: Any) -> Tensor:
    value = tf.convert_to_tensor(value)
    if value.dtype != tf_dtype(kind.dtype) or not value.shape.is_compatible_with(kind.shape):
        raise PlanError(
            f"Expected {kind} from the graph for {context.field!r}, found {value.dtype.name} of shape {value.shape}."
        )
    value = tf.ensure_shape(value, [None] * kind.rank) if value.shape.rank is None else value
    open_axes = [axis for axis, size in enumerate(kind.shape) if size is not None and value.shape[axis] is None]
    if open_axes:
        fits = tf.gather(shape_of(value), open_axes) == [kind.shape[axis] for axis in open_axes]
        value = context.checked(value, fits, f"expected the shape {write_shape(kind.shape)}, found", shape_of(value))
        value.set_shape(kind.shape)
    return value


def apply_call(call: Call, context: Context, columns: dict[str, Tensor], *, opens_paths: bool) -> dict[str, Tensor]:
    """The columns that a map writes. Without `opens_paths`, a path column already holds the file's content."""
    step = call.function if call.serve is None else call.serve
    context = context.at(None if call.takes_record else call.inputs[0])
    values = (
        [{name: columns[name] for name in call.inputs}]
        if call.takes_record
        else [columns[name] for name in call.inputs]
    )
    if call.input_types[0].dtype == "path" and isinstance(step, Decoder) and opens_paths:
        context, values = context.within(values[0]), [tf.io.read_file(values[0])]
    if call.target is None:
        return dict(apply_step(step, context, values, call.outputs))
    return {call.target: apply_step(step, context, values, call.outputs[call.target])}


def type_of(tensor: Tensor) -> ColumnType:
    if tensor.shape.rank is None:
        raise PlanError("The tensor's rank is not known. State it, with tf.ensure_shape.")
    return ColumnType("bytes" if tensor.dtype == tf.string else tensor.dtype.name, tuple(tensor.shape))


def check_steps(steps: Sequence[Any]) -> None:
    for step in steps:
        if isinstance(step, type):
            raise PlanError(f"{step.__name__} is a class. Make the step first, as in {step.__name__}(...).")
        if not isinstance(step, str) and not has_graph(step):
            name = step._label() if isinstance(step, Kernel) else getattr(step, "__name__", brief(step))
            raise PlanError(
                f"{name} has no graph form. Only built-in steps other than Frame do, and Steps that define graph."
            )


def apply_steps(
    steps: Sequence[Any], context: Context, value: Any, given: ColumnType
) -> tuple[Any, ColumnType | Schema]:
    """One after another. A name among them picks that field of the result so far."""
    kind: ColumnType | Schema = given
    for step in steps:
        if isinstance(step, str):
            if not isinstance(kind, Schema) or step not in kind:
                raise unknown_column(step, kind if isinstance(kind, Schema) else ())
            value, kind, context = value[step], kind[step], context.at(step)
            continue
        if isinstance(kind, Schema):
            raise PlanError(f"{brief(step)} would get several columns, {list(kind)}. Put the name of one before it.")
        kind = stated_type(step.output_type(kind) if callable(step.output_type) else step.output_type)
        value = apply_step(step, context, [value], kind)
    return value, kind


def graph_function(steps: Sequence[Any], schema: ColumnType | Schema | None) -> Callable[[Any], Any]:
    check_steps(steps)
    if schema is not None:
        if not any(isinstance(step, Sampled) for step in steps):
            raise PlanError("schema= gives the type of an Npy step's result, and there is no such step.")
        steps = [step._as_declared(schema) if isinstance(step, Sampled) else step for step in steps]

    def function(tensor: Tensor) -> Any:
        tensor = mistakes.checked_input(steps[0], tensor, type_of(tensor)) if steps else tensor
        raw = next((i + 1 for i, step in enumerate(steps) if type(step) is Raw and step.byte_order == "little"), 0)
        value, kind = apply_steps(steps[:raw], Context(), tensor, type_of(tensor))
        assert isinstance(kind, ColumnType)
        value = mistakes.checked_dtype(Context(), value, kind, ["float64"] if raw else [])
        return apply_steps(steps[raw:], Context(), value, kind)[0]

    return as_written(lambda value: in_any_graph(function, tf.convert_to_tensor(value)))  # type: ignore[no-any-return]


def in_any_graph(function: Callable[[Any], Any], tensors: Any) -> Any:
    """In a graph of TensorFlow 1's kind, as an Estimator makes, `==` compares objects rather than values.

    So there the function is traced on a new thread, which is in no graph.
    """
    if tf.compat.v1.executing_eagerly_outside_functions():
        return function(tensors)
    specs = tf.nest.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype), tensors)

    def trace() -> Any:
        check_modern_graph()
        return tf.function(function, autograph=False).get_concrete_function(specs)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(trace).result()(tensors)


def check_modern_graph() -> None:
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise PlanError("This needs eager execution to be on. For an Estimator, use input_fn and serving_input_fn.")
