"""Everything that decides which records a plan gives, as one hash."""

from __future__ import annotations

from typing import Any

from feedline.core.errors import PlanError
from feedline.engine import indexed
from feedline.plan.base import Node
from feedline.plan.bucketing import Bucket
from feedline.plan.combining import Mix
from feedline.plan.fingerprint import Unhashable, fingerprint
from feedline.plan.nodes import Batch, Cached, Filter, FlatMap, Map, Part, Read
from feedline.plan.sharding import Masked


def cache_key(node: Node, key: Any) -> str:
    """The files that steps open are not in it. Those are only known by running, so the cache lists them."""
    parts = []
    for below in node.chain(through_caches=True):
        try:
            parts.append(
                fingerprint((type(below).__name__, str(below.schema), _settings(below)), lenient=key is not None)
            )
        except Unhashable as error:
            raise PlanError(
                f"A cache on disk must notice when {below.label} changes, but {error} cannot be hashed. "
                "Pass cache(dir, key='v1'), and change the key whenever that changes."
            ) from None
    try:
        # A class of ours hashes as feedline's version, and a later one may have mended a wrong result.
        return fingerprint((parts, key, Node), lenient=False)
    except Unhashable as error:
        raise PlanError(f"key must be plain data, like a string, not {error}.") from None


def _settings(node: Node) -> Any:
    match node:
        case Cached():
            return node.source.identity()
        case Read(source=source):
            return source.identity(), [(file.path, file.size, file.modified_ns) for file in source.files]
        case Filter() if node.indexed:  # Its verdicts cover whatever its predicate read.
            return indexed.kept_rows(node, 0)
        case Map(call=call) | FlatMap(call=call) | Filter(call=call):
            return call.function, call.inputs, call.takes_record, call.target, call.batched
        case Part():
            return node.rows
        case Mix():
            return node.quotas
        case Masked(rule=rule):
            return _settings(rule)
        case Bucket():
            return node.by, node.edges, node.capacities, node.batching.drop_last, node.batching.rules
        case Batch(batching=batching):
            return batching.size, batching.drop_last, batching.rules
    return node.label, len(node.inputs)
