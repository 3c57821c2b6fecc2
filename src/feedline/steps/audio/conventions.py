"""How each tool cuts audio into frames, and which mel filters it uses."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from feedline.core.dtypes import Array

Convention = Literal["tensorflow", "librosa", "whisper", "kaldi"]

# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_SLANEY_STEP = np.log(6.4) / 27


class Framing(NamedTuple):
    """
    Attributes:
        lead: How many samples before each hop its frame starts.
        span: The fewest samples that give a frame.
        reflects: Whether the clip is mirrored at its ends. Otherwise it has zeros around it.
        emphasis: If not 0, each frame loses its mean, and each sample this share of the one before.
    """

    lead: int
    span: int
    reflects: bool = False
    emphasis: float = 0


def _is_centred(convention: Convention) -> bool:
    return convention in ("librosa", "whisper")


def usual_fft(convention: Convention, window: int) -> int:
    return window if _is_centred(convention) else 1 << (int(window) - 1).bit_length()


def framing(convention: Convention, window: int, hop: int, fft: int) -> Framing:
    if not _is_centred(convention):
        return Framing(0, window, emphasis=0.97 if convention == "kaldi" else 0)
    # The FFT is centred on each hop, and the window in the FFT. Power does not depend on where in the FFT the window
    # lies, so each frame just starts earlier. Whisper drops the last frame.
    lead = fft // 2 - (fft - window) // 2
    return Framing(lead, fft % 2 + hop, reflects=True) if convention == "whisper" else Framing(lead, fft % 2)


def window_weights(convention: Convention, size: int) -> Array:
    """Hann's, or for Kaldi, Povey's."""
    if size == 1:
        return np.ones(1, np.float32)
    is_symmetric = convention == "kaldi" or (convention == "tensorflow" and size % 2)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / (size - 1 if is_symmetric else size))
    return np.asarray(hann**0.85 if convention == "kaldi" else hann, np.float32)


def mel_filters(convention: Convention, sample_rate: int, fft: int, bands: int, fmin: float, fmax: float) -> Array:
    """Weights of shape [bands, bins]."""
    bins, limits = fft // 2 + 1, np.array([fmin, fmax], np.float64)
    hertz = np.linspace(0, sample_rate / 2, bins) if convention == "tensorflow" else np.arange(bins) * sample_rate / fft
    if _is_centred(convention):
        low, high = _slaney_mel(limits)
        edges = _slaney_hertz(np.linspace(low, high, bands + 2))
        weights = _triangles(edges, hertz) * (2 / (edges[2:] - edges[:-2]))[:, None]
    else:
        low, high = _htk_mel(limits)
        weights = _triangles(np.linspace(low, high, bands + 2), _htk_mel(hertz))
    return np.asarray(weights, np.float32)


def _triangles(edges: Array, bins: Array) -> Array:
    low, centre, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    return np.asarray(np.maximum(0, np.minimum((bins - low) / (centre - low), (high - bins) / (high - centre))))


def _htk_mel(hertz: Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


def _slaney_mel(hertz: Array) -> Array:
    return np.where(hertz < 1000, hertz * 0.015, 15 + np.log(np.maximum(hertz, 1000) / 1000) / _SLANEY_STEP)


def _slaney_hertz(mel: Array) -> Array:
    return np.where(mel < 15, mel / 0.015, 1000 * np.exp((mel - 15) * _SLANEY_STEP))
