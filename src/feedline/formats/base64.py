"""Base64 in either alphabet, padded or not."""

from __future__ import annotations

from feedline.core import _native
from feedline.core.columns import Strings, offsets_of
from feedline.core.errors import RowError, brief


def decode_base64(texts: Strings) -> Strings:
    """The results lie back to back, so together they can be viewed as one array."""
    data, sizes = _native.decode_base64(*texts.spans)
    if len(sizes) < len(texts):  # White space is rare, so it is only looked for after a failure.
        items = [item.translate(None, b" \t\r\n") for item in Strings(*texts.spans).rows()]
        data, sizes = _native.decode_base64(*Strings.of(items).spans)
        if len(sizes) < len(texts):
            raise RowError(len(sizes), f"expected base64, found {brief(items[len(sizes)])}")
    offsets = offsets_of(sizes)
    return Strings(data, offsets[:-1], offsets[1:])
