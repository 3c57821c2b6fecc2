"""The two pieces of the audio steps whose graph forms need ops that LiteRT lacks."""

from __future__ import annotations

import math

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import PlanError
from feedline.formats.samples import low_pass, ratio
from feedline.steps.graph import Tensor, tf

_MOST_WEIGHTS = 1 << 22  # In one constant, which then takes 16 MB of the file.


def power_spectra(frames: Tensor, fft: int) -> Tensor:
    """Of [frames, samples]. LiteRT's own FFT takes only powers of two."""
    if fft > 1 and not fft & (fft - 1):
        spectrum = tf.signal.rfft(frames, [fft])
        return tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2
    return _in_two_stages(tf.pad(frames, [[0, 0], [0, fft - frames.shape[1]]]), fft)[:, : fft // 2 + 1]


def _in_two_stages(frames: Tensor, fft: int) -> Tensor:
    """One step of Cooley and Tukey's, as products of matrices. For 400 points they take 13 kB; one would take 640."""
    short = max(factor for factor in range(1, math.isqrt(fft) + 1) if not fft % factor)
    long = fft // short
    if 2 * long**2 > _MOST_WEIGHTS:
        raise PlanError(f"An FFT of {fft} points has too large a prime factor. Choose another with fft=.")
    strands = tf.reshape(tf.transpose(tf.reshape(frames, [-1, long, short]), [0, 2, 1]), [-1, long])
    real, imag = (tf.reshape(strands @ part, [-1, short, long]) for part in _roots(long, long, long))
    cos, sin = _roots(short, long, fft)
    turned = tf.transpose(tf.concat([real * cos - imag * sin, real * sin + imag * cos], 1), [0, 2, 1])
    cos, sin = _roots(short, short, short)
    real, imag = (tf.reshape(turned, [-1, 2 * short]) @ np.vstack(parts) for parts in ((cos, -sin), (sin, cos)))
    return tf.reshape(tf.transpose(tf.reshape(real**2 + imag**2, [-1, long, short]), [0, 2, 1]), [-1, fft])


def _roots(rows: int, columns: int, points: int) -> tuple[Array, Array]:
    """The real and imaginary parts of a DFT's matrix."""
    angles = -2 * np.pi * np.outer(np.arange(rows), np.arange(columns)) / points
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def resampled(samples: Tensor, from_rate: int, to_rate: int) -> Tensor:
    """Of [samples, channels]. Each `down` inputs give `up` outputs: a strided convolution with so many filters."""
    up, down = ratio(from_rate, to_rate)
    if up == down:
        return samples
    half = 10 * max(up, down)
    lead = half // up
    span = lead + ((up - 1) * down + half) // up + 1
    if span * up > _MOST_WEIGHTS:
        raise PlanError(f"The ratio {up}/{down} needs too large a filter. Choose rates with a larger common divisor.")
    places = np.arange(up) * down + half - (np.arange(span)[:, None] - lead) * up
    filters = np.where((places >= 0) & (places <= 2 * half), low_pass(up, down).take(places, mode="clip"), 0)
    length, channels = (samples.shape[axis] or tf.shape(samples)[axis] for axis in (0, 1))
    padded = tf.pad(tf.transpose(samples), [[0, 0], [lead, span - lead]])
    outputs = tf.nn.conv1d(padded[:, :, None], filters[:, None].astype(np.float32), down, "VALID")
    total = length // down * up + (length % down * up + down - 1) // down  # length * up could pass int32.
    return tf.transpose(tf.reshape(outputs, [channels, -1])[:, :total])
