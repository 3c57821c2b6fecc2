"""The graph forms of resizing and cropping, for columns of each meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core.limits import DECODED_VALUES
from feedline.core.schema import ColumnType
from feedline.steps.graph import Context, Tensor, shape_of, tf
from feedline.steps.image.pictures import height_axis, is_picture


def size_in_graph(context: Context, values: Sequence[Tensor]) -> Tensor:
    """The height and width that all the pictures must have."""
    pairs = zip(values, context.types, strict=True)
    size, *others = (shape_of(value)[height_axis(spec) :][:2] for value, spec in pairs if is_picture(spec))
    for other in others:
        size = context.checked(size, size == other, "expected pictures of one size, found", size, "and", other)
    return context.checked(size, size > 0, "expected a picture, found no pixels")


def resized_in_graph(
    context: Context, values: Sequence[Tensor], size: Tensor, scaled: Tensor, method: str
) -> tuple[Tensor, ...]:
    largest = tf.maximum(size[0], scaled[0]) * scaled[1] * 3
    fits = largest <= tf.maximum(tf.reduce_prod(size) * 3, DECODED_VALUES.value)
    scaled = context.checked(scaled, fits, "the image would be too large at", scaled)
    scale = (scaled / size)[::-1]

    def resized(value: Tensor, spec: ColumnType) -> Tensor:
        if not is_picture(spec):
            return _moved(value, spec, scale, tf.zeros(2, tf.float64), scaled)
        is_nearest = spec.meaning == "mask" or method == "nearest"
        result = _nearest(value, spec, size, scaled) if is_nearest else _filtered(value, spec, scaled, method)
        return result * tf.cast(scale, result.dtype) if spec.meaning == "flow" else result

    return tuple(map(resized, values, context.types))


def cropped_in_graph(
    context: Context, values: Sequence[Tensor], offset: Tensor, length: tuple[int, int]
) -> tuple[Tensor, ...]:
    def cropped(value: Tensor, spec: ColumnType) -> Tensor:
        if not is_picture(spec):
            return _moved(value, spec, tf.ones(2, tf.float64), -tf.cast(offset[::-1], tf.float64), length)
        window = [slice(offset[axis], offset[axis] + length[axis]) for axis in (0, 1)]
        return value[(..., *window, *[slice(None)] * (height_axis(spec) == -3))]

    return tuple(map(cropped, values, context.types))


def _nearest(value: Tensor, spec: ColumnType, size: Tensor, scaled: Tensor) -> Tensor:
    """Summed up as in native/images.cpp."""
    for axis in (0, 1):
        step = size[axis] / scaled[axis]
        centres = tf.cumsum(tf.concat([[step / 2], tf.fill([scaled[axis] - 1], step)], 0))
        pixels = tf.minimum(tf.cast(centres, tf.int64), size[axis] - 1)
        value = tf.gather(value, pixels, axis=spec.rank + height_axis(spec) + axis)
    return value


def _filtered(value: Tensor, spec: ColumnType, scaled: Tensor, method: str) -> Tensor:
    """With antialiasing, TensorFlow's filters are Pillow's. uint8 takes two passes, as in native/images.cpp."""
    shape = shape_of(value)
    frames = tf.reshape(tf.cast(value, tf.float32), tf.concat([[-1], shape[-3:]], 0))
    loss = shape[-3:-1] - scaled
    is_down_first = loss[0] > tf.maximum(2 * loss[1], 0)
    halfway = tf.where(tf.stack([is_down_first, ~is_down_first]), scaled, shape[-3:-1])
    for size in [halfway, scaled] if spec.dtype == "uint8" else [scaled]:
        frames = tf.image.resize(frames, tf.cast(size, tf.int32), method, antialias=True)
        if "int" in spec.dtype:
            frames = tf.clip_by_value(tf.floor(frames + 0.5), np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    result = tf.reshape(tf.cast(frames, value.dtype), tf.concat([shape[:-3], scaled, shape[-1:]], 0))
    return tf.ensure_shape(result, [*spec.shape[:-3], None, None, spec.shape[-1]])


def _moved(value: Tensor, spec: ColumnType, scale: Tensor, shift: Tensor, size: Any) -> Tensor:
    """Boxes or points. Each of `scale` and `shift` is (x, y)."""
    count = 4 if spec.meaning == "boxes" else 2
    places = tf.cast(value[..., :count], tf.float64)
    own = tf.shape(places)[-1]  # An empty list may have lost its last axis.
    places = places * tf.tile(scale, [2])[:own] + tf.tile(shift, [2])[:own]
    if spec.meaning == "boxes":
        places = tf.minimum(tf.maximum(places, 0), tf.tile(tf.cast(size, tf.float64)[::-1], [2])[:own])
    return tf.concat([tf.cast(places, value.dtype), value[..., count:]], -1)
