"""Resample: changes the sample rate."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.columns import Column, Jagged
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, RowError, map_rows, whole_number
from feedline.core.lazy import LazyModule
from feedline.core.limits import DECODED_VALUES
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.engine.step import Kernel
from feedline.steps.graph import Context, Tensor, shape_of, tf

_signal = LazyModule("scipy.signal")

# The filter has 20 taps for each unit of the reduced ratio. A damaged header must not make it, or the result, huge.
_LARGEST_TERM = 400_000
_MOST_GROWTH = 256
MOST_SERVED_GROWTH = 24  # From 8 kHz to 192 kHz.
_PRODUCTS_AT_ONCE = 1 << 21


@public
@dataclass(frozen=True)
class Resample(Kernel):
    """Resamples along the first axis, as `scipy.signal.resample_poly` does. Gives float32."""

    from_rate: int
    to_rate: int

    _rounds = True

    def __post_init__(self) -> None:
        try:
            _ratio(whole_number(self.from_rate, "from_rate", 1), whole_number(self.to_rate, "to_rate", 1))
        except RowError as error:
            raise PlanError(f"Resample {error.fact}.") from None

    def output_type(self, given: ColumnType, /) -> ColumnType:
        if not given.dtype.startswith("float") or given.rank not in (1, 2):
            raise self._refuse(given, "float audio, [samples] or [samples, channels]")
        check_rate(self, given, self.from_rate)
        length = given.shape[0] and -(-given.shape[0] * self.to_rate // self.from_rate)
        return ColumnType("float32", (length, *given.shape[1:]), sample_rate=self.to_rate)

    def _run(self, column: Column, given: ColumnType) -> Column:
        clips = map_rows(lambda clip: resample(clip, self.from_rate, self.to_rate), column.rows())
        return Jagged.of_arrays(clips, np.dtype(np.float32), given.rank)

    def _graph(self, context: Context, samples: Tensor) -> Tensor:
        columns = tf.cast(samples if samples.shape.rank == 2 else samples[:, None], tf.float32)
        rates = tf.constant(self.from_rate, tf.int64), tf.constant(self.to_rate, tf.int64)
        result = resampled_in_graph(context, columns, *rates)
        return result if samples.shape.rank == 2 else result[:, 0]


def check_rate(step: Kernel, given: ColumnType, expected: int | None) -> None:
    name = type(step).__name__
    if given.sample_rate == "?":
        remedy = f"Where the audio is decoded, use Audio(sample_rate={expected or 16_000}), which resamples."
        raise PlanError(f"{name} needs one sample rate, but each file keeps its own. {remedy}")
    if expected and given.sample_rate and given.sample_rate != expected:
        remedy = f"Use the same rate in both places, or add Resample({given.sample_rate}, {expected})."
        raise PlanError(f"{name} expects {expected} Hz, but the audio is at {given.sample_rate} Hz. {remedy}")


def resample(clip: Array, from_rate: int, to_rate: int) -> Array:
    up, down = _ratio(from_rate, to_rate)
    clip = clip.astype(np.float32, copy=False)
    if clip.size * up // down > DECODED_VALUES.value:
        raise DECODED_VALUES.passed(f"at {to_rate} Hz, the audio would have")._in_row(0)
    if up == down or not clip.size:
        return np.resize(clip, (-(-len(clip) * up // down), *clip.shape[1:]))
    return np.asarray(_signal.resample_poly(clip, up, down, window=_low_pass(max(up, down))))


def _ratio(from_rate: int, to_rate: int) -> tuple[int, int]:
    divisor = math.gcd(from_rate, to_rate)
    up, down = to_rate // divisor, from_rate // divisor
    if max(up, down) > _LARGEST_TERM or up > _MOST_GROWTH * down:
        limits = f"at most {_MOST_GROWTH} times the samples, and terms up to {_LARGEST_TERM:,}"
        raise RowError(
            0, f"cannot go from {from_rate} Hz to {to_rate} Hz: the ratio {up}/{down} is past the limits ({limits})"
        )
    return up, down


@functools.lru_cache(maxsize=8)
def _low_pass(term: int) -> Array:
    """SciPy's default filter, which it would otherwise design again for each clip."""
    return np.asarray(_signal.firwin(20 * term + 1, 1 / term, window=("kaiser", 5.0)), np.float32)


def resampled_in_graph(context: Context, samples: Tensor, from_rate: Tensor, to_rate: Tensor) -> Tensor:
    """scipy.signal.resample_poly of [samples, channels], with rates that may be known only at run time."""

    def convert() -> Tensor:
        divisor, _ = tf.while_loop(lambda _, b: b > 0, lambda a, b: (b, a % b), (from_rate, to_rate))
        up, down = to_rate // divisor, from_rate // divisor
        is_modest = (tf.maximum(up, down) <= _LARGEST_TERM) & (up <= _MOST_GROWTH * down)
        up = context.checked(
            up, is_modest, "cannot go from", from_rate, "Hz to", to_rate, "Hz: the ratio is past the limits"
        )
        return _filtered(samples, up, down)

    return tf.ensure_shape(tf.cond(from_rate == to_rate, lambda: samples, convert), [None, samples.shape[1]])


def _graph_low_pass(term: Tensor) -> Tensor:
    """scipy.signal.firwin(20 * term + 1, 1 / term, window=("kaiser", 5))."""
    x = tf.cast(tf.range(-10 * term, 10 * term + 1), tf.float64) / tf.cast(term, tf.float64)
    sinc = tf.where(x == 0, tf.ones_like(x), tf.math.divide_no_nan(tf.sin(math.pi * x), math.pi * x))
    taps = sinc * tf.math.bessel_i0(5 * tf.sqrt(tf.maximum(1 - (x / 10) ** 2, 0)))
    return tf.cast(taps / tf.reduce_sum(taps), tf.float32)


def _filtered(samples: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """Output m meets only every `up`th tap, from a phase of its own. It goes in blocks, to bound the memory."""
    term, (length, channels) = tf.maximum(up, down), tf.unstack(shape_of(samples))
    reach, total = 20 * term // up + 1, (length * up + down - 1) // down
    taps = _graph_low_pass(term) * tf.cast(up, tf.float32)
    phases = tf.transpose(tf.reshape(tf.pad(taps, [[0, reach * up - 20 * term - 1]]), tf.stack([reach, up])))
    padded = tf.pad(samples, [[reach, reach], [0, 0]])
    at_once = tf.maximum(_PRODUCTS_AT_ONCE // (reach * tf.maximum(channels, 1)), 1)

    def block(start: Tensor, blocks: Any) -> Any:
        centres = tf.range(start, tf.minimum(start + at_once, total)) * down + 10 * term
        inputs = tf.gather(padded, (centres // up + reach)[:, None] - tf.range(reach))
        outputs = tf.reduce_sum(inputs * tf.gather(phases, centres % up)[:, :, None], axis=1)
        return start + at_once, blocks.write(blocks.size(), outputs)

    blocks = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, None])
    _, blocks = tf.while_loop(
        lambda start, _: start < total, block, (tf.constant(0, tf.int64), blocks.write(0, samples[:0]))
    )
    return blocks.concat()
