"""What every runtime does around a call: the result becomes NumPy's, and a failure is put down to the input or not."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline.core.dtypes import Array, describe, plain_array
from feedline.core.errors import DataError, PlanError, is_system_fault
from feedline.core.lazy import is_from
from feedline.core.schema import Schema

Batch = Mapping[str, Array]
# From a batch's columns to one array, a tuple of arrays or a dict of them. Any thread may call it.
Predict = Callable[[Batch], Any]

USE_PREDICTOR = "Serve it from your own program, with Predictor.of(model, ...), which takes any callable."

# What frameworks raise over a shape or a value. JAX has TypeError for shapes, and torch.export AssertionError.
_INPUT_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, AssertionError, RuntimeError)
_TENSORFLOW_INPUT_ERRORS = ("InvalidArgumentError", "OutOfRangeError", "DataLossError")
_OF_THE_MACHINE = re.compile("RESOURCE_EXHAUSTED|Failed to allocate memory|bad_alloc|CUDA error")


def predicting(run: Callable[[Batch], Any], input_errors: tuple[type[Exception], ...] = _INPUT_ERRORS) -> Predict:
    def predict(columns: Batch) -> Any:
        try:
            result = run(columns)
        except (DataError, PlanError):
            raise
        except Exception as error:
            of_input = isinstance(error, input_errors) or is_from(error, "tensorflow.errors", *_TENSORFLOW_INPUT_ERRORS)
            if not of_input or is_system_fault(error) or _OF_THE_MACHINE.search(str(error)):
                raise
            raise DataError(f"the model refuses its input: {gist(error)}") from error
        return map_outputs(_in_numpy, result)

    return predict


def map_outputs(function: Callable[[Any, Any], Any], result: Any) -> Any:
    """Gives it each output's name or number, and its value. The containers become plain ones, without Nones."""
    outputs: Any
    if isinstance(result, Mapping):
        outputs = {name: function(name, value) for name, value in result.items() if value is not None}
    elif isinstance(result, tuple) or (isinstance(result, list) and any(map(_is_array, result))):
        outputs = tuple(function(number, value) for number, value in enumerate(result) if value is not None)
    else:  # A list of plain values has one for each instance.
        return function(0, result)
    if not outputs:
        raise not_an_array(0, result)
    return outputs


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def not_an_array(name: Any, value: Any) -> PlanError:
    is_cache = type(value).__name__.endswith("Cache")  # Of transformers.
    remedy = "Set the model's config.use_cache to False." if is_cache else "Return an array, or a list or dict of them."
    return PlanError(f"The model's output {name!r} is {describe(value)}, not one array. {remedy}")


def _in_numpy(name: Any, value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype.char in "fdl":
        return value
    if is_from(value, "torch", "Tensor"):
        if value.is_nested or value.is_sparse:
            raise not_an_array(name, value)
        value = (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy(force=True)
    is_plain_list = isinstance(value, list) and all(np.isscalar(each) or isinstance(each, list) for each in value)
    if not (is_plain_list or np.isscalar(value) or hasattr(value, "__array__")):
        raise not_an_array(name, value)
    try:  # NumPy's own strings would lose the zeros at their ends.
        array = np.asarray(value)
        array = np.array(value, object) if array.dtype.kind in "SUT" else array
    except (TypeError, ValueError):
        raise not_an_array(name, value) from None
    if array.dtype.hasobject and not all(isinstance(each, str | bytes) for each in array.flat):
        raise not_an_array(name, value)
    return array.astype(np.float32) if "float" in array.dtype.name and array.itemsize < 4 else plain_array(array)


def gist(error: BaseException) -> str:
    """The first paragraph of a framework's message, without its colours and the places in its own source."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()
    text = re.sub(r"^Exception encountered when calling .*\s+", "", text, flags=re.MULTILINE)
    text = " ".join(text.split("\n\n")[0].split())
    return text[:400].rstrip(".") or type(error).__name__


def refuse_columns(types: Schema, runtime: str, dtypes: tuple[str, ...]) -> None:
    """For a runtime that has no ragged arrays, and none of these dtypes."""
    for name, spec in types.items():
        if spec.ragged or spec.dtype in dtypes:
            remedy = "Batch with pad= instead." if spec.ragged else "Make numbers of it first, with a step."
            raise PlanError(f"{name!r} is {spec}, which {runtime} cannot take. {remedy}")
