"""What is in a folder, in sorted order and without litter."""

from __future__ import annotations

import os
from collections.abc import Iterator

from feedline.core.errors import DataError

# What file managers and archivers leave behind, besides names that begin with a dot.
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir"}


def exists(path: str) -> bool:
    return os.path.lexists(path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def entries(folder: str) -> list[tuple[str, bool]]:
    """Each name, and whether it is a folder's."""
    try:
        with os.scandir(folder) as listing:
            found = [(entry.name, entry.is_dir()) for entry in listing]
    except OSError as error:
        raise DataError(f"cannot list it: {(error.strerror or '').lower()}", place=folder) from None
    return sorted(entry for entry in found if not entry[0].startswith(".") and entry[0].lower() not in _LITTER)


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files at any depth."""
    if (real := os.path.realpath(folder)) in above:  # A link that leads back up.
        return
    for name, is_inner in entries(folder):
        path = os.path.join(folder, name)
        yield from walk(path, (*above, real)) if is_inner else [path]
