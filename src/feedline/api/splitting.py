"""Divides a dataset's records into named parts."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping

import numpy as np

from feedline.core.errors import PlanError, brief
from feedline.engine import indexed
from feedline.engine.randomness import permutation
from feedline.plan.nodes import Batch, Node, Part, Repeat

# No shuffle runs at this epoch, so a split is unrelated to a shuffle with the same seed.
_SPLIT_EPOCH = 2**64 - 1


def split_nodes(node: Node, shares: Mapping[str, float], seed: int) -> dict[str, Part]:
    is_share = isinstance(shares, Mapping) and all(isinstance(v, numbers.Real) and v >= 0 for v in shares.values())
    if not is_share or not math.isclose(sum(shares.values()), 1, abs_tol=1e-6):
        raise PlanError(
            f"split takes shares that add up to 1, like {{'train': 0.8, 'test': 0.2}}, not {brief(shares)}."
        )
    for below in node.chain(through_caches=True):
        if below.resamples or isinstance(below, Repeat | Batch):
            raise PlanError(f"split must come before {below.label}, so that each record stays in one part.")
    if reason := node.why_no_positions("split"):
        raise PlanError(reason)
    order = permutation(indexed.length(node), seed, _SPLIT_EPOCH)
    cuts = np.round(np.cumsum(list(shares.values()), dtype=float)[:-1] * len(order)).astype(np.int64)
    return {name: Part(node, name, np.sort(rows)) for name, rows in zip(shares, np.split(order, cuts), strict=True)}
