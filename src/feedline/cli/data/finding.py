"""From the paths on a command line to files of one kind, told by their first bytes or else by their name."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import feedline
from feedline.core import _native
from feedline.core.errors import DataError, PlanError, plural, warn
from feedline.core.public import FileKind, Splits, kinds_read_by
from feedline.formats import array_record
from feedline.storage.compression import compression_of, deflate_wrapper_of, inflate
from feedline.storage.files import File, path_text, zip_around
from feedline.storage.listing import bookkeeping, data_files, exists, find_files, is_folder
from feedline.storage.shards import as_variable, splits_in, without_braces
from feedline.storage.store import is_uri

Kind = str  # The name of a FileKind, or "binary".

_PACKED_ENDINGS = ("gz", "zz", "zlib", "bz2", "xz", "zst", "zip")
_HEAD = 4096
_MOST_SNIFFED = 64
_IN_CLASS_FOLDERS = ("audio", "images", "arrays", "frames", "binary")


@functools.cache
def readers() -> dict[Kind, tuple[FileKind, Callable[..., Any]]]:
    """The public sources and decoders that are `detected_as` a kind of file."""
    public = (getattr(feedline, name) for name in feedline.__all__)  # type: ignore[attr-defined]
    return {kind.name: (kind, each) for each in public for kind in kinds_read_by(each)}


def kind_of(file: File) -> Kind:
    head = head_of(file)
    if len(_native.find_headers(np.frombuffer(head[:12], np.uint8))):
        return "tfrecord"
    if head.startswith(array_record.SIGNATURE):
        return "tfrecord"  # from_tfrecord names it, and says what reads it.
    if len(head) >= 512 and not _native.find_tar_header(np.frombuffer(head[:512], np.uint8)):
        return "tar"  # It begins with a file's name, which may look like anything.
    is_table = _is_text(head) and kind_by_name(file.name) == "csv"  # Its header may begin with "caffeine".
    if not is_table and (kind := kind_by_content(head)):
        return kind
    if re.match(rb'\s*(\[\s*)?\{\s*["}]', head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")):
        return "jsonl"
    if named := kind_by_name(file.name):
        return named
    if len(_native.find_headers(np.frombuffer(head, np.uint8))):  # Its first length is damaged.
        return "tfrecord"
    return "csv" if _is_text(head) else "binary"


def kind_read_by(step: Any) -> Kind:
    return next((kind.name for kind in kinds_read_by(step)), "binary")


def kind_by_content(head: bytes) -> Kind | None:
    found = (name for name, (kind, _) in readers().items() if kind.content and re.match(kind.content, head, re.DOTALL))
    return next(found, None)


def kind_by_name(name: str) -> Kind | None:
    packed = "|".join(_PACKED_ENDINGS)
    endings = {own: kind.endings for own, (kind, _) in readers().items() if kind.endings}
    return next((own for own in endings if re.search(rf"(?i)\.({endings[own]})(\.({packed}))?$", name)), None)


def head_of(file: File) -> bytes:
    """After inflating, if that works."""
    with file.open() as opened:
        head = opened.read(_HEAD)
        if compression := compression_of(head) or deflate_wrapper_of(head):
            opened.seek(0)
            with contextlib.suppress(DataError):
                return next(inflate(opened, compression), b"")[:_HEAD]
    return head


def _is_text(head: bytes) -> bool:
    is_wide = head[:2] in (b"\xff\xfe", b"\xfe\xff") or re.fullmatch(rb"\0?([\t-~]\0){8,}.?", head[:64], re.DOTALL)
    return bool(head) and bool(is_wide or not re.search(rb"[\0-\x06]", head))


@dataclass(frozen=True)
class Found:
    """`patterns` match just `names`. With a `class_root`, they are for the names of the files in its folders.

    `splits` has each set of files, if a folder holds several. `keywords` are what the source needs besides.
    """

    kind: Kind
    names: list[str]
    patterns: list[str]
    class_root: str | None = None
    splits: dict[str, Found] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)

    @property
    def where(self) -> str | list[str]:
        """The patterns, as a user would pass them."""
        return self.patterns[0] if len(self.patterns) == 1 else self.patterns


def find(paths: list[str], is_binary: bool) -> Found:
    paths = [name for path in map(path_text, paths) for name in _without_tar_braces(path)]
    given = {path: os.path.join(path, "") if is_folder(path) or _is_zip(path, is_binary) else path for path in paths}
    # A shell's wildcard takes in a job's own files too.
    of_job = bookkeeping(list(given.values()))
    kept = [path for path in paths if given[path] not in of_job]
    parts = [_in_folder(path, is_binary) if given[path].endswith("/") else _named(path, is_binary) for path in kept]
    if len(parts) == 1:
        return parts[0]
    if rooted := next((part.class_root for part in parts if part.class_root), None):
        raise PlanError(f"{rooted} holds class folders, so it must be the only path.")
    kind = _one_kind({part.kind: part.names[0] for part in reversed(parts)})
    if several := next((part for part in parts if part.keywords and part.splits), None):
        raise PlanError(f"{several.where} holds several splits, so it must be the only path.")
    names, patterns = [name for part in parts for name in part.names], [p for part in parts for p in part.patterns]
    return Found(kind, names, patterns)


def _without_tar_braces(path: str) -> list[str]:
    return without_braces(path) if kind_by_name(path) == "tar" else [path]


def _is_zip(path: str, is_binary: bool) -> bool:
    """Whether it is one that stands for a folder, and not a packed table or array."""
    if is_binary or not path.lower().endswith(".zip") or kind_by_name(path) or not exists(path):
        return False
    return is_folder(f"{path}/") and kind_of(File.at(path)) not in ("arrays", "frames")


def _named(pattern: str, is_binary: bool) -> Found:
    names = find_files(pattern)
    return Found("binary" if is_binary else _one_kind(_kinds(names)), names, [pattern])


def _kinds(names: list[str]) -> dict[Kind, str]:
    return {kind_of(File.at(name)): name for name in reversed(names[:: len(names) // _MOST_SNIFFED + 1])}


def _one_kind(examples: dict[Kind, str]) -> Kind:
    """A file that is nothing known, among others that are, is taken for a damaged one of theirs."""
    known = [kind for kind in examples if kind != "binary"]
    if len(known) > 1:
        found = " and ".join(f"{examples[kind]} is {kind}" for kind in known[:2])
        raise PlanError(f"The files must be of one kind, but {found}. Give them apart.")
    return known[0] if known else "binary"


def _ending(name: str) -> str:
    """As a pattern. Shards' numbers and time stamps are no part of it."""
    parts = os.path.basename(name).split(".")[1:]
    parts = parts[-2:] if parts[-1:] and parts[-1] in _PACKED_ENDINGS else parts[-1:]
    stems = [
        glob.escape(part) if part.isalnum() and not part.isdigit() else part.partition("-")[0] + "*" for part in parts
    ]
    return ".".join(["*", *(stem for stem in stems if not stem[:1].isdigit())])


