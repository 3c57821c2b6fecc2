"""Keras models on TensorFlow and functions of tensors, stored as SavedModels."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.trackable.resource import ResourceTracker, resource_tracker_scope

from feedline.core.columns import Ragged
from feedline.core.dtypes import STRINGS, plain_array, plain_dtype
from feedline.core.errors import PlanError, is_system_fault
from feedline.core.schema import Schema
from feedline.exporting.runtimes.calling import (
    USE_PREDICTOR,
    Batch,
    Predict,
    gist,
    map_outputs,
    not_an_array,
    predicting,
)
from feedline.frameworks.selection import Selection
from feedline.frameworks.tensorflow.graph import check_stock
from feedline.steps.graph import Tensor, graph_message

_FOLDER, _SIGNATURE = "model", "serving_default"
_INPUT_ERRORS = (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, tf.errors.DataLossError)


def call_model(model: Any, x: Any) -> Any:
    try:
        return model(x, training=False) if hasattr(model, "layers") else model(x)
    except (TypeError, NotImplementedError) as error:
        if re.search(r"SymbolicTensor|symbolic tf\.Tensor", str(error)):  # As JAX, torch and NumPy say it.
            raise PlanError(f"The model does not take TensorFlow's tensors: {gist(error)}.\n{USE_PREDICTOR}") from error
        raise


def save_functions(model: Any, functions: Mapping[str, Any], folder: str) -> None:
    """Saving a Keras model itself would trace its training functions too, so only what the graphs use is tracked."""
    root = tf.Module()
    variables = [variable for function in functions.values() for variable in function.variables]
    handles = [each for function in functions.values() for each in function.captured_inputs]
    # TensorFlow notes on a handle whose it is, to name the owner when it refuses one that is not tracked.
    owners = [each._parent_trackable() for each in handles if hasattr(each, "_parent_trackable")]
    root.state = list({id(each): each for each in (*variables, *owners) if each is not None}.values())
    if hasattr(model, "layers"):  # Only the model in a TFSMLayer knows its asset files.
        root.loaded = [layer._reloaded_obj for layer in model._flatten_layers() if hasattr(layer, "_reloaded_obj")]
    elif isinstance(model, tf.Module):
        root.model = model
    tf.saved_model.save(root, folder, dict(functions))


def _tensors(columns: Batch, selection: Selection) -> dict[str, Tensor]:
    """A signature takes only dense tensors, and by names that are identifiers."""
    arrays: dict[str, Any] = {}
    for number, column in enumerate(map(columns.__getitem__, selection.columns)):
        if isinstance(column, Ragged):
            arrays[f"offsets_{number}"] = column.offsets
        arrays[f"x_{number}"] = plain_array(column.values if isinstance(column, Ragged) else column)
    return {name: tf.constant(each, tf.string if each.dtype.hasobject else None) for name, each in arrays.items()}


def _specs(types: Schema, selection: Selection) -> dict[str, Any]:
    shapes: dict[str, Any] = {}
    for number, spec in enumerate(map(types.__getitem__, selection.columns)):
        if spec.ragged:
            shapes[f"offsets_{number}"] = [None], "int64"
        shapes[f"x_{number}"] = (
            spec.shape[spec.ragged :],
            "string" if spec.dtype in STRINGS else plain_dtype(spec.dtype),
        )
    return {name: tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in shapes.items()}


def _flat_function(model: Any, selection: Selection) -> Callable[..., dict[str, Tensor]]:
    """It takes what `_tensors` gives. A signature has unordered outputs, so their names hold the structure."""

    def function(**tensors: Tensor) -> dict[str, Tensor]:
        columns = {name: tensors[f"x_{number}"] for number, name in enumerate(selection.columns)}
        for number, name in enumerate(selection.columns):
            if (offsets := tensors.get(f"offsets_{number}")) is not None:
                columns[name] = tf.RaggedTensor.from_row_splits(columns[name], offsets)
        result = map_outputs(_checked_output, call_model(model, selection.arrange(columns)))
        if isinstance(result, dict):
            return {f"dict_{number}_{name}": value for number, (name, value) in enumerate(result.items())}
        if isinstance(result, tuple):
            return {f"tuple_{number}_": value for number, value in enumerate(result)}
        return {"sole_0_": result}

    return function


def _checked_output(name: Any, value: Any) -> Tensor:
    if not isinstance(value, tf.Tensor | tf.Variable):
        raise not_an_array(name, value)
    return tf.convert_to_tensor(value)


def _structured(outputs: Mapping[str, Tensor]) -> Any:
    parts = sorted(((*key.split("_", 2), value.numpy()) for key, value in outputs.items()), key=lambda p: int(p[1]))
    if parts[0][0] == "dict":
        return {name: value for _, _, name, value in parts}
    return tuple(part[-1] for part in parts) if parts[0][0] == "tuple" else parts[0][-1]


def _predicting(function: Any, selection: Selection) -> Predict:
    def run(columns: Batch) -> Any:
        try:
            return _structured(function(**_tensors(columns, selection)))
        except _INPUT_ERRORS as error:
            raise ValueError(graph_message(error)) from None

    return predicting(run)


def live(model: Any, selection: Selection) -> Predict:
    return _predicting(tf.function(_flat_function(model, selection), autograph=False, reduce_retracing=True), selection)


def save(model: Any, selection: Selection, types: Schema, examples: Sequence[Batch], folder: str) -> None:
    # The tracker keeps alive the tables that a model makes while it is traced.
    with resource_tracker_scope(ResourceTracker()):
        try:
            function = tf.function(_flat_function(model, selection), autograph=False)
            traced = function.get_concrete_function(**_specs(types, selection))
        except Exception as error:  # Tracing runs the user's code.
            if isinstance(error, PlanError) or is_system_fault(error):
                raise
            raise PlanError(
                f"TensorFlow cannot trace the model for {types}: {gist(error)}.\n{USE_PREDICTOR}"
            ) from error
        check_stock(traced)
        save_functions(model, {_SIGNATURE: traced}, os.path.join(folder, _FOLDER))


def load(folder: str, selection: Selection) -> Predict:
    loaded = tf.saved_model.load(os.path.join(folder, _FOLDER))
    return _predicting(lambda **tensors: loaded.signatures[_SIGNATURE](**tensors), selection)
