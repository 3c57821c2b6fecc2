"""Finds the schema of Examples that came without one."""

from __future__ import annotations

import numpy as np

from feedline.core.columns import Strings
from feedline.core.dtypes import Array
from feedline.core.errors import RowError
from feedline.core.schema import ColumnType, Schema
from feedline.formats.example.features import (
    BYTES,
    DTYPE_OF_KIND,
    MISSING,
    MIXED,
    NOT_EXAMPLES,
    STEP_LENGTHS,
    Feature,
    Others,
    parse_features,
)


def infer_schema(records: Strings) -> Schema:
    """The narrowest types that cover all the records, sorted by name because writers shuffle their keys."""
    features = parse_features(records, [], Others.COLLECT).features
    _check_examples(records, features)
    types: dict[str, ColumnType] = {}
    for name in sorted(features):
        types |= _types_of(name, features[name], len(records))
    return Schema(types)


def check_examples(records: Strings) -> None:
    """Raises if all of them are other messages. The first usually settles it."""
    try:
        _check_examples(first := records.slice(0, 1), parse_features(first, [], Others.COLLECT).features)
    except RowError:
        infer_schema(records)


def _check_examples(records: Strings, features: dict[str, Feature]) -> None:
    """Protobuf skips the fields that it does not know, so many other messages parse, but give no list of values."""
    if any(np.any(feature.kinds != MISSING) for feature in features.values()):
        return
    for row, payload in enumerate(records.rows()):
        if payload[-2:] not in (b"", b"\x0a\0", b"\x12\0"):  # An Example without lists ends in an empty part.
            raise RowError(row, "expected an Example, found another message, without features", remedy=NOT_EXAMPLES)


def _types_of(name: str, feature: Feature, count: int) -> dict[str, ColumnType]:
    kinds, counts = np.broadcast_to(feature.kinds, count), np.broadcast_to(feature.counts, count)
    dtype = _dtype(name, kinds, counts)
    if feature.steps is None:
        return {name: ColumnType(dtype, _shape(counts) if counts.min() == counts.max() > 0 else (None,))}
    sizes = feature.step_counts
    if sizes is None or sizes.min() == sizes.max():
        return {name: ColumnType(dtype, (None, *(() if sizes is None else _shape(sizes))))}
    return {name: ColumnType(dtype, (None,)), name + STEP_LENGTHS: ColumnType("int64", (None,))}


def _shape(equal_counts: Array) -> tuple[int, ...]:
    return () if equal_counts[0] == 1 else (int(equal_counts[0]),)


def _dtype(name: str, kinds: Array, counts: Array) -> str:
    # An empty list fits any dtype, so it has a say only where nothing else does.
    rows = np.flatnonzero(counts) if counts.any() else np.flatnonzero(kinds != MISSING)[:1]
    first = int(kinds[rows[0]]) if len(rows) else BYTES
    if len(odd := rows[(kinds[rows] != first) | (kinds[rows] == MIXED)]):
        expected, found = (DTYPE_OF_KIND.get(int(kind), "mixed kinds") for kind in (first, kinds[odd[0]]))
        remedy = "Name the other features with schema=, or read the records with raw=True."
        raise RowError(odd[0], f"expected {expected}, as before, found {found}", field=name, remedy=remedy)
    return DTYPE_OF_KIND[first]
