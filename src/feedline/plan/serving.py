"""The part of a training plan that a served model needs: from the inputs of a request to the model's own."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from feedline.core.dtypes import STRINGS, Array
from feedline.core.errors import PlanError, brief, printable, unknown_column
from feedline.core.schema import ColumnType, Schema, default_of
from feedline.plan.base import Node
from feedline.plan.batching import Rule
from feedline.plan.call import Call
from feedline.plan.fingerprint import fingerprint
from feedline.plan.lineage import Lineage, lineage_of
from feedline.plan.nodes import Batch, FlatMap, Map
from feedline.steps.base import Decoder
from feedline.steps.layout import Raw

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
        return any(isinstance(step, Raw) and step.byte_order == "little" for step in self.decoders[-1:])

    @property
    def default(self) -> Array | None:
        """For an instance that lacks this input. What a decoder of the user's takes for it is not known."""
        kind = next(iter(self.columns.values()))
        return None if self.is_named or kind.default is None or kind.dtype == "path" else default_of(kind)

    def without_named_decoders(self) -> Iterator[Input]:
        if not self.is_named:
            yield self
        for number, (column, kind) in enumerate(self.columns.items() if self.is_named else ()):
            wire = _STRING if kind.dtype == "path" else kind
            yield Input(f"{self.name}_{number}", Schema({column: kind}), wire, blanks=self.blanks & {column})


@dataclass(frozen=True)
class ServingPlan:
    """
    Attributes:
        left_out: The training-only steps on the way.
        origins: For each column of the inputs, the node that first has it.
        doubts: Where joined datasets differ, and the first is served.
    """

    inputs: tuple[Input, ...]
    calls: tuple[Call, ...]
    rules: tuple[Rule, ...]
    left_out: tuple[Call, ...]
    origins: dict[str, Node] = field(compare=False)
    lineage: Lineage = field(compare=False)
    doubts: tuple[str, ...] = ()


def plan_serving(node: Node, wanted: Sequence[str], inputs: Inputs) -> ServingPlan:
    if not isinstance(inputs, Mapping) or not inputs:
        raise PlanError(
            f"inputs maps each input of a request to a column, like {{'audio_bytes': 'wave'}}, not {brief(inputs)}."
        )
    named = [column for given in inputs.values() for column in _columns_of(given)]
    lineage = lineage_of(node, wanted, named)
    nodes = _line_of(node, named, lineage)
    if nodes[0].is_zip and _has_steps(nodes[0], lineage):
        raise PlanError(
            "Steps on several sides of a zip cannot be served. Zip the sources first, and map the steps after it."
        )
    origins = {column: _first_with(column, nodes) for column in named}
    if len(origins) < len(named):
        raise PlanError(
            "Two inputs give the same column. For another way to send it, add a signature, with signatures=."
        )
    needed, calls, left_out = set(wanted), list[Call](), list[Call]()
    rules = [Rule(name, node.schema[name], "stack") for name in wanted]
    for below in reversed(nodes):
        if absent := needed - below.schema.keys():  # They come from another side of a zip.
            raise _not_given(absent)
        arriving = {column for column in needed if origins.get(column) is below}
        needed -= arriving
        if isinstance(below, Batch):
            rules = [rule for rule in below.batching.rules if not needed.isdisjoint(rule.outputs)]
            needed = {rule.name for rule in rules}
        elif isinstance(below, Map | FlatMap) and not needed.isdisjoint(below.call.outputs):
            if isinstance(below, Map) and _is_training_only(below):
                left_out.insert(0, below.call)
                continue
            if below.batched or isinstance(below, FlatMap):
                raise PlanError(f"{below.label} cannot be served: only steps that take one record to one record can.")
            calls.insert(0, _only_needed(below.call, needed))
            needed = {*needed - below.call.outputs.keys(), *below.call.inputs}
    if needed:
        raise _not_given(needed)
    used = {*(name for call in calls for name in call.inputs), *(rule.name for rule in rules)}
    if unused := [column for column in named if column not in used]:
        raise PlanError(f"Nothing on the way to the model uses {unused[0]!r}. Leave it out of inputs=.")
    given = tuple(_input(name, each, origins) for name, each in inputs.items())
    _check_no_path_is_opened(given, calls)
    return ServingPlan(given, tuple(calls), tuple(rules), tuple(left_out), origins, lineage, _doubts(nodes, lineage))


def _not_given(names: set[str]) -> PlanError:
    return PlanError(
        f"The model needs {min(names)!r}, which no input gives. Add it, or a column made from it, to inputs=."
    )


def report_left_out(plans: Iterable[ServingPlan]) -> None:
    for label in dict.fromkeys(call.label("map") for plan in plans for call in plan.left_out):
        print(printable(f"The export left out {label}: a seeded step is for training only."), file=sys.stderr)


def _has_steps(node: Node, lineage: Lineage) -> bool:
    return not set(node.chain(through_caches=True)).isdisjoint(lineage.on_the_way)


