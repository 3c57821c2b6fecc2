"""Audio: decodes audio files. Its graph form reads WAV."""

from __future__ import annotations

import copy
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.columns import Column, Jagged, Strings
from feedline.core.errors import RowError, warn, whole_number
from feedline.core.public import detected_as, public
from feedline.core.schema import ColumnType
from feedline.engine.step import ANY_FILE_NAME, Decoder, Output, Rows
from feedline.formats.audio import decode_audio
from feedline.steps.audio.resample import MOST_SERVED_GROWTH, resample, resampled_in_graph
from feedline.steps.graph import Context, Tensor, length_of, little_endian, piece, tf

_CONTENT = rb"(RIFF|RIFX|RF64)....WAVE|fLaC|OggS|ID3[\x02-\x04]|NIST_1A|FORM....AIF|caff|\.snd|riff\x2e\x91"
_CONTENT += rb"|....ftypM4[AB] |#!AMR|wvpk"
_ENDINGS = "wav|flac|ogg|opus|mp3|aiff?|sph|m4[ab]|aac|webm|mka|oga|wma|amr|ac3|wv"
_GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")
_MOST_CHUNKS = 1000


@public
@detected_as("audio", _CONTENT, _ENDINGS, column="wave")
@dataclass(frozen=True)
class Audio(Decoder):
    """Decodes WAV, FLAC, Ogg, MP3 and whatever else soundfile reads, to float32 scaled as soundfile does.

    With the `av` extra, it also decodes M4A, AAC, WebM and more.

    Args:
        sample_rate: Files at other rates are resampled to this one. With None, each keeps its own, and
            a mix of rates warns.
        mono: Averages the channels, giving `float32[?]`. Otherwise the result is `float32[?, channels]`.
    """

    sample_rate: int | None = None
    mono: bool = True

    _rounds, _name_pattern = True, ANY_FILE_NAME

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            whole_number(self.sample_rate, "sample_rate", 1)

    @property
    def _rates(self) -> set[int]:
        """Those that it has left as they were. Reading a file ahead to find one could use up a record of a stream."""
        rates: set[int] = vars(self).setdefault("_seen", set())
        return rates

    def __getstate__(self) -> dict[str, Any]:
        """A cache's key hashes this, and must not depend on what has been read."""
        return {name: value for name, value in vars(self).items() if name != "_seen"}

    def __call__(self, value: Any, /) -> Any:
        return Decoder.__call__(copy.copy(self), value)  # A file decoded alone is mixed with no other.

    def _decoded_type(self) -> ColumnType:
        return ColumnType("float32", (None,) if self.mono else (None, None), sample_rate=self.sample_rate or "?")

    def _decode(self, contents: Strings) -> Column:
        samples, rates = decode_audio(contents, bool(self.mono))
        if self.sample_rate is None:
            _note_rates(self._rates, set(rates.tolist()))
        if self.sample_rate is None or (rates == self.sample_rate).all():
            return samples
        clips = samples.rows()
        for row in np.flatnonzero(rates != self.sample_rate):
            try:
                clips[row] = resample(clips[row], int(rates[row]), self.sample_rate)
            except RowError as error:
                raise error.moved(row) from None
        return Jagged.of_arrays(clips, samples.values.dtype, samples.shapes.shape[1])

    def _apply(self, rows: Rows) -> Output:
        """Datasets that are joined fill one column, though each has a step of its own, which meets only one rate."""
        samples = Decoder._apply(self, rows)
        if len(self._rates) == 1:  # With more, it has warned.
            _note_rates(rows.shared.setdefault("sample rates", set()), self._rates)
        return samples

    def _graph(self, context: Context, data: Tensor) -> Tensor:
        """The commonest file, 16-bit mono at the wanted rate with nothing but its samples, takes a tenth of the ops."""
        if self.sample_rate is None or self.sample_rate >= 2**30 or not self.mono:
            return _any_wav(self, context, data)
        fields = struct.pack("<IHHIIHH", 16, 1, 1, self.sample_rate, 2 * self.sample_rate, 2, 16)
        head = tf.io.decode_raw(tf.strings.substr(tf.strings.substr(data, 0, 44) + bytes(44), 0, 44), tf.int32)
        size = tf.strings.length(data) - 44
        fixed = tf.gather(head, [0, *range(2, 10)]) == np.frombuffer(b"RIFFWAVEfmt " + fields + b"data", "<i4")
        return tf.cond(
            tf.reduce_all(fixed) & (head[10] == size) & (size > 0) & (size % 2 == 0),
            lambda: tf.cast(tf.io.decode_raw(data, tf.int16)[22:], tf.float32) * 2.0**-15,
            lambda: _any_wav(self, context, data),
        )


def _note_rates(seen: set[int], rates: set[int]) -> None:
    """Adds them, and warns when that first makes a mix."""
    if rates <= seen:
        return
    was_mixed = len(seen) > 1
    seen |= rates
    if len(found := sorted(seen)) > 1 and not was_mixed:
        warn(
            f"Audio() leaves each file at its own sample rate, and these have several: {found[0]:,} and "
            f"{found[-1]:,} Hz. To resample them to one, name it, as in Audio(sample_rate={found[0]})."
        )


def _any_wav(step: Audio, context: Context, data: Tensor) -> Tensor:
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
    samples = tf.reshape(samples, tf.stack([tf.size(samples, tf.int64) // channels, channels]))
    if step.mono:  # cumsum adds the channels in the engine's order, and so gives its bits.
        samples = tf.cumsum(samples, axis=1)[:, -1:] / tf.cast(channels, tf.float32)
    if step.sample_rate is not None:
        if context.is_served:
            is_modest = rate * MOST_SERVED_GROWTH >= step.sample_rate
            rate = context.checked(rate, is_modest, "the sample rate is too low:", rate, "Hz")
        samples = resampled_in_graph(context, samples, rate, tf.constant(step.sample_rate, tf.int64))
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
