"""The graph between a request's inputs and a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from feedline.bridges.tensorflow import mistakes
from feedline.bridges.tensorflow.graph import apply_call, apply_steps, check_has_graph, check_steps
from feedline.bridges.tensorflow.graph_batches import finish_batch
from feedline.bridges.tensorflow.ops.checks import Context, Tensor, piece, shape_of, tf_dtype
from feedline.bridges.tensorflow.ops.transforms import padded_to
from feedline.core.errors import PlanError, unknown_column, warn
from feedline.core.schema import ColumnType, Schema, default_of
from feedline.plan.serving import Input, ServingPlan
from feedline.steps.base import Decoder, Kernel
from feedline.steps.layout import Raw
from feedline.steps.spectral import MFCC, LogMel, Spectrogram

Columns = dict[str, Tensor]


class ServingGraph:
    def __init__(self, plan: ServingPlan) -> None:
        self.plan = plan
        for call in plan.calls:
            check_has_graph(call)
        for given in plan.inputs:
            check_steps(given.decoders)
        self._input_of = {column: given.name for given in plan.inputs for column in given.columns}
        for call in plan.calls:
            self._input_of = dict.fromkeys(call.outputs, self._input_of[call.inputs[0]]) | self._input_of
        self._input_of |= {given.name: given.name for given in plan.inputs}

    @property
    def may_be_uneven(self) -> bool:
        """Whether the instances of one call may differ in shape at the model. A tensor of numbers has just one."""
        return any(None in rule.kind.shape for rule in self.plan.rules) and (
            any(spec.dtype == tf.string for spec in self.specs.values())
            or not all(isinstance(call.serve or call.function, Kernel) for call in self.plan.calls)
        )

    @property
    def specs(self) -> dict[str, Any]:
        return {
            given.name: tf.TensorSpec([None, *given.wire.shape], tf_dtype(given.wire.dtype), given.name)
            for given in self.plan.inputs
        }

    def run(self, inputs: Columns, model: Callable[[Columns], Columns]) -> tuple[Columns, Columns]:
        """Padding changes what most models predict, so only instances of equal shapes go in together.

        Gives the outputs; and for those that may have been padded afterwards, each instance's own shape.
        """
        count, features, shapes = self._features(inputs)
        labels = tf.strings.reduce_join(tf.strings.as_string(shapes), axis=1, separator=",")
        distinct, groups = tf.unique(labels)

        def predict(group: Tensor) -> tuple[Tensor, Columns, Columns]:
            members = tf.cast(tf.where(groups == group)[:, 0], tf.int32)
            outputs = model(self._batch(features, members))
            sizes = {
                name: tf.tile(shape_of(value)[None, 1:], [tf.size(members), 1])
                for name, value in outputs.items()
                if self.may_be_uneven and isinstance(value, tf.Tensor) and not value.shape[1:].is_fully_defined()
            }
            return members, outputs, sizes

        def next_group(group: Tensor, results: Any) -> Any:
            return group + 1, tf.nest.map_structure(_joined, results, predict(group))

        first = predict(tf.constant(0))
        grown = tf.nest.map_structure(lambda value: tf.TensorShape([None]).concatenate(value.shape[1:]), first)
        _, (order, outputs, sizes) = tf.while_loop(
            lambda group, _: group < tf.size(distinct),
            next_group,
            (tf.constant(1), first),
            (tf.TensorShape([]), grown),
        )
        places = tf.math.invert_permutation(order)

        def in_order(name: str, value: Tensor) -> Tensor:
            has_all = tf.shape(value)[0] == count
            return tf.gather(Context(field=name).checked(value, has_all, "expected one row for each instance"), places)

        return (
            {name: in_order(name, value) for name, value in outputs.items()},
            {name: in_order(name, value) for name, value in sizes.items()},
        )

    def one_batch(self, inputs: Columns) -> Columns:
        """For a model that is called once for each request."""
        count, features, shapes = self._features(inputs)
        count = Context().checked(
            count, shapes == shapes[0], "the instances differ in shape. Send them apart, or add FixLength"
        )
        return self._batch(features, tf.range(count))

    def _features(self, inputs: Columns) -> tuple[Tensor, dict[str, Any], Tensor]:
        """The number of instances, a TensorArray for each column that the model needs, and all their shapes."""
        counts = tf.stack([tf.shape(value)[0] for value in inputs.values()])
        count = Context().checked(
            counts[0], (counts == counts[0]) & (counts > 0), "expected one or more instances, as many in each input"
        )

        def instance(number: Tensor, features: dict[str, Any], shapes: Any) -> Any:
            columns = self._record(
                Context(("instance", number), is_served=True, input_of=self._input_of),
                {name: value[number] for name, value in inputs.items()},
            )
            sizes = tf.concat([tf.zeros([1], tf.int64), *(shape_of(columns[name]) for name in features)], 0)
            return (
                number + 1,
                {name: array.write(number, columns[name]) for name, array in features.items()},
                shapes.write(number, sizes),
            )

        features = {
            rule.name: tf.TensorArray(
                tf_dtype(rule.kind.dtype),
                count,
                infer_shape=False,
                element_shape=rule.kind.shape,
                clear_after_read=False,
            )
            for rule in self.plan.rules
        }
        _, features, shapes = tf.while_loop(
            lambda number, *_: number < count, instance, (0, features, tf.TensorArray(tf.int64, count))
        )
        return count, features, shapes.stack()

    def _batch(self, features: dict[str, Any], members: Tensor) -> Columns:
        columns: Columns = {}
        for rule in self.plan.rules:
            batch = features[rule.name].gather(members)
            batch.set_shape([None, *rule.kind.shape])
            columns |= finish_batch(rule, Context(), batch, tf.tile(shape_of(batch)[None, 1:], [tf.size(members), 1]))
        return columns

    def _record(self, context: Context, values: Columns) -> Columns:
        columns: Columns = {}
        for given in self.plan.inputs:
            columns |= _decoded(given, context.at(given.name), values[given.name])
        for call in self.plan.calls:
            is_spectral = isinstance(call.function, Spectrogram | LogMel | MFCC)
            if is_spectral and call.input_types[0].sample_rate is None:
                columns[call.inputs[0]] = _sound(context.at(call.inputs[0]), columns[call.inputs[0]])
            for name, value in apply_call(call, context, columns, opens_paths=False).items():
                if is_spectral:
                    value = context.at(call.inputs[0]).checked(
                        value, tf.size(value) > 0, "the audio is shorter than one window"
                    )
                is_new_audio = isinstance(call.function, Decoder) and call.outputs[name].sample_rate
                columns[name] = _sound(context.at(name), value) if is_new_audio else value
        return columns


def _joined(first: Tensor, second: Tensor) -> Tensor:
    """The rows of both, padded with zeros to the larger."""
    if not isinstance(first, tf.Tensor) or first.shape[1:].is_fully_defined():
        return tf.concat([first, second], 0)
    row, fill = tf.maximum(tf.shape(first), tf.shape(second))[1:], "" if first.dtype == tf.string else 0
    fill = False if first.dtype == tf.bool else fill
    both = [padded_to(part, tf.concat([tf.shape(part)[:1], row], 0), fill) for part in (first, second)]
    return tf.ensure_shape(tf.concat(both, 0), tf.TensorShape([None]).concatenate(first.shape[1:]))


def _or_default(value: Tensor, kind: ColumnType) -> Tensor:
    is_blank = tf.strings.strip(value) == "" if value.dtype == tf.string else tf.math.is_nan(value)
    return tf.where(is_blank, tf.constant(default_of(kind).item(), value.dtype), value)


def _sound(context: Context, wave: Tensor) -> Tensor:
    wave = context.checked(wave, tf.size(wave) > 0, "the audio is empty")
    fact = f"the audio is not finite. If it was sent as raw values, check that they are {wave.dtype.name}"
    return context.checked(wave, tf.math.is_finite(wave), fact) if wave.dtype.is_floating else wave


def _decoded(given: Input, context: Context, value: Tensor) -> Columns:
    first_raw = next((i for i, step in enumerate(given.decoders) if isinstance(step, Raw)), len(given.decoders))
    result, found = apply_steps(given.decoders[:first_raw], context, value, given.wire)
    if first_raw < len(given.decoders):
        if not isinstance(found, ColumnType):
            raise PlanError(f"Raw would get several columns, {list(found)}. Put the name of one before it.")
        value = result
        is_wav = (piece(value, 0, 4) == "RIFF") & (piece(value, 8, 4) == "WAVE")
        value = context.checked(
            value,
            ~is_wav,
            "expected raw values, found a WAV file. Send its samples, or export an input for the path column",
        )
        result, found = apply_steps(given.decoders[first_raw:], context, value, found)
    columns = {}
    for name, kind in given.columns.items():
        if isinstance(found, Schema) and name not in found:
            raise unknown_column(name, found)
        tensor, own = (result[name], found[name]) if isinstance(found, Schema) else (result, found)
        _check_fits(given, name, own, kind)
        tensor = mistakes.checked_dtype(context, tf.ensure_shape(tensor, kind.shape), kind, given.mistypings)
        tensor = _or_default(tensor, kind) if name in given.blanks else tensor
        columns[name] = _sound(context, tensor) if kind.sample_rate else tensor
    return columns


def _check_fits(given: Input, name: str, found: ColumnType, kind: ColumnType) -> None:
    rates_agree = None in (found.sample_rate, kind.sample_rate) or found.sample_rate == kind.sample_rate
    if (
        tf_dtype(found.dtype) != tf_dtype(kind.dtype)
        or not tf.TensorShape(found.shape).is_compatible_with(kind.shape)
        or not rates_agree
    ):
        raise PlanError(
            f"The input {given.name!r} gives {replace(found, default=None)}, "
            f"but in training {name!r} is {replace(kind, default=None)}."
        )
    if None not in (found.default, kind.default) and repr(default_of(found)) != repr(default_of(kind)):
        warn(f"The input {given.name!r} gives {found}, but in training {name!r} is {kind}. Declare the same default.")
