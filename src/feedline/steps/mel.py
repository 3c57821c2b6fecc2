"""Windows and mel filters, in the conventions of tf.signal and librosa."""

from __future__ import annotations

import numpy as np

from feedline.core.dtypes import Array

# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_SLANEY_STEP = np.log(6.4) / 27


def hann_window(size: int, convention: str) -> Array:
    if size == 1:
        return np.ones(1, np.float32)
    period = size - 1 if convention == "tensorflow" and size % 2 else size  # tf.signal's odd windows are symmetric.
    return np.asarray(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / period), np.float32)


def mel_filters(sample_rate: int, fft: int, bands: int, fmin: float, fmax: float, convention: str) -> Array:
    """Weights of shape [bands, bins]."""
    bins, limits = fft // 2 + 1, np.array([fmin, fmax], np.float64)
    if convention == "tensorflow":
        low, high = _htk_mel(limits)
        weights = _triangles(np.linspace(low, high, bands + 2), _htk_mel(np.linspace(0, sample_rate / 2, bins)))
    else:
        low, high = _slaney_mel(limits)
        edges = _slaney_hertz(np.linspace(low, high, bands + 2))
        weights = _triangles(edges, np.arange(bins) * sample_rate / fft) * (2 / (edges[2:] - edges[:-2]))[:, None]
    return weights.astype(np.float32)


def _triangles(edges: Array, bins: Array) -> Array:
    low, centre, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    return np.asarray(np.maximum(0, np.minimum((bins - low) / (centre - low), (high - bins) / (high - centre))))


def _htk_mel(hertz: Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


def _slaney_mel(hertz: Array) -> Array:
    return np.where(hertz < 1000, hertz * 0.015, 15 + np.log(np.maximum(hertz, 1000) / 1000) / _SLANEY_STEP)


def _slaney_hertz(mel: Array) -> Array:
    return np.where(mel < 15, mel / 0.015, 1000 * np.exp((mel - 15) * _SLANEY_STEP))
