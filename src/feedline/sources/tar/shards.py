"""The samples of a set of tar shards, not yet split into their files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Sequence

import numpy as np

from feedline.core import _native
from feedline.core.errors import DataError
from feedline.engine.source import RECORD_BITS
from feedline.formats import tar
from feedline.formats.blocks import SEARCHED_BYTES, Block
from feedline.sources.record_files import RecordFiles
from feedline.storage.compression import Compression
from feedline.storage.files import File

_HEADERS = 16 << 10  # Holds a sample's first header, even behind a long name and some folders.


class Shards(RecordFiles):
    """`whole` is as in `SampleReader`."""

    whole = 0

    def __init__(self, paths: Sequence[str], dotted_keys: bool) -> None:
        super().__init__(paths)
        self.dotted_keys, self.index_magic = dotted_keys, b"FLTARDK1" if dotted_keys else b"FLTARIX1"

    def compression_in(self, file: File) -> Compression | None:
        return tar.detect_compression(file)

    def reader(self, number: int) -> tar.SampleReader:
        file, compression = self.files[number], self.compressions[number]
        return tar.SampleReader(file, compression, self.is_salvaging, self.dotted_keys, self.whole)

    def place(self, record_id: int, offset: int, key: bytes | None = None) -> str:
        number, sample = divmod(record_id, 1 << RECORD_BITS)
        return tar.sample_place(self.files[number], sample, offset, key or self._key_at(number, offset))

    def _key_at(self, number: int, offset: int) -> bytes | None:
        """Not of a compressed shard, which would have to be inflated again for each message."""
        if not self.compressions[number]:
            with contextlib.suppress(DataError, OSError), self.files[number].open() as opened:
                opened.seek(offset)
                members = _native.list_members(np.frombuffer(opened.read(_HEADERS), np.uint8), self.dotted_keys)
                return next((key for key, extension in members if extension), None)
        return None

    def blocks(self, number: int, most: int) -> Generator[Block, None, None]:
        """From the start of a shard, and past any damage that is not long."""
        with self.salvaging().reader(number) as reader:
            reader.most_searched = SEARCHED_BYTES // 2
            yield from iter(lambda: reader.read(most), None)

    def members(self, block: Block, samples: int) -> list[tuple[str, str]]:
        """The key and extension of each file of so many. One that is part of no sample has its name, and ""."""
        size = block.payloads.ends[samples - 1] if samples else 0
        found = _native.list_members(block.payloads.data[:size], self.dotted_keys)
        return [(os.fsdecode(key), os.fsdecode(extension)) for key, extension in found]
