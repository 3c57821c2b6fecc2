"""TF Serving's base folder, with a folder for each version of a model."""

from __future__ import annotations

import os
import shutil
import tempfile

from feedline.core.errors import DataError
from feedline.formats.saved_model import is_saved_model
from feedline.storage.files import File
from feedline.storage.listing import entries, exists, is_folder, walk

MANIFEST_FILE = "feedline.json"  # Of an export whose steps the engine runs.
_PIECE = 32 << 20


def has_manifest(folder: str) -> bool:
    return exists(os.path.join(folder, MANIFEST_FILE))


def is_model(folder: str) -> bool:
    return is_saved_model(folder) or has_manifest(folder)


def is_version(name: str) -> bool:
    return name.isascii() and name.isdigit()


def names_in(base: str) -> list[str]:
    return [name for name, _ in entries(base)] if is_folder(base) else []


def local_copy(version: int, folder: str) -> tempfile.TemporaryDirectory[str]:
    """Of a remote version, as a base folder that goes when it is dropped."""
    base = tempfile.TemporaryDirectory(prefix="feedline-")
    try:
        for name in walk(folder):
            path = os.path.join(base.name, str(version), name[len(folder) :].lstrip("/"))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with File.at(name).reading() as source, open(path, "wb") as copy:
                shutil.copyfileobj(source, copy, _PIECE)
    except BaseException:
        base.cleanup()
        raise
    return base


def versions(base: str) -> dict[int, str]:
    """The folder of each version. A model by itself counts as one."""
    if is_model(base):
        name = os.path.basename(os.path.abspath(base))
        return {int(name) if is_version(name) else 1: base}
    folders = (os.path.join(base, name) for name in names_in(base) if is_version(name))
    return {int(os.path.basename(folder)): folder for folder in folders if is_model(folder)}


def newest(base: str) -> tuple[int, str]:
    found = versions(base)
    if not found:
        remedy = "Give a folder with saved_model.pb or feedline.json, or the folder above its numbered versions."
        raise DataError("there is no SavedModel or other export", place=base, remedy=remedy)
    return max(found.items())


def name_of(folder: str) -> str:
    """A model's name in the routes."""
    above, name = os.path.split(os.path.abspath(folder))
    return os.path.basename(above) if is_version(name) and is_model(folder) else name
