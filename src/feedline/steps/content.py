"""A file's bytes, as they are."""

from __future__ import annotations

from dataclasses import dataclass

from feedline.core.columns import Column, Strings
from feedline.core.schema import ColumnType
from feedline.steps.base import Decoder


@dataclass(frozen=True)
class Content(Decoder):
    def _decoded_type(self) -> ColumnType:
        return ColumnType("bytes")

    def _decode(self, contents: Strings) -> Column:
        return contents
