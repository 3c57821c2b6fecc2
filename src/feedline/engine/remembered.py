"""Keeps what was worked out for a node, such as a filter's verdicts."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TypeVar

from feedline.plan.base import Node
from feedline.plan.nodes import Read

_N = TypeVar("_N", bound=Node)
_T = TypeVar("_T")


def remembered(work: Callable[[_N, int], _T]) -> Callable[[_N, int], _T]:
    """For a node and an epoch: epoch 0 and the last few others are kept, until a source changes."""
    results: weakref.WeakKeyDictionary[Node, tuple[list[int], dict[int, _T]]] = weakref.WeakKeyDictionary()

    def lookup(node: _N, epoch: int) -> _T:
        epoch = epoch if node.child.shuffled else 0
        versions = [below.source.version for below in node.chain() if isinstance(below, Read)]
        known_versions, known = results.get(node, (None, {}))
        known = known if known_versions == versions else {}
        if epoch not in known:
            known = dict([*known.items()][:1] + [*known.items()][1:][-2:]) | {epoch: work(node, epoch)}
            results[node] = versions, known
        return known[epoch]

    return lookup
