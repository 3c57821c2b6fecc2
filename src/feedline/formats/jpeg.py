"""Decodes plain colour JPEGs straight into their column, which spares Pillow's three copies of the pixels.

Both use libjpeg-turbo, and give the same values. Anything odd, and every error, is left to Pillow.
"""

from __future__ import annotations

import functools
from typing import Any

from feedline.core.dtypes import Array
from feedline.core.limits import DECODED_VALUES
from feedline.core.optional import require

_FRAMES, _SCAN = (0xC0, 0xC2), 0xDA
# Tables, the restart interval, JFIF, a colour profile and a comment. EXIF and XMP are not here: they may turn it.
_HARMLESS = (0xC4, 0xDB, 0xDD, 0xE0, 0xE2, 0xFE)


@functools.cache
def _decoder() -> Any:
    try:
        return require("simplejpeg", "image").decode_jpeg
    except ImportError:  # Pillow alone will do.
        return None


def most_plain_pixels() -> int:
    pillows = require("PIL.Image", "image").MAX_IMAGE_PIXELS or 2**32
    return min(int(pillows), DECODED_VALUES.value // 3) if _decoder() else 0


def plain_shape(content: memoryview, most_pixels: int) -> tuple[int, int, int] | None:
    """None unless it is a plain colour JPEG."""
    at, height, width = 2, 0, 0
    while bytes(content[:2]) == b"\xff\xd8" and len(head := content[at : at + 10]) == 10 and head[0] == 0xFF:
        if head[1] == _SCAN:
            # An 8 x 8 block takes some bits, so a short file cannot claim much memory here.
            return (height, width, 3) if 0 < height * width <= min(most_pixels, 256 * len(content)) else None
        if head[1] in _FRAMES and (head[4], head[9], height) == (8, 3, 0):
            height, width = head[5] << 8 | head[6], head[7] << 8 | head[8]
        elif head[1] not in _HARMLESS:
            break
        at += 2 + (head[2] << 8 | head[3])
    return None


def decode_plain(content: memoryview, out: Array) -> bool:
    """Whether it worked, without so much as a warning."""
    try:
        return bool(_decoder()(content, buffer=out, strict=True).shape == out.shape)
    except ValueError:
        return False
