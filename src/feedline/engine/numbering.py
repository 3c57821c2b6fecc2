"""Finds whether a step that replaces a label still numbers the classes as before, by trying it on each."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.columns import Listed
from feedline.core.errors import DataError, warn
from feedline.core.holes import hole, holes_in
from feedline.core.values import collect
from feedline.engine import indexed
from feedline.engine.calls import flat_map_stage, map_stage
from feedline.engine.pool import Scope
from feedline.engine.schedule import run_epoch
from feedline.plan.base import Node
from feedline.plan.call import Call
from feedline.plan.nodes import Read, Slice, Stride
from feedline.plan.skipping import tolerant

_ROWS, _DRAWS = 16, 15
_MOST_TRIED = 1000  # Of the classes, where the step takes other columns too, and so may be slow.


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
    rows, draws = _rows_to_try(child, call, name), 1 if call.seed is None else _DRAWS
    each = (
        range(count)
        if len(call.inputs) == 1
        else np.linspace(0, count - 1, min(count, _MOST_TRIED)).astype(int).tolist()
    )
    with Scope(0) as scope:
        stage = (flat_map_stage if call.flat else map_stage)(call, {name}, scope)
        for row, number in [*itertools.product(rows[:1], each), *zip(rows[1:], itertools.cycle(each))]:
            probe = _labelled(row, child, name, number).take(np.zeros(draws, np.int64))
            probe = replace(probe, origins=replace(probe.origins, epochs=np.arange(draws, dtype=np.uint64)))
            results = done.columns[name].rows() if len(done := stage(probe).or_raise()) else []
            if 2 * sum(_stands_for(np.asarray(result), number, count) for result in results) < len(results):
                return False  # Noise in some draws changes no meaning.
    return True


def _rows_to_try(child: Node, call: Call, name: str) -> list[Chunk]:
    """Records from all over. A generator is not asked for one, since that might use it up."""
    is_alone = call.inputs == (name,) and not child.batched and None not in child.schema[name].shape
    if is_alone or any(below.source.one_thread for below in child.chain() if isinstance(below, Read)):
        blank = hole(DataError(""), dict(zip(call.inputs, call.input_types, strict=True)), child.place)
        return [replace(blank, origins=blank.origins.sound())] if is_alone else []
    plan = child if child.batched else tolerant(child)
    spread = Stride(plan, 0, (indexed.known_length(plan) or 0) // _ROWS + 1)
    with (
        Scope(0) as scope,
        contextlib.closing(run_epoch(Slice(spread, 0, _ROWS), set(call.inputs), 0, scope)) as chunks,
    ):
        return [chunk.slice(row, row + 1) for chunk in chunks for row in np.flatnonzero(~holes_in(chunk)).tolist()]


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
    return bool(first.argmax() == number if is_vector else abs(first[0] - number) < 0.5)
