"""The sizes that files state in their headers, for the formats that TensorFlow's ops decode.

They err on the large side, and say nothing of a file that they cannot read: its decoder will. Nor do they of text
that begins like a file, since any string of a request may be shown to them.
"""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Iterator

_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # libjpeg passes over anything between them.
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_GIF_CODE_BITS = 8  # giflib stops at a frame that states more, as any character of text would.
_WAV_FORMAT = re.compile(rb"fmt (?=.{4}(?:\x01\0|\x03\0|\xfe\xff)(.{14}))", re.DOTALL)


def picture_size(content: bytes) -> tuple[int, int, int] | None:
    """The frames, height and width of a JPEG, PNG, GIF, BMP or WebP file."""
    with contextlib.suppress(struct.error):
        if content.startswith(b"\xff\xd8\xff"):
            return _jpeg_size(content)
        if content.startswith(b"\x89PNG"):
            width, height = struct.unpack_from(">II", content, content.find(b"IHDR") + 4)
            return 1, height, width
        if content.startswith(b"GIF8"):
            return _gif_size(content)
        if content.startswith(b"BM"):  # TensorFlow reads none that is compressed.
            width, height = map(abs, struct.unpack_from("<ii", content, 18))
            return (1, height, width) if height * width <= len(content) else None
        if content.startswith(b"RIFF") and content[8:15] == b"WEBPVP8":
            return _webp_size(content)
    return None


def _jpeg_size(content: bytes) -> tuple[int, int, int] | None:
    at = 2
    while found := _JPEG_SEGMENT.search(content, at):
        if found[1][0] in _JPEG_FRAMES:
            height, width = struct.unpack_from(">xHH", content, found.end())
            return 1, height, width
        at = found.start() + 2 + int.from_bytes(found[2], "big")
    return None


def _gif_size(content: bytes) -> tuple[int, int, int] | None:
    """Each frame is given the size of the whole, or that of the largest."""

    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    width, height, flags = struct.unpack_from("<HHB", content, 6)
    frames, at = 0, 13 + palette(flags)
    with contextlib.suppress(IndexError, struct.error):
        while content[at] in b",!":  # A frame, or an extension.
            if content[at] == ord(","):
                own_width, own_height, flags = struct.unpack_from("<HHB", content, at + 5)
                at += 9 + palette(flags)
                if content[at + 1] > _GIF_CODE_BITS:
                    break
                frames, height, width = frames + 1, max(height, own_height), max(width, own_width)
            at += 2
            while size := content[at]:
                at += 1 + size
            at += 1
    return (frames, height, width) if frames else None


def _webp_size(content: bytes) -> tuple[int, int, int]:
    if content[12:16] == b"VP8X":
        width, height = (int.from_bytes(content[at : at + 3], "little") + 1 for at in (24, 27))
        return max(content.count(b"ANMF"), 1), height, width
    if content[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", content, 21)
        return 1, (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", content, 26)
    return 1, height & 0x3FFF, width & 0x3FFF


def wav_sizes(content: bytes) -> Iterator[tuple[int, int]]:
    """The samples in all channels, and the rate, by each format chunk. Readers differ in which one they heed."""
    for found in _WAV_FORMAT.finditer(content) if content.startswith(b"RIFF") and content[8:12] == b"WAVE" else ():
        channels, rate, block, bits = struct.unpack("<HI4xHH", found[1])
        if rate and block and block == channels * (width := (bits + 7) // 8):
            yield len(content) // width, rate
