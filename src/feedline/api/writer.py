"""Writes TFRecords one record at a time."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

from feedline.api.destination import GROUP_BYTES, GROUP_RECORDS, Destination
from feedline.core.columns import Column, concatenate
from feedline.core.errors import PlanError, warn
from feedline.core.public import public
from feedline.core.schema import SchemaLike
from feedline.core.values import keep
from feedline.storage.files import PathLike
from feedline.storage.store import StorageOptions, Store


@public
class TFRecordWriter:
    """Writes records one at a time. The files appear when it is closed, or when its `with` block ends without error.

    A record that breaks the schema is refused and leaves no trace, so writing can go on. The arguments are those
    of `write_tfrecord`; shards take turns.
    """

    def __init__(
        self,
        path: PathLike,
        schema: SchemaLike | None = None,
        *,
        shards: int = 1,
        compression: str | None = None,
        raw: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        with Store.of(storage_options).in_use():
            self._output = Destination(path, schema, shards, compression, raw)
        self._waiting: list[dict[str, Column]] = []
        self._bytes = 0
        self._lock = threading.RLock()
        self._failed = False
        message = f"A TFRecordWriter was never closed, so {self._output.name} was not written. Use a with block."
        self._open = weakref.finalize(self, warn, message)

    @property
    def paths(self) -> list[str]:
        """Of the files, which exist once the writer is closed."""
        return list(self._output.files.paths)

    def write(self, record: Mapping[str, Any] | bytes) -> None:
        """Adds one record: a dict by column name, or with `raw=True` its bytes."""
        with self._lock:
            if not self._open.alive:
                raise PlanError("This TFRecordWriter is closed.")
            columns = self._output.columns_of([keep(record)], self._output.count + len(self._waiting))
            self._waiting.append(columns)
            self._bytes += sum(column.nbytes for column in columns.values())
            if len(self._waiting) >= GROUP_RECORDS or self._bytes >= GROUP_BYTES:
                with self._all_or_nothing():
                    self._flush()

    def _flush(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        if waiting:
            self._output.write({name: concatenate([row[name] for row in waiting]) for name in waiting[0]}, len(waiting))

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._failed = True
            self._discard()
            raise

    def _discard(self) -> None:
        self._open.detach()
        self._output.files.discard()

    def close(self) -> None:
        """Gives the files their names."""
        with self._lock:
            if self._failed:
                raise PlanError(f"{self._output.name} was not written, because an earlier write failed.")
            if self._open.detach():
                with self._all_or_nothing():
                    self._flush()
                    self._output.files.publish()

    def __enter__(self) -> TFRecordWriter:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._discard()
