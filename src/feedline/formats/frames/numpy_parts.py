"""Builds the plain values, NumPy arrays and Arrow strings that a noted pickle describes."""

from __future__ import annotations

import datetime
import decimal
import itertools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.dtypes import Array, object_array

# Each builder gets the call's arguments and state, already built.
Builders = dict[str, Callable[[tuple[Any, ...], Any], Any]]


def _bytes(data: Any) -> bytes | bytearray:
    if isinstance(data, bytes | bytearray):
        return data
    return str.encode(data, "latin1")


def _dtype(arguments: tuple[Any, ...], state: Any) -> np.dtype[Any]:
    """From the code and byte order alone. The rest of the state could make NumPy take bytes for pointers."""
    code = arguments[0]
    if not re.fullmatch(r"[biufcOMmSU]\d{1,6}", code):
        raise ValueError(f"the dtype {code!r}")
    if code[0] in "Mm":
        unit, multiple = state[8][1][:2]
        code += f"[{int(multiple)}{_bytes(unit).decode()}]".replace("[1generic]", "")
    return np.dtype(object) if code[0] == "O" else np.dtype(code).newbyteorder(">" if state[1] == ">" else "<")


def _from_buffer(data: Any, dtype: np.dtype[Any], shape: Any, order: str) -> Array:
    if not isinstance(dtype, np.dtype):
        raise TypeError("an array without a dtype")
    flat = np.frombuffer(_bytes(data), dtype)  # This refuses objects.
    return flat.astype(dtype.newbyteorder("=")).reshape(shape, order="F" if order == "F" else "C")


def _reconstruct(arguments: tuple[Any, ...], state: Any) -> Array:
    shape, dtype, is_fortran, data = state[-4:]
    if not isinstance(data, list):
        return _from_buffer(data, dtype, shape, "F" if is_fortran else "C")
    if len(data) != math.prod(shape):
        raise ValueError("an array whose shape does not fit its values")
    return object_array(data).reshape(shape)  # Objects are listed in C order either way.


def _array_from_buffer(arguments: tuple[Any, ...], state: Any) -> Array:
    data, dtype, shape, order, *axes = arguments
    if order == "K" and axes and axes[0] is not None:
        return _from_buffer(data, dtype, shape, "C").transpose(axes[0])
    return _from_buffer(data, dtype, shape, order)


def _arrow_strings(arguments: tuple[Any, ...], state: Any) -> list[str | None]:
    alias, length, _, start, (validity, offsets, data), *_ = arguments[0]
    width, text = {"string": "<i4", "large_string": "<i8"}[alias], bytes(_bytes(data or b""))
    bounds = np.frombuffer(_bytes(offsets), width)[start:][: length + 1].tolist() if length else [0]
    if len(bounds) != length + 1 or bounds != sorted(bounds) or bounds[0] < 0 or bounds[-1] > len(text):
        raise ValueError("strings that do not fit their data")
    strings = [text[begin:end].decode() for begin, end in itertools.pairwise(bounds)]
    if validity is None:
        return list(strings)
    present = np.unpackbits(np.frombuffer(_bytes(validity), np.uint8), bitorder="little")[start:][:length]
    return [string if is_present else None for string, is_present in zip(strings, present, strict=True)]


def _date_or_time(kind: Any) -> Callable[[tuple[Any, ...], Any], Any]:
    return lambda arguments, _: kind(bytes(_bytes(arguments[0])), *arguments[1:])


BUILDERS: Builders = {
    "slice": lambda arguments, _: slice(*arguments),
    "complex": lambda arguments, _: complex(*arguments),
    "bytes": lambda arguments, _: bytes(_bytes(arguments[0])) if arguments else b"",
    "bytearray": lambda arguments, _: _bytes(arguments[0]) if arguments else b"",
    "encode": lambda arguments, _: _bytes(arguments[0]),
    "Decimal": lambda arguments, _: decimal.Decimal(str.__str__(arguments[0])),
    "date": _date_or_time(datetime.date),
    "time": _date_or_time(datetime.time),
    "datetime": _date_or_time(datetime.datetime),
    "timedelta": lambda arguments, _: datetime.timedelta(*arguments),
    "timezone": lambda arguments, _: datetime.timezone(*arguments),
    "dtype": _dtype,
    "_reconstruct": _reconstruct,
    "_frombuffer": _array_from_buffer,
    "scalar": lambda arguments, _: _from_buffer(arguments[1], arguments[0], (), "C")[()],
    "py_buffer": lambda arguments, _: arguments[0],
    "type_for_alias": lambda arguments, _: arguments[0],
    "_restore_array": _arrow_strings,
    "chunked_array": lambda arguments, _: [item for chunk in arguments[0] for item in chunk],
}
