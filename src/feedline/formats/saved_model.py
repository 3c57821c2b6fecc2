"""SavedModels, without TensorFlow: their signatures, and TF Serving's base folder with one for each version."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.core.schema import write_shape
from feedline.formats.tensor_proto import DTYPE_NAMES, message_fields
from feedline.storage.atomic import write_file
from feedline.storage.files import File
from feedline.storage.listing import entries, exists, is_folder, walk

DEFAULT_SIGNATURE = "serving_default"
MODEL_FILE = "saved_model.pb"

# Marks feedline's own exports.
_NOTE_FILE = os.path.join("assets.extra", "feedline.json")
_NOTE_VERSION = 1

Table = dict[str, dict[str, Any]]  # By signature, and then by input or output.

# Field numbers of SavedModel, MetaGraphDef, SignatureDef, TensorInfo and TensorShapeProto.
_META_GRAPH, _SIGNATURE, _INPUT, _OUTPUT, _DTYPE, _SHAPE, _DIM, _UNKNOWN_RANK = 2, 5, 1, 2, 2, 3, 2, 3


def is_saved_model(folder: str) -> bool:
    return exists(os.path.join(folder, MODEL_FILE))


def is_version(name: str) -> bool:
    return name.isascii() and name.isdigit()


def names_in(base: str) -> list[str]:
    return [name for name, _ in entries(base)] if is_folder(base) else []


def local_copy(version: int, folder: str) -> tempfile.TemporaryDirectory[str]:
    """Of a remote version, as a base folder that goes when it is dropped."""
    base = tempfile.TemporaryDirectory(prefix="feedline-")
    for name in walk(folder):
        route = name[len(folder) :].lstrip("/")
        write_file(os.path.join(base.name, str(version), route), File.at(name).read())
    return base


def versions(base: str) -> dict[int, str]:
    """The folder of each version. A SavedModel by itself counts as one."""
    if is_saved_model(base):
        name = os.path.basename(os.path.abspath(base))
        return {int(name) if is_version(name) else 1: base}
    folders = (os.path.join(base, name) for name in names_in(base) if is_version(name))
    return {int(os.path.basename(folder)): folder for folder in folders if is_saved_model(folder)}


def newest(base: str) -> tuple[int, str]:
    found = versions(base)
    if not found:
        remedy = "Give a folder with saved_model.pb, or the folder above its numbered versions."
        raise DataError("there is no SavedModel", place=base, remedy=remedy)
    return max(found.items())


def write_note(folder: str, is_independent: bool, *, inputs: Table, defaults: Table, padded: Table) -> None:
    """
    Args:
        is_independent: Whether the answer for an instance is the same whatever others come with it.
        inputs: The type of each input.
        defaults: Those of the inputs, as a request would carry them. A note may lack this, and `padded`.
        padded: From each padded output to the one that has its sizes.
    """
    tables = {"inputs": inputs, "defaults": defaults, "padded": padded}
    os.makedirs(os.path.dirname(os.path.join(folder, _NOTE_FILE)))
    with open(os.path.join(folder, _NOTE_FILE), "w") as file:
        json.dump({"version": _NOTE_VERSION, **tables, "independent": is_independent}, file)


def read_note(folder: str) -> dict[str, Any]:
    """Empty for a model that feedline did not export."""
    try:
        with open(os.path.join(folder, _NOTE_FILE)) as file:
            note = json.load(file)
        return note if note["version"] == _NOTE_VERSION else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def read_signatures(folder: str) -> dict[str, dict[str, dict[str, str]]]:
    """For each, the types of its inputs and outputs."""
    file = File.at(os.path.join(folder, MODEL_FILE))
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
