"""Spectrograms, log-mel features and MFCCs. All give `float32[frames, features]`."""

from __future__ import annotations

import functools
import math
import numbers
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from feedline.core import _native
from feedline.core.columns import Column, Jagged, as_jagged
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, one_of, warn, whole_number
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.engine.step import Kernel
from feedline.steps.audio.resample import check_rate
from feedline.steps.graph import Context, Tensor, tf

Convention = Literal["tensorflow", "librosa"]

_LARGEST_FFT = 1 << 16
_MOST_BANDS = 1024
_LOG_OFFSET = 1e-6
# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_SLANEY_STEP = np.log(6.4) / 27


class _Spectral(Kernel):
    """Cuts audio into windowed frames and takes their power spectra."""

    window: int
    hop: int
    fft: int | None
    convention: Convention

    _rounds = _takes_sound = True

    def __post_init__(self) -> None:
        one_of(self.convention, "convention", ("tensorflow", "librosa"))
        whole_number(self.window, "window, in samples,", 1, _LARGEST_FFT)
        whole_number(self.hop, "hop, in samples,", 1, 2**31)
        whole_number(self._fft, "fft", self.window, _LARGEST_FFT)

    @property
    def _fft(self) -> int:
        if self.fft is not None:
            return self.fft
        return self.window if self.convention == "librosa" else 1 << (int(self.window) - 1).bit_length()

    @property
    @abstractmethod
    def _width(self) -> int: ...

    @abstractmethod
    def _finish(self, power: Array, frames: Array) -> Array:
        """From the kernel's rows, which it may overwrite, to the result's."""

    def _filters(self) -> Array:
        return np.empty((0, self._fft // 2 + 1), np.float32)

    @property
    def _lead(self) -> int:
        """librosa centres the FFT on each hop, and the window in the FFT.

        Power does not depend on where in the FFT the window lies, so each frame just starts this much earlier.
        """
        return self._fft // 2 - (self._fft - self.window) // 2 if self.convention == "librosa" else 0

    @property
    def _span(self) -> int:
        """The fewest samples that give a frame."""
        return self._fft % 2 if self.convention == "librosa" else self.window

    def _frames(self, samples: Any) -> Any:
        return np.maximum(0, 1 + (samples - self._span) // self.hop)

    def output_type(self, given: ColumnType, /) -> ColumnType:
        if not given.dtype.startswith("float") or given.rank != 1:
            remedy = "Audio() gives that from a path or bytes. Scale whole numbers to -1..1, and mix channels down."
            raise self._refuse(given, "one channel of float audio, like float32[?]", remedy)
        check_rate(self, given, getattr(self, "sample_rate", None))
        length = given.shape[0]
        return ColumnType("float32", (None if length is None else int(self._frames(length)), self._width))

    def _run(self, column: Column, given: ColumnType) -> Column:
        clips = as_jagged(column)
        frames = self._frames(clips.shapes[:, 0])
        plan, width, _ = _plan(self)
        power = plan.run(clips.values.astype(np.float32, copy=False), clips.offsets, frames)
        return Jagged.of_lengths(self._finish(power.reshape(-1, width), frames), frames, (self._width,))

    def _graph_power(self, wave: Tensor) -> Tensor:
        length = tf.size(wave)
        count = tf.maximum(0, 1 + (length - self._span) // self.hop)
        # There is always one frame, because the FFT refuses none.
        tail = tf.maximum(tf.maximum(count - 1, 0) * self.hop + self.window - self._lead - length, 0)
        frames = tf.signal.frame(tf.pad(tf.cast(wave, tf.float32), [[self._lead, tail]]), self.window, self.hop)
        spectrum = tf.signal.rfft(frames * _hann_window(self.window, self.convention), [self._fft])[:count]
        return tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2


class _Plan(NamedTuple):
    kernel: _native.SpectralPlan
    width: int
    empty_bands: int


@functools.lru_cache(maxsize=32)
def _plan(step: _Spectral) -> _Plan:
    filters = step._filters()
    plan = _native.SpectralPlan(_hann_window(step.window, step.convention), step._fft, step.hop, step._lead, filters)
    return _Plan(plan, filters.shape[0] or filters.shape[1], int((~filters.any(axis=1)).sum()))


@public
@dataclass(frozen=True)
class Spectrogram(_Spectral):
    """The power spectrum of Hann-windowed frames: `float32[frames, fft // 2 + 1]`.

    Args:
        window: Samples in a frame.
        hop: Samples from one frame to the next.
        fft: The FFT size. By default the next power of two, or `window` in librosa's convention.
        power: 2 for power, 1 for magnitude.
        sample_rate: If given, audio at another rate is refused.
        convention: "tensorflow" follows tf.signal; "librosa" centres the frames.
    """

    window: int
    hop: int
    _: KW_ONLY
    fft: int | None = None
    power: Literal[1, 2] = 2
    sample_rate: int | None = None
    convention: Convention = "tensorflow"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.power, "power", (1, 2))
        if self.sample_rate is not None:
            whole_number(self.sample_rate, "sample_rate", 1)

    @property
    def _width(self) -> int:
        return self._fft // 2 + 1

    def _finish(self, power: Array, frames: Array) -> Array:
        return power if self.power == 2 else np.sqrt(power, out=power)

    def _graph(self, context: Context, wave: Tensor) -> Tensor:
        return self._graph_power(wave) if self.power == 2 else tf.sqrt(self._graph_power(wave))


@dataclass(frozen=True)
class _Mel(_Spectral):
    sample_rate: int
    window: int
    hop: int
    bands: int
    _: KW_ONLY
    fft: int | None = None
    fmin: float = 0.0
    fmax: float | None = None
    convention: Convention = "tensorflow"

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number(self.sample_rate, "sample_rate", 1)
        whole_number(self.bands, "bands", 1, _MOST_BANDS)
        are_numbers = isinstance(self.fmin, numbers.Real) and isinstance(self._fmax, numbers.Real)
        if not are_numbers or not 0 <= self.fmin < self._fmax <= self.sample_rate / 2:
            found = f"fmin={self.fmin} and fmax={self._fmax}"
            raise PlanError(
                f"The bands must lie between 0 and {self.sample_rate / 2:g} Hz, half the rate; found {found}."
            )

    def output_type(self, given: ColumnType, /) -> ColumnType:
        if empty := _plan(self).empty_bands:
            warn(
                f"{empty} of the {self.bands} mel bands fall between FFT bins, so they are constant. "
                "Use fewer bands, or a larger window or fft; both count samples."
            )
        return super().output_type(given)

    @property
    def _fmax(self) -> float:
        return self.sample_rate / 2 if self.fmax is None else self.fmax

    def _filters(self) -> Array:
        return _mel_filters(self.sample_rate, self._fft, self.bands, self.fmin, self._fmax, self.convention)

    def _graph_mel(self, wave: Tensor) -> Tensor:
        return self._graph_power(wave) @ self._filters().T


def _log(mel: Array) -> Array:
    mel += np.float32(_LOG_OFFSET)
    return np.log(mel, out=mel)


@public
@dataclass(frozen=True)
class LogMel(_Mel):
    """`log(mel power + 1e-6)`: `float32[frames, bands]`.

    The bands run from `fmin` to `fmax`, which is half the sample rate by default. `window`, `hop`, `fft` and
    `convention` are as in `Spectrogram`; librosa's convention also means Slaney's mel scale and normalisation.
    """

    @property
    def _width(self) -> int:
        return self.bands

    def _finish(self, power: Array, frames: Array) -> Array:
        return _log(power)

    def _graph(self, context: Context, wave: Tensor) -> Tensor:
        return tf.math.log(self._graph_mel(wave) + _LOG_OFFSET)


@public
@dataclass(frozen=True)
class MFCC(_Mel):
    """Mel-frequency cepstral coefficients: `float32[frames, coefficients]`.

    Takes the arguments of `LogMel`. Without `coefficients`, all are kept, or 20 in librosa's convention.
    """

    coefficients: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number(self._width, "coefficients", 1, self.bands)

    @property
    def _width(self) -> int:
        if self.coefficients is not None:
            return self.coefficients
        return min(20, self.bands) if self.convention == "librosa" else self.bands

    def _finish(self, power: Array, frames: Array) -> Array:
        import scipy.fft

        if self.convention == "librosa":
            cepstra = scipy.fft.dct(_decibels(power, frames), norm="ortho")
        else:
            cepstra = scipy.fft.dct(_log(power)) * np.float32(1 / math.sqrt(2 * self.bands))
        return np.ascontiguousarray(cepstra[:, : self._width])

    def _graph(self, context: Context, wave: Tensor) -> Tensor:
        angles = np.pi * np.outer(np.arange(self.bands) + 0.5, np.arange(self._width)) / self.bands
        cosines = (np.cos(angles) * np.sqrt(2 / self.bands)).astype(np.float32)
        if self.convention != "librosa":
            return tf.math.log(self._graph_mel(wave) + _LOG_OFFSET) @ cosines
        cosines[:, 0] /= np.sqrt(2)
        levels = tf.math.log(tf.maximum(self._graph_mel(wave), 1e-10)) * np.float32(10 / np.log(10))
        return tf.maximum(levels, tf.reduce_max(levels) - 80) @ cosines


def _decibels(mel: Array, frames: Array) -> Array:
    """As librosa.power_to_db: nothing lies more than 80 dB below its own clip's peak."""
    levels = 10 * np.log10(np.maximum(mel, np.float32(1e-10)))
    for clip in np.split(levels, np.cumsum(frames)[:-1]):
        np.maximum(clip, clip.max(initial=-np.inf) - 80, out=clip)
    return levels


def _hann_window(size: int, convention: str) -> Array:
    if size == 1:
        return np.ones(1, np.float32)
    period = size - 1 if convention == "tensorflow" and size % 2 else size  # tf.signal's odd windows are symmetric.
    return np.asarray(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / period), np.float32)


def _mel_filters(sample_rate: int, fft: int, bands: int, fmin: float, fmax: float, convention: str) -> Array:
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