def _line_of(node: Node, named: list[str], lineage: Lineage) -> list[Node]:
    """From the source on. Of datasets that were joined, the first stands for all.

    Of a zip it follows the side that the inputs are from. If they are from several, the zip counts as the source.
    """
    nodes = [node]
    while parts := nodes[-1].inputs:
        if nodes[-1].is_zip:
            parts = tuple(
                part for part in parts if any(name in named for name in part.schema) or _has_steps(part, lineage)
            )
            if len(parts) != 1:
                break
        if len({_steps_of(part) for part in parts}) > 1:
            raise PlanError(
                f"The datasets of {nodes[-1].label} have different steps, so it is unclear which to serve. "
                "Export from one of them."
            )
        nodes.append(parts[0])
    return nodes[::-1]


def _doubts(nodes: list[Node], lineage: Lineage) -> tuple[str, ...]:
    """Augmentation may differ between joined datasets. What is served in its place should not, nor a flat_map."""

    def lasting(part: Node) -> dict[str, str]:
        own = set(part.chain(through_caches=True))
        return {
            fingerprint(step.call.serve or step.call.function, lenient=True): step.label
            for step in lineage.on_the_way
            if step in own and (isinstance(step, FlatMap) or step.call.serve is not None)
        }

    doubts = []
    for node in (node for node in nodes if len(node.inputs) > 1 and not node.is_zip):
        first, *others = map(lasting, node.inputs)
        doubts += [
            f"Not all datasets of {node.label} have {(first | other)[key]} with the same stand-in, and the first is "
            "served. Give them the same steps, or export from the one that requests are like."
            for other in others
            for key in sorted(first.keys() ^ other.keys())
        ]
    return tuple(doubts)


def _steps_of(node: Node) -> tuple[str, ...]:
    maps = [below for below in node.chain(through_caches=True) if isinstance(below, Map) and below.call.seed is None]
    return tuple(fingerprint((below.label, below.call.serve or below.call.function), lenient=True) for below in maps)


def _columns_of(given: str | tuple[Any, ...]) -> list[str]:
    columns: Any = given[0] if isinstance(given, tuple) and given else given
    return list(columns) if isinstance(columns, list) else [columns]


def _first_with(column: str, nodes: list[Node]) -> Node:
    for node in nodes:
        if isinstance(column, str) and column in node.schema and not node.batched:
            return node
    raise unknown_column(column, dict.fromkeys(name for node in nodes if not node.batched for name in node.schema))


def _is_training_only(node: Map) -> bool:
    """Sizes do not count, since those of a Python step's result are seldom known."""
    before = node.child.schema

    def is_kept(name: str, kind: ColumnType) -> bool:
        return name in before and (before[name].dtype, before[name].rank, before[name].sample_rate) == (
            kind.dtype,
            kind.rank,
            kind.sample_rate,
        )

    return (
        node.call.seed is not None
        and node.call.serve is None
        and all(is_kept(*pair) for pair in node.call.outputs.items())
    )


def _only_needed(call: Call, needed: set[str]) -> Call:
    """So that a request need not hold the label that lay beside the features in training."""
    if call.target is not None or not isinstance(call.function, Decoder):
        return call
    outputs = Schema({name: kind for name, kind in call.outputs.items() if name in needed})
    return replace(call, function=call.function._only(needed), outputs=outputs)


def _input(name: str, given: str | tuple[Any, ...], origins: dict[str, Node]) -> Input:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name == "b64":
        raise PlanError(f"An input is named with letters, digits and '_', and not 'b64'; found {brief(name)}.")
    columns = Schema({column: origins[column].schema[column] for column in _columns_of(given)})
    blanks = frozenset(column for column, kind in columns.items() if _can_be_blank(kind))
    if isinstance(given, tuple) and len(given) > 1:
        return Input(name, columns, _STRING, tuple(given[1:]), is_named=True, blanks=blanks)
    if len(columns) != 1:
        raise PlanError(
            f"The input {name!r} gives several columns, so it needs a decoder, as in (['a', 'b'], Example(...))."
        )
    (kind,) = (replace(each, default=None) for each in columns.values())
    if kind.dtype == "path" and not name.endswith("_bytes"):
        raise PlanError(
            f"A request cannot name files, so it carries the file's content. Call the input '{name}_bytes'."
        )
    if name.endswith("_bytes") and kind.dtype not in STRINGS:
        return Input(name, columns, _STRING, (Raw(kind, compression="none"),), blanks=blanks)
    return Input(name, columns, _STRING if kind.dtype == "path" else kind, blanks=blanks)


def _can_be_blank(kind: ColumnType) -> bool:
    return kind.default is not None and not kind.shape and kind.dtype.startswith(("float", "text", "bytes"))


def _check_no_path_is_opened(inputs: tuple[Input, ...], calls: list[Call]) -> None:
    contents = {column for given in inputs for column, kind in given.columns.items() if kind.dtype == "path"}
    for call in calls:
        paths = {name for name, kind in zip(call.inputs, call.input_types, strict=True) if kind.dtype == "path"}
        if paths and not (paths <= contents and isinstance(call.serve or call.function, Decoder)):
            raise PlanError(f"{call.label('map')} works on a file's name, but a request has only the file's content.")
        contents -= call.outputs.keys()
