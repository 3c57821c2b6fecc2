"""zip, concat and mix."""

from __future__ import annotations

import builtins
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from feedline.api.dataset import Dataset
from feedline.core.errors import PlanError, brief, warn
from feedline.engine import indexed
from feedline.plan.base import Node
from feedline.plan.bucketing import Bucket
from feedline.plan.combining import Combined, Concat, Mix, Zip
from feedline.plan.nodes import Batch, Cached, Filter, Map, Part, Read, Repeat, Select, Shuffle
from feedline.plan.sharding import Shard
from feedline.plan.skipping import SkipErrors

_ENDLESS_ROUND = 1 << 20  # The weights of an endless mix are kept to one part in this many.
_LONGEST_MIX = 3_000_000_000  # Its square must fit in 63 bits.


def _datasets(given: tuple[Any, ...], name: str) -> list[Dataset]:
    datasets = list(given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise PlanError(f"{name} takes one or more datasets, not {brief(datasets)}.")
    return datasets


def zip(*datasets: Dataset | Sequence[Dataset]) -> Dataset:
    """Joins the columns of the records at each position. The datasets must be equally long, and in the same order."""
    sides = _datasets(datasets, "zip")
    node = Zip(tuple(side._node for side in sides))
    for below in node.chain(through_caches=True):
        if isinstance(below, SkipErrors | Shard | Bucket):
            raise PlanError(f"After {below.label}, the records of the sides of zip would not match. Do that after zip.")
    if any(map(_is_reordered, node.parts)) and len({_order_of(part) for part in node.parts}) > 1:
        raise PlanError(
            "The sides of zip are shuffled or split apart, so their records would not match. Do that after zip."
        )
    if all(map(_is_filtered, node.parts)) and len({_order_of(part) for part in node.parts}) > 1:
        raise PlanError("The sides of zip are filtered apart, so their records would not match. Filter after zip.")
    if len({below.batching.size for below in node.chain(through_caches=True) if isinstance(below, Batch)}) > 1:
        raise PlanError("The sides of zip have batches of different sizes. Batch after zip.")
    lengths = {indexed.length(part) for part in node.parts if part.indexed}
    if len(lengths) > 1 or len({part.endless for part in node.parts}) > 1:
        found = " and ".join("no end" if size == indexed.ENDLESS else f"{size:,}" for size in sorted(lengths))
        raise PlanError(
            f"The sides of zip must be equally long; found {found if len(lengths) > 1 else 'one without end'}."
        )
    return sides[0]._then(_warn_of_equal_draws(node))


def _warn_of_equal_draws(node: Combined) -> Combined:
    """Steps are told apart by their seed and by how many seeded ones come before, so branches may collide."""
    first: dict[tuple[int | None, int], tuple[int, Node]] = {}
    for number, part in enumerate(node.parts):
        for step in cast(list[Map], part.seeded_steps):
            side, other = first.setdefault((step.call.seed, step.call.stream), (number, step))
            if side != number and not (node.is_zip and step is other) and _are_aligned(node, side, number):
                warn(
                    f"{other.label} and {step.label} get the same random numbers in two branches of {node.label}. "
                    "Give each its own seed. For draws that should match, use one step on both columns."
                )
                return node
    return node


def _are_aligned(node: Combined, *numbers: int) -> bool:
    """Whether these parts meet the same records. Those that do not may well use one seed."""
    parts = [node.parts[number] for number in numbers]
    sources = {tuple(id(below.source) for below in part.chain() if isinstance(below, Read)) for part in parts}
    return node.is_zip or (len(sources) == 1 and len(set(map(_order_of, parts))) == 1)


def _is_filtered(node: Node) -> bool:
    return any(isinstance(below, Filter) for below in node.chain(through_caches=True))


def _is_reordered(node: Node) -> bool:
    return any(isinstance(below, Shuffle | Part) for below in node.chain(through_caches=True))


def _order_of(node: Node) -> tuple[Any, ...]:
    """Equal for two plans only if they rearrange their sources' positions alike."""
    steps: list[Any] = []
    for below in node.chain(through_caches=True):
        if isinstance(below, Part):
            steps.append(below.rows.tobytes())
        elif isinstance(below, Filter) and below.indexed:
            steps.append(indexed.kept_rows(below, 0).tobytes())
        elif isinstance(below, Read):
            steps += [] if isinstance(below, Cached) else [indexed.length(below) if below.indexed else None]
        elif not isinstance(below, Map | Select):  # Two functions are alike only if they are one.
            steps.append(below if hasattr(below, "call") else below.label)
    return tuple(steps)


def concat(*datasets: Dataset | Sequence[Dataset]) -> Dataset:
    """The records of each dataset in turn. They must have the same columns, and the same classes."""
    parts = _datasets(datasets, "concat")
    return parts[0]._then(_warn_of_equal_draws(Concat(tuple(part._node for part in parts))))


def mix(*datasets: Dataset | Sequence[Dataset], weights: Sequence[float] | None = None) -> Dataset:
    """Takes turns among datasets with the same columns, evenly, so that every batch has its share of each.

    Without weights, an epoch has each record once. With them it is as long as the datasets together, and each gives
    its share, going on in the next epoch where it stopped. If one repeats without end, so do all and the mix.
    """
    parts = _datasets(datasets, "mix")
    nodes = [part._node for part in parts]
    shares = None if weights is None else _shares(weights, len(nodes))
    if any(node.endless for node in nodes):
        nodes = [node if node.endless else Repeat(node, None) for node in nodes]
        quotas = _whole_shares(shares or [1 / len(nodes)] * len(nodes), _ENDLESS_ROUND)
    else:
        for node in nodes:
            if reason := node.why_no_positions("A mix with an end"):
                raise PlanError(f"{reason} Or mix without end, by adding repeat() to it.")
        quotas = [indexed.length(node) for node in nodes]
        if sum(quotas) > _LONGEST_MIX:
            raise PlanError(f"A mix with an end has at most {_LONGEST_MIX:,} records. Add repeat() to its datasets.")
        quotas = quotas if shares is None else _whole_shares(shares, sum(quotas))
    for number, (node, quota) in enumerate(builtins.zip(nodes, quotas, strict=True)):
        if quota and node.indexed and not indexed.length(node):
            raise PlanError(f"Dataset {number} of the mix has no records.")
    return parts[0]._then(_warn_of_equal_draws(Mix(tuple(nodes), tuple(quotas), shares is not None)))


def _shares(weights: Iterable[float], count: int) -> list[float]:
    given = list(weights) if isinstance(weights, Iterable) else []
    are_sound = all(isinstance(weight, numbers.Real) and 0 <= weight < math.inf for weight in given)
    if len(given) != count or not are_sound or not sum(given):
        raise PlanError(f"weights must be {count} numbers, none negative and not all zero; found {brief(weights)}.")
    return [weight / sum(given) for weight in given]


def _whole_shares(shares: list[float], total: int) -> list[int]:
    return list(np.diff(np.round(np.cumsum([0, *shares]) * total).astype(np.int64)).tolist())
