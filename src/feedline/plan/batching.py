"""How each column becomes part of a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from feedline.core.errors import PlanError, unknown_column, whole_number
from feedline.core.schema import ColumnType, Schema
from feedline.core.values import fill_value

Sizes = int | Sequence[int] | Mapping[str, int | Sequence[int]] | None


@dataclass(frozen=True)
class Rule:
    """For one column. The fields after `how` are for padding; `axes` are those of a record that get padded."""

    name: str
    kind: ColumnType
    how: Literal["stack", "pad", "ragged"]
    fill: Any = None
    axes: tuple[int, ...] = ()
    pad_to: tuple[int, ...] | None = None
    pad_multiple: tuple[int, ...] | None = None
    mask: bool = False

    @property
    def sizes_name(self) -> str:
        return self.name + ("_length" if len(self.axes) == 1 else "_shape")

    @property
    def mask_name(self) -> str:
        return self.name + "_mask"

    @property
    def outputs(self) -> dict[str, ColumnType]:
        """The types of what it gives, without the batch's own axis."""
        kind = replace(self.kind, default=None)
        if self.how != "pad":
            return {self.name: kind}
        shape = list(kind.shape)
        for i, axis in enumerate(self.axes):
            shape[axis] = self.padded_size(i, shape[axis])
        sizes = ColumnType("int64", () if len(self.axes) == 1 else (kind.rank,))
        types = {self.name: replace(kind, shape=tuple(shape)), self.sizes_name: sizes}
        return types | (
            {self.mask_name: ColumnType("bool", tuple(shape[axis] for axis in self.axes))} if self.mask else {}
        )

    def padded_size(self, i: int, longest: int | None) -> int | None:
        """Of padded axis number `i`."""
        if self.pad_to:
            return self.pad_to[i]
        multiple = self.pad_multiple[i] if self.pad_multiple else 1
        return longest and -(-longest // multiple) * multiple


@dataclass(frozen=True)
class Batching:
    size: int
    drop_last: bool
    rules: tuple[Rule, ...]
    label: str

    def __post_init__(self) -> None:
        existing = {rule.name for rule in self.rules}
        for rule in self.rules:
            for name in existing.intersection(rule.outputs) - {rule.name}:
                raise PlanError(
                    f"Padding {rule.name!r} adds {name!r}, but that column exists. Leave it out with select."
                )

    def with_size(self, size: int) -> Batching:
        return replace(self, size=size, label=self.label.replace(str(self.size), str(size), 1))

    @property
    def schema(self) -> Schema:
        rows = self.size if self.drop_last else None
        types: dict[str, ColumnType] = {}
        for rule in self.rules:
            for name, kind in rule.outputs.items():
                types[name] = replace(kind, shape=(rows, *kind.shape), ragged=rule.how == "ragged")
        return Schema(types)


def plan_batching(
    schema: Schema,
    size: int,
    *,
    pad: Any,
    mask: bool,
    pad_to: Sizes,
    pad_multiple: Sizes,
    ragged: bool,
    drop_last: bool,
) -> Batching:
    size = whole_number(size, "The batch size", 1, 2**31)
    _check_options(pad, mask, pad_to, pad_multiple, ragged)
    fills = (
        pad
        if isinstance(pad, Mapping)
        else {name: pad for name, kind in schema.items() if pad is not None and None in kind.shape}
    )
    for name in fills:
        if name not in schema:
            raise unknown_column(name, schema)
    for option, sizes in (("pad_to", pad_to), ("pad_multiple", pad_multiple)):
        for name in sizes if isinstance(sizes, Mapping) else ():
            if name not in fills:
                raise (
                    PlanError(f"{option} names {name!r}, which is not padded.")
                    if name in schema
                    else unknown_column(name, schema)
                )
        if sizes is not None and not fills:
            raise PlanError(
                f"{option} has no effect, because no column's type has a '?'. Name the columns, as in pad={{'x': 0}}."
            )
    rules = tuple(
        _padding(name, kind, fills[name], mask, pad_to, pad_multiple)
        if name in fills
        else Rule(name, kind, "ragged" if ragged and kind.shape[:1] == (None,) else "stack")
        for name, kind in schema.items()
    )
    options = {
        "pad": pad,
        "mask": mask,
        "pad_to": pad_to,
        "pad_multiple": pad_multiple,
        "ragged": ragged,
        "drop_last": drop_last,
    }
    shown = "".join(
        f", {name}={value!r}" for name, value in options.items() if value is not None and value is not False
    )
    return Batching(size, bool(drop_last), rules, f"batch({size}{shown})")


def _check_options(pad: Any, mask: bool, pad_to: Sizes, pad_multiple: Sizes, ragged: bool) -> None:
    if isinstance(pad, bool):
        raise PlanError(
            f"pad is the value to pad with, as in pad=0. To pad a column with {pad}, name it: pad={{'x': {pad}}}."
        )
    if pad is None and (mask or pad_to is not None or pad_multiple is not None):
        raise PlanError("mask, pad_to and pad_multiple apply to padded batches. Add pad=0.")
    if ragged and pad is not None and not isinstance(pad, Mapping):
        raise PlanError("A column is either padded or ragged. To have both, name the padded ones, as in pad={'x': 0}.")


def _padding(name: str, kind: ColumnType, pad: Any, mask: bool, pad_to: Sizes, pad_multiple: Sizes) -> Rule:
    if not kind.shape:
        raise PlanError(f"Cannot pad {name!r}: its type, {kind}, has no axis.")
    try:
        fill = fill_value(pad, kind)
    except PlanError as error:
        raise PlanError(f"{name!r}: {error} Give each column its own value, as in pad={{{name!r}: 0}}.") from None
    axes = tuple(axis for axis, size in enumerate(kind.shape) if size is None) or (0,)
    to, multiple = _per_axis(pad_to, "pad_to", name, axes), _per_axis(pad_multiple, "pad_multiple", name, axes)
    if to and multiple:
        raise PlanError(f"{name!r} has both pad_to and pad_multiple. Choose one.")
    return Rule(name, kind, "pad", fill, axes, to, multiple, bool(mask))


def _per_axis(sizes: Sizes, option: str, name: str, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    given = sizes.get(name) if isinstance(sizes, Mapping) else sizes
    if given is None:
        return None
    each = list(given) if isinstance(given, Sequence) else [given]
    if len(each) != len(axes):  # Often only the first axis really varies, and the others must not grow.
        raise PlanError(
            f"{option} needs one size for each axis of {name!r} that may vary, and there are {len(axes)}. "
            f"Give them all, as in {option}={{{name!r}: {(8,) * len(axes)}}}, "
            "or fix the other axes with schema= in the map that made it."
        )
    return tuple(whole_number(size, option, 1, 2**31) for size in each)
