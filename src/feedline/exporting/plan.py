"""The part of `eval()` that a served model needs: from the inputs of a request to the model's own."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from feedline.core.dtypes import STRINGS, Array
from feedline.core.errors import PlanError, brief, printable, unknown_column
from feedline.core.schema import ColumnType, Schema, default_of
from feedline.engine.call import Call
from feedline.engine.identity import fingerprint
from feedline.engine.op import Op
from feedline.engine.step import Decoder
from feedline.ops.batch import Rule
from feedline.ops.stand_ins import Copy, calls_for_graph, calls_for_serving, is_left_out
from feedline.steps.binary.layout import Raw

Inputs = Mapping[str, str | tuple[Any, ...]]

_STRING = ColumnType("bytes")


@dataclass(frozen=True)
class Input:
    """One input of a request: the type that it arrives as, and the steps that make it the training's columns.

    Attributes:
        is_named: Whether the user chose the decoders.
        blanks: The columns in which NaN, or blank text, stands for the default.
        mistypings: The dtypes for which raw values are refused, if they look like them.
    """

    name: str
    columns: Schema
    wire: ColumnType
    decoders: tuple[Any, ...] = ()
    is_named: bool = False
    blanks: frozenset[str] = frozenset()
    mistypings: frozenset[str] = frozenset()

    @property
    def is_raw(self) -> bool:
        return any(getattr(step, "_raw_order", None) == "little" for step in self.decoders[-1:])

    @property
    def default(self) -> Array | None:
        """For an instance that lacks this input. What a decoder of the user's takes for it is not known."""
        spec = next(iter(self.columns.values()))
        return None if self.is_named or spec.default is None or spec.dtype == "path" else default_of(spec)

    def without_named_decoders(self) -> Iterator[Input]:
        if not self.is_named:
            yield self
        for number, (column, spec) in enumerate(self.columns.items() if self.is_named else ()):
            wire = _STRING if spec.dtype == "path" else spec
            yield Input(f"{self.name}_{number}", Schema({column: spec}), wire, blanks=self.blanks & {column})


@dataclass(frozen=True)
class ServingPlan:
    """
    Attributes:
        left_out: The training-only steps on the way.
        origins: For each column of the inputs, the operation that first has it.
        doubts: Where joined datasets differ, and the first is served.
    """

    inputs: tuple[Input, ...]
    calls: tuple[Call, ...]
    rules: tuple[Rule, ...]
    left_out: tuple[Call, ...]
    origins: dict[str, Op] = field(compare=False)
    lineage: Lineage = field(compare=False)
    doubts: tuple[str, ...] = ()

    def without_named_decoders(self) -> ServingPlan:
        """A record cannot be encoded for any decoder at all, so the check starts behind those that were named."""
        return replace(self, inputs=tuple(part for given in self.inputs for part in given.without_named_decoders()))


def plan_serving(op: Op, wanted: Sequence[str], inputs: Inputs) -> ServingPlan:
    if not isinstance(inputs, Mapping) or not inputs:
        raise PlanError(
            f"inputs maps each input of a request to a column, like {{'audio_bytes': 'wave'}}, not {brief(inputs)}."
        )
    named = [column for given in inputs.values() for column in _columns_of(given)]
    lineage = _lineage_of(op, wanted, named)
    ops = _line_of(op, named, lineage)
    if ops[0].joins_columns and _has_steps(ops[0], lineage):
        raise PlanError(
            "Steps on several sides of a zip or join cannot be served. Combine the sources first, and map after that."
        )
    origins = {column: _first_with(column, ops) for column in named}
    if len(origins) < len(named):
        raise PlanError(
            "Two inputs give the same column. For another way to send it, add a signature, with signatures=."
        )
    needed, calls, left_out = set(wanted), list[Call](), list[Call]()
    rules = [Rule(name, op.schema[name], "stack") for name in wanted]
    for below in reversed(ops):
        if absent := needed - below.schema.keys():  # They come from another side of a zip.
            raise _not_given(absent)
        arriving = {column for column in needed if origins.get(column) is below}
        needed -= arriving
        if below.batching:
            rules = [rule for rule in below.batching.rules if not needed.isdisjoint(rule.outputs)]
            needed = {rule.name for rule in rules}
        elif not needed.isdisjoint(below.writes) or (needed and not (below.keeps_values or below.writes)):
            served = _served_calls(below, needed)
            left_out[:0] = [] if served else [below.call_for(needed)]
            for call in (call for call in reversed(served) if not needed.isdisjoint(call.outputs)):
                calls.insert(0, call)
                needed = {*needed - call.outputs.keys(), *call.inputs}
    if needed:
        raise _not_given(needed)
    used = {*(name for call in calls for name in call.inputs), *(rule.name for rule in rules)}
    if unused := [column for column in named if column not in used]:
        raise PlanError(f"Nothing on the way to the model uses {unused[0]!r}. Leave it out of inputs=.")
    given = tuple(_input(name, each, origins) for name, each in inputs.items())
    _check_no_path_is_opened(given, calls)
    return ServingPlan(given, tuple(calls), tuple(rules), tuple(left_out), origins, lineage, _doubts(ops, lineage))


