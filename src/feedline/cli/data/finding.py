"""From the paths on a command line to files of one kind."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from feedline.cli.data.kinds import PACKED_ENDINGS, Kind, kind_by_name, kind_of, readers
from feedline.core.errors import DataError, PlanError, plural, warn
from feedline.core.public import Splits
from feedline.storage.files import File, path_text, zip_around
from feedline.storage.listing import bookkeeping, data_files, exists, find_files, is_folder
from feedline.storage.shards import as_variable, splits_in, without_braces
from feedline.storage.store import is_uri

_MOST_SNIFFED = 64
_IN_CLASS_FOLDERS = ("audio", "images", "arrays", "frames", "binary")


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
    is_alike = all(part.keywords == parts[0].keywords for part in parts)
    return Found(kind, names, patterns, keywords=parts[0].keywords if parts and is_alike else {})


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
    parts = parts[-2:] if parts[-1:] and parts[-1] in PACKED_ENDINGS else parts[-1:]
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
    groups: dict[str, list[str]] = {}
    for name in data_files(folder):
        groups.setdefault(_ending(name), []).append(name)
    if not groups:
        raise DataError("the folder has no files", place=folder)
    kinds = {ending: _kind_of_group(names) for ending, names in groups.items()}
    kind = _main_kind({name: kinds[ending] for ending, names in groups.items() for name in names}, is_binary)
    endings = sorted(ending for ending in groups if kinds[ending] == kind)
    names = sorted(name for ending in endings for name in groups[ending])
    if others := sorted(name for ending in groups if ending not in endings for name in groups[ending]):
        warn(f"Left out {plural(len(others), 'file')} of other kinds, such as {others[0]}.")
    routes = [name[len(folder) :].lstrip("/").split("/") for name in names]
    if zip_around(os.path.join(folder, "")) and all(route[2:] and route[0] == routes[0][0] for route in routes):
        # The folder that was zipped.
        folder, routes = os.path.join(folder, routes[0][0]), [route[1:] for route in routes]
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
    if kind == "parquet" and _are_partitioned(routes):
        return Found(kind, names, patterns, keywords={"partitions": True})
    globs = {} if kind in _IN_CLASS_FOLDERS else splits_in(folder, names)
    return Found(kind, names, patterns, splits={name: Found(kind, find_files(own), own) for name, own in globs.items()})


def _are_partitioned(routes: list[list[str]]) -> bool:
    """Whether all lie in folders like year=2024, with the same keys."""
    keys = {frozenset(folder.partition("=")[0] for folder in route[:-1] if "=" in folder[1:]) for route in routes}
    return len(keys) == 1 and all(route[1:] and "=" in route[-2][1:] for route in routes)


def _main_kind(kinds: dict[str, Kind], is_binary: bool) -> Kind:
    """Mostly the commonest, since there are often notes and indexes beside the data."""
    votes = Counter(kinds.values())
    if is_binary and "binary" in votes:
        return "binary"
    if "tfrecord" in votes:
        return "tfrecord"
    # Each shard may have a table and a note beside it. An archive without a number is more likely a download.
    shards = sum(kind == "tar" and bool(re.search(r"\d\.t[^/]*$", name)) for name, kind in kinds.items())
    return "tar" if 4 * shards >= len(kinds) else votes.most_common(1)[0][0]


def _kind_of_group(names: list[str]) -> Kind:
    """Many small tables are records, each by itself, and not manifests."""
    readable = [File.at(name) for name in names[:5] if is_uri(name) or os.path.isfile(name)]
    kind = kind_by_name(names[0]) or Counter[Kind](list(map(kind_of, readable)) or ["binary"]).most_common(1)[0][0]
    return "frames" if kind == "csv" and len({os.path.dirname(name) for name in names}) > 1 < len(names) / 4 else kind
