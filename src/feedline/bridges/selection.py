"""The `x=`, `y=` and `weight=` that every bridge takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.core.errors import PlanError, brief
from feedline.core.schema import Schema
from feedline.plan.base import Node

Selector = str | Sequence[str] | Mapping[str, str] | None


@dataclass(frozen=True)
class Selection:
    """Which columns a framework gets, and in what structure."""

    parts: tuple[Selector, ...]
    columns: tuple[str, ...]

    @classmethod
    def of(cls, node: Node, x: Selector, y: Selector, weight: Selector) -> Selection:
        if (x is None and y is not None) or (y is None and weight is not None):
            raise PlanError("y= needs x=, and weight= needs both.")
        parts = tuple(part for part in (x, y, weight) if part is not None) or ({name: name for name in node.schema},)
        names = tuple(name for part in parts for name in _names(part))
        node.check_columns(names)
        return cls(parts, tuple(dict.fromkeys(names)))

    def schema_in(self, node: Node) -> Schema:
        return Schema({name: node.schema[name] for name in self.columns})

    def arrange(self, values: Mapping[str, Any]) -> Any:
        parts = tuple(_filled(part, values) for part in self.parts)
        return parts[0] if len(parts) == 1 else parts


def _names(part: Selector) -> list[str]:
    if isinstance(part, str):
        return [part]
    if not isinstance(part, Mapping | Sequence) or not part:
        raise PlanError(f"Expected a column name, a list of names or a dict of them, found {brief(part)}.")
    return list(part.values() if isinstance(part, Mapping) else part)


def _filled(part: Selector, values: Mapping[str, Any]) -> Any:
    if isinstance(part, Mapping):
        return {key: values[name] for key, name in part.items()}
    return values[part] if isinstance(part, str) else tuple(values[name] for name in part or ())


def sparse_columns(schema: Schema, sparse: bool | str | Iterable[str]) -> set[str]:
    ragged = {name for name, kind in schema.items() if kind.ragged}
    if isinstance(sparse, bool) or sparse is None:
        names = ragged if sparse else set()
    else:
        names = {sparse} if isinstance(sparse, str) else set(sparse)
    if names - ragged or (sparse is True and not ragged):
        which = f"{min(names - ragged)!r} is not" if names - ragged else "there is none"
        raise PlanError(
            f"sparse= applies to ragged columns, but {which} among those asked for. Use batch(..., ragged=True)."
        )
    return names
