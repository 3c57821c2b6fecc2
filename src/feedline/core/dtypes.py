"""The element types, and conversion between them that never changes a value silently."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import RowError, brief

Array = NDArray[Any]

STRINGS = ("bytes", "text", "path")
NUMBERS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
NUMPY_DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in NUMBERS}
NUMPY_DTYPES.update(dict.fromkeys(STRINGS, np.dtype(object)))


def inexact(original: Array, converted: Array, *, rounding: bool) -> Array:
    """Where a conversion changed the value. With `rounding`, a float may move to a neighbour, but not overflow."""
    if rounding and original.dtype.kind in "fc" and np.can_cast(original.dtype, converted.dtype, "same_kind"):
        return np.asarray(np.isfinite(original) & ~np.isfinite(converted))
    # Going back catches rounded integers, which compare equal as floats; going forward catches wrapped signs.
    back = (converted if original.dtype.kind == "c" else converted.real).astype(original.dtype)
    both_nan = (original != original) & (converted != converted)
    wrong = ((back != original) | (converted != original)) & ~both_nan
    for whole, real in ((original, converted), (converted, original)):
        if whole.dtype.kind in "iu" and real.dtype.kind in "fc":  # ARM rounds a float that is too large to the top.
            wrong = wrong | (real.real.astype(np.float64) >= float(np.iinfo(whole.dtype).max + 1))
    return np.asarray(wrong)


def cast(array: Array, dtype: str, *, rounding: bool) -> Array:
    """Converts numbers. The row of the error is the flat position of the first value that does not fit."""
    target = NUMPY_DTYPES[dtype]
    if array.dtype == target:
        return array
    with np.errstate(all="ignore"):
        converted = (array if target.kind == "c" else array.real).astype(target)
        wrong = inexact(array, converted, rounding=rounding)
    if wrong.any():
        at = int(wrong.argmax())
        raise RowError(at, f"expected {dtype}, found {array.flat[at].item()!r}, which it cannot hold")
    return converted


def as_string(value: object, dtype: str) -> str | bytes:
    """One element of a bytes, text or path column."""
    if dtype == "bytes":
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
    elif isinstance(value, str):
        return str.__str__(value)
    elif isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise RowError(0, f"expected {dtype}, found {describe(value)}")


def describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "None" if value is None else f"{type(value).__name__} {brief(value)}"


def object_array(items: list[Any]) -> Array:
    """A flat array of the items themselves, even where they are sequences."""
    return np.fromiter(items, object, len(items))


def decode_texts(items: list[bytes], errors: str = "strict") -> Array:
    texts: list[str] = []
    try:
        texts.extend(item.decode("utf-8", errors) for item in items)
    except UnicodeDecodeError:
        raise RowError(len(texts), "expected text, found bytes that are not UTF-8") from None
    return object_array(texts)
