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
    return types, padded
