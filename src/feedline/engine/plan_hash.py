"""Short hashes by which a saved state knows its plan.

Unlike a cache's key, they must be the same on every rank and machine, after the data is copied, and in later
releases. So they leave out times, folders, ranks, and the values that functions see in their surroundings.
"""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.engine import indexed
from feedline.plan.base import Node
from feedline.plan.bucketing import Bucket
from feedline.plan.combining import Mix
from feedline.plan.nodes import Cached, Filter, Part, Read
from feedline.plan.sharding import Masked, Shard
from feedline.plan.skipping import SkipErrors
from feedline.steps.base import Kernel
from feedline.storage.files import File
from feedline.storage.store import for_each_path

_SAMPLED_FILES, _SAMPLED_BYTES = 32, 4096

_known: weakref.WeakKeyDictionary[Node, dict[str, str]] = weakref.WeakKeyDictionary()


def plan_hashes(node: Node) -> dict[str, str]:
    """That of the code is named for the Python that compiled it, since no other can compare it."""
    if node not in _known:
        nodes = list(node.chain(through_caches=True))
        calls = [getattr(below.rule if isinstance(below, Masked) else below, "call", None) for below in nodes]
        functions = [call.function for call in calls if call]
        functions += [getattr(below.source, "function", None) for below in nodes if isinstance(below, Read)]
        # A step's own method for whole columns, and the function that a Frame was given.
        parts = [getattr(function, name, None) for function in functions for name in ("apply_column", "columns")]
        functions += filter(callable, parts)
        _known[node] = {
            "data": _digest([list(_data(below)) for below in nodes if type(below) is Read]),
            "steps": _digest(list(map(_settings, nodes))),
            f"code {sys.implementation.cache_tag}": _digest(list(map(_code, functions))),
        }
    return dict(_known[node])


def _digest(value: Any) -> str:
    digest = hashlib.sha256()

    def add(item: Any) -> None:
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            digest.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
        elif isinstance(item, list | tuple | np.ndarray):
            for part in item.flat if isinstance(item, np.ndarray) else item:
                add(part)
        else:
            digest.update(ascii(item).encode())
        digest.update(b";")

    add(value)
    return digest.hexdigest()[:16]


def _data(node: Read) -> Iterator[Any]:
    files = node.source.files
    yield node.source.contents(), [(os.path.basename(file.path), file.size) for file in files]
    yield from for_each_path(_ends_of, files[:: len(files) // _SAMPLED_FILES + 1])


def _ends_of(file: File) -> tuple[bytes, bytes]:
    with file.open() as opened:
        first = opened.read(_SAMPLED_BYTES)
        opened.seek(max(file.size - _SAMPLED_BYTES, 0))
        return first, opened.read(_SAMPLED_BYTES)


def _settings(node: Node) -> Any:
    match node:
        case Cached():
            return "cache"
        case Read():
            return str(node.schema)
        case Shard():
            return "shard", node.pads
        case Filter() if node.indexed:
            return node.label, indexed.kept_rows(node, 0)
        case Part():
            return node.rows
        case Mix():
            return node.label, node.quotas
        case Bucket():
            return node.label, node.edges, node.capacities
        case SkipErrors() | Masked(rule=SkipErrors()):  # Raising the limit is how one goes on after reaching it.
            return "skip_errors", 1
    return node.label, len(node.inputs)


def _code(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    if callable(function) and not hasattr(function, "__code__") and not isinstance(function, Kernel):
        function = type(function).__call__
    return _constant(getattr(function, "__code__", None))


def _constant(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, _constant(value.co_consts)
    if isinstance(value, frozenset):
        return sorted(map(ascii, value))
    return list(map(_constant, value)) if isinstance(value, tuple) else value
