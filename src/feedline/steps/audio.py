"""Decodes audio files."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from feedline.core.columns import Column, Jagged, Strings
from feedline.core.errors import RowError, whole_number
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.formats.audio import decode_audio
from feedline.steps.base import Decoder
from feedline.steps.resample import resample


@public
@dataclass(frozen=True)
class Audio(Decoder):
    """Decodes WAV, FLAC, Ogg, MP3 and whatever else soundfile reads, to float32 scaled as soundfile does.

    Args:
        sample_rate: Files at other rates are resampled to this one. With None, each keeps its own.
        mono: Averages the channels, giving `float32[?]`. Otherwise the result is `float32[?, channels]`.
    """

    sample_rate: int | None = None
    mono: bool = True

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            whole_number(self.sample_rate, "sample_rate", 1)

    def _decoded_type(self) -> ColumnType:
        return ColumnType("float32", (None,) if self.mono else (None, None), sample_rate=self.sample_rate or "?")

    def _decode(self, contents: Strings) -> Column:
        samples, rates = decode_audio(contents, bool(self.mono))
        if self.sample_rate is None or (rates == self.sample_rate).all():
            return samples
        clips = samples.rows()
        for row in np.flatnonzero(rates != self.sample_rate):
            try:
                clips[row] = resample(clips[row], int(rates[row]), self.sample_rate)
            except RowError as error:
                raise error.moved(row) from None
        return Jagged.of_arrays(clips, samples.values.dtype, samples.shapes.shape[1])
