"""Columns to a Parquet file, with page checksums."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

from feedline.core.chunk import Chunk, join_chunks
from feedline.core.schema import Schema
from feedline.formats.tables.to_arrow import arrow_schema, arrow_table
from feedline.storage.atomic import PendingFile

_GROUP_BYTES = 64 << 20


class _Sink(io.RawIOBase):
    def __init__(self, file: PendingFile) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        return len(data)


def write_parquet(path: str, chunks: Iterable[Chunk], schema: Schema) -> int:
    """Returns the number of rows."""
    import pyarrow.parquet as pq

    types = arrow_schema(schema)
    file, held, count = PendingFile(path), list[Chunk](), 0
    try:
        with (
            io.BufferedWriter(_Sink(file), 1 << 20) as sink,
            pq.ParquetWriter(sink, types, write_page_checksum=True) as out,
        ):
            for chunk in chunks:
                count += len(chunk)
                held.append(chunk.with_columns({name: chunk.columns[name].copy() for name in schema}))
                if sum(each.peak for each in held) >= _GROUP_BYTES:
                    out.write_table(arrow_table(join_chunks(held), schema))
                    held.clear()
            if held:
                out.write_table(arrow_table(join_chunks(held), schema))
        file.sync()
        file.publish()
    finally:
        file.discard()
    return count
