"""Cuts an epoch into pieces that different machines can run, and that together are the whole, in order."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

from feedline.core.errors import PlanError
from feedline.engine import indexed
from feedline.plan.base import Node
from feedline.plan.nodes import Filter, FlatMap, Map, Read, Select, Slice, Stride
from feedline.plan.skipping import SkipErrors
from feedline.sources.tfrecord import TFRecordSource

_ROW_BY_ROW = (Map, Select, Filter, FlatMap, SkipErrors)
_ENOUGH_FILES = 8


@dataclass(frozen=True)
class Piece:
    """A range of the positions, or of the files, of the node that lies `depth` below the top."""

    depth: int
    span: range
    by_files: bool

    def of(self, node: Any) -> Node:
        if self.depth:
            return replace(node, child=replace(self, depth=self.depth - 1).of(node.child))  # type: ignore[no-any-return]
        if self.by_files:
            return replace(node, source=node.source.of_files(self.span))  # type: ignore[no-any-return]
        return Slice(Stride(node, self.span.start, 1), 0, len(self.span))


def cut(node: Node, count: int, *, exactly: bool) -> list[Piece]:
    """Many TFRecord files in order are cut between files, which spares the caller from reading them for an index."""
    if node.batched or node.endless or node.sharded:
        raise PlanError("Ray shares out the records itself, so leave out batch, shard, and a repeat without end.")
    line = [node]
    while isinstance(line[-1], _ROW_BY_ROW):
        line.append(line[-1].child)
    source = line[-1].source if isinstance(line[-1], Read) else None
    if isinstance(source, TFRecordSource):
        files = len(source.files)
        if source.streamed_by or files >= (count if exactly else min(count, _ENOUGH_FILES)):
            return _ranges(len(line) - 1, files, count if exactly else min(count, files), True)
    if line[-1].streamed_by:
        raise PlanError(f"Only a dataset with positions or files can be cut up, but {line[-1].streamed_by}")
    depth = next(depth for depth, below in enumerate(line) if below.indexed)
    size = indexed.length(line[depth])
    return _ranges(depth, size, count if exactly else max(min(count, size), 1), False)


def _ranges(depth: int, size: int, count: int, by_files: bool) -> list[Piece]:
    bounds = (-(-number * size // count) for number in range(count + 1))
    return [Piece(depth, range(*pair), by_files) for pair in itertools.pairwise(bounds)]
