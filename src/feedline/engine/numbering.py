"""Finds whether a step that replaces a label still numbers the classes as before, by trying it on each."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.columns import Listed
from feedline.core.errors import DataError, warn
from feedline.core.values import collect
from feedline.engine.calls import flat_map_stage, map_stage
from feedline.engine.pool import Scope
from feedline.engine.schedule import first_row
from feedline.plan.base import Node
from feedline.plan.call import Call
from feedline.plan.skipping import SkipErrors, tolerant

_MOST_TRIED = 100  # Where the step takes other columns too, and so may be slow.


def keeps_numbering(child: Node, call: Call, name: str) -> bool:
    """Another dtype, a one-hot vector or smoothing changes nothing."""
    try:
        is_kept = name in call.inputs and _gives_each_number_back(child, call, name)
    except DataError:
        is_kept = False
    if not is_kept:
        warn(
            f"{call.name} changes the numbers in {name!r}, so their classes are no longer known. "
            "To renumber labels and keep their names, use Lookup; to keep the old ones, write the result with into=."
        )
    return is_kept


def _gives_each_number_back(child: Node, call: Call, name: str) -> bool:
    count, call = len(child.classes[name]), replace(call, processes=False, tolerant=False)
    with Scope(0) as scope:
        row = first_row(child if child.batched else SkipErrors(tolerant(child), None, None), set(call.inputs), scope)
        if row is None:
            return True
        stage = (flat_map_stage if call.flat else map_stage)(call, {name}, scope)
        tried = count if len(call.inputs) == 1 else min(count, _MOST_TRIED)
        for number in np.linspace(0, count - 1, tried).round().astype(int).tolist():
            results = stage(_labelled(row, child, name, number)).or_raise()
            if len(results) and not _stands_for(np.asarray(results.columns[name].rows()[0]), number, count):
                return False
    return True


def _labelled(row: Chunk, node: Node, name: str, number: int) -> Chunk:
    old = np.asarray(row.columns[name].rows()[0])
    is_one_hot = old.dtype.kind == "f" and old.ndim > node.batched and old.shape[-1] > number
    new = np.zeros_like(old) + (np.arange(old.shape[-1]) == number) if is_one_hot else np.full_like(old, number)
    column = Listed([new]) if node.batched else collect([new], node.schema[name], True)
    return row.with_columns(row.columns | {name: column})


def _stands_for(value: Any, number: int, count: int) -> bool:
    if not value.size:
        return True
    if value.dtype.kind not in "biuf":
        return False
    first = value.reshape(-1, value.shape[-1] if value.ndim else 1)[0]
    is_vector = len(first) >= count > 1 and first.min() >= 0 and np.isclose(first.sum(), 1) and np.ptp(first) > 0
    return bool(first.argmax() == number if is_vector else first[0] == number)
