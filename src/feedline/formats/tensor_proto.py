"""Serialized tensors, as `tf.io.serialize_tensor` writes them and `tf.io.parse_tensor` reads them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.dtypes import NUMPY_DTYPES, Array, object_array
from feedline.core.errors import RowError
from feedline.core.schema import MOST_DIMENSIONS

# Each dtype's number in TensorFlow, and the field that lists its values one by one.
_DTYPES = {
    "float32": (1, 5),
    "float64": (2, 6),
    "int32": (3, 7),
    "uint8": (4, 7),
    "int16": (5, 7),
    "int8": (6, 7),
    "bytes": (7, 8),
    "complex64": (8, 9),
    "int64": (9, 10),
    "bool": (10, 11),
    "uint16": (17, 7),
    "complex128": (18, 12),
    "float16": (19, 13),
    "uint32": (22, 16),
    "uint64": (23, 17),
}
DTYPE_NAMES = {number: name for name, (number, _) in _DTYPES.items()}
_DTYPE, _SHAPE, _CONTENT, _STRING = 1, 2, 4, 8
_MOST_IMPLIED = 1 << 24  # A few bytes can stand for any number of repeated values.


def _varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def _delimited(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


@functools.lru_cache(maxsize=4096)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    dims = b"".join(_delimited(2, b"\x08" + _varint(size) if size else b"") for size in shape)
    header = b"\x08" + _varint(_DTYPES[dtype][0]) + _delimited(_SHAPE, dims)
    size = 0 if dtype == "bytes" else math.prod(shape) * NUMPY_DTYPES[dtype].itemsize
    return header + (_varint(_CONTENT << 3 | 2) + _varint(size) if size else b"")


def serialize(array: Array, dtype: str) -> bytes:
    """For the dtype "bytes", the array holds bytes objects."""
    if dtype == "bytes":
        return _header(dtype, array.shape) + b"".join(_delimited(_STRING, item) for item in array.flat)
    return _header(dtype, array.shape) + array.tobytes()


def parse_all(messages: list[bytes]) -> list[Array]:
    """Strings come back as object arrays of bytes."""
    arrays: list[Array] = []
    header, size = b"", -1
    for message in messages:
        if len(message) == size and message.startswith(header):  # Like the one before, as most are.
            arrays.append(np.ndarray(arrays[-1].shape, arrays[-1].dtype, message, len(header)))
            continue
        try:
            array = parse(message)
        except RowError as error:
            raise error.moved(len(arrays)) from None
        arrays.append(array)
        header = b"" if array.dtype.kind in "Ob" else _header(array.dtype.name, array.shape)
        size = len(header) + array.nbytes if header else -1
        size = size if len(message) == size and message.startswith(header) else -1
    return arrays


def parse(message: bytes) -> Array:
    try:
        return _parse(message)
    except (ValueError, IndexError, KeyError, TypeError, OverflowError):
        raise RowError(0, "found bytes that are not a serialized tensor") from None


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value % 2**64, at + count + 1
    raise ValueError


def message_fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        size, at = _read_varint(data, at) if tag & 7 in (0, 2) else ({1: 8, 5: 4}[tag & 7], at)
        if tag & 7 == 0:
            yield tag >> 3, size
            continue
        if size > len(data) - at:
            raise ValueError
        yield tag >> 3, data[at : at + size]
        at += size


def _parse(message: bytes) -> Array:
    fields: dict[int, list[Any]] = {}
    for number, value in message_fields(message):
        fields.setdefault(number, []).append(value)
    dtype = DTYPE_NAMES[fields[_DTYPE][-1]]
    dims = list(message_fields(b"".join(fields.get(_SHAPE, []))))
    if len(dims) > MOST_DIMENSIONS or any(number != 2 for number, _ in dims):
        raise ValueError
    shape = [int.__index__(dict(message_fields(dim)).get(1, 0)) for _, dim in dims]
    if content := fields.get(_CONTENT, [b""])[-1]:
        values = np.frombuffer(content, NUMPY_DTYPES[dtype])
        return (values.view(np.uint8) != 0 if dtype == "bool" else values).reshape(shape)
    values, size = _listed_values(fields.get(_DTYPES[dtype][1], []), dtype), math.prod(shape)
    if len(values) > size or size - len(values) > _MOST_IMPLIED:
        raise ValueError
    # By the format's rule, the last value repeats, and no value at all means zeros.
    last = values[-1] if len(values) else b"" if dtype == "bytes" else 0
    return np.concatenate([values, np.full(size - len(values), last, values.dtype)]).reshape(shape)


def _listed_values(runs: list[Any], dtype: str) -> Array:
    if dtype == "bytes":
        return object_array([b"" + run for run in runs])
    if NUMPY_DTYPES[dtype].kind in "fc" and dtype != "float16":
        return np.frombuffer(b"".join(runs), dtype)
    packed, at, numbers = b"".join(_varint(run) if isinstance(run, int) else run for run in runs), 0, []
    while at < len(packed):
        number, at = _read_varint(packed, at)
        numbers.append(number)
    wide = np.array(numbers, np.uint64)
    return wide.astype(np.uint16).view(np.float16) if dtype == "float16" else wide.astype(dtype)
