"""Turns a chunk of records into a chunk of batches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Origins
from feedline.core.columns import Column, Jagged, Listed, as_dense, as_jagged, empty, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import RowError
from feedline.core.limits import PADDED_BYTES
from feedline.core.ragged import trusted_ragged
from feedline.core.schema import write_shape
from feedline.engine.pool import Scope
from feedline.plan.batching import Batching, Rule
from feedline.plan.nodes import Batch

BatchStage = Callable[[Chunk, list[int]], Chunk]
Cuts = list[tuple[int, int]]

_ALIGNED_FROM = 64 << 10


def batch_stage(node: Batch, wanted: Set[str], scope: Scope) -> BatchStage:
    """It takes the chunk and the bounds, as `make_batches` does."""
    stage: BatchStage = scope.timed(
        id(node), node.label, "built-in", lambda chunk, bounds: make_batches(chunk, bounds, node.batching, wanted)
    )
    return stage


def make_batches(chunk: Chunk, bounds: list[int], batching: Batching, wanted: Set[str]) -> Chunk:
    """Batch `i` has the rows from `bounds[i]` to `bounds[i + 1]`. One that a failure cut short is left out."""
    cuts = [(start, stop) for start, stop in itertools.pairwise(bounds) if stop <= len(chunk)]
    if not cuts:
        return Chunk({}, chunk.origins[:0], chunk.error)
    columns: dict[str, Column] = {}
    peak = chunk.peak
    for rule in batching.rules:
        try:
            if rule.how != "pad" and rule.name in wanted:
                split = _stacked if rule.how == "stack" else _ragged
                columns[rule.name] = Listed(split(chunk.columns[rule.name], cuts, rule, chunk.origins))
            elif (
                rule.how == "pad"
                and not wanted.isdisjoint((rule.name, rule.sizes_name, rule.mask_name))
                and rule.name in chunk.columns
            ):
                padded = _padded(as_jagged(chunk.columns[rule.name]), cuts, rule, wanted)
                peak += sum(column.nbytes for column in padded.values())
                columns |= padded
        except RowError as fault:
            return make_batches(chunk.until(fault.moved(field=rule.name)), bounds, batching, wanted)
    return Chunk(columns, chunk.origins[np.array([start for start, _ in cuts])], chunk.error, peak)


def _aligned(batches: list[Array]) -> list[Array]:
    """TensorFlow copies an array that is not aligned, and far more slowly than this does."""
    for i, batch in enumerate(batches if batches[0].nbytes >= _ALIGNED_FROM else ()):
        if batch.ctypes.data % 64 and not batch.dtype.hasobject:
            batches[i] = empty(batch.shape, batch.dtype)
            batches[i][...] = batch
    return batches


def _stacked(column: Column, cuts: Cuts, rule: Rule, origins: Origins) -> list[Any]:
    if not isinstance(column, Jagged):
        array = as_dense(column).array
        return _aligned([array[start:stop] for start, stop in cuts])
    remedy = "Pad them with batch(..., pad=0), or keep their lengths with batch(..., ragged=True)."
    _check_alike(column, 0, cuts, origins, remedy)
    values, offsets, shapes = column.values, column.offsets, column.shapes
    return _aligned(
        [values[offsets[start] : offsets[stop]].reshape(stop - start, *shapes[start]) for start, stop in cuts]
    )


def _ragged(column: Column, cuts: Cuts, rule: Rule, origins: Origins) -> list[Any]:
    rows = as_jagged(column)
    values, offsets = rows.values, rows.offsets
    if rule.kind.rank == 1:
        return [trusted_ragged(values[offsets[a] : offsets[b]], offsets[a : b + 1] - offsets[a]) for a, b in cuts]
    _check_alike(rows, 1, cuts, origins, "A Ragged varies only in its first axis. Pad this column instead.")
    batches = []
    for start, stop in cuts:
        own = offsets_of(rows.shapes[start:stop, 0])
        batches.append(
            trusted_ragged(values[offsets[start] : offsets[stop]].reshape(own[-1], *rows.shapes[start, 1:]), own)
        )
    return batches


def _check_alike(column: Jagged, first_axis: int, cuts: Cuts, origins: Origins, remedy: str) -> None:
    if (column.shapes[1:, first_axis:] == column.shapes[:-1, first_axis:]).all():
        return
    firsts = np.repeat([start for start, _ in cuts], [stop - start for start, stop in cuts])
    shapes = column.shapes[: len(firsts)]
    differs = (shapes != shapes[firsts])[:, first_axis:].any(axis=1)
    if differs.any():
        row = int(differs.argmax())
        expected = f"{write_shape(shapes[firsts[row]])}, like {origins.describe(firsts[row])} in the same batch"
        raise RowError(row, f"expected the shape {expected}, found {write_shape(shapes[row])}", remedy=remedy)


def _padded(column: Jagged, cuts: Cuts, rule: Rule, wanted: Set[str]) -> dict[str, Column]:
    shapes = column.shapes[: cuts[-1][1]]
    targets = _targets(shapes, cuts, rule, column.values.dtype.itemsize)
    sizes = shapes[:, rule.axes[0]].copy() if len(rule.axes) == 1 else shapes.copy()
    columns: dict[str, Column] = {rule.sizes_name: Listed([sizes[start:stop] for start, stop in cuts])}
    if rule.name in wanted:
        columns[rule.name] = Listed(
            [column.slice(*cut).padded(to, rule.fill) for cut, to in zip(cuts, targets, strict=True)]
        )
    if rule.mask and rule.mask_name in wanted:
        columns[rule.mask_name] = Listed(
            [_mask(shapes[a:b], to, rule) for (a, b), to in zip(cuts, targets, strict=True)]
        )
    return columns


def _targets(shapes: Array, cuts: Cuts, rule: Rule, element_bytes: int) -> list[list[int]]:
    """The shape to which each batch's records are padded."""
    if rule.pad_to and (over := (shapes[:, rule.axes] > rule.pad_to).any(axis=1)).any():
        found = write_shape(shapes[over.argmax(), rule.axes])
        fact = f"expected at most {write_shape(rule.pad_to)}, as in pad_to, found {found}"
        raise RowError(over.argmax(), fact, remedy="Raise pad_to, or cut the values with FixLength.")
    targets: list[list[int]] = np.maximum.reduceat(shapes, [start for start, _ in cuts]).tolist()
    for (start, stop), target in zip(cuts, targets, strict=True):
        for i, axis in enumerate(rule.axes):
            target[axis] = rule.padded_size(i, target[axis]) or 0
        if (stop - start) * math.prod(target) * element_bytes > PADDED_BYTES.value:
            error = PADDED_BYTES.passed(f"padding its batch to {write_shape(target)} would take")
            row = start + shapes[start:stop].max(axis=1).argmax()
            raise RowError(row, error.fact, remedy=f"Use smaller batches, or ragged=True. {error.remedy}")
    return targets


def _mask(shapes: Array, target: list[int], rule: Rule) -> Array:
    """True where there is data. It has the batch's axis and the padded ones."""
    mask = np.ones(len(shapes), bool)
    for axis in rule.axes:
        inside = np.arange(target[axis]) < shapes[:, axis, None]
        mask = mask[..., None] & inside.reshape(len(shapes), *[1] * (mask.ndim - 1), target[axis])
    return mask
