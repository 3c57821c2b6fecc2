"""Audio, for PCM and float WAV, and Resample."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import Context, Tensor, length_of, little_endian, piece, shape_of
from feedline.steps.audio import Audio
from feedline.steps.resample import LARGEST_TERM, MOST_GROWTH, Resample

_GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")
_MOST_CHUNKS = 1000
_MOST_SERVED_GROWTH = 24  # From 8 kHz to 192 kHz.
_PRODUCTS_AT_ONCE = 1 << 21


def audio(step: Audio, context: Context, data: Tensor) -> Tensor:
    """The commonest file, 16-bit mono at the wanted rate with nothing but its samples, takes a tenth of the ops."""
    if step.sample_rate is None or step.sample_rate >= 2**30 or not step.mono:
        return _any_wav(step, context, data)
    middle = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, step.sample_rate, 2 * step.sample_rate, 2, 16) + b"data"
    head = tf.io.decode_raw(tf.strings.substr(tf.strings.substr(data, 0, 44) + bytes(44), 0, 44), tf.int32)
    size = tf.strings.length(data) - 44
    fixed = tf.gather(head, [0, *range(2, 10)]) == np.frombuffer(b"RIFF" + middle, "<i4")
    return tf.cond(
        tf.reduce_all(fixed) & (head[10] == size) & (size > 0) & (size % 2 == 0),
        lambda: tf.cast(tf.io.decode_raw(data, tf.int16)[22:], tf.float32) * 2.0**-15,
        lambda: _any_wav(step, context, data),
    )


def _any_wav(step: Audio, context: Context, data: Tensor) -> Tensor:
    is_wav = (piece(data, 0, 4) == "RIFF") & (piece(data, 8, 4) == "WAVE")
    data = context.checked(data, is_wav, "expected a PCM or float WAV file, the only audio that the graph decodes")
    format_at, data_at = _find_chunks(context, data)
    encoding, channels, rate, block, bits = (
        little_endian(data, format_at + offset, size) for offset, size in [(8, 2), (10, 2), (12, 4), (20, 2), (22, 2)]
    )
    is_extensible = (
        (encoding == 0xFFFE)
        & (little_endian(data, format_at + 4, 4) >= 40)
        & (piece(data, format_at + 34, 14) == _GUID_TAIL)
    )
    encoding, width = tf.where(is_extensible, little_endian(data, format_at + 32, 2), encoding), (bits + 7) // 8
    is_known = ((encoding == 1) & (width >= 1) & (width <= 4)) | ((encoding == 3) & ((width == 4) | (width == 8)))
    is_known &= (channels > 0) & (rate > 0) & (block == channels * width)
    block = context.checked(block, is_known, "the graph decodes PCM and float WAV, but this has the encoding", encoding)

    samples = _to_float(_sample_bytes(context, data, data_at, block), encoding, width)
    samples = tf.reshape(samples, tf.stack([tf.size(samples, tf.int64) // channels, channels]))
    if step.mono:  # cumsum adds the channels in the engine's order, and so gives its bits.
        samples = tf.cumsum(samples, axis=1)[:, -1:] / tf.cast(channels, tf.float32)
    if step.sample_rate is not None:
        if context.is_served:
            is_modest = rate * _MOST_SERVED_GROWTH >= step.sample_rate
            rate = context.checked(rate, is_modest, "the sample rate is too low:", rate, "Hz")
        samples = _resampled(context, samples, rate, tf.constant(step.sample_rate, tf.int64))
    elif context.is_served and len(step._rates) == 1:
        (trained,) = step._rates
        fact = f"expected the sample rate of training, {trained} Hz, found"
        remedy = f"Hz. Resample the file, or export with Audio(sample_rate={trained})"
        samples = context.checked(samples, rate == trained, fact, rate, remedy)
    return samples[:, 0] if step.mono else samples


def _find_chunks(context: Context, data: Tensor) -> tuple[Tensor, Tensor]:
    def is_chunk(at: Tensor) -> Tensor:
        fits = (little_endian(data, at + 4, 4) <= length_of(data) - at - 8) | (piece(data, at, 4) == "data")
        return tf.strings.regex_full_match(piece(data, at, 4), "[ -~]{4}") & fits

    def next_chunk(at: Tensor, format_at: Tensor) -> Any:
        size = little_endian(data, at + 4, 4)
        end = at + 8 + size  # Odd chunks should be padded, but some writers forget.
        padding = tf.cond(size % 2 == 1, lambda: is_chunk(end + 1) | ~is_chunk(end), lambda: False)
        return end + tf.cast(padding, tf.int64), tf.where((piece(data, at, 4) == "fmt ") & (size >= 16), at, format_at)

    at, format_at = tf.while_loop(
        lambda at, _: (at + 8 <= length_of(data)) & (piece(data, at, 4) != "data"),
        next_chunk,
        (tf.constant(12, tf.int64), tf.constant(0, tf.int64)),
        maximum_iterations=_MOST_CHUNKS,
    )
    is_whole = (format_at > 0) & (at + 8 <= length_of(data)) & (piece(data, at, 4) == "data")
    return context.checked(format_at, is_whole, "the WAV file is cut short: it ends before its samples begin"), at


def _sample_bytes(context: Context, data: Tensor, at: Tensor, block: Tensor) -> Tensor:
    size, present = little_endian(data, at + 4, 4), length_of(data) - at - 8
    is_unknown = (size > present) & ((size - 1) % 2**31 >= 0x7FFE0000)  # As in native/wav.cpp.
    rest = piece(data, at + 8 + tf.where(is_unknown, tf.zeros_like(size), size), present)
    is_joined = tf.strings.regex_full_match(rest, r"\C*R(IFF|IFX|F64)\C{4}WAVE\C*")
    size = context.checked(size, ~is_joined, "found several WAV files joined end to end; the graph decodes one")
    is_padded = (present % 2 == 0) & (present % block == 1) & (piece(data, length_of(data) - 1, 1) == b"\0")
    size = tf.where(is_unknown, tf.where(is_padded, present - 1, (present + block - 1) // block * block), size)
    is_whole = (size <= present) & ((size > 0) | (present == 0))
    size = context.checked(
        size, is_whole, "the WAV file is cut short: expected", size, "bytes of samples, found", present
    )
    return piece(data, at + 8, size // block * block)


def _to_float(data: Tensor, encoding: Tensor, width: Tensor) -> Tensor:
    def scaled(dtype: Any, factor: float, zero: int = 0) -> Any:
        return lambda: (tf.cast(tf.io.decode_raw(data, dtype), tf.float32) - zero) * factor

    def three_bytes() -> Tensor:
        words = tf.pad(tf.reshape(tf.io.decode_raw(data, tf.uint8), [-1, 3]), [[0, 0], [1, 0]])
        return tf.cast(tf.bitcast(words, tf.int32), tf.float32) * 2.0**-31

    readers = [scaled(tf.uint8, 2.0**-7, 128), scaled(tf.int16, 2.0**-15), three_bytes, scaled(tf.int32, 2.0**-31)]
    readers += [scaled(tf.float32, 1), scaled(tf.float64, 1)]
    return tf.switch_case(tf.cast(tf.where(encoding == 1, width - 1, 3 + width // 4), tf.int32), readers)


def resample(step: Resample, context: Context, samples: Tensor) -> Tensor:
    columns = tf.cast(samples if samples.shape.rank == 2 else samples[:, None], tf.float32)
    result = _resampled(context, columns, tf.constant(step.from_rate, tf.int64), tf.constant(step.to_rate, tf.int64))
    return result if samples.shape.rank == 2 else result[:, 0]


def _resampled(context: Context, samples: Tensor, from_rate: Tensor, to_rate: Tensor) -> Tensor:
    """scipy.signal.resample_poly of [samples, channels], with rates that may be known only at run time."""

    def convert() -> Tensor:
        divisor, _ = tf.while_loop(lambda _, b: b > 0, lambda a, b: (b, a % b), (from_rate, to_rate))
        up, down = to_rate // divisor, from_rate // divisor
        is_modest = (tf.maximum(up, down) <= LARGEST_TERM) & (up <= MOST_GROWTH * down)
        up = context.checked(
            up, is_modest, "cannot go from", from_rate, "Hz to", to_rate, "Hz: the ratio is past the limits"
        )
        return _filtered(samples, up, down)

    return tf.ensure_shape(tf.cond(from_rate == to_rate, lambda: samples, convert), [None, samples.shape[1]])


def _low_pass(term: Tensor) -> Tensor:
    """scipy.signal.firwin(20 * term + 1, 1 / term, window=("kaiser", 5))."""
    x = tf.cast(tf.range(-10 * term, 10 * term + 1), tf.float64) / tf.cast(term, tf.float64)
    sinc = tf.where(x == 0, tf.ones_like(x), tf.math.divide_no_nan(tf.sin(math.pi * x), math.pi * x))
    taps = sinc * tf.math.bessel_i0(5 * tf.sqrt(tf.maximum(1 - (x / 10) ** 2, 0)))
    return tf.cast(taps / tf.reduce_sum(taps), tf.float32)


def _filtered(samples: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """Output m meets only every `up`th tap, from a phase of its own. It goes in blocks, to bound the memory."""
    term, (length, channels) = tf.maximum(up, down), tf.unstack(shape_of(samples))
    reach, total = 20 * term // up + 1, (length * up + down - 1) // down
    taps = _low_pass(term) * tf.cast(up, tf.float32)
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