def _served_calls(op: Op, needed: Set[str]) -> list[Call]:
    """The same calls that `eval()` runs."""
    if op.writes and op.keeps_count and is_left_out(op.call_for(needed)):
        return []
    if op.batched and op.call and op.call.stand_in and not _stand_in_writes(op.call, needed):
        return []
    if op.batched or not (op.writes and op.keeps_count):
        raise PlanError(f"{op.label} cannot be served: only steps that take one record to one record can.")
    return calls_for_serving(op.call_for(needed))


def _stand_in_writes(call: Call, needed: Set[str]) -> bool:
    """One that mixes a batch has a stand-in for the labels alone."""
    return any(not needed.isdisjoint(each.outputs) for each in calls_for_serving(call))


def _not_given(names: set[str]) -> PlanError:
    return PlanError(
        f"The model needs {min(names)!r}, which no input gives. Add it, or a column made from it, to inputs=."
    )


def report_left_out(plans: Iterable[ServingPlan]) -> None:
    for label in dict.fromkeys(call.label("map") for plan in plans for call in plan.left_out):
        print(printable(f"The export left out {label}: a seeded step is for training only."), file=sys.stderr)


def _has_steps(op: Op, lineage: Lineage) -> bool:
    return not set(op.walk(through_caches=True)).isdisjoint(lineage.on_the_way)


def _line_of(op: Op, named: list[str], lineage: Lineage) -> list[Op]:
    """From the source on. Of datasets that were joined, the first stands for all.

    Of a zip it follows the side that the inputs are from. If they are from several, the zip counts as the source.
    """
    ops = [op]
    while parts := ops[-1].upstream:
        if ops[-1].joins_columns:
            owners = {next((part for part in parts if name in part.schema), None) for name in named}  # Keys are in two.
            parts = tuple(part for part in parts if part in owners or _has_steps(part, lineage))
            if len(parts) != 1:
                break
        if len({_steps_of(part) for part in parts}) > 1:
            raise PlanError(
                f"The datasets of {ops[-1].label} have different steps, so it is unclear which to serve. "
                "Export from one of them."
            )
        ops.append(parts[0])
    return ops[::-1]


def _doubts(ops: list[Op], lineage: Lineage) -> tuple[str, ...]:
    """Augmentation may differ between joined datasets. What is served in its place should not, nor a flat_map."""

    def lasting(part: Op) -> dict[str, str]:
        own = set(part.walk(through_caches=True))
        return {
            fingerprint(step.call.stand_in or step.call.function, lenient=True): step.label
            for step in lineage.on_the_way
            if step in own and step.call and (not step.keeps_count or step.call.stand_in)
        }

    doubts = []
    for op in (op for op in ops if len(op.upstream) > 1 and not op.joins_columns):
        first, *others = map(lasting, op.upstream)
        doubts += [
            f"Not all datasets of {op.label} have {(first | other)[key]} with the same stand-in, and the first is "
            "served. Give them the same steps, or export from the one that requests are like."
            for other in others
            for key in sorted(first.keys() ^ other.keys())
        ]
    return tuple(doubts)


def _steps_of(plan: Op) -> tuple[str, ...]:
    maps = [op for op in plan.walk(through_caches=True) if op.writes and op.keeps_count]
    calls = [op.call for op in maps if op.call and op.call.seed is None]
    return tuple(fingerprint((call.label("map"), call.serve or call.function), lenient=True) for call in calls)


def _columns_of(given: str | tuple[Any, ...]) -> list[str]:
    columns: Any = given[0] if isinstance(given, tuple) and given else given
    return list(columns) if isinstance(columns, list) else [columns]


def _first_with(column: str, ops: list[Op]) -> Op:
    for op in ops:
        if isinstance(column, str) and column in op.schema and not op.batched:
            return op
    raise unknown_column(column, dict.fromkeys(name for op in ops if not op.batched for name in op.schema))


def _input(name: str, given: str | tuple[Any, ...], origins: dict[str, Op]) -> Input:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name == "b64":
        raise PlanError(f"An input is named with letters, digits and '_', and not 'b64'; found {brief(name)}.")
    columns = Schema({column: origins[column].schema[column] for column in _columns_of(given)})
    blanks = frozenset(column for column, spec in columns.items() if _can_be_blank(spec))
    if isinstance(given, tuple) and len(given) > 1:
        return Input(name, columns, _STRING, tuple(given[1:]), is_named=True, blanks=blanks)
    if len(columns) != 1:
        raise PlanError(
            f"The input {name!r} gives several columns, so it needs a decoder, as in (['a', 'b'], Example(...))."
        )
    (spec,) = (replace(each, default=None) for each in columns.values())
    if spec.dtype == "path" and not name.endswith("_bytes"):
        raise PlanError(
            f"A request cannot name files, so it carries the file's content. Call the input '{name}_bytes'."
        )
    if name.endswith("_bytes") and spec.dtype not in STRINGS:
        return Input(name, columns, _STRING, (Raw(spec, compression="none"),), blanks=blanks)
    return Input(name, columns, _STRING if spec.dtype == "path" else spec, blanks=blanks)


