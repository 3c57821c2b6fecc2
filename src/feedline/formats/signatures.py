"""The signatures of a SavedModel, read from its protobuf without TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.core.schema import write_shape
from feedline.formats.tensor_proto import DTYPE_NAMES, message_fields
from feedline.storage.files import File

# Field numbers of SavedModel, MetaGraphDef, SignatureDef, TensorInfo and TensorShapeProto.
_META_GRAPH, _SIGNATURE, _INPUT, _OUTPUT, _DTYPE, _SHAPE, _DIM, _UNKNOWN_RANK = 2, 5, 1, 2, 2, 3, 2, 3


def read_signatures(folder: str) -> dict[str, dict[str, dict[str, str]]]:
    """For each, the types of its inputs and outputs."""
    file = File.at(os.path.join(folder, "saved_model.pb"))
    try:
        return {
            name: {
                part: {key: _type_of(info) for key, info in _entries(signature, number)}
                for part, number in (("inputs", _INPUT), ("outputs", _OUTPUT))
            }
            for name, signature in _entries(next(_all(file.read(), _META_GRAPH)), _SIGNATURE)
            if not name.startswith("__")
        }
    except (ValueError, IndexError, TypeError, AttributeError, StopIteration):
        raise DataError("expected a SavedModel, found bytes that do not parse as one", place=file.name) from None


def _all(message: bytes, wanted: int) -> Iterator[Any]:
    return (value for number, value in message_fields(message) if number == wanted)


def _entries(message: bytes, number: int) -> list[tuple[str, bytes]]:
    pairs = (dict(message_fields(entry)) for entry in _all(message, number))
    return sorted((pair.get(1, b"").decode(), pair.get(2, b"")) for pair in pairs)


def _type_of(info: bytes) -> str:
    fields = dict(message_fields(info))
    dtype, shape = DTYPE_NAMES.get(fields.get(_DTYPE, 0), "other"), fields.get(_SHAPE, b"")
    if any(_all(shape, _UNKNOWN_RANK)):
        return f"{dtype}[...]"
    sizes = (next(_all(dim, 1), 0) for dim in _all(shape, _DIM))
    return dtype + write_shape(size if 0 <= size < 2**63 else None for size in sizes)
