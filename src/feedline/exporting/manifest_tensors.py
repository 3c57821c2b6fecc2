"""What a manifest's model answers with, beside its own outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core.schema import ColumnType
from feedline.exporting.outputs import LABEL, sizes_name


def output_tensors(
    outputs: Mapping[str, ColumnType], classes: Sequence[Any] | None
) -> tuple[dict[str, ColumnType], dict[str, str]]:
    """The types for one instance, with `label` and the sizes; and from each padded output to the one with its sizes."""
    types, padded = dict(outputs), dict[str, str]()
    if classes:
        (scores,) = outputs.values()
        dtype = "bytes" if isinstance(classes[0], str | bytes) else np.array(classes).dtype.name
        types[LABEL] = ColumnType(dtype, scores.shape[:-1])
    for name, spec in list(types.items()):
        if None in spec.shape:
            is_length = None not in spec.shape[1:]
            padded[name] = sizes_name(types, name, is_length)
            types[padded[name]] = ColumnType("int64", () if is_length else (spec.rank,))
    return types, padded
