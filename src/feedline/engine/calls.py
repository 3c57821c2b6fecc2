"""Applies a step or a function to a chunk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, attempt, mix_keys
from feedline.core.columns import Column, Listed, as_dense, offsets_of
from feedline.core.dtypes import Array, describe
from feedline.core.errors import DataError, RowError
from feedline.core.holes import Types, holes_in, leaving_holes
from feedline.core.system_faults import is_system_fault
from feedline.core.values import collect, collect_whole, keep, split_whole, whole
from feedline.engine.pool import Cancelled, Scope
from feedline.engine.randomness import generators
from feedline.engine.stats import Kind
from feedline.plan.call import Call
from feedline.steps.audio import Audio, note_rates
from feedline.steps.base import Kernel

Stage = Callable[[Chunk], Chunk]

# Columns for the engine's own use.
VERDICT, _RESULTS = "\0verdict", "\0results"


def map_stage(call: Call, wanted: Set[str], scope: Scope) -> Stage:
    """Adds the call's outputs, and drops the columns that nothing later wants."""
    kind: Kind
    if isinstance(call.function, Kernel):
        kind, run = "built-in", _kernel(call, call.function._only(wanted))
        run = _comparing_rates(call.function, call.target, run, scope) if isinstance(call.function, Audio) else run
    elif call.processes:
        from feedline.engine.processes import ProcessStage  # It brings in much of the standard library.

        kind, run = "processes", scope.keep(id(call), lambda outermost: ProcessStage(call, outermost))
    else:
        kind, run = "python", _python(call, scope)
    run = _guarded(call, run, {name: kind for name, kind in call.outputs.items() if name in wanted}, scope)
    stage: Stage = scope.timed(id(call), call.label("map"), kind, lambda chunk: run(chunk).only(wanted))
    return stage


def _guarded(call: Call, run: Stage, outputs: Types, scope: Scope) -> Stage:
    run = leaving_holes(run, outputs) if call.tolerant else run

    def stage(chunk: Chunk) -> Chunk:
        with call.store.in_use() if call.store.options else contextlib.nullcontext():
            return run(_watched(call, chunk, scope)) if len(chunk) else chunk

    return stage


def judge_stage(call: Call, scope: Scope) -> Callable[[Chunk], tuple[Chunk, Array]]:
    """The rows as far as the first failure, and which of them stay. Holes do."""

    def verdict(*values: Any) -> bool:
        answer = call.function(*values)
        if not isinstance(answer, bool) and (np.ndim(answer) or np.asarray(answer).dtype.kind not in "biu"):
            raise DataError(f"expected True or False from {call.name}, found {describe(answer)}")
        return bool(answer)

    verdict.__name__ = call.name
    judge = _guarded(call, _python(replace(call, function=verdict), scope), call.outputs, scope)
    judge = scope.timed(id(call), call.label("filter"), "python", judge)

    def stage(chunk: Chunk) -> tuple[Chunk, Array]:
        judged = judge(chunk)
        return judged, as_dense(judged.columns[VERDICT]).array | holes_in(judged) if len(judged) else np.empty(0, bool)

    return stage


def filter_stage(call: Call, wanted: Set[str], scope: Scope) -> Stage:
    judge = judge_stage(call, scope)

    def stage(chunk: Chunk) -> Chunk:
        judged, stays = judge(chunk)
        return judged.only(wanted).take(np.flatnonzero(stays))

    return stage


def flat_map_stage(call: Call, wanted: Set[str], scope: Scope) -> Stage:
    def call_all(chunk: Chunk) -> Chunk:
        with call.turn or contextlib.nullcontext():
            results, fault = call_each(call, chunk, scope)
        good = chunk if fault is None else chunk.until(fault)
        return replace(good, columns=good.columns | {_RESULTS: Listed(results)})

    def as_columns(chunk: Chunk) -> Chunk:
        return attempt(chunk, lambda rows: rows.columns | _columns(call, rows.columns[_RESULTS].rows()))

    called = _guarded(call, call_all, {_RESULTS: None}, scope)
    typed = leaving_holes(as_columns, call.outputs) if call.tolerant else as_columns

    def stage(chunk: Chunk) -> Chunk:
        if not len(chunk := called(chunk)):
            return chunk
        results = [[None] if each is None else each for each in chunk.columns[_RESULTS].rows()]  # A hole stays one.
        counts = np.array(list(map(len, results)), np.int64)
        owners = np.repeat(np.arange(len(counts)), counts)
        others = chunk.only(wanted - call.outputs.keys()).take(owners)
        keys = mix_keys(others.origins.keys, np.arange(len(owners)) - offsets_of(counts)[owners])
        columns = others.columns | {_RESULTS: Listed([item for each in results for item in each])}
        return typed(replace(others, columns=columns, origins=replace(others.origins, keys=keys))).only(wanted)

    timed: Stage = scope.timed(id(call), call.label("flat_map"), "python", stage)
    return timed


def _watched(call: Call, chunk: Chunk, scope: Scope) -> Chunk:
    for name, kind in zip(call.inputs, call.input_types, strict=True):
        if scope.watch and kind.dtype == "path":
            scope.watch.opening(path for value in chunk.columns[name].rows() for path in _strings_in(value))
    return chunk


