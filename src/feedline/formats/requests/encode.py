"""Arrays as the JSON of requests and responses."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from feedline.core.dtypes import STRINGS, Array
from feedline.core.errors import RowError


def b64(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}


def to_json(array: Array, *, binary: bool) -> Any:
    """As lists and plain values. Bytes become b64 objects if `binary` is set or they are not UTF-8."""
    if array.dtype.hasobject:
        items = np.empty(array.size, object)
        items[:] = [_string(item, binary) for item in array.flat]
        return items.reshape(array.shape).tolist()
    if array.dtype.kind == "c":
        raise RowError(0, "JSON has no complex numbers", remedy="Send them as raw values, in an input named *_bytes.")
    # The shortest digits that give a float32 back, rather than the 17 of its float64.
    return (array.astype(str).astype(np.float64) if array.dtype.name in ("float16", "float32") else array).tolist()


def _string(item: str | bytes, binary: bool) -> Any:
    try:
        return item if isinstance(item, str) else b64(item) if binary else item.decode()
    except UnicodeDecodeError:
        return b64(item if isinstance(item, bytes) else b"")


def input_to_json(name: str, array: Array, dtype: str) -> Any:
    if dtype == "path":
        raise RowError(0, "a request cannot name files", remedy="Send the file's bytes.")
    return b64(array.tobytes()) if name.endswith("_bytes") and dtype not in STRINGS else to_json(array, binary=True)
