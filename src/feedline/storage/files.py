"""Files, local or remote: one as it was at some time, and the contents of many at once."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, cast

import numpy as np

from feedline.core import _native
from feedline.core.columns import Strings, concatenate, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import SYSTEM_ERRNOS, DataError, PlanError, RowError, brief, warn
from feedline.core.limits import RECORD_BYTES
from feedline.core.threads import Lock
from feedline.storage.remote import (
    RemoteFile,
    RemoteObject,
    copy_folder,
    current_version,
    read_small_objects,
    read_whole,
)
from feedline.storage.store import NO_VERSION, Missing, concurrently, current_store, is_uri

PathLike = str | os.PathLike[str]

# Faults from native/files.h; all others are errno values.
_CHANGED, _NOT_REGULAR, _TOO_LARGE = -1, -2, -3
_REMEDIES = {
    _CHANGED: "Make the dataset again, once nothing is writing to the file.",
    errno.ENOENT: "Check the path. Paths in a manifest start from its folder, unless root= names another.",
}

HELD_BYTES = 256 << 20  # Remote files that are together no larger are fetched once, whole.
_WORTH_A_REQUEST = 256 << 10


def _reason(fault: int) -> str:
    own = {_CHANGED: "the file changed after it was opened", _NOT_REGULAR: "not a regular file"}
    return own.get(fault) or os.strerror(fault).lower()


def _unreadable(name: str | None, fault: int | None) -> DataError:
    remedy = _REMEDIES[_CHANGED] if fault == _CHANGED else None
    if fault == errno.ENOENT and name and not os.path.isabs(name):
        remedy = f"The working folder is {os.getcwd()}."
    return DataError(_reason(fault or errno.EIO), place=name, remedy=remedy)._for_all()


def changed_file() -> DataError:
    """For a reader that finds other content than before, although the stamp is the same."""
    return _unreadable(None, _CHANGED)


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise PlanError(f"Expected a path, found {brief(path)}.")
    if "\0" in (text := os.fsdecode(path)):
        raise PlanError(f"Expected a path, found text with a zero byte: {brief(text)}.")
    if re.match(r"(s3|gs|gcs|https?|az|abfs):/[^/]", text):
        raise PlanError(f"{text!r} has lost a slash, as a URI does in pathlib. Pass it as a string.")
    return os.path.expanduser(text.removeprefix("file://"))


def absolute(path: str) -> str:
    return path if is_uri(path) else os.path.abspath(path)


@dataclass(frozen=True)
class File:
    """A file as it was when a dataset was made. `name` is for messages; `path` survives a change of folder.

    For a remote one, `modified_ns` stands for its version.
    """

    name: str
    path: str
    size: int
    modified_ns: int
    inode: int
    remote: RemoteObject | None = field(default=None, compare=False)

    @classmethod
    def at(cls, path: PathLike) -> File:
        name = path_text(path)
        if is_uri(name):
            remote = current_version(name, current_store())
            return cls(name, name, remote.size, remote.version, 0, remote)
        try:
            status = os.stat(name)
        except OSError as error:
            raise _unreadable(name, error.errno) from None
        if not stat.S_ISREG(status.st_mode):
            raise _unreadable(name, errno.EISDIR if stat.S_ISDIR(status.st_mode) else _NOT_REGULAR)
        return cls(name, os.path.join(os.getcwd(), name), *_stamp(status))

    @property
    def stamp(self) -> tuple[int, int, int]:
        return self.size, self.modified_ns, self.inode

    @property
    def has_version(self) -> bool:
        """If not, its stamp does not show that it was replaced, so nothing may be kept on the strength of that."""
        return not self.remote or self.remote.version != NO_VERSION

    def open(self) -> BinaryIO:
        if self.remote:
            return cast(BinaryIO, RemoteFile(self.remote))
        try:
            return open(self.path, "rb", buffering=0)
        except OSError as error:
            raise _unreadable(self.name, error.errno) from None

    def check_unchanged(self, opened: BinaryIO) -> None:
        if not self.remote and _stamp(os.fstat(opened.fileno())) != self.stamp:
            raise _unreadable(self.name, _CHANGED)

    @contextlib.contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        """The check comes last, since the file may change in mid-read. A change also explains any failure."""
        with self.open() as opened:
            try:
                yield opened
            except Exception:
                self.check_unchanged(opened)
                raise
            self.check_unchanged(opened)

    def read(self) -> bytes:
        with self.reading() as opened:
            return opened.read()


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    signed_inode = (status.st_ino + 2**63) % 2**64 - 2**63
    return status.st_size, status.st_mtime_ns, signed_inode


def describe_files(names: Sequence[str]) -> str:
    return f"{names[0]!r}" + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def read_files(paths: Strings) -> Strings:
    return read_split_files(paths, 0)[1]


def read_unless_large(paths: Strings, most: int) -> Strings | None:
    """None if a local one has more bytes than that."""
    _, (data, starts, ends, fault, _) = _native.read_files(*paths.spans, 0, min(most, RECORD_BYTES.value))
    if fault == _TOO_LARGE and most < RECORD_BYTES.value:
        return None
    return read_files(paths) if fault else Strings(data, starts, ends)


def read_split_files(paths: Strings, header: int) -> tuple[Strings, Strings]:
    """The first `header` bytes of each file, and the rest."""
    headers, (data, starts, ends, fault, row) = _native.read_files(*paths.spans, header, RECORD_BYTES.value)
    if fault:
        name = paths.slice(row, row + 1).rows()[0]
        if is_uri(name):  # It is no local file's name, so only a failure need look for that.
            return split_strings(_read_remote(paths.rows()), header)
        if fault == _TOO_LARGE:
            raise RECORD_BYTES.passed(f"{name} has")._in_row(row)
        if name.rstrip().endswith("|"):
            remedy = "Run it yourself, save what it writes, and name that file. Audio decodes most formats as they are."
            raise RowError(row, f"expected a file, found a command, which is never run: {name[:500]}", remedy=remedy)
        if fault == errno.ENOENT and as_spelt_on_disk(name) != name:
            return read_split_files(Strings.of(list(map(as_spelt_on_disk, paths.rows())), True), header)
        error = RowError(row, f"cannot read {name[:500]}: {_reason(fault)}", remedy=_REMEDIES.get(fault))
        error.skippable = fault not in SYSTEM_ERRNOS
        raise error
    return Strings(*headers[:3]), Strings(data, starts, ends)


def split_strings(contents: Strings, header: int) -> tuple[Strings, Strings]:
    data, starts, ends = contents.spans
    cuts = np.minimum(starts + header, ends)
    return Strings(data, starts, cuts), Strings(data, cuts, ends)


def _read_remote(names: list[str]) -> Strings:
    """Some of them may be local."""

    def read(row: int) -> bytes:
        if not is_uri(name := path_text(names[row])):
            try:
                return bytes(read_files(Strings.of([name], True)).view(0))
            except RowError as error:
                raise error.moved(row) from None
        try:
            return read_whole(name, current_store())
        except DataError as error:
            remedy = _REMEDIES[errno.ENOENT] if isinstance(error, Missing) else error.remedy
            fault = RowError(row, f"cannot read {name[:500]}: {error.fact}", remedy=remedy)
            fault.skippable = error._skippable
            raise fault from error.__cause__

    contents = [None] * len(names) if copy_folder() else read_small_objects(names, current_store())
    left = [row for row, content in enumerate(contents) if content is None]
    others = dict(zip(left, concurrently(read, left), strict=True))
    return Strings.of([others.get(row, content) for row, content in enumerate(contents)])


def as_spelt_on_disk(path: str) -> str:
    """An accented letter may be one character or two. Manifests mostly have the first form, and macOS the second."""
    if path.isascii() or os.path.lexists(path):
        return path
    above, name = os.path.split(path)
    above = as_spelt_on_disk(above) if above != path else above
    names = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return next(filter(os.path.lexists, (os.path.join(above, each) for each in names)), path)


def range_reader(files: Sequence[File]) -> LocalRanges | RemoteRanges:
    return RemoteRanges(files) if any(file.remote for file in files) else LocalRanges(files)


class LocalRanges:
    """It holds no descriptors, so any number of shards will do. Shuffled small records keep their files mapped."""

    def __init__(self, files: Sequence[File]) -> None:
        paths, self._files = Strings.of([os.fsencode(file.path) for file in files]), files
        self._reader = _native.RangeReader(*paths.spans, np.array([file.stamp for file in files], np.int64))

    def __reduce__(self) -> tuple[object, ...]:
        return LocalRanges, (self._files,)

    def read(self, files: Array, offsets: Array, sizes: Array) -> Strings:
        data, starts, ends, fault, row = self._reader.read(files, offsets, sizes)
        if fault:
            raise _unreadable(None, fault)._in_row(row)
        return Strings(data, starts, ends)


class RemoteRanges:
    """Ranges that lie near each other share a request."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files, self._locks = files, [Lock() for _ in files]
        self._are_held = sum(file.size for file in files) <= HELD_BYTES
        self._held: dict[int, bytes] = {}
        self._has_warned = False

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteRanges, (self._files,)

    def read(self, files: Array, offsets: Array, sizes: Array) -> Strings:
        order = np.lexsort((offsets, files))
        groups = np.split(order, np.flatnonzero(np.diff(files[order])) + 1) if len(order) else []

        def read_group(rows: Array) -> tuple[Strings, int]:
            try:
                return self._read_file(int(files[rows[0]]), offsets[rows], offsets[rows] + sizes[rows])
            except DataError as error:
                raise DataError(error.fact, remedy=error.remedy)._for_all()._in_row(rows.min()) from error.__cause__

        parts = concurrently(read_group, groups)
        self._warn_if_scattered(sum(requests for _, requests in parts), sizes)
        joined = concatenate([part for part, _ in parts] or [Strings.of([])]).take(np.argsort(order))
        assert isinstance(joined, Strings)
        return joined

    def _read_file(self, number: int, starts: Array, ends: Array) -> tuple[Strings, int]:
        """And how many requests that took. The ranges are in order."""
        file = self._files[number]
        if file.remote is None:
            return LocalRanges([file]).read(np.zeros_like(starts), starts, ends - starts), 0
        if self._are_held and not copy_folder():
            with self._locks[number]:
                self._held[number] = self._held.get(number) or file.read()
            return Strings(np.frombuffer(self._held[number], np.uint8), starts, ends), 0
        gaps = starts[1:] - np.maximum.accumulate(ends)[:-1]
        opens = np.append(True, gaps > (4096 if copy_folder() else _WORTH_A_REQUEST))
        firsts, lasts = starts[opens], np.maximum.reduceat(ends, np.flatnonzero(opens))
        data = b"".join(file.remote.read(list(zip(firsts.tolist(), lasts.tolist(), strict=True))))
        shifts = (offsets_of(lasts - firsts)[:-1] - firsts)[np.cumsum(opens) - 1]
        return Strings(np.frombuffer(data, np.uint8), starts + shifts, ends + shifts), len(firsts) * (not copy_folder())

    def _warn_if_scattered(self, requests: int, sizes: Array) -> None:
        if requests > max(len(sizes) / 2, 16) and sizes.mean() < _WORTH_A_REQUEST and not self._has_warned:
            self._has_warned = True
            warn(
                f"A global shuffle of {self._files[0].name} takes about a request for each record. "
                "Set FEEDLINE_LOCAL_COPY to a folder, or shuffle with window=."
            )
