"""Holds each step to the limit on what a request decodes to.

Beforehand, the step's types tell how large its results will be. Where only the content tells, as for a decoder, the
step spends from the budget itself as it learns the sizes. Afterwards, whatever else it has made is counted too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from feedline.core.chunk import Chunk, Types, empty_chunk
from feedline.core.columns import Column, as_jagged, as_strings, size_of
from feedline.core.dtypes import NUMPY_DTYPES, STRINGS, Array
from feedline.core.errors import DataError, RowError
from feedline.core.limits import Budget, request_budget, spend_rows
from feedline.core.schema import ColumnType
from feedline.engine.call import Call
from feedline.engine.sizing import Stage
from feedline.engine.step import Decoder, Kernel

_TOKEN_BYTES = 64  # What a tokenizer holds while it works, for each byte of a text whose words are short.


def within_budget(call: Call, work: Stage, outputs: Types) -> Stage:
    step = call.function
    keeps_sizes = isinstance(step, Kernel) and not isinstance(step, Decoder) and not step._spends
    known = [spec for spec in outputs.values() if spec and not call.on_batches]
    known = [spec for spec in known if keeps_sizes or None not in spec.shape]

    def stage(chunk: Chunk) -> Chunk:
        if (budget := request_budget()) is None:
            return work(chunk)
        before = budget.spent
        try:
            if known:
                spend_rows(_expected_bytes(known, chunk.columns[call.inputs[0]], call.input_types[0])[:, None])
        except RowError as fault:
            return empty_chunk(chunk.until(fault.moved(field=call.inputs[0])).error)
        expected, budget.spent = budget.spent, before
        result = work(chunk)
        budget.spent = max(budget.spent, expected, before + result.peak - chunk.peak)
        if not budget.is_passed:
            return result
        made = [column for name, column in result.columns.items() if name in outputs]
        return empty_chunk(_refusal(budget, _place_of_excess(result, made, budget.most - before), call.inputs[0]))

    return stage


def _expected_bytes(results: Sequence[ColumnType], column: Column, given: ColumnType) -> Array:
    """For each row. The sizes that a result's type leaves open are taken to be the last such of the input."""
    axes = [axis for axis, size in enumerate(given.shape) if size is None]
    total = np.zeros(len(column))
    for spec in results:
        size, unknown = fixed_bytes(spec), spec.shape.count(None)
        if unknown and axes:
            total += as_jagged(column).shapes[:, axes[-unknown:]].prod(axis=1, dtype=float) * size
        elif unknown and given.dtype in STRINGS and not given.shape:
            texts = as_strings(column, given.dtype != "bytes")
            total += (texts.ends - texts.starts) * _TOKEN_BYTES
        else:
            total += size
    return total


def fixed_bytes(spec: ColumnType) -> int:
    """Of one value, if each size that its type leaves open were 1."""
    return math.prod(size for size in spec.shape if size is not None) * NUMPY_DTYPES[spec.dtype].itemsize


def _place_of_excess(result: Chunk, made: Sequence[Column], left: float) -> str | None:
    if result.error:
        return getattr(result.error, "place", None)
    sizes = np.cumsum([sum(map(size_of, row)) for row in zip(*(column.rows() for column in made), strict=True)])
    return result.origins.describe(min(int(np.searchsorted(sizes, left, "right")), len(result) - 1))


def _refusal(budget: Budget, place: str | None, field: str) -> DataError:
    """Worded here, because a decoder may have taken the error for damage in the file."""
    return budget.passed()._in_row(0).moved(field=field).at(place)
