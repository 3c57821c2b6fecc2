"""Decodes base64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from feedline.core.columns import Column, Strings, as_strings
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.formats.base64 import decode_base64
from feedline.steps.base import Decoder, Output


@public
@dataclass(frozen=True)
class Base64(Decoder):
    """Decodes text, bytes or a file's content to bytes. Takes either alphabet, with or without padding."""

    def output_type(self, given: ColumnType, /) -> ColumnType:
        if given.shape or given.dtype not in ("text", "bytes", "path"):
            raise self._refuse(given, "one text, bytes or path value")
        return self._decoded_type()

    def _type_of(self, value: Any) -> ColumnType:
        return ColumnType("text") if isinstance(value, str) else super()._type_of(value)

    def _decoded_type(self) -> ColumnType:
        return ColumnType("bytes")

    def _run(self, column: Column, given: ColumnType) -> Output:
        return self._decode(as_strings(column, True)) if given.dtype == "text" else super()._run(column, given)

    def _decode(self, contents: Strings) -> Column:
        return decode_base64(contents)
