"""Holds a serving graph to the engine's results, and finds a model whose instances affect each other."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import Tensor, graph_message, tf_dtype
from feedline.bridges.tensorflow.serving_graph import Columns, ServingGraph
from feedline.core.errors import PlanError
from feedline.core.ragged import Ragged
from feedline.engine.rehearsal import Rehearsal
from feedline.plan.serving import Input, ServingPlan
from feedline.steps.audio import Audio
from feedline.steps.image import Image
from feedline.steps.resample import Resample
from feedline.steps.spectral import MFCC, LogMel, Spectrogram

Function = Callable[[Columns], Columns]

FAILURES = (ValueError, tf.errors.OpError)  # Of a graph or a model that gets what it cannot take.

# Spectral steps differ in their last digits, which a logarithm magnifies where there is almost no sound.
_TOLERANCE = 1e-2  # Of the largest value.
_ROUNDING_STEPS = (Audio, Image, LogMel, MFCC, Resample, Spectrogram)

_MOST_VARIED_ALONE = 8


def without_named_decoders(plan: ServingPlan) -> ServingPlan:
    """A record cannot be encoded for any decoder at all, so the check starts behind those that were named."""
    return replace(plan, inputs=tuple(part for given in plan.inputs for part in given.without_named_decoders()))


def verify_inputs(plan: ServingPlan, rehearsals: Sequence[Rehearsal], subject: str) -> None:
    """The model's inputs show a wrong step even to an untrained model."""
    graph = ServingGraph(without_named_decoders(plan))
    features = tf.function(graph.one_batch, autograph=False).get_concrete_function(graph.specs)
    share = _TOLERANCE if any(isinstance(call.function, _ROUNDING_STEPS) for call in plan.calls) else 0
    _verify(graph.plan, rehearsals, features, dict, share, subject)


def verify_outputs(
    plan: ServingPlan, rehearsals: Sequence[Rehearsal], signature: Function, model: Function, subject: str
) -> None:
    _verify(plan, rehearsals, signature, model, _TOLERANCE, subject)


def _verify(
    plan: ServingPlan, rehearsals: Sequence[Rehearsal], served: Function, trained: Function, share: float, subject: str
) -> None:
    for rehearsal in rehearsals:
        request = {given.name: _wire_value(given, rehearsal) for given in plan.inputs}
        try:
            _compare(served(request), trained(_tensors(rehearsal.batch)), share, rehearsal.place)
        except tf.errors.OpError as error:
            fact = graph_message(error)
            raise PlanError(f"{subject} refuses {rehearsal.place}, which training accepts: {fact}") from None


def is_independent(model: Function, rehearsals: Sequence[Rehearsal]) -> bool:
    """Whether a record gets the same answer among others as alone. Either neighbour may be the one that counts."""
    for number, rehearsal in enumerate(rehearsals[:2]):
        own = _tensors(rehearsal.batch)

        def between(other: dict[str, Any], own: Columns = own) -> Columns:
            others = own | _tensors(other)
            outputs = model({name: tf.concat([others[name], value, others[name]], 0) for name, value in own.items()})
            return {name: value[1:2] for name, value in outputs.items()}

        # Another size of batch may round differently, but other neighbours may not.
        among_copies = between({})
        if _differ(among_copies, model(own), _TOLERANCE):
            return False
        for other in _neighbours(rehearsal.batch, [each.batch for each in rehearsals[number + 1 :]]):
            with contextlib.suppress(*FAILURES):  # A made-up id may be one that the model does not have.
                if _differ(between(other), among_copies, 0):
                    return False
    return True


def _differ(found: Columns, expected: Columns, share: float) -> bool:
    return any(_difference(found[name], expected[name], share) for name in expected)


def _neighbours(own: dict[str, Any], records: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Other values for some of the columns: a model may mix only those instances that agree in the rest."""
    floats = tuple(name for name, value in own.items() if _flat(value).dtype.kind in "fc")
    for names in dict.fromkeys([tuple(own), floats, *((name,) for name in list(own)[:_MOST_VARIED_ALONE])]):
        for step in (1, -1) if names else ():
            yield {name: _like(own[name], _changed(_flat(own[name]), step)) for name in names}
    for record in records:
        yield {name: _like(value, _flat(record[name])) for name, value in own.items()}


def _flat(value: Any) -> Any:
    return value.values if isinstance(value, Ragged) else value


def _like(value: Any, values: Any) -> Any:
    """The values, cut or repeated to the same shape."""
    values = np.resize(values, _flat(value).shape) if values.size else _flat(value)
    return Ragged(values, value.offsets) if isinstance(value, Ragged) else values


def _changed(values: Any, step: int) -> Any:
    if values.dtype.hasobject:
        return values * (step + 1) if all(values.flat) else np.full_like(values, "1")
    if values.dtype.kind == "b":
        return ~values
    if values.dtype.kind in "fc":
        return (values * 2 + 1) * step
    return values + 1 if step > 0 else values // 2


def _tensors(batch: dict[str, Any]) -> Columns:
    return {name: _tensor(value) for name, value in batch.items()}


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
