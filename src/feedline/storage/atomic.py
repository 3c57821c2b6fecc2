"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.core.errors import PlanError
from feedline.storage.store import current_store, is_uri
from feedline.storage.uploads import hidden_name, rename, upload


class PendingFile:
    """Collects bytes under a hidden name. `publish` gives them the real one; anything else removes them.

    For a URI, they collect in the system's temporary folder.
    """

    def __init__(self, path: str) -> None:
        self.path, self._store = writable(path), current_store()
        self._temporary = hidden_name(os.path.join(tempfile.gettempdir(), "feedline") if is_uri(path) else self.path)
        os.close(os.open(self._temporary, os.O_CREAT | os.O_EXCL, 0o600 if is_uri(path) else 0o666))
        self.discard = weakref.finalize(self, _remove, self._temporary, os.getpid())

    def write(self, data: Any) -> None:
        # Opened for each write, so that thousands of shards need no descriptors.
        with open(self._temporary, "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(data)

    def sync(self) -> None:
        """Without this, a power cut soon after `publish` could leave the real name on an empty file."""
        with open(self._temporary, "r+b") as file:
            os.fsync(file.fileno())

    def publish(self) -> None:
        if is_uri(self.path):
            upload(self._store, [(self._temporary, self.path)])
            self.discard()
            return
        rename(self._temporary, self.path)
        self.discard.detach()


def writable(path: str) -> str:
    if is_uri(path):
        return path
    real = os.path.realpath(path)  # Writes through a link, as open() would.
    if os.path.exists(real) and not os.path.isfile(real):
        raise PlanError(f"Cannot write {path!r}: it exists and is not a regular file. Give the name of a file.")
    if os.path.isfile(folder := os.path.dirname(real)):
        raise PlanError(f"Cannot write {path!r}: {folder!r} is a file, not a folder.")
    os.makedirs(folder, exist_ok=True)
    return real


def publish_all(files: Sequence[PendingFile]) -> None:
    if is_uri(files[0].path):
        upload(files[0]._store, [(file._temporary, file.path) for file in files])
        return
    for file in files:
        file.sync()
    for file in files:
        file.publish()


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's file alone.
        with contextlib.suppress(OSError):
            os.remove(path)


@contextlib.contextmanager
def pending_folder(path: str, last: str) -> Iterator[str]:
    """A hidden folder, which gets the name `path` if the block ends well, and is removed if not.

    A store has no folders to rename, so there the file `last`, by which readers know the folder, goes up last.
    """
    if is_uri(path):
        with tempfile.TemporaryDirectory() as temporary:
            yield temporary
            names = [
                os.path.relpath(os.path.join(d, name), temporary) for d, _, each in os.walk(temporary) for name in each
            ]
            pairs = [(os.path.join(temporary, n), os.path.join(path, n)) for n in sorted(names, key=last.__eq__)]
            upload(current_store(), pairs)
        return
    above = os.path.dirname(os.path.abspath(path))
    if os.path.isfile(above):
        raise PlanError(f"Cannot write {path!r}: {above!r} is a file, not a folder.")
    os.makedirs(temporary := hidden_name(os.path.abspath(path)))
    try:
        yield temporary
        os.rename(temporary, path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def write_file(path: str, *parts: Any) -> None:
    file = PendingFile(path)
    for part in parts:
        file.write(part)
    file.sync()
    file.publish()