def _in_folder(folder: str, is_binary: bool) -> Found:
    for kind, _ in () if is_binary else readers().values():
        if kind.in_folder and (splits := kind.in_folder(folder)):
            return _dataset_in(kind.name, splits)
    return _files_in(folder, is_binary)


def _dataset_in(kind: Kind, splits: Splits) -> Found:
    parts = dict[str, Found]()
    for name, (path, keywords) in splits.items():
        parts[as_variable(name, parts)] = Found(kind, [path], [path], keywords=keywords)
    first, paths = next(iter(parts.values())), list(dict.fromkeys(path for path, _ in splits.values()))
    return Found(kind, paths, paths, splits=parts, keywords=first.keywords) if len(parts) > 1 else first


def _files_in(folder: str, is_binary: bool) -> Found:
    """Takes the commonest kind of file, since there are often notes and indexes beside the data."""
    groups: dict[str, list[str]] = {}
    for name in data_files(folder):
        groups.setdefault(_ending(name), []).append(name)
    if not groups:
        raise DataError("the folder has no files", place=folder)
    kinds = {ending: _kind_of_group(names) for ending, names in groups.items()}
    votes = Counter(kinds[ending] for ending, names in groups.items() for _ in names)
    kind = "tfrecord" if "tfrecord" in votes else votes.most_common(1)[0][0]
    kind = (
        "tar" if "tar" in votes and votes.total() <= 4 * votes["tar"] else kind
    )  # Each may have a table and a note beside it.
    kind = "binary" if is_binary and "binary" in votes else kind
    endings = sorted(ending for ending in groups if kinds[ending] == kind)
    names = sorted(name for ending in endings for name in groups[ending])
    if others := sorted(name for ending in groups if ending not in endings for name in groups[ending]):
        warn(f"Left out {plural(len(others), 'file')} of other kinds, such as {others[0]}.")
    routes = [name[len(folder) :].lstrip("/").split("/") for name in names]
    if zip_around(os.path.join(folder, "")) and all(route[2:] and route[0] == routes[0][0] for route in routes):
        folder, routes = (
            os.path.join(folder, routes[0][0]),
            [route[1:] for route in routes],
        )  # The folder that was zipped.
    tops, loose = {route[0] for route in routes if route[1:]}, [route[0] for route in routes if not route[1:]]
    kind = "binary" if is_binary else kind
    if len(tops) > 1 and len(loose) < len(names) / 2 and kind in _IN_CLASS_FOLDERS:
        if loose:
            warn(f"Left out {plural(len(loose), 'file')} beside the class folders, such as {loose[0]}.")
        if "train" in tops:
            warn(f"The folders look like splits, but are taken for classes. Try {os.path.join(folder, 'train')}.")
        return Found(kind, [name for name, route in zip(names, routes, strict=True) if route[1:]], endings, folder)
    patterns = [os.path.join(glob.escape(folder), "**", ending) for ending in endings]
    patterns = patterns if sorted(find_files(patterns)) == names else names
    if kind == "parquet" and all(re.match(r"[^=]+=", inner) for route in routes for inner in route[-2:-1] or [""]):
        return Found(kind, names, patterns, keywords={"partitions": True})
    globs = {} if kind in _IN_CLASS_FOLDERS else splits_in(folder, names)
    return Found(kind, names, patterns, splits={name: Found(kind, find_files(own), own) for name, own in globs.items()})


def _kind_of_group(names: list[str]) -> Kind:
    """Many small tables are records, each by itself, and not manifests."""
    readable = [File.at(name) for name in names[:5] if is_uri(name) or os.path.isfile(name)]
    kind = kind_by_name(names[0]) or Counter[Kind](list(map(kind_of, readable)) or ["binary"]).most_common(1)[0][0]
    return "frames" if kind == "csv" and len({os.path.dirname(name) for name in names}) > 1 < len(names) / 4 else kind
