"""The element types, and conversion between them that never changes a value silently."""

from __future__ import annotations

import datetime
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
MICROSECONDS = NUMPY_DTYPES["datetime"] = np.dtype("datetime64[us]")  # In UTC, and never NaT.
TOO_FINE = "Round it to microseconds, or declare the column as text to keep every digit."
_IN_A_MICROSECOND = {"ns": 10**3, "ps": 10**6, "fs": 10**9, "as": 10**12}


def dtype_of(array: Array) -> str:
    """Of an array of numbers or times."""
    return "datetime" if array.dtype.kind == "M" else array.dtype.name


def plain_dtype(dtype: str) -> str:
    """For frameworks and formats that have no times: they get microseconds since 1970."""
    return "int64" if dtype == "datetime" else dtype


def plain_array(value: Any) -> Any:
    """Times as a view with the dtype that `plain_dtype` gives. Anything else stays as it is."""
    return value.view(np.int64) if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M" else value


def is_real(dtype: str) -> bool:
    """Truth values count as real numbers. Times do not."""
    return dtype in NUMBERS and not dtype.startswith("complex")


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


def in_microseconds(times: Array) -> tuple[Array, Array]:
    """From NumPy's times of any unit; and where that changes one. NaT stays."""
    if times.dtype == MICROSECONDS:
        return times, np.zeros(times.shape, bool)
    # NumPy lets a time that is too far away wrap around, or in later releases raises for the whole array.
    counts, unit = times.astype(np.int64), np.ones((), np.int64).view(times.dtype.name.replace("datetime", "timedelta"))
    length = max(unit.astype("timedelta64[us]").astype(np.int64).item(), 1)
    is_far = (np.abs(counts) > (2**63 - 1) // length) & ~np.isnat(times)
    converted = np.where(is_far, np.zeros((), times.dtype), times).astype(MICROSECONDS)
    return converted, np.asarray(converted.astype(times.dtype).astype(np.int64) != counts)


def rounded_times(times: Array) -> Array:
    """Times in a finer unit, at the nearest microsecond. NaT stays, and so does any other array."""
    if times.dtype.kind != "M" or (unit := np.datetime_data(times.dtype)[0]) not in _IN_A_MICROSECOND:
        return times
    whole, rest = np.divmod(times.astype(f"datetime64[{unit}]").astype(np.int64), _IN_A_MICROSECOND[unit])
    nearest = np.asarray(whole + (2 * rest >= _IN_A_MICROSECOND[unit])).view(MICROSECONDS)
    return np.where(np.isnat(times), np.datetime64("NaT", "us"), nearest)


def unfit_time(row: int, time: np.datetime64) -> RowError:
    if np.isnat(time):
        return RowError(row, "expected datetime, found NaT", remedy="Give the record a value, or leave it out.")
    if np.datetime_data(time.dtype)[0] in _IN_A_MICROSECOND:
        remedy = "Declare it as datetime with schema= to accept rounding, or in a table as text to keep every digit."
        return RowError(row, f"expected datetime, found {time}, which is finer than a microsecond", remedy=remedy)
    return RowError(row, f"expected datetime, found {time}, which it cannot hold", remedy="Check the column's unit.")


def cast_times(times: Array) -> Array:
    """Like `cast`, from NumPy's times to ours."""
    converted, changed = in_microseconds(times)
    if (wrong := changed | np.isnat(converted)).any():
        raise unfit_time(at := int(wrong.argmax()), times.flat[at])
    return converted


def numpy_time(value: Any) -> np.datetime64:
    """From a time or date of Python, pandas or NumPy. One without a zone is in UTC."""
    if hasattr(value, "to_datetime64"):
        return np.datetime64(value.to_datetime64())
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(value.utcoffset() or 0, "us")
    return np.datetime64(value)


def write_times(times: Any) -> Any:
    """In ISO 8601, without the zeros at the end, but with the seconds if there is a time of day."""
    is_day, is_whole = times == times.astype("datetime64[D]"), times == times.astype("datetime64[s]")
    day, second, exact = (np.datetime_as_string(times, unit, "UTC") for unit in ("D", "s", "us"))
    return np.where(is_day, day, np.where(is_whole, second, exact))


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
