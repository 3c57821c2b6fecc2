"""Writes a SavedModel that takes requests, after holding it to the training path."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.bridges.selection import Selection
from feedline.bridges.tensorflow.graph import check_stock
from feedline.bridges.tensorflow.ops.checks import Tensor, graph_message, tf_dtype
from feedline.bridges.tensorflow.serving_graph import Columns, ServingGraph
from feedline.core.errors import PlanError, warn
from feedline.core.ragged import Ragged
from feedline.engine.rehearsal import Rehearsal
from feedline.formats.model_folder import write_note
from feedline.plan.serving import Input, ServingPlan
from feedline.steps.audio import Audio
from feedline.steps.image import Image
from feedline.steps.resample import Resample
from feedline.steps.spectral import MFCC, LogMel, Spectrogram

KEY, LABEL, SOLE_OUTPUT = "key", "label", "scores"

# Spectral steps differ in their last digits, which a logarithm magnifies where there is almost no sound.
_TOLERANCE = 1e-2  # Of the largest value.
_ROUNDING_STEPS = (Audio, Image, LogMel, MFCC, Resample, Spectrogram)


class Served:
    """A model, and how its results are named."""

    def __init__(self, model: Any, selection: Selection, key: bool, classes: Sequence[Any] | None) -> None:
        self.model, self._selection, self._key, self._classes = model, selection, key, classes

    def __call__(self, columns: Columns) -> Columns:
        x = self._selection.arrange(columns)
        result = self.model(x, training=False) if hasattr(self.model, "layers") else self.model(x)
        result = tf.nest.map_structure(_widened, result)
        if isinstance(result, Mapping):
            return dict(result)
        return (
            {f"output_{i}": item for i, item in enumerate(result)}
            if isinstance(result, list | tuple)
            else {SOLE_OUTPUT: result}
        )

    def signature(self, plan: ServingPlan) -> Any:
        graph = ServingGraph(plan)
        if self._key and KEY in graph.specs:
            raise PlanError(f"keyed=True adds the input {KEY!r}, but that name is taken.")

        def serve(**inputs: Tensor) -> Columns:
            outputs = graph.run(inputs, self)
            added = ({LABEL: self._labels(outputs)} if self._classes else {}) | (
                {KEY: inputs[KEY]} if self._key else {}
            )
            if taken := added.keys() & outputs.keys():
                raise PlanError(f"The model already has an output named {taken.pop()!r}.")
            return outputs | added

        specs = graph.specs | ({KEY: tf.TensorSpec([None], tf.string, KEY)} if self._key else {})
        function = tf.function(serve, autograph=False).get_concrete_function(**specs)
        check_stock(function)
        return function

    def _labels(self, outputs: Columns) -> Tensor:
        classes, scores = list(self._classes or ()), next(iter(outputs.values()))
        if len(outputs) > 1 or scores.shape.rank < 2 or scores.shape[-1] != len(classes):
            raise PlanError(
                f"classes=True needs a model with one output, which has a score for each of the {len(classes)} classes."
            )
        return tf.gather(classes, tf.argmax(scores, axis=-1))


def _widened(output: Any) -> Any:
    """TF Serving's JSON has no half precision."""
    return tf.cast(output, tf.float32) if getattr(output, "dtype", None) in (tf.float16, tf.bfloat16) else output


def write_saved_model(
    served: Served, plans: Mapping[str, ServingPlan], rehearse: Callable[[ServingPlan], list[Rehearsal]], folder: str
) -> None:
    signatures = {name: served.signature(plan) for name, plan in plans.items()}
    root = tf.Module()
    root.state = list(
        {id(variable): variable for function in signatures.values() for variable in function.variables}.values()
    )
    if hasattr(served.model, "layers"):  # Saving a Keras model itself would trace its training functions too.
        root.tables = [layer.lookup_table for layer in served.model._flatten_layers() if hasattr(layer, "lookup_table")]
    elif isinstance(served.model, tf.Module):
        root.model = served.model
    tf.saved_model.save(root, folder, signatures)
    rehearsals = {name: rehearse(plan) for name, plan in plans.items()}
    _verify(served, plans, rehearsals, folder)
    is_independent = all(_is_independent(served, each) for each in next(iter(rehearsals.values()))[:2])
    if not is_independent:
        warn("The model's answer for an instance depends on the others in its request, so requests will not be joined.")
    inputs = {name: {given.name: str(given.wire) for given in plan.inputs} for name, plan in plans.items()}
    write_note(folder, inputs, is_independent)


