"""Arrow arrays to columns, without a Python object for each value."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.columns import Column, Dense, Jagged, Strings, offsets_of
from feedline.core.dtypes import NUMBERS
from feedline.core.schema import ColumnType


def arrow_strings(array: Any, is_text: bool) -> Strings:
    import pyarrow as pa

    array = array.cast(pa.large_binary())
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64)[array.offset : array.offset + len(array) + 1]
    return Strings(np.frombuffer(data or b"", np.uint8), bounds[:-1], bounds[1:], is_text)


def to_arrow(strings: Strings) -> Any:
    """As binary, since file names need not be UTF-8."""
    import pyarrow as pa

    offsets = offsets_of(strings.ends - strings.starts)
    packed = strings if np.array_equal(strings.starts, offsets[:-1]) else strings.take(np.arange(len(strings)))
    return pa.Array.from_buffers(
        pa.large_binary(), len(packed), [None, pa.py_buffer(offsets), pa.py_buffer(packed.data)]
    )


def plain_arrow(array: Any) -> Any:
    """In one piece, and not dictionary-encoded."""
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_string(array.type):  # Together, the pieces may be too large for 32-bit offsets.
        array = array.cast(pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def arrow_type(kind: Any) -> ColumnType | None:
    """None for what has no counterpart, such as dates and structs."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        return arrow_type(kind.value_type)
    if _is_list(kind):
        inner = arrow_type(kind.value_type)
        return inner and ColumnType(inner.dtype, (getattr(kind, "list_size", None), *inner.shape))
    name = str(kind)
    if "string" in name and "<" not in name:
        return ColumnType("text")
    if "binary" in name and "<" not in name:
        return ColumnType("bytes")
    name = {"halffloat": "float16", "float": "float32", "double": "float64"}.get(name, name)
    return ColumnType(name) if name in NUMBERS else None


def _is_list(kind: Any) -> bool:
    import pyarrow as pa

    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def untyped_rank(kind: Any) -> int | None:
    """For the types that Arrow gives to nothing but nulls or empty lists: how many lists deep. Otherwise None."""
    if not _is_list(kind):
        return 0 if str(kind) == "null" else None
    inner = untyped_rank(kind.value_type)
    return None if inner is None else inner + 1


def arrow_column(array: Any, kind: ColumnType) -> Column | None:
    """None if the array has nulls, or lists in lists that may be uneven: those need a look at each value."""
    if array.null_count or None in kind.shape[1:]:
        return None
    if not kind.shape:
        if kind.dtype in ("text", "bytes"):
            return arrow_strings(array, kind.dtype == "text")
        return Dense(array.to_numpy(zero_copy_only=False))
    flat = array
    for _ in kind.shape:
        flat = plain_arrow(flat.flatten())
        if flat.null_count:
            return None
    values = np.ascontiguousarray(flat.to_numpy(zero_copy_only=False))
    if kind.shape[0] is not None:
        return Dense(values.reshape(len(array), *kind.shape))
    return Jagged.of_lengths(values, array.value_lengths().to_numpy(), [size or 0 for size in kind.shape[1:]])
