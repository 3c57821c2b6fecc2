"""Reads objects: whole, in ranges, or like a file. With FEEDLINE_LOCAL_COPY, each byte is fetched only once."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from feedline.core.errors import DataError, PlanError
from feedline.core.limits import RECORD_BYTES
from feedline.storage.atomic import write_file
from feedline.storage.store import NO_VERSION, Missing, Store, concurrently, is_uri

Span = tuple[int, int]

_BLOCK = 4 << 20  # Of a request, and of a file in the local copy. Changing it needs a new name for that folder.
_FIRST_WINDOW, _LARGEST_WINDOW = 64 << 10, 32 << 20

# So that a file with a local copy is asked about once in each process.
_stamps: dict[tuple[str, str], tuple[int, int]] = {}


def copy_folder() -> str | None:
    folder = os.environ.get("FEEDLINE_LOCAL_COPY")
    if folder and (is_uri(folder) or os.path.isfile(folder)):
        raise PlanError(f"FEEDLINE_LOCAL_COPY must name a local folder, not {folder!r}.")
    return os.path.join(os.path.expanduser(folder), "blocks-1") if folder else None


def current_version(uri: str, store: Store) -> RemoteObject:
    """Asks the store. The next read asks too, so that a cache never notes a newer stamp than that of its bytes."""
    _stamps.pop((uri, store.key), None)
    return RemoteObject(uri, *store.stamp(uri), store)


@dataclass(frozen=True)
class RemoteObject:
    """One version of it."""

    uri: str
    size: int
    version: int
    store: Store

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        folder = copy_folder()
        return self._fetch(spans) if folder is None or self.version == NO_VERSION else self._from_copy(spans, folder)

    def _fetch(self, spans: Sequence[Span]) -> list[bytes]:
        """The version is checked afterwards, so all the bytes were of this one."""
        cuts = [[(at, min(at + _BLOCK, end)) for at in range(start, end, _BLOCK)] for start, end in spans]
        try:
            pieces = iter(concurrently(self._request, [span for each in cuts for span in each]))
        except DataError as error:
            self._check_unchanged(error)
            raise
        if any(cuts):
            self._check_unchanged(None)
        return [b"".join([next(pieces) for _ in each]) for each in cuts]

    def _request(self, span: Span) -> bytes:
        def request(system: Any, path: str) -> bytes:
            data = system.cat_file(path, start=span[0], end=span[1])
            if len(data) == self.size > span[1] - span[0]:
                remedy = "Download the file, or use a server that takes the Range header."
                raise DataError("the server gives only whole files", place=self.uri, remedy=remedy)._for_all()
            if len(data) != span[1] - span[0]:
                raise OSError(f"asked for {span[1] - span[0]:,} bytes, and got {len(data):,}")
            return bytes(data)

        return self.store.ask(self.uri, request)

    def _check_unchanged(self, failure: DataError | None) -> None:
        try:
            if self.store.stamp(self.uri) == (self.size, self.version):
                return
        except Missing:
            pass
        except DataError as error:
            raise failure or error from None
        remedy = "Make the dataset again, once nothing is writing to the file."
        raise DataError("the file changed after it was opened", place=self.uri, remedy=remedy)._for_all()

    def _from_copy(self, spans: Sequence[Span], folder: str) -> list[bytes]:
        name = hashlib.sha256(ascii((self.uri, self.size, self.version)).encode()).hexdigest()[:40]
        stem, numbers = os.path.join(folder, name[:2], name[2:]), {n for span in spans for n in _blocks_of(span)}
        absent = [n for n in sorted(numbers) if _size_of(f"{stem}-{n}") != min(_BLOCK, self.size - n * _BLOCK)]
        for first in range(0, len(absent), 8):
            group = absent[first : first + 8]
            for n, data in zip(
                group, self._fetch([(n * _BLOCK, min((n + 1) * _BLOCK, self.size)) for n in group]), strict=True
            ):
                write_file(f"{stem}-{n}", data)
        return [b"".join(_part_of(f"{stem}-{n}", span, n * _BLOCK) for n in _blocks_of(span)) for span in spans]


def _blocks_of(span: Span) -> range:
    return range(span[0] // _BLOCK, -(-span[1] // _BLOCK)) if span[1] > span[0] else range(0)


def _size_of(path: str) -> int | None:
    try:
        return os.path.getsize(path)
    except OSError:
        return None


def _part_of(path: str, span: Span, first: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), min(span[1], first + _BLOCK) - max(span[0], first), max(span[0] - first, 0))


def read_whole(uri: str, store: Store) -> bytes:
    """In one request, unless there is a local copy to hold against the object's version."""
    if copy_folder():
        size, version = _stamps.get((uri, store.key)) or store.stamp(uri)
        RECORD_BYTES.check(size, "it has")
        content = RemoteObject(uri, size, version, store).read([(0, size)])[0]
        if version != NO_VERSION:
            _stamps[uri, store.key] = size, version
        return content
    try:
        data = store.ask(uri, lambda system, path: system.cat_file(path, start=0, end=RECORD_BYTES.value + 1))
    except DataError as error:
        if isinstance(error, Missing) or "range" not in error.fact.lower() or store.stamp(uri)[0]:
            raise
        return b""  # No range can be asked of an empty object.
    RECORD_BYTES.check(len(data), "it has")
    return bytes(data)


class RemoteFile(io.RawIOBase):
    """The longer it is read in order, the further it reads ahead."""

    def __init__(self, source: RemoteObject) -> None:
        self._source, self._at = source, 0
        self._start, self._window = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._source.size)[whence], 0)
        return self._at

    def readall(self) -> bytes:
        start, self._at = self._at, max(self._at, self._source.size)
        return self._source.read([(start, self._at)])[0]

    def readinto(self, buffer: Any) -> int:
        size, end = max(min(len(buffer), self._source.size - self._at), 0), self._start + len(self._window)
        held = self._window[self._at - self._start :][:size] if self._at >= self._start else self._window[:0]
        buffer[: len(held)] = held
        if len(held) < size:
            start = self._at + len(held)
            ahead = min(4 * len(self._window), _LARGEST_WINDOW) if start == end else 0
            stop = min(max(self._at + size, start + max(ahead, _FIRST_WINDOW)), self._source.size)
            self._start, self._window = start, memoryview(self._source.read([(start, stop)])[0])
            buffer[len(held) : size] = self._window[: size - len(held)]
        self._at += size
        return size
