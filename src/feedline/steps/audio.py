"""Decodes audio files."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.columns import Column, Jagged, Strings
from feedline.core.errors import RowError, warn, whole_number
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.formats.audio import decode_audio
from feedline.steps.base import Decoder
from feedline.steps.resample import resample


@public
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
            note_rates(self._rates, set(rates.tolist()))
        if self.sample_rate is None or (rates == self.sample_rate).all():
            return samples
        clips = samples.rows()
        for row in np.flatnonzero(rates != self.sample_rate):
            try:
                clips[row] = resample(clips[row], int(rates[row]), self.sample_rate)
            except RowError as error:
                raise error.moved(row) from None
        return Jagged.of_arrays(clips, samples.values.dtype, samples.shapes.shape[1])


def note_rates(seen: set[int], rates: set[int]) -> None:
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