def _is_independent(served: Served, rehearsal: Rehearsal) -> bool:
    """Whether a record gets the same answer beside another as alone."""
    alone = {column: _tensor(value) for column, value in rehearsal.batch.items()}

    def other(value: Tensor) -> Tensor:
        return value * 2 + 1 if value.dtype.is_floating else value

    expected, found = served(alone), served({name: tf.concat([v, other(v)], 0) for name, v in alone.items()})
    return not any(_difference(found[name][:1], expected[name], _TOLERANCE) for name in expected)


def _verify(
    served: Served, plans: Mapping[str, ServingPlan], rehearsals: Mapping[str, list[Rehearsal]], folder: str
) -> None:
    """Compares the model's inputs, which shows a wrong step even to an untrained model, and then its outputs."""
    loaded = tf.saved_model.load(folder)
    for name, plan in plans.items():
        # A record cannot be encoded for any decoder at all, so the check starts behind those that were named.
        plain = replace(plan, inputs=tuple(part for given in plan.inputs for part in given.without_named_decoders()))
        function = loaded.signatures[name] if plain == plan else served.signature(plain)
        features = tf.function(ServingGraph(plain).one_batch, autograph=False).get_concrete_function(
            ServingGraph(plain).specs
        )
        share = _TOLERANCE if any(isinstance(call.function, _ROUNDING_STEPS) for call in plan.calls) else 0
        for rehearsal in rehearsals[name]:
            request = {given.name: _wire_value(given, rehearsal) for given in plain.inputs}
            expected = {column: _tensor(value) for column, value in rehearsal.batch.items()}
            try:
                _compare(features(request), expected, share, rehearsal.place)
                keyed = request | (
                    {KEY: tf.constant([""])}
                    if KEY in function.structured_input_signature[1] and KEY not in request
                    else {}
                )
                _compare(function(**keyed), served(expected), _TOLERANCE, rehearsal.place)
            except tf.errors.OpError as error:
                fact = graph_message(error)
                raise PlanError(
                    f"The signature {name!r} refuses {rehearsal.place}, which training accepts: {fact}"
                ) from None


def _wire_value(given: Input, rehearsal: Rehearsal) -> Tensor:
    ((column, kind),) = given.columns.items()
    value = rehearsal.values[column]
    if kind.dtype == "path":
        return tf.io.read_file(value)[None]
    return tf.constant([value.tobytes()]) if given.decoders else tf.constant(value, tf_dtype(kind.dtype))[None]


def _tensor(value: Any) -> Tensor:
    if isinstance(value, Ragged):
        return tf.RaggedTensor.from_row_splits(_tensor(value.values), value.offsets)
    return tf.constant(value, tf.string if value.dtype.hasobject else None)


def _compare(found: Columns, expected: Columns, share: float, place: str) -> None:
    for name in expected:
        if difference := _difference(found[name], expected[name], share):
            raise PlanError(
                f"Serving and training disagree on {name!r} for {place}: {difference}. Nothing was exported."
            )


def _difference(found: Tensor, expected: Tensor, share: float) -> str:
    """Each value may be off in its last digits, and by this share of the largest."""
    ours, theirs = (np.asarray(getattr(side, "flat_values", side)) for side in (found, expected))
    if ours.shape != theirs.shape:
        return f"the shapes are {list(ours.shape)} and {list(theirs.shape)}"
    if ours.dtype.kind not in "fc" and ours.dtype.name != "uint8":
        return "" if np.array_equal(ours, theirs) else "the values differ"
    with np.errstate(invalid="ignore"):
        gap, scale = np.abs(ours.astype(complex) - theirs), np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    rounding = 2e-3 * np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)) + 1e-4 * min(scale, 1) + 1e-7
    allowed = bool(share) if ours.dtype.name == "uint8" else share * scale + rounding  # Resizing may be a level off.
    is_same = (gap <= allowed) | (ours == theirs) | ((ours != ours) & (theirs != theirs))
    return "" if is_same.all() else f"the values differ by up to {np.nanmax(gap):.3g}"
