"""The steps from numbers to numbers, and Lookup."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import Context, Tensor, tf_dtype
from feedline.core.schema import ColumnType
from feedline.core.values import fill_value
from feedline.steps.fix_length import FixLength
from feedline.steps.lookup import Lookup
from feedline.steps.mel import hann_window
from feedline.steps.normalize import Normalize
from feedline.steps.one_hot import OneHot
from feedline.steps.spectral import LOG_OFFSET, MFCC, LogMel, Spectrogram


def _power(step: Spectrogram | LogMel | MFCC, wave: Tensor) -> Tensor:
    length, lead = tf.size(wave), step._lead
    count = tf.maximum(0, 1 + (length - step._span) // step.hop)
    # There is always one frame, because the FFT refuses none.
    padded = tf.pad(
        tf.cast(wave, tf.float32),
        [[lead, tf.maximum(tf.maximum(count - 1, 0) * step.hop + step.window - lead - length, 0)]],
    )
    frames = tf.signal.frame(padded, step.window, step.hop)
    spectrum = tf.signal.rfft(frames * hann_window(step.window, step.convention), [step._fft])[:count]
    return tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2


def spectrogram(step: Spectrogram, context: Context, wave: Tensor) -> Tensor:
    return _power(step, wave) if step.power == 2 else tf.sqrt(_power(step, wave))


def log_mel(step: LogMel | MFCC, context: Context, wave: Tensor) -> Tensor:
    return tf.math.log(_power(step, wave) @ step._filters().T + LOG_OFFSET)


def mfcc(step: MFCC, context: Context, wave: Tensor) -> Tensor:
    angles = np.pi * np.outer(np.arange(step.bands) + 0.5, np.arange(step._width)) / step.bands
    cosines = (np.cos(angles) * np.sqrt(2 / step.bands)).astype(np.float32)
    if step.convention != "librosa":
        return log_mel(step, context, wave) @ cosines
    cosines[:, 0] /= np.sqrt(2)
    levels = tf.math.log(tf.maximum(_power(step, wave) @ step._filters().T, 1e-10)) * np.float32(10 / np.log(10))
    return tf.maximum(levels, tf.reduce_max(levels) - 80) @ cosines


def padded_to(value: Tensor, shape: Tensor, fill: object) -> Tensor:
    gaps = tf.cast(shape, tf.int32) - tf.shape(value)
    return tf.pad(value, tf.stack([tf.zeros_like(gaps), gaps], axis=1), constant_values=tf.constant(fill, value.dtype))


def fix_length(step: FixLength, context: Context, value: Tensor) -> Tensor:
    fill = fill_value(step.pad, ColumnType("bytes" if value.dtype == tf.string else value.dtype.name))
    return padded_to(value[: step.length], tf.concat([[step.length], tf.shape(value)[1:]], 0), fill)


def normalize(step: Normalize, context: Context, value: Tensor) -> Tensor:
    if isinstance(step.mean, tuple):
        width = tf.shape(value)[-1]
        value = context.checked(
            value, width == len(step.mean), f"expected a last axis of size {len(step.mean)}, found", width
        )
    dtype = step._working_dtype(value.dtype.name)
    centred = tf.cast(value, tf_dtype(dtype.name)) - np.array(step.mean, dtype)
    return tf.cast(centred / np.array(step.std, dtype), tf.float32)


def one_hot(step: OneHot, context: Context, value: Tensor) -> Tensor:
    numbers = tf.cast(value, tf.int64)
    fits = (numbers >= 0) & (numbers < step.depth)
    return tf.one_hot(
        context.checked(numbers, fits, f"expected a number from 0 to {step.depth - 1}, found", numbers), step.depth
    )


def lookup(step: Lookup, context: Context, value: Tensor) -> Tensor:
    """A search among constants. A hash table would be a resource, which each caller must create and track."""
    is_string = value.dtype == tf.string
    labels = tf.reshape(value if is_string else tf.cast(value, tf.int64), [-1])
    classes = tf.constant(list(step.classes), labels.dtype)
    keys, wanted = (tf.strings.to_hash_bucket_fast(each, 2**62) if is_string else each for each in (classes, labels))
    order = tf.reverse(tf.math.top_k(keys, keys.shape[0]).indices, [0])
    numbers = tf.gather(order, tf.minimum(tf.searchsorted(tf.gather(keys, order), wanted), tf.size(order) - 1))
    is_known = tf.gather(classes, numbers) == labels
    numbers = tf.cast(numbers, tf.int64)
    if step.unknown is None:
        numbers = context.checked(numbers, is_known, tf.boolean_mask(labels, ~is_known), "is not one of the classes")
    else:
        numbers = tf.where(is_known, numbers, tf.constant(step.unknown, tf.int64))
    return tf.reshape(numbers, tf.shape(value))