def _can_be_blank(spec: ColumnType) -> bool:
    return spec.default is not None and not spec.shape and spec.dtype.startswith(("float", "text", "bytes"))


def _check_no_path_is_opened(inputs: tuple[Input, ...], calls: list[Call]) -> None:
    contents = {column for given in inputs for column, spec in given.columns.items() if spec.dtype == "path"}
    for call in itertools.chain.from_iterable(map(calls_for_graph, calls)):
        paths = {name for name, spec in zip(call.inputs, call.input_types, strict=True) if spec.dtype == "path"}
        if isinstance(call.function, Copy) and paths <= contents:
            contents |= {new for old, new in zip(call.inputs, call.outputs, strict=True) if old in paths}
            continue
        if paths and not (paths <= contents and isinstance(call.function, Decoder)):
            raise PlanError(f"{call.label('map')} works on a file's name, but a request has only the file's content.")
        contents -= call.outputs.keys()


class Stretch(NamedTuple):
    """A seeded step and the steps that follow it, which read `reads` from `start` and end with `gives`."""

    start: Op
    reads: frozenset[str]
    calls: tuple[Call, ...]
    gives: frozenset[str]


@dataclass
class Lineage:
    """
    Attributes:
        on_the_way: The steps between the inputs and the model.
        earlier: The steps that went into an input's column, each with that column, from the sources on.
        stretches: One for each seeded step on the way that follows no other.
        caches: Those on the way, with the columns that come through them.
    """

    on_the_way: list[Op] = field(default_factory=list)
    earlier: list[tuple[Op, str]] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    caches: list[tuple[Op, frozenset[str]]] = field(default_factory=list)


def _lineage_of(top: Op, wanted: Sequence[str], given: Collection[str]) -> Lineage:
    """`given` are the columns that a request carries."""
    found, seen = Lineage(), set[object]()
    pending = [(top, frozenset(wanted), tuple[Call, ...](), frozenset(wanted))]
    while pending:
        op, needed, later, gives = pending.pop()
        if (op, needed) in seen or not needed:
            continue
        seen.add((op, needed))
        if op.call and (written := needed.intersection(op.writes)):
            call = op.call if isinstance(op.call.function, Decoder) else op.call_for(written)
            arriving = {name for name in written if name in given and not _ever_has(op.child, name)}
            found.earlier += [(step, name) for name in sorted(arriving) for step in _steps_behind(op, name)]
            found.on_the_way += [op] * (written != arriving)
            needed = needed - written | _reads(call) if written != arriving else needed - written
            later, gives = ((), needed) if arriving or not op.keeps_count else ((call, *later), gives)
            if later and op.call.seed is not None:
                found.stretches = [each for each in found.stretches if not _ends_with(later, each.calls)]
                found.stretches.append(Stretch(op.child, needed, later, gives))
        elif op.batching:
            needed = frozenset(rule.name for rule in op.batching.rules if not needed.isdisjoint(rule.outputs))
            later, gives = (), needed
        elif op.joins_columns:
            later, gives = (), frozenset()
        elif op.cached:
            found.caches.append((op, needed))
        for below in op.upstream:
            own = needed.intersection(below.schema)
            pending.append((below, own, later, gives or own))
    return found


def _ever_has(op: Op, name: str) -> bool:
    return any(name in below.schema for below in op.walk(through_caches=True))


def _reads(call: Call) -> frozenset[str]:
    """Where a seeded step is left out, the columns that it would replace go on as they were."""
    return frozenset({*call.inputs, *(() if call.seed is None else call.replaced)})


def _ends_with(calls: Sequence[Call], last: Sequence[Call]) -> bool:
    return list(map(id, calls[-len(last) :])) == list(map(id, last))


def _steps_behind(top: Op, name: str) -> list[Op]:
    steps: dict[Op, None] = {}
    pending: list[tuple[Op, Set[str]]] = [(top, {name})]
    while pending:
        op, needed = pending.pop()
        if op.call and (written := needed & op.writes):
            steps[op] = None
            needed = {*needed - written, *(each for name in written for each in sources_of(op.call, name))}
        pending += [(below, own) for below in op.upstream if (own := needed & below.schema.keys())]
    return list(steps)[::-1]


def sources_of(call: Call, output: str) -> Iterator[str]:
    """A function of the whole record does not say which columns it uses, so those of the output's sort are taken."""
    inputs = zip(call.inputs, call.input_types, strict=True)
    alike = [name for name, spec in inputs if _sort_of(spec) == _sort_of(call.outputs[output])]
    return iter(alike if call.takes_record and alike else call.inputs)


def _sort_of(spec: ColumnType) -> tuple[bool, bool]:
    return spec.dtype in STRINGS, bool(spec.shape)
