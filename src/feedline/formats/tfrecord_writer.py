"""Writes columns to one or more TFRecord files, which appear together when all are complete."""

from __future__ import annotations

import os
from dataclasses import replace

from feedline.core.columns import Column, as_strings
from feedline.core.errors import PlanError, RowError
from feedline.core.schema import Schema
from feedline.formats.example.encode import encode_examples
from feedline.formats.example.note import write_note
from feedline.formats.tfrecord import RECORD, frame
from feedline.storage.atomic import PendingFile, publish_all
from feedline.storage.compression import Compression, compressor
from feedline.storage.shards import shard_paths

_BY_ENDING: dict[str, Compression] = {".gz": "gzip", ".zz": "zlib", ".zlib": "zlib"}


def choose_compression(path: str, given: str | None) -> Compression | None:
    if given is None:
        return _BY_ENDING.get(os.path.splitext(path)[1].lower())
    choices: dict[str, Compression | None] = {"gzip": "gzip", "zlib": "zlib", "none": None, "": None}
    if str(given).lower() not in choices:
        raise PlanError(f"compression must be 'gzip', 'zlib' or 'none', not {given!r}.")
    return choices[given.lower()]


class ShardWriter:
    def __init__(self, path: str, shards: int, compression: str | None, raw: bool) -> None:
        if path.endswith(os.sep):
            raise PlanError(f"Cannot write {path!r}: give the name of a file, not of a folder.")
        self.paths = shard_paths(path, shards)
        kind = choose_compression(path, compression)
        self._files = [PendingFile(name) for name in self.paths]
        self._compressors = [compressor(kind) if kind else None for _ in self.paths]
        self._raw = raw
        self._started: set[int] = set()

    def write(self, shard: int, columns: dict[str, Column], schema: Schema, count: int) -> None:
        # Every record is written whole, so defaults would only mislead a reader.
        stored = Schema({name: replace(kind, default=None) for name, kind in schema.items()})
        try:
            if self._raw:
                data = frame(as_strings(columns[RECORD], False))
            else:
                data = encode_examples(columns, schema, count, "" if shard in self._started else write_note(stored))
        except ValueError:
            raise RowError(
                0, "this record or one of the next is larger than 2 GiB, which is protobuf's limit"
            ) from None
        packer = self._compressors[shard]
        self._files[shard].write(packer.compress(data) if packer else data)
        self._started.add(shard)

    def publish(self) -> None:
        for file, packer in zip(self._files, self._compressors, strict=True):
            if packer:
                file.write(packer.flush())
        publish_all(self._files)
        self.discard()

    def discard(self) -> None:
        for file in self._files:
            file.discard()
