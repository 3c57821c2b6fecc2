"""Finds what a Python function returns, by calling it on the first record."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, empty_chunk
from feedline.core.dtypes import describe
from feedline.core.errors import DataError, PlanError, RowError
from feedline.core.holes import holes_in
from feedline.core.rounding import watches_for
from feedline.core.schema import ColumnType, Schema
from feedline.core.values import infer_type
from feedline.engine import indexed
from feedline.engine.calls import arguments, call_whole, each_result, user_fault
from feedline.engine.pool import Scope
from feedline.engine.schedule import is_better_scanned, run_epoch
from feedline.plan.base import Node
from feedline.plan.call import Call
from feedline.plan.nodes import Slice
from feedline.plan.skipping import tolerant
from feedline.steps.sampled import Sampled

# The first records may be bad, or give an empty list, which has no dtype.
_MOST_TRIES = 32
_NOTHING = object()


def infer_outputs(child: Node, call: Call, declared: Schema) -> Call:
    """Completes the call with its outputs: those declared, and whatever else it returns."""
    first_error: DataError | None = None
    with contextlib.closing(_first_rows(child, call)) as rows:
        for row in rows:
            try:
                if not len(row) and row.error:
                    raise row.error
                if found := _try(call, row, declared):
                    return found
            except DataError as error:
                first_error = first_error or error
    if declared:
        return call.with_stated(declared[call.target or ""] if list(declared) == [call.target] else declared)
    raise first_error or PlanError(
        f"There is no record, or no value, from which to infer what {call.name} returns. Declare it with schema=."
    )


def settle(child: Node, call: Call, step: Sampled) -> Sampled:
    """The step, told by the first readable file what the others must be like."""
    first_error: BaseException | None = None
    with contextlib.closing(_first_rows(child, call)) as rows:
        for row in rows:
            try:
                if len(row):
                    return step._like_first(row.columns[call.inputs[0]], call.input_types[0])
            except RowError as error:
                row = row.until(error.moved(field=call.inputs[0]))
            first_error = first_error or row.error
    raise first_error or PlanError(
        f"There is no file from which to infer what {call.name} gives. Declare it with schema=."
    )


def _first_rows(node: Node, call: Call) -> Generator[Chunk, None, None]:
    """One at a time, or the failure in its place. A later skip_errors may be meant for the very first."""
    with Scope(0) as scope:
        try:
            for row in _rows(node, set(call.inputs), scope):
                yield row.or_raise()
        except DataError as error:
            yield empty_chunk(error)
            for row in () if node.batched else _rows(tolerant(node), set(call.inputs), scope):
                yield empty_chunk(row.origins.all_faults()[0]) if holes_in(row).any() else row


def _rows(node: Node, wanted: set[str], scope: Scope) -> Generator[Chunk, None, None]:
    if node.indexed and not is_better_scanned(node):
        read = indexed.reader(node, wanted, scope)
        for position in range(min(indexed.length(node), _MOST_TRIES)):
            yield read(np.array([position]), np.zeros(1, np.uint64))
        return
    with contextlib.closing(run_epoch(Slice(node, 0, _MOST_TRIES), wanted, 0, scope)) as chunks:
        for chunk in chunks:
            yield from (chunk.slice(row, row + 1) for row in range(len(chunk)))
            if chunk.error:
                yield empty_chunk(chunk.error)


def _try(call: Call, row: Chunk, declared: Schema) -> Call | None:
    try:
        with call.turn or contextlib.nullcontext():  # Another dataset may be running.
            results, unchanged = _results(call, row)
        if results is _NOTHING:
            return None
        _check_not_a_pair(call, results)
        call = _with_target(call, results, declared)
        types = {}
        for name, value in (results if isinstance(results, Mapping) else {call.target or "": results}).items():
            kind = declared.get(name) or unchanged.get(name) or _type_of(call, name, value)
            if kind is None:
                return None
            types[name] = kind
    except RowError as error:
        raise error.at(row.origins.describe(0)) from error.__cause__
    watches = watches_for({name: kind for name, kind in types.items() if name not in declared})
    return replace(call, outputs=Schema(types), declared=frozenset(declared), watches=watches)


def _check_not_a_pair(call: Call, results: Any) -> None:
    """In tf.data, `(x, y)` gives both back. Here they would be stacked into `x`."""
    if isinstance(results, tuple) and len(results) == len(call.inputs) > 1 and call.target == call.inputs[0]:
        named = ", ".join(f"{name!r}: ..." for name in call.inputs)
        raise PlanError(
            f"{call.name} returned a tuple, which would become one array in {call.target!r}. "
            f"For several columns, return a dict, like {{{named}}}. For one, return an array."
        )


def _results(call: Call, row: Chunk) -> tuple[Any, dict[str, ColumnType]]:
    """What it returns for one record, and the types of the columns that it merely hands back."""
    if call.batched:
        columns = call_whole(replace(call, target=None), row)
        return columns[""][0] if "" in columns else {name: column[0] for name, column in columns.items()}, {}
    values = next(arguments(call, row))
    given = dict(values[0]) if call.takes_record else {}
    try:
        result = call.function(*values)
        result = next(iter(each_result(result)), _NOTHING) if call.flat else result
    except Exception as error:
        raise user_fault(call, 0, error) from error
    types = dict(zip(call.inputs, call.input_types, strict=True))
    same = [name for name in given if isinstance(result, Mapping) and result.get(name) is given[name]]
    return result, {name: replace(types[name], default=None) for name in same}


def _with_target(call: Call, result: Any, declared: Schema) -> Call:
    if not isinstance(result, Mapping):
        if call.target is None:
            remedy = "Return a dict, name the result with into=, or name the columns to pass, as in map(function, 'x')."
            raise PlanError(f"{call.name} gets the whole record, and returned {describe(result)}. {remedy}")
        if declared and list(declared) != [call.target]:
            raise PlanError(f"The schema declares {list(declared)}, but {call.name} writes {call.target!r}. Use into=.")
        return call
    if not result or not all(isinstance(name, str) for name in result):
        raise PlanError(f"{call.name} must return one or more columns, named by strings; found {list(result)}.")
    if absent := [name for name in declared if name not in result]:
        raise PlanError(f"The schema declares {absent[0]!r}, but {call.name} returned {list(result)}.")
    return replace(call, target=None)


def _type_of(call: Call, name: str, value: Any) -> ColumnType | None:
    try:
        kind = infer_type(value)
    except RowError as error:
        error.remedy = error.remedy or f"Make {call.name} return such a value."
        raise error.moved(field=name) from None
    if kind and kind.ragged and not call.on_batches:
        raise PlanError(f"{call.name} returned a Ragged for one record. Return its values and lengths, in a dict.")
    # A function that edits a path in place gives a path.
    replaced = dict(zip(call.inputs, call.input_types, strict=True)).get(name)
    return (
        replace(kind, dtype="path") if kind and kind.dtype == "text" and replaced and replaced.dtype == "path" else kind
    )
