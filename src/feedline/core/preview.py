"""A value in a few words, for a table of records."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from feedline.core.errors import brief
from feedline.core.ragged import Ragged
from feedline.core.schema import write_shape

_MOST_VALUES, _LONGEST_TEXT = 6, 80


def preview(value: Any) -> str:
    if isinstance(value, Ragged):
        return f"{len(value):,} ragged rows: {preview(value.values)}"
    if isinstance(value, np.ndarray):
        first = ", ".join(map(preview, itertools.islice(value.flat, _MOST_VALUES)))
        is_whole = value.ndim == 1 and value.size <= _MOST_VALUES
        return (
            f"[{first}]" if is_whole else f"{write_shape(value.shape)}: {first}{', ...' * (value.size > _MOST_VALUES)}"
        )
    if isinstance(value, bytes):
        return brief(value, 40) + (f" ({len(value):,} bytes)" if len(value) > 36 else "")
    if isinstance(value, str):
        half = _LONGEST_TEXT // 2
        return value if len(value) <= _LONGEST_TEXT else f"{value[:half]}...{value[-half:]}"
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
