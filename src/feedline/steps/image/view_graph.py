"""The graph forms of resizing and cropping, for columns of each meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core.limits import DECODED_VALUES
from feedline.core.schema import ColumnType
from feedline.steps.graph import Context, Tensor, sizes_of, tf, tf_dtype
from feedline.steps.image.pictures import height_axis, is_picture

_WEIGHT_BITS = 22  # As in native/image_kernels.h.


def size_in_graph(context: Context, values: Sequence[Tensor]) -> Tensor:
    """The height and width that all the pictures must have."""
    pairs = zip(values, context.types, strict=True)
    size, *others = (tf.stack(sizes_of(value)[height_axis(spec) :][:2]) for value, spec in pairs if is_picture(spec))
    for other in others:
        size = context.checked(size, size == other, "expected pictures of one size, found", size, "and", other)
    return context.checked(size, size > 0, "expected a picture, found no pixels")


def resized_in_graph(
    context: Context, values: Sequence[Tensor], size: Tensor, scaled: Tensor, method: str
) -> tuple[Tensor, ...]:
    largest = tf.maximum(size[0], scaled[0]) * scaled[1] * 3
    fits = largest <= tf.maximum(tf.reduce_prod(size) * 3, DECODED_VALUES.value)
    scaled = context.checked(scaled, fits, "the image would be too large at", scaled)
    scale = tf.reverse(scaled / size, [0])

    def resized(value: Tensor, spec: ColumnType) -> Tensor:
        if not is_picture(spec):
            return _moved(value, spec, scale, tf.zeros(2, tf.float64), scaled)
        is_nearest = spec.meaning == "mask" or method == "nearest"
        result = _nearest(value, spec, size, scaled) if is_nearest else _filtered(value, spec, size, scaled, method)
        return result * tf.cast(scale, result.dtype) if spec.meaning == "flow" else result

    return tuple(map(resized, values, context.types))


def cropped_in_graph(
    context: Context, values: Sequence[Tensor], offset: Tensor, length: tuple[int, int]
) -> tuple[Tensor, ...]:
    def cropped(value: Tensor, spec: ColumnType) -> Tensor:
        if not is_picture(spec):
            return _moved(value, spec, tf.ones(2, tf.float64), -tf.cast(tf.reverse(offset, [0]), tf.float64), length)
        before, after = spec.rank + height_axis(spec), -2 - height_axis(spec)
        starts = tf.pad(tf.cast(offset, tf.int32), [[before, after]])
        return tf.slice(value, starts, [*[-1] * before, *length, *[-1] * after])

    return tuple(map(cropped, values, context.types))


def _nearest(value: Tensor, spec: ColumnType, size: Tensor, scaled: Tensor) -> Tensor:
    """Summed up as in native/images.cpp."""
    for axis in (0, 1):
        step = size[axis] / scaled[axis]
        centres = tf.cumsum(tf.concat([[step / 2], tf.fill([scaled[axis] - 1], step)], 0))
        pixels = tf.minimum(tf.cast(centres, tf.int64), size[axis] - 1)
        value = tf.gather(value, pixels, axis=spec.rank + height_axis(spec) + axis)
    return value


def _filtered(value: Tensor, spec: ColumnType, size: Tensor, scaled: Tensor, method: str) -> Tensor:
    """With antialiasing, TensorFlow's filters are Pillow's, but it would round uint8 otherwise."""
    *outer, height, width, channels = sizes_of(value)
    frames = tf.reshape(value, [-1, height, width, channels])

    def in_passes(first: int) -> Tensor:
        halfway = _one_pass(frames, 1 + first, size[first], scaled[first], method)
        return _one_pass(halfway, 2 - first, size[1 - first], scaled[1 - first], method)

    if spec.dtype == "uint8":
        is_down_first = size[0] - scaled[0] > tf.maximum(2 * (size[1] - scaled[1]), 0)
        result = tf.cond(is_down_first, lambda: in_passes(0), lambda: in_passes(1))
    else:
        result = tf.image.resize(tf.cast(frames, tf.float32), tf.cast(scaled, tf.int32), method, antialias=True)
        if "int" in spec.dtype:
            result = tf.clip_by_value(tf.round(result), np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    result = tf.reshape(tf.cast(result, value.dtype), [*outer, scaled[0], scaled[1], channels])
    result.set_shape([*spec.shape[:-3], None, None, spec.shape[-1]])
    return result


def _one_pass(frames: Tensor, axis: int, size: Tensor, scaled: Tensor, method: str) -> Tensor:
    """In the whole numbers of native/images.cpp. It goes tap by tap, so that it holds little more than its result."""
    pixels, weights = _taps(tf.cast(size, tf_dtype("float64")), tf.cast(scaled, tf_dtype("float64")), method)
    weights = tf.reshape(weights, [tf.shape(weights)[0], -1, *[1] * (3 - axis)])

    def weighed(tap: Tensor) -> Tensor:
        return tf.cast(tf.gather(frames, pixels[tap], axis=axis), tf.int32) * weights[tap]

    first = tf.constant(1), weighed(0) + 2 ** (_WEIGHT_BITS - 1)
    _, sums = tf.while_loop(
        lambda tap, _: tap < tf.shape(pixels)[0],
        lambda tap, sums: (tap + 1, sums + weighed(tap)),
        first,
        (tf.TensorShape([]), tf.TensorShape([None] * 4)),
        parallel_iterations=1,
    )
    return tf.cast(tf.clip_by_value(tf.bitwise.right_shift(sums, _WEIGHT_BITS), 0, 255), tf.uint8)


def _taps(size: Tensor, scaled: Tensor, method: str) -> tuple[Tensor, Tensor]:
    """For each tap and each pixel of the result: the pixel that it takes, and its weight."""
    scale = size / scaled
    stretch = tf.maximum(scale, 1)
    reach, centres = stretch * (2 if method == "bicubic" else 1), (tf.range(scaled) + 0.5) * scale
    firsts = tf.maximum(tf.floor(centres - reach + 0.5), 0)
    ends = tf.minimum(tf.floor(centres + reach + 0.5), size)
    pixels = firsts + tf.range(tf.reduce_max(ends - firsts))[:, None]
    x = tf.abs((pixels - centres + 0.5) * (1 / stretch))
    cubic = tf.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4))
    is_used = (pixels < ends) & (x < (2 if method == "bicubic" else 1))
    shares = (cubic if method == "bicubic" else 1 - x) * tf.cast(is_used, x.dtype)
    weights = shares / tf.cumsum(shares)[-1] * 2**_WEIGHT_BITS
    return tf.cast(tf.minimum(pixels, size - 1), tf.int32), tf.cast(weights + 0.5 * tf.sign(weights), tf.int32)


def _moved(value: Tensor, spec: ColumnType, scale: Tensor, shift: Tensor, size: Any) -> Tensor:
    """Boxes or points. Each of `scale` and `shift` is (x, y)."""
    count = 4 if spec.meaning == "boxes" else 2
    places = tf.cast(value[..., :count], tf.float64)
    own = tf.shape(places)[-1]  # An empty list may have lost its last axis.
    places = places * tf.tile(scale, [2])[:own] + tf.tile(shift, [2])[:own]
    if spec.meaning == "boxes":
        places = tf.minimum(tf.maximum(places, 0), tf.tile(tf.reverse(tf.cast(size, tf.float64), [0]), [2])[:own])
    return tf.concat([tf.cast(places, value.dtype), value[..., count:]], -1)
