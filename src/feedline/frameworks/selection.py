"""The `x=`, `y=` and `weight=` that every bridge takes, and checks on how a dataset is handed over."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.callers import is_called_from
from feedline.core.dtypes import STRINGS
from feedline.core.errors import PlanError, brief, warn
from feedline.core.schema import ColumnType, Schema
from feedline.engine.op import VALID, Op
from feedline.engine.ranks import joined_place
from feedline.ops.map import mapped

Selector = str | Sequence["Selector"] | Mapping[str, "Selector"] | None

ADD_SHARD = (
    "Add shard() after shuffle and before batch. "
    "If each rank is meant to get all of this dataset, say so with shard(0, 1, remainder='drop')."
)
_told: weakref.WeakSet[Op] = weakref.WeakSet()


@dataclass(frozen=True)
class Selection:
    """Which columns a framework gets, and in what structure."""

    parts: tuple[Selector, ...]
    columns: tuple[str, ...]

    @classmethod
    def of(cls, plan: Op, x: Selector, y: Selector, weight: Selector) -> Selection:
        if (x is None and y is not None) or (y is None and weight is not None):
            raise PlanError("y= needs x=, and weight= needs both.")
        parts = tuple(part for part in (x, y, weight) if part is not None) or ({name: name for name in plan.schema},)
        names = tuple(name for part in parts for name in _names(part))
        plan.check_columns(names)
        return cls(parts, tuple(dict.fromkeys(names)))

    @classmethod
    def of_x(cls, x: Selector) -> Selection:
        """For a model that is served, where there is no plan to check it against."""
        return cls((x,), tuple(dict.fromkeys(_names(x))))

    def schema_in(self, plan: Op) -> Schema:
        return Schema({name: plan.schema[name] for name in self.columns})

    def arrange(self, values: Mapping[str, Any]) -> Any:
        parts = tuple(_filled(part, values) for part in self.parts)
        return parts[0] if len(parts) == 1 else parts


def _names(part: Selector) -> list[str]:
    if isinstance(part, str):
        return [part]
    if not isinstance(part, Mapping | Sequence) or not part:
        raise PlanError(f"Expected a column name, a list of names or a dict of them, found {brief(part)}.")
    return [name for each in (part.values() if isinstance(part, Mapping) else part) for name in _names(each)]


def _filled(part: Selector, values: Mapping[str, Any]) -> Any:
    if isinstance(part, Mapping):
        return {key: _filled(each, values) for key, each in part.items()}
    return values[part] if isinstance(part, str) else tuple(_filled(each, values) for each in part or ())


def sparse_columns(schema: Schema, sparse: bool | str | Iterable[str]) -> set[str]:
    ragged = {name for name, spec in schema.items() if spec.ragged}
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


def weighed_by_validity(plan: Op, weight: Selector) -> tuple[Op, Selector]:
    """So that the rows that only fill up a shard count for nothing."""
    if not plan.sharded or VALID not in plan.schema:
        return plan, weight
    weight = VALID if weight is None else weight
    weighed = {name: f"{name} where valid" for name in _names(weight)}
    for name, into in weighed.items():
        plan = mapped(plan, _times_validity, (name, VALID), into, schema=ColumnType("float32", plan.schema[name].shape))
    return plan, _filled(weight, weighed)


def _times_validity(weights: Any, is_valid: Any) -> Any:
    return (np.float32(weights).T * is_valid).T


def check_times_fit_jax(schema: Schema) -> None:
    """For JAX without 64 bits, which would wrap every time around but those of the first half hour of 1970."""
    if name := next((name for name, spec in schema.items() if spec.dtype == "datetime"), None):
        raise PlanError(
            f"{name!r} is datetime, which JAX gets as int64 and would cut to 32 bits. Leave it out, map it to smaller "
            "numbers such as days, or turn on 64 bits, with jax.config.update('jax_enable_x64', True)."
        )


def warn_if_every_rank_gets_all(plan: Op, world: int | None = None) -> None:
    """For a bridge whose rows nobody divides among the ranks."""
    world = world or (joined_place() or (0, 1))[1]
    if world > 1 and not plan.sharded:
        warn(f"This dataset has no shard, so each of the {world} ranks gets every record. {ADD_SHARD}")


def warn_of_unmarked_fillers(plan: Op, selection: Selection) -> None:
    has_weight = len(selection.parts) == 3
    if plan.sharded and not has_weight and VALID not in selection.columns and may_have_fillers(plan):
        warn(
            f"Some rows after shard only fill up, and repeat a real record. Nothing that x= names marks them: add "
            f"{VALID!r} to it. Or avoid them, with shard(remainder='drop') after any filter and skip_errors."
        )


def check_use_by_index(plan: Op) -> None:
    """For `len` and `[i]`, which a DataLoader takes for a dataset that never changes, and that it must divide."""
    if not is_called_from("torch.utils.data."):
        return
    if plan.world > 1 and is_called_from("torch.utils.data.distributed", "accelerate.data_loader"):
        raise PlanError("The sampler would divide this rank's shard among the ranks again. Pass dataset.to_torch().")
    is_evaluated = any(is_called_from("transformers.trainer", function=name) for name in ("evaluate", "predict"))
    if (cause := plan.varies_by_epoch) and not is_evaluated and plan not in _told:
        _told.add(plan)
        warn(
            f"A DataLoader reads this dataset by position, which is always epoch 0, so {cause.label} gives the same "
            "in each epoch. Pass dataset.to_torch() in its place."
        )


def may_have_fillers(plan: Op) -> bool:
    return VALID in plan.schema and any(op.adds_fillers for op in plan.walk(through_caches=True))


def text_labels(plan: Op, y: Selector) -> str | None:
    if not isinstance(y, str) or y not in plan.schema or plan.schema[y].dtype not in STRINGS:
        return None
    remedy = f"Number them before batch, with map(Lookup.fit(dataset, {y!r}), {y!r})."
    return f"The labels in {y!r} are strings, which Keras's losses do not take. {remedy}"


def active_distribution() -> Any:
    """None unless it spans several processes that need different data."""
    module = getattr(sys.modules.get("keras"), "distribution", None)
    distribution = module.distribution() if module else None
    return distribution if distribution is not None and _data_shards(distribution) > 1 else None


def _data_shards(distribution: Any) -> int:
    """Processes that hold parts of one copy of the model must get the same batches."""
    return int(getattr(distribution, "num_data_shards", None) or getattr(distribution, "_num_process", 1))


def check_undivided(plan: Op, is_training: bool) -> None:
    """For batches that Keras takes as they are, on any backend."""
    distribution = active_distribution()
    if distribution is None:
        return
    world = _data_shards(distribution)
    if plan.world not in (1, world):
        raise PlanError(
            f"The distribution has {world} shards of data, but this is one of {plan.world}. "
            "Use shard(distribution.data_shard_id, distribution.num_data_shards)."
        )
    if is_training and not plan.sharded and distribution.auto_shard_dataset:
        raise PlanError(
            f"Keras does not divide these batches, so all {world} processes would get them whole. {ADD_SHARD}"
        )
    warn_if_every_rank_gets_all(plan, world)
