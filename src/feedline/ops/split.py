"""split: divides a dataset's records into named parts."""

from __future__ import annotations

import hashlib
import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.columns import as_dense
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, brief, warn
from feedline.engine.iterator import ChunkIterator
from feedline.engine.op import Description, Op, Reindex, Rewrite
from feedline.engine.streams import permutation, seed_of

# No shuffle runs at this epoch, so a split is unrelated to a shuffle with the same seed.
_SPLIT_EPOCH = 2**64 - 1


@dataclass(frozen=True, eq=False)
class Part(Reindex):
    """The child's rows at these positions."""

    child: Op
    name: str
    rows: Array

    @property
    def label(self) -> str:
        return f"split(...)[{self.name!r}]"

    def describe(self) -> Description:
        return Description(self.rows)

    def order(self) -> Any:
        return self.rows.tobytes()

    def length(self) -> int:
        return len(self.rows)

    def rewrite(self) -> Rewrite:
        return lambda positions, epochs: (self.rows[positions], epochs)

    def in_graph(self, graph: Any) -> None:
        graph.keep(self)


def split(
    plan: Op, shares: Mapping[str, float], seed: int, stratify: str | None, group: str | None, key: str | None
) -> dict[str, Part]:
    seed = seed_of(seed)
    _check(plan, shares)
    names = sorted(shares, key=str)  # A settings file that reorders its keys must not move records.
    ends = np.cumsum([shares[name] for name in names], dtype=float)[:-1]
    if key is None:
        everyone = np.arange(plan.length())
        units = everyone if group is None else _numbered(plan, group)
        strata = np.zeros_like(everyone) if stratify is None else _numbered(plan, stratify)
        parts = _dealt(units, strata, ends, seed)
    elif stratify is None and group is None:
        parts = np.searchsorted(ends, _hashed(plan, key, seed), "right")
    else:
        raise PlanError("With key=, a record's part depends on that value alone, so stratify and group do not apply.")
    result = {name: Part(plan, name, np.flatnonzero(parts == names.index(name))) for name in shares}
    if empty := [name for name, part in result.items() if shares[name] and len(parts) and not len(part.rows)]:
        units_name = "groups" if group or key else "records"
        warn(f"The part {empty[0]!r} is empty: there are too few {units_name} for its share.")
    return result


def _check(plan: Op, shares: Mapping[str, float]) -> None:
    is_share = isinstance(shares, Mapping) and all(isinstance(v, numbers.Real) and v >= 0 for v in shares.values())
    if not is_share or not math.isclose(sum(shares.values()), 1, abs_tol=1e-6):
        raise PlanError(
            f"split takes shares that add up to 1, like {{'train': 0.8, 'test': 0.2}}, not {brief(shares)}."
        )
    for below in plan.walk_rows():
        if below.resamples or below.repeats or below.batching or below.shard is below:
            raise PlanError(f"split must come before {below.label}, so that each record stays in one part.")
    if reason := plan.why_no_positions("split"):
        raise PlanError(reason)


def _values(plan: Op, column: str) -> Array:
    plan.check_columns((column,))
    spec = plan.schema[column]
    if None in spec.shape:
        raise PlanError(f"split needs one value of one shape for each record, but {column!r} is {spec}.")
    with ChunkIterator(plan, [column], 0, None).shown("Splitting") as chunks:
        return np.concatenate([as_dense(chunk.columns[column]).array for chunk in chunks] or [np.empty(0)])


def _numbered(plan: Op, column: str) -> Array:
    """Equal values get equal numbers, in the order in which they first appear."""
    values, known = _values(plan, column), dict[Any, int]()
    labels = map(repr, values.tolist()) if values.ndim > 1 or values.dtype.kind in "fc" else values.tolist()
    return np.array([known.setdefault(label, len(known)) for label in labels], np.int64)


def _hashed(plan: Op, column: str, seed: int) -> Array:
    """A number from 0 to 1 for each record. A path counts by its file's name, so the data may move."""
    values, is_path = _values(plan, column), plan.schema[column].dtype == "path"

    if is_path and len(set(map(os.path.basename, values))) < len(set(values)) / 2:
        warn(f"Most files in {column!r} share their name, and so their part. Use another column as the key.")

    def number(value: Any) -> float:
        text = os.path.basename(value) if is_path else value
        data = text if isinstance(text, bytes) else str(text).encode("utf-8", "surrogateescape")
        return (int.from_bytes(hashlib.blake2b(data, digest_size=8, key=b"%d" % seed).digest(), "big") >> 11) / 2**53

    return np.array(list(map(number, values.tolist())))


def _dealt(units: Array, strata: Array, ends: Array, seed: int) -> Array:
    """The part of each record. A unit, which is a record or a group, goes whole, among its most common stratum."""
    sizes = np.bincount(units)
    pairs, counts = np.unique(units * (count := strata.max(initial=0) + 1) + strata, return_counts=True)
    ranked = pairs[np.lexsort((-counts, pairs // count))]
    stratum_of = ranked[np.unique(ranked // count, return_index=True)[1]] % count
    order = permutation(len(sizes), seed, _SPLIT_EPOCH)
    order = order[np.argsort(stratum_of[order], kind="stable")]
    parts, dealt, total = np.empty(len(sizes), np.int64), np.zeros(len(ends)), 0
    for members in np.split(order, np.flatnonzero(np.diff(stratum_of[order])) + 1):
        # What rounding took from a part in one stratum, it gets back in the next.
        reached = np.cumsum(np.append(0, sizes[members]))
        total += reached[-1]
        cuts = np.maximum.accumulate(np.searchsorted(reached[1:] - sizes[members] / 2, ends * total - dealt + 1e-9))
        parts[members] = np.searchsorted(cuts, np.arange(len(members)), "right")
        dealt += reached[cuts]
    return parts[units]