def _strings_in(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(getattr(value, "values", value).flat)


def each_result(results: Any) -> list[Any]:
    """What the function of a flat_map returned for one record."""
    if isinstance(results, str | bytes | Mapping) or not isinstance(results, Iterable):
        raise DataError(f"expected a list of results, or a generator of them, found {describe(results)}")
    return [keep(result) for result in results]


def _kernel(call: Call, step: Kernel) -> Stage:
    def work(chunk: Chunk) -> dict[str, Column]:
        try:
            result = step._run(chunk.columns[call.inputs[0]], call.input_types[0])
        except RowError as error:
            raise error.moved(field=call.inputs[0]) from error.__cause__
        return chunk.columns | ({call.target or "": result} if isinstance(result, Column) else result)

    return lambda chunk: attempt(chunk, work)


class _Rates(set[int]):
    def close(self) -> None: ...


def _comparing_rates(step: Audio, column: str | None, run: Stage, scope: Scope) -> Stage:
    """Datasets that are joined fill one column, though each has a step of its own, which meets only one rate."""
    rates = scope.keep(("sample rates", column), lambda _: _Rates())

    def stage(chunk: Chunk) -> Chunk:
        chunk = run(chunk)
        if len(step._rates) == 1:  # With more, it has warned.
            note_rates(rates, step._rates)
        return chunk

    return stage


def _python(call: Call, scope: Scope) -> Stage:
    turn = call.turn or contextlib.nullcontext()

    def stage(chunk: Chunk) -> Chunk:
        if call.batched:
            with turn:
                return attempt(chunk, lambda rows: rows.columns | _whole_columns(call, call_whole(call, rows)))
        with turn:
            results, fault = call_each(call, chunk, scope)
        good = chunk if fault is None else chunk.until(fault)
        return attempt(good, lambda rows: rows.columns | _columns(call, results[: len(rows)]))

    return stage


def arguments(call: Call, chunk: Chunk) -> Iterator[tuple[Any, ...]]:
    """For each record. The arrays are copies, which the function may change."""
    own = [chunk.columns[name].copy().rows() for name in call.inputs]
    if call.takes_record:
        own = [[dict(zip(call.inputs, values, strict=True)) for values in zip(*own, strict=True)]]
    return zip(*own, *([] if call.seed is None else [generators(call.seed, call.stream, chunk.origins)]), strict=False)


def call_each(call: Call, chunk: Chunk, scope: Scope) -> tuple[list[Any], RowError | None]:
    """The results, as far as the first record for which the function raised."""
    results: list[Any] = []
    function, hold = call.function, each_result if call.flat else keep
    for values in arguments(call, chunk):
        try:
            results.append(hold(function(*values)))
        except Exception as error:
            return results, user_fault(call, len(results), error)
        if scope.closed:
            raise Cancelled
    return results, None


def call_whole(call: Call, chunk: Chunk) -> dict[str, Any]:
    """The result of a batched function, by column name."""

    def run(rows: Chunk) -> Any:
        own = [whole(rows.columns[name].copy(), kind) for name, kind in zip(call.inputs, call.input_types, strict=True)]
        function = getattr(call.function, "apply_column", call.function)
        return keep(function(dict(zip(call.inputs, own, strict=True))) if call.takes_record else function(*own))

    try:
        result = run(chunk)
    except Exception as error:
        fault = _first_failing(call, chunk, run) or user_fault(call, 0, error, len(chunk))
        raise fault from fault.__cause__
    named = result if isinstance(result, dict) else {call.target or "": result}
    return {name: split_whole(value, len(chunk)) for name, value in named.items()}


def _first_failing(call: Call, chunk: Chunk, run: Callable[[Chunk], Any]) -> RowError | None:
    """The function saw many records at once, so it is asked again, one at a time, which of them it minds."""
    for row in range(len(chunk)):
        try:
            run(chunk.slice(row, row + 1))
        except Exception as error:
            return user_fault(call, row, error)
    return None


def user_fault(call: Call, row: int, error: Exception, together: int = 1) -> RowError:
    field = None if call.takes_record else call.inputs[0]
    if isinstance(error, DataError):
        fault = error._in_row(row).moved(field=field)
    else:
        among = f", given this record and the next {together - 1}," if together > 1 else ""
        fault = RowError(
            row, f"{call.name}{among} raised {type(error).__name__}: {error}".removesuffix(": "), field=field
        )
    fault.__cause__, fault.skippable = error, fault.skippable and not is_system_fault(error)
    if call.tolerant and is_system_fault(error):
        fault.remedy = (
            "skip_errors does not skip a fault of the machine. If the record is to blame, raise another error."
        )
    return fault


def _check_names(call: Call, result: Any, row: int) -> None:
    if not isinstance(result, Mapping) or result.keys() != call.outputs.keys():
        found = f"the columns {list(result)}" if isinstance(result, Mapping) else describe(result)
        raise RowError(row, f"expected the columns {list(call.outputs)} from {call.name}, found {found}")


def _columns(call: Call, results: list[Any]) -> dict[str, Column]:
    def gather(values: Any, name: str) -> Column:
        return collect(
            values, call.outputs[name], name in call.declared, call.watches.get(name), batches=call.on_batches
        )

    if call.target is not None:
        return _checked(call, {call.target: results}, gather)
    for row, result in enumerate(results):
        _check_names(call, result, row)
    return _checked(call, {name: [result[name] for result in results] for name in call.outputs}, gather)


def _whole_columns(call: Call, results: dict[str, Any]) -> dict[str, Column]:
    def gather(values: Any, name: str) -> Column:
        return collect_whole(values, call.outputs[name], name in call.declared, call.watches.get(name))

    _check_names(call, results, 0)
    return _checked(call, results, gather)


def _checked(call: Call, results: dict[str, Any], gather: Callable[[Any, str], Column]) -> dict[str, Column]:
    columns = {}
    for name, values in results.items():
        try:
            columns[name] = gather(values, name)
        except RowError as error:
            basis = "as declared" if name in call.declared else "like its first result, or declare a type with schema="
            error.remedy = error.remedy or f"Make each result of {call.name} {basis}."
            raise error.moved(field=name) from None
    return columns
