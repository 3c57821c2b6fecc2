"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import weakref
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import PlanError


class PendingFile:
    """Collects bytes under a hidden name. `publish` gives them the real one; anything else removes them."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)  # Writes through a link, as open() would.
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise PlanError(f"Cannot write {path!r}: it exists and is not a regular file. Give the name of a file.")
        folder, name = os.path.split(self.path)
        if os.path.isfile(folder):
            raise PlanError(f"Cannot write {path!r}: {folder!r} is a file, not a folder.")
        os.makedirs(folder, exist_ok=True)
        self._temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
        open(self._temporary, "xb").close()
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
        with contextlib.suppress(FileNotFoundError):
            os.chmod(self._temporary, stat.S_IMODE(os.stat(self.path).st_mode))
        os.replace(self._temporary, self.path)
        self.discard.detach()


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's file alone.
        with contextlib.suppress(OSError):
            os.remove(path)


@contextlib.contextmanager
def pending_folder(path: str) -> Iterator[str]:
    """A hidden folder, which gets the name `path` if the block ends well, and is removed if not."""
    above = os.path.dirname(os.path.abspath(path))
    if os.path.isfile(above):
        raise PlanError(f"Cannot write {path!r}: {above!r} is a file, not a folder.")
    os.makedirs(temporary := os.path.join(above, f".{os.urandom(6).hex()}.tmp"))
    try:
        yield temporary
        os.rename(temporary, path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def write_file(path: str, *parts: Any) -> None:
    file = PendingFile(path)
    for part in parts:
        file.write(part)
    file.publish()
