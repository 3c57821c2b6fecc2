"""Reads PCM and float WAV with TensorFlow's ops, as native/wav.cpp does."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.steps.graph import Context, Tensor, length_of, little_endian, piece, tf

_GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")
_MOST_CHUNKS = 1000


def plain_wav_or(data: Tensor, rate: int, otherwise: Callable[[], Tensor]) -> Tensor:
    """The commonest file, 16-bit mono at the wanted rate with nothing but its samples, takes a tenth of the ops."""
    fields = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    head = tf.io.decode_raw(tf.strings.substr(tf.strings.substr(data, 0, 44) + bytes(44), 0, 44), tf.int32)
    size = tf.strings.length(data) - 44
    fixed = tf.gather(head, [0, *range(2, 10)]) == np.frombuffer(b"RIFFWAVEfmt " + fields + b"data", "<i4")
    return tf.cond(
        tf.reduce_all(fixed) & (head[10] == size) & (size > 0) & (size % 2 == 0),
        lambda: tf.cast(tf.io.decode_raw(data, tf.int16)[22:], tf.float32) * 2.0**-15,
        otherwise,
    )


def any_wav(context: Context, data: Tensor) -> tuple[Tensor, Tensor]:
    """`float32[frames, channels]`, and the rate."""
    is_wav = (piece(data, 0, 4) == "RIFF") & (piece(data, 8, 4) == "WAVE")
    data = context.checked(data, is_wav, "expected a PCM or float WAV file, the only audio that the graph decodes")
    format_at, data_at = _find_chunks(context, data)
    encoding, channels, rate, block, bits = (
        little_endian(data, format_at + offset, size) for offset, size in [(8, 2), (10, 2), (12, 4), (20, 2), (22, 2)]
    )
    is_extensible = (encoding == 0xFFFE) & (little_endian(data, format_at + 4, 4) >= 40)
    is_extensible &= piece(data, format_at + 34, 14) == _GUID_TAIL
    encoding, width = tf.where(is_extensible, little_endian(data, format_at + 32, 2), encoding), (bits + 7) // 8
    is_known = ((encoding == 1) & (width >= 1) & (width <= 4)) | ((encoding == 3) & ((width == 4) | (width == 8)))
    is_known &= (channels > 0) & (rate > 0) & (block == channels * width)
    block = context.checked(block, is_known, "the graph decodes PCM and float WAV, but this has the encoding", encoding)

    samples = _to_float(_sample_bytes(context, data, data_at, block), encoding, width)
    return tf.reshape(samples, tf.stack([tf.size(samples, tf.int64) // channels, channels])), rate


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
