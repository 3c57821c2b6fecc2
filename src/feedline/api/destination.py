"""What both ways of writing TFRecords write to."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core.columns import Column
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, RowError
from feedline.core.records import collect_records, infer_records
from feedline.core.rounding import RoundingWatch, watches_for
from feedline.core.schema import Schema, SchemaLike
from feedline.formats.example.decode import check_storable
from feedline.formats.tfrecord import RECORD
from feedline.formats.tfrecord_writer import ShardWriter
from feedline.storage.files import PathLike, path_text

GROUP_RECORDS, GROUP_BYTES = 1024, 4 << 20


class Destination:
    """Deals records to shards: in runs if their number is known, so that reading keeps their order; else in turn."""

    def __init__(
        self, path: PathLike, schema: SchemaLike | None, shards: int, compression: str | None, raw: bool
    ) -> None:
        if raw and schema is not None:
            raise PlanError("raw=True writes bytes as they are, so it takes no schema.")
        schema = {RECORD: "bytes"} if raw else schema
        self.name, self.raw = path_text(path), raw
        self.schema = None if schema is None else Schema(schema)
        check_storable(self.schema or Schema())
        self.declared = schema is not None
        self.files = ShardWriter(self.name, shards, compression, raw)
        self.total: int | None = None
        self.count = 0
        self._watches: dict[str, RoundingWatch] = {}

    @contextlib.contextmanager
    def placing(self, first: int) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise error.at(f"{self.name}, record {first + error.row}") from None

    def columns_of(self, records: Sequence[Any], first: int) -> dict[str, Column]:
        if self.raw:
            records = [record if isinstance(record, Mapping) else {RECORD: record} for record in records]
        with self.placing(first):
            if (schema := self.schema) is None:
                self._watches = watches_for(schema := infer_records(records))
            columns = collect_records(records, schema, self.declared, self._watches)
        self.schema = schema
        return columns

    def write(self, columns: dict[str, Column], count: int) -> None:
        for shard, rows in self._dealt(count):
            part = columns if len(rows) == count else {name: column.take(rows) for name, column in columns.items()}
            with self.placing(self.count):
                self.files.write(shard, part, self.schema or Schema(), len(rows))
        self.count += count

    def _dealt(self, count: int) -> list[tuple[int, Array]]:
        """The shards that get any of the next records, and which."""
        rows, shards = np.arange(count), len(self.files.paths)
        if shards == 1:
            return [(0, rows)] if count else []
        targets = (self.count + rows) % shards if self.total is None else (self.count + rows) * shards // self.total
        return [(shard, rows[targets == shard]) for shard in np.flatnonzero(np.bincount(targets)).tolist()]
