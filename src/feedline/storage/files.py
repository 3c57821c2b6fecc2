"""Finds local files, and reads many of them at once."""

from __future__ import annotations

import errno
import glob
import os
import stat
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from feedline.core import _native
from feedline.core.columns import Strings
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, RowError, brief
from feedline.core.limits import RECORD_BYTES

PathLike = str | os.PathLike[str]

# Faults from native/files.h; all others are errno values.
_CHANGED, _NOT_REGULAR, _TOO_LARGE = -1, -2, -3
_REMEDIES = {
    _CHANGED: "Make the dataset again, once nothing is writing to the file.",
    errno.ENOENT: "Check the path. Paths in a manifest start from its folder, unless root= names another.",
}


def _reason(fault: int) -> str:
    own = {_CHANGED: "the file changed after it was opened", _NOT_REGULAR: "not a regular file"}
    return own.get(fault) or os.strerror(fault).lower()


def _unreadable(name: str, fault: int | None) -> DataError:
    remedy = f"The working folder is {os.getcwd()}." if fault == errno.ENOENT and not os.path.isabs(name) else None
    remedy = _REMEDIES[_CHANGED] if fault == _CHANGED else remedy
    return DataError(_reason(fault or errno.EIO), place=name, remedy=remedy)._for_all()


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise PlanError(f"Expected a path, found {brief(path)}.")
    if "\0" in (text := os.fsdecode(path)):
        raise PlanError(f"Expected a path, found text with a zero byte: {brief(text)}.")
    return os.path.expanduser(text)


@dataclass(frozen=True)
class File:
    """A file as it was when a dataset was made. `name` is for messages; `path` survives a change of folder."""

    name: str
    path: str
    size: int
    modified_ns: int
    inode: int

    @classmethod
    def at(cls, path: PathLike) -> File:
        name = path_text(path)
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

    def open(self) -> BinaryIO:
        try:
            return open(self.path, "rb", buffering=0)
        except OSError as error:
            raise _unreadable(self.name, error.errno) from None

    def check_unchanged(self, opened: BinaryIO) -> None:
        if _stamp(os.fstat(opened.fileno())) != self.stamp:
            raise _unreadable(self.name, _CHANGED)

    def read(self) -> bytes:
        with self.open() as opened:
            content = opened.read()
            self.check_unchanged(opened)
        return content


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    signed_inode = (status.st_ino + 2**63) % 2**64 - 2**63
    return status.st_size, status.st_mtime_ns, signed_inode


def each_path(given: PathLike | Iterable[PathLike]) -> list[str]:
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if not paths:
        raise PlanError("The list of files is empty.")
    return list(map(path_text, paths))


def find_files(patterns: PathLike | Iterable[PathLike]) -> list[str]:
    """Expands globs, each into sorted order. A name that exists is taken as it is, brackets and all."""
    found: list[str] = []
    for pattern in each_path(patterns):
        if os.path.isdir(pattern):
            remedy = f"Name the files in it, as in {os.path.join(pattern, '**', '*')!r}."
            raise DataError("expected a file, found a folder", place=pattern, remedy=remedy)
        if os.path.lexists(pattern) or not any(sign in pattern for sign in "*?["):
            found.append(pattern)
        elif matches := [name for name in glob.glob(pattern, recursive=True) if not os.path.isdir(name)]:
            found += sorted(matches)
        else:
            raise DataError("no file matches", place=pattern, remedy=f"The working folder is {os.getcwd()}.")
    return found


def describe_files(names: Sequence[str]) -> str:
    return f"{names[0]!r}" + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def read_files(paths: Strings) -> Strings:
    return read_split_files(paths, 0)[1]


def read_split_files(paths: Strings, header: int) -> tuple[Strings, Strings]:
    """The first `header` bytes of each file, and the rest."""
    headers, (data, starts, ends, fault, row) = _native.read_files(*paths.spans, header, RECORD_BYTES.value)
    if fault:
        name = paths.slice(row, row + 1).rows()[0]
        if fault == _TOO_LARGE:
            raise RECORD_BYTES.passed(f"{name} has").in_row(row)
        if fault == errno.ENOENT and as_spelt_on_disk(name) != name:
            return read_split_files(Strings.of(list(map(as_spelt_on_disk, paths.rows())), True), header)
        raise RowError(row, f"cannot read {name[:500]}: {_reason(fault)}", remedy=_REMEDIES.get(fault))
    return Strings(*headers[:3]), Strings(data, starts, ends)


def as_spelt_on_disk(path: str) -> str:
    """An accented letter may be one character or two. Manifests mostly have the first form, and macOS the second."""
    if path.isascii() or os.path.lexists(path):
        return path
    above, name = os.path.split(path)
    above = as_spelt_on_disk(above) if above != path else above
    names = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return next(filter(os.path.lexists, (os.path.join(above, each) for each in names)), path)


class RangeReader:
    """Reads parts of files. It keeps none of them open, so any number of shards will do."""

    def __init__(self, files: Sequence[File]) -> None:
        self._paths = Strings.of([os.fsencode(file.path) for file in files])
        self._stamps = np.array([file.stamp for file in files], np.int64)

    def read(self, files: Array, offsets: Array, sizes: Array) -> Strings:
        data, starts, ends, fault, row = _native.read_ranges(*self._paths.spans, self._stamps, files, offsets, sizes)
        if fault:
            error = RowError(row, _reason(fault), remedy=_REMEDIES[_CHANGED] if fault == _CHANGED else None)
            error.skippable = False
            raise error
        return Strings(data, starts, ends)
