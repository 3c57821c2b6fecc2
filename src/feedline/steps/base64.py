"""Decodes base64."""

from __future__ import annotations

import binascii
from dataclasses import dataclass
from typing import Any

from feedline.core.columns import Column, Strings, as_strings
from feedline.core.errors import RowError, brief
from feedline.core.schema import ColumnType
from feedline.steps.base import Decoder, Output

_TO_STANDARD = bytes.maketrans(b"-_", b"+/")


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
        texts, decoded = Strings(*contents.spans).rows(), list[bytes]()
        try:
            decoded.extend(map(_decode, texts))
        except binascii.Error:
            raise RowError(len(decoded), f"expected base64, found {brief(texts[len(decoded)])}") from None
        return Strings.of(decoded)


def _decode(text: bytes) -> bytes:
    import pybase64

    try:
        if len(text) % 4 == 0:
            return pybase64.b64decode(text, validate=True)
    except binascii.Error:
        pass
    text = text.translate(_TO_STANDARD, b" \t\r\n")
    if text.endswith(b"=") and len(text) % 4:
        raise binascii.Error
    return pybase64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
