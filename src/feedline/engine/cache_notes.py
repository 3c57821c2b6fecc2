"""What a cache keeps beside its records: the files that they came from, and the records that were skipped."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from feedline.core.errors import DataError
from feedline.engine.dropping import report_skipped
from feedline.formats.cache_file import CacheReader
from feedline.plan.base import Node
from feedline.plan.skipping import SkipErrors
from feedline.storage.files import File, as_spelt_on_disk
from feedline.storage.store import Missing, for_each_path, is_uri

Stamps = Mapping[str, list[Any]]  # By path: the size, the version and, if the store gives none, a hash.


class Notes:
    """Watches the pass that fills a cache."""

    def __init__(self, node: Node) -> None:
        self.stamps: dict[str, list[Any]] = {}
        self.errors: list[list[Any]] = []  # The number of the skip_errors, and the parts of the message.
        self._rules = _rules(node)

    def opened(self, files: Sequence[File]) -> None:
        self.stamps.update(zip((file.path for file in files), for_each_path(_stamp, files), strict=True))

    def opening(self, paths: Iterable[str]) -> None:
        """Before the file is read, so that a change during the fill shows afterwards."""
        new = [path for path in paths if path not in self.stamps]
        self.stamps.update(zip(new, for_each_path(_stamp_at, new), strict=True))

    def skipped(self, node: SkipErrors, error: DataError) -> None:
        """The plan that runs may be a copy, so a rule is known by where it reports."""
        number = next(n for n, rule in enumerate(self._rules) if rule.report is node.report)
        self.errors.append([number, error.fact, error.place, error.field, error.remedy])

    def include(self, node: Node, inner: CacheReader) -> None:
        """Takes over the notes of a cache further up, which holds `node`."""
        self.stamps.update(inner.notes)
        for rule, error in _skipped(node, inner):
            self.skipped(rule, error)


def _rules(node: Node) -> list[SkipErrors]:
    rules = (getattr(below, "rule", below) for below in node.chain(through_caches=True))
    return [rule for rule in rules if isinstance(rule, SkipErrors)]


def _skipped(node: Node, cache: CacheReader) -> list[tuple[SkipErrors, DataError]]:
    rules = _rules(node)
    return [
        (rules[number], DataError(fact, place=place, field=field, remedy=remedy))
        for number, fact, place, field, remedy in cache.skipped or ()
    ]


def knows_skipped(node: Node, cache: CacheReader) -> bool:
    return cache.skipped is not None or not _rules(node)


def repeat_skipped(node: Node, cache: CacheReader, path: str) -> None:
    for rule, error in _skipped(node, cache):
        report_skipped(rule, error, f" That was when the cache was filled. To try it again, delete {path}.")


def are_unchanged(stamps: Stamps, by_content: bool) -> bool:
    """`by_content` also fetches the files that have no version."""
    found = for_each_path(lambda path: _stamp_at(path, by_content), list(stamps))
    return found == [stamp if by_content else stamp[:2] for stamp in stamps.values()]


def _stamp_at(path: str, by_content: bool = True) -> list[Any]:
    try:
        return _stamp(File.at(as_spelt_on_disk(path)), by_content)
    except ValueError as error:
        if is_uri(path) and not isinstance(error, Missing):
            raise
        return []


def _stamp(file: File, by_content: bool = True) -> list[Any]:
    if file.has_version or not by_content:
        return [file.size, file.modified_ns]
    digest = hashlib.sha256()
    with file.open() as opened:
        while block := opened.read(8 << 20):
            digest.update(block)
    return [file.size, file.modified_ns, digest.hexdigest()]
