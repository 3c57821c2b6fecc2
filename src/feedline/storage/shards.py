"""Sets of files named like train-00000-of-00004.tfrecord."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator

from feedline.core.errors import DataError, warn, whole_number
from feedline.storage.files import PathLike
from feedline.storage.listing import each_path, exists, find_files, matches
from feedline.storage.store import for_each_path

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d{1,6})(.*)")


def shard_paths(path: str, shards: int) -> list[str]:
    if whole_number(shards, "shards", 1, 99_999) == 1:
        return [path]
    stem, ending = _split(path)
    return [f"{stem}-{number:05}-of-{shards:05}{ending}" for number in range(shards)]


def _split(path: str) -> tuple[str, str]:
    ending = re.search(r"(\.[A-Za-z]\w*)?(\.gz|\.zz|\.zlib)?$", os.path.basename(path))
    cut = len(path) - len(ending[0] if ending else "")
    return path[:cut], path[cut:]


def other_shards(path: str, own: Iterable[str] = ()) -> list[str]:
    """Files that are named like shards of `path`."""
    stem, ending = _split(path)
    return sorted(set(matches(f"{glob.escape(stem)}-[0-9]*-of-*{glob.escape(ending)}")).difference(own))


def find_shards(patterns: PathLike | Iterable[PathLike]) -> list[str]:
    """Like `find_files`, but warns where the names show that records are missing or doubled."""
    each = each_path(patterns)
    found = for_each_path(_shards_of, each)
    for pattern, names in zip(each, found, strict=True):
        for message in gaps_in_sets(pattern, names):
            warn(message)
    return [name for names in found for name in names]


def _shards_of(pattern: str) -> list[str]:
    if not exists(pattern) and _has_shards(pattern):
        stem, ending = _split(pattern)
        raise DataError(
            "no such file", place=pattern, remedy=f"It was written in shards: read {f'{stem}-*{ending}'!r}."
        )
    return find_files(pattern)


def _has_shards(path: str) -> bool:
    try:
        return bool(other_shards(path))
    except DataError:  # A server may refuse to list. It is only for a hint.
        return False


def gaps_in_sets(pattern: str, names: list[str]) -> Iterator[str]:
    sets: dict[tuple[str, str], list[re.Match[str]]] = {}
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        sets.setdefault((shard[1], shard[4]), []).append(shard)
    for (stem, ending), shards in sets.items():
        digits, total = len(shards[0][2]), shards[0][3]
        if odd := next((shard[0] for shard in shards if shard[3] != total), None):
            yield (f"{odd} is from another set of shards than {shards[0][0]}, so records may come twice.")
        elif len(shards) < int(total) and "*" in pattern:
            expected = {f"{stem}-{number:0{digits}}-of-{total}{ending}" for number in range(int(total))}
            if absent := fnmatch.filter(sorted(expected.difference(names)), pattern.replace("**/", "*")):
                yield (f"Only {len(shards)} of {int(total)} shards exist; {absent[0]} is missing.")
