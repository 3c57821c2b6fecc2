"""gzip and zlib streams. Unlike many readers, these fail on a stream that is cut short or followed by junk."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, BinaryIO, Literal

from feedline.core.errors import DataError

Compression = Literal["gzip", "zlib"]

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_PIECE = 256 << 10


def compression_of(head: bytes) -> Compression | None:
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "zlib" if is_zlib else None


def inflate(file: BinaryIO, compression: Compression) -> Iterator[bytes]:
    """The content in pieces, through all the streams that follow one another in the file."""
    from isal import igzip_lib

    flag = igzip_lib.DECOMP_GZIP if compression == "gzip" else igzip_lib.DECOMP_ZLIB
    pending = file.read(_PIECE)
    while pending:
        stream = igzip_lib.IgzipDecompressor(flag)
        while not stream.eof:
            starved = stream.needs_input and not (pending := pending or file.read(_PIECE))
            try:
                piece = stream.decompress(pending, _PIECE)
            except igzip_lib.IsalError as error:
                raise DataError(f"the {compression} stream is damaged ({error})") from None
            pending = b""
            if piece:
                yield piece
            elif starved and not stream.eof:
                raise DataError(f"the {compression} stream is cut short")
        pending = stream.unused_data or file.read(_PIECE)


class Inflater:
    """A compressed file, read like a plain one."""

    def __init__(self, file: BinaryIO, compression: Compression) -> None:
        self._pieces = inflate(file, compression)
        self._left = memoryview(b"")

    def readinto(self, buffer: memoryview) -> int:
        self._left = self._left or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def compressor(compression: Compression) -> Any:
    from isal import isal_zlib

    return isal_zlib.compressobj(2, wbits=_WINDOW_BITS[compression])
