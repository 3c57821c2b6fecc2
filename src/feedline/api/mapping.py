"""Binds the arguments of `map` and `filter` to a plan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.bridges.selection import Selector
from feedline.core.errors import PlanError, brief, whole_number
from feedline.core.locks import Exclusive, Turns
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.engine.calls import VERDICT
from feedline.engine.inference import infer_outputs, settle
from feedline.engine.numbering import keeps_numbering
from feedline.plan.base import VALID, Node
from feedline.plan.call import Call, stated_type
from feedline.plan.nodes import Filter, FlatMap, Map
from feedline.plan.sharding import Masked
from feedline.plan.walks import store_of
from feedline.steps.base import Kernel, Step
from feedline.steps.sampled import Sampled
from feedline.storage.store import Store


def seed_of(seed: int) -> int:
    return whole_number(seed, "seed", 0, 2**64 - 1)


def _bind(child: Node, function: Callable[..., Any], columns: tuple[str, ...]) -> Call:
    child.check_columns(columns)
    inputs = columns or tuple(child.schema)
    types = tuple(child.schema[name] for name in inputs)
    store = store_of(child, "the step that opens their files") if any(t.dtype == "path" for t in types) else Store()
    return Call(function, inputs, types, not columns, on_batches=child.batched, store=store)


def filter_node(child: Node, predicate: Callable[..., Any], columns: tuple[str, ...]) -> Filter | Masked:
    call = replace(_bind(child, predicate, columns), target=VERDICT).with_stated(ColumnType("bool"))
    call.check_signature()
    return Masked(child, Filter(child, call)) if child.sharded else Filter(child, call)


def weighed_by_validity(node: Node, weight: Selector) -> tuple[Node, Selector]:
    """So that the rows that only fill up a shard count for nothing."""
    if not node.sharded or VALID not in node.schema:
        return node, weight

    def weighed(name: str) -> str:
        nonlocal node
        kind = ColumnType("float32", node.schema[name].shape)
        node = map_node(node, _times_validity, (name, VALID), f"{name} where valid", None, False, kind, None)
        return f"{name} where valid"

    if weight is None or isinstance(weight, str):
        named: Selector = weighed(weight or VALID)
    else:
        named = (
            {key: weighed(name) for key, name in weight.items()}
            if isinstance(weight, Mapping)
            else list(map(weighed, weight))
        )
    return node, named


def _times_validity(weights: Any, is_valid: Any) -> Any:
    return (np.float32(weights).T * is_valid).T


def map_node(
    child: Node,
    step: Callable[..., Any],
    columns: tuple[str, ...],
    into: str | None,
    seed: int | None,
    batched: bool,
    schema: ColumnType | SchemaLike | None,
    workers: int | None,
    flat: bool = False,
    serve: Callable[..., Any] | None = None,
    processes: bool = False,
) -> Map | FlatMap:
    if into is not None and not isinstance(into, str):
        raise PlanError(f"into names one column, not {brief(into)}. To add several, return a dict.")
    if serve is not None and (
        not callable(serve)
        or (isinstance(serve, Step) and not isinstance(serve, Kernel) and not hasattr(serve, "graph"))
    ):
        raise PlanError(
            f"serve takes a built-in step, a Step that defines graph, or a function of tensors, not {brief(serve)}."
        )
    if flat and isinstance(step, Step):
        raise PlanError("flat_map takes a function that returns a list of results. For a step, use map.")
    if batched and seed is not None and not child.batched:
        remedy = "Leave out batched=True, or put the step after batch(), where it gets one generator for each batch."
        raise PlanError(f"With batched=True, random draws would depend on how records are grouped. {remedy}")
    call = replace(
        _bind(child, step, columns),
        target=into if into is not None else columns[0] if columns else None,
        flat=flat,
        serve=serve,
        processes=bool(processes),
        seed=None if seed is None else seed_of(seed),
        stream=len(child.seeded_steps),
        batched=(bool(batched) or (isinstance(step, Step) and hasattr(step, "apply_column") and seed is None))
        and not child.batched,
        turn=_lock_for(workers, bool(processes)),
    )
    if isinstance(step, Kernel):
        _check_built_in(call, bool(batched) or workers is not None or bool(processes))
    if isinstance(step, Sampled):
        _typed_step(call, step, None)  # Refuses the wrong kind of column before a file is opened.
        with call.store.in_use():
            step = settle(child, call, step) if schema is None else step._as_declared(stated_type(schema))
        call, schema = replace(call, function=step), None
    call.check_signature()
    if processes:
        from feedline.engine.processes import pickled

        pickled(call)  # Refuses now what cannot be sent.
    with call.store.in_use():
        call = _typed_step(call, step, schema) if isinstance(step, Step) else _typed_function(child, call, schema)
    if into is not None and call.target is None:
        raise PlanError(f"{call.name} gives several columns, {list(call.outputs)}, so into= does not apply.")
    if not call.on_batches and any(kind.ragged for kind in call.outputs.values()):
        raise PlanError("Only batches are ragged. Declare the type of one record.")
    call = call if isinstance(step, Kernel) else call.with_rates()
    return (FlatMap if flat else Map)(child, call, functools.partial(keeps_numbering, child, call))


def _lock_for(workers: int | None, processes: bool) -> Turns | None:
    if workers is None:
        return None
    return Exclusive() if whole_number(workers, "workers", 1) == 1 and not processes else Turns(workers)


def _check_built_in(call: Call, has_options: bool) -> None:
    name = type(call.function).__name__
    if call.takes_record or len(call.inputs) != 1:
        raise PlanError(f"{name} takes one column, as in map({name}(...), {next(iter(call.inputs), 'x')!r}, into='y').")
    if call.on_batches:
        raise PlanError(f"{name} works on records, not batches. Put it before batch(); it is just as fast there.")
    if has_options or call.seed is not None:
        raise PlanError(f"seed, batched, workers and processes are for Python functions; {name} takes none of them.")


def _typed_step(call: Call, step: Step, schema: ColumnType | SchemaLike | None) -> Call:
    if schema is not None:
        raise PlanError(f"{call.name} states its own output type, so schema= does not apply.")
    given = [Schema(dict(zip(call.inputs, call.input_types, strict=True)))] if call.takes_record else call.input_types
    try:
        stated = stated_type(step.output_type(*given) if callable(step.output_type) else step.output_type)
    except PlanError as error:
        raise PlanError(f"Cannot map {', '.join(map(repr, call.inputs))}: {error}") from None
    return call.with_stated(stated)


def _typed_function(child: Node, call: Call, schema: ColumnType | SchemaLike | None) -> Call:
    stated = Schema() if schema is None else stated_type(schema)
    if isinstance(stated, ColumnType):
        return call.with_stated(stated)
    return infer_outputs(child, call, stated)
