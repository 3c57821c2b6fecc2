"""Duration: how long an audio file is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from feedline.core.columns import Column, Dense, Strings
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.engine.step import ANY_FILE_NAME, Decoder, Rows
from feedline.formats.recordings import for_each_recording
from feedline.formats.samples import MEAN
from feedline.steps.audio.wav_graph import any_wav
from feedline.steps.graph import Context, Tensor, shape_of, tf


@public
@dataclass(frozen=True)
class Duration(Decoder):
    """The seconds that `Audio` would give of a file, as float64: from its header, where that can be trusted.

    A `filter` or `bucket` on the result works it out once for each record, and the dataset stays indexed.
    """

    _only_peeks, _name_pattern = True, ANY_FILE_NAME

    def _decoded_type(self) -> ColumnType:
        return ColumnType("float64")

    def _decode(self, contents: Strings) -> Column:
        seconds = for_each_recording(lambda _, each: each.frames / each.rate, contents.rows(), MEAN, whole_up_to=0)
        return Dense(np.array(seconds, np.float64))

    def _from_files(self, paths: Strings, rows: Rows) -> Column:
        return self._decode(paths)

    def _graph(self, context: Context, data: Tensor) -> Tensor:
        samples, rate = any_wav(context, data)
        return tf.cast(shape_of(samples)[0], tf.float64) / tf.cast(rate, tf.float64)
