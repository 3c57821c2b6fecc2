"""What Examples hold, before a schema says what it means."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline.core import _native
from feedline.core.columns import Strings
from feedline.core.dtypes import Array
from feedline.core.errors import RowError

# As in native/example.h.
MISSING, BYTES, FLOAT, INT, MIXED = range(5)
DTYPE_OF_KIND = {BYTES: "bytes", FLOAT: "float32", INT: "int64"}
_MALFORMED, _OTHER_NAME, _TOO_MANY_NAMES = 1, 2, 3

# A feature list whose steps differ in length is read flat, beside a column with this suffix.
STEP_LENGTHS = "/step_lengths"

NOT_EXAMPLES = "If the records are not Examples, read their bytes with raw=True."


class Others(enum.IntEnum):
    """What to do about features that were not asked for."""

    IGNORE = 0
    STOP = 1
    COLLECT = 2


class UnexpectedFeature(RowError):
    pass


class BothForms(RowError):
    """One name stands for a feature and for a feature list."""


class Feature(NamedTuple):
    """One name across all records. `kinds` and `counts` are single numbers where all records agree."""

    kinds: int | Array = MISSING
    counts: int | Array = 0
    spans: Array | None = None
    floats: Array | None = None
    ints: Array | None = None
    steps: Array | None = None  # Of a feature list: how many in each record,
    step_counts: Array | None = None  # and how many values in each of them.

    def numbers(self, kind: int) -> Array:
        values = self.floats if kind == FLOAT else self.ints
        return np.empty(0, DTYPE_OF_KIND[kind]) if values is None else values

    def strings(self, data: Array) -> Strings:
        spans = np.empty(0, np.int64) if self.spans is None else self.spans
        return Strings(data, spans[0::2].copy(), spans[1::2].copy())


class Parsed(NamedTuple):
    features: dict[str, Feature]
    notes: list[tuple[int, bytes]]


def parse_features(records: Strings, names: Sequence[str], others: Others) -> Parsed:
    found, notes, fault, row = _native.parse_examples(*records.spans, names, others)
    if fault == _MALFORMED:
        raise RowError(row, "expected an Example, found bytes that do not parse as one", remedy=NOT_EXAMPLES)
    if fault == _OTHER_NAME:
        raise UnexpectedFeature(row, "found a feature that the schema lacks")
    if fault == _TOO_MANY_NAMES:
        remedy = "Name the ones that you need with schema=."
        raise RowError(row, f"found more than {_native.MOST_FEATURES:,} different features", remedy=remedy)
    features: dict[str, Feature] = {}
    for key, *parts in found:
        name, feature = key.decode("utf-8", "backslashreplace"), Feature(*parts)
        features[name] = _the_one_in_use(name, features[name], feature, len(records)) if name in features else feature
    return Parsed(features, notes)


def _the_one_in_use(name: str, first: Feature, second: Feature, count: int) -> Feature:
    starts = [np.flatnonzero(np.broadcast_to(feature.kinds, count))[:1] for feature in (first, second)]
    if all(map(len, starts)):
        fact = "found both a feature and a feature list of this name"
        raise BothForms(np.concatenate(starts).max(), fact, field=name, remedy="Read the records with raw=True.")
    return first if len(starts[0]) else second
