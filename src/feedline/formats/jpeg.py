"""Decodes JPEGs through simplejpeg, and tells whether they are whole.

It and Pillow both use libjpeg-turbo, and give the same values. That fills in what is missing and only warns, which
Pillow does not pass on. Plain colour JPEGs go straight into their column, which spares three copies of the pixels.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, warn
from feedline.core.limits import DECODED_VALUES
from feedline.core.optional import how_to_add, require

ZEROS_KEPT = 2  # Of those that end a scan, when padding is taken off: its code may itself end in some.
_FRAMES, _SCAN = (0xC0, 0xC2), 0xDA
# Tables, the restart interval, JFIF, a colour profile and a comment. EXIF and XMP are not here: they may turn it.
_HARMLESS = (0xC4, 0xDB, 0xDD, 0xE0, 0xE2, 0xFE)
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_END = b"\xff\xd9"
_DAMAGE = re.compile(r"Corrupt JPEG data|Premature end|Inconsistent progression")
_MOST_SPARE_BYTES = 16  # Some cameras leave a few after a sound picture.


@functools.cache
def _decoder() -> Any:
    try:
        return require("simplejpeg", "image").decode_jpeg
    except ImportError:  # Pillow alone decodes them too.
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


def decode_checked(content: bytes, mode: str) -> Array | None:
    """The pixels for Pillow's `mode`; or None if the file is odd but whole, and so left to Pillow."""
    if not _decoder():
        warn(f"Without simplejpeg, a damaged JPEG file may give wrong pixels and no error. {how_to_add('image')}")
        return None
    colours = "GRAY" if mode == "L" else mode
    try:
        pixels: Array = _decoder()(content, colours, strict=True)
    except ValueError:
        _check_whole(content, colours)
        return None
    return pixels


def _check_whole(content: bytes, colours: str) -> None:
    try:
        _decoder()(_bare(content), colours, strict=True)
    except ValueError as error:
        spare = re.search(r"(\d+) extraneous bytes", str(error))
        if int(spare[1]) > _MOST_SPARE_BYTES if spare else _DAMAGE.search(str(error)):
            raise DataError(f"the JPEG file is cut short or damaged ({error})", remedy="Copy the file again.") from None
        if spare and int(spare[1]) > ZEROS_KEPT:
            warn("A JPEG file has spare bytes after its pixels, so it may be damaged. If it looks right, save it anew.")


def _bare(content: bytes) -> bytes:
    """Without the harmless oddities of cameras and editors: only the first complaint is heard."""
    kept, at, is_progressive = [content[:2]], 2, False
    while found := _MARKER.search(content, at):
        marker, at = found[1][0], found.start() + 2 + int.from_bytes(found[2], "big")
        segment = content[found.start() : at]
        is_progressive |= marker in (0xC2, 0xCA)
        if marker == _SCAN:
            kept.append(segment if is_progressive else segment[:-3] + b"\0\x3f\0")  # All 64 coefficients.
            break
        if marker < 0xE0:
            kept.append(segment)
    # Zeros are valid code. Once they are gone, the picture is complete only if they were padding.
    scans = content[at:].partition(_END)[0]
    return b"".join([*kept, scans[: len(scans.rstrip(b"\0")) + ZEROS_KEPT], _END])
