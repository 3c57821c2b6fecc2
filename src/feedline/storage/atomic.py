"""Files that appear whole or not at all, in a store or on a disk."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.core.errors import DataError, PlanError
from feedline.storage.store import Store, current_store, is_uri


def hidden_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")


def upload(store: Store, pairs: Sequence[tuple[str, str]]) -> None:
    """In order, from each local file to its URI. A failure leaves none of them, and old objects as they were."""
    uris, targets = [uri for _, uri in pairs], list[str]()
    with store.in_use():
        try:
            is_replacing = any(map(store.type_of, uris))
            for local, uri in pairs:
                targets.append(hidden_name(uri) if is_replacing else uri)  # It may arrive although its answer is lost.
                store.ask(targets[-1], functools.partial(_put, local))
        except BaseException as error:
            remove(targets)
            if isinstance(error, DataError):
                raise OSError(f"The upload failed, and nothing of it was left. {error}") from error.__cause__
            raise
        if is_replacing:
            rename_all(targets, uris)


def _put(local: str, system: Any, path: str) -> None:
    system.put_file(local, path)
    system.invalidate_cache(path)
    if (size := system.size(path)) != os.path.getsize(local):
        raise OSError(f"{size:,} of {os.path.getsize(local):,} bytes arrived")


def remove(paths: Sequence[str]) -> None:
    """As far as it can."""
    for each in paths:
        with contextlib.suppress(DataError, OSError):
            current_store().ask(each, lambda system, path: system.rm_file(path)) if is_uri(each) else os.remove(each)


def rename_all(hidden: Sequence[str], names: Sequence[str]) -> None:
    """No store does that in one step. So after a failure the rest are kept, and the set can still be finished."""
    for done, (old, new) in enumerate(zip(hidden, names, strict=True)):
        try:
            rename(old, new)
        except (DataError, OSError) as error:
            left = f"{len(names) - done:,} of {len(names):,} new files still have hidden names, such as {old}"
            raise OSError(f"{left}, which is meant to be {new}. Rename them, or write again. {error}") from None


def _copy_or_move(new: str, system: Any, path: str) -> None:
    try:
        system.cp_file(path, system._strip_protocol(new))
    except NotImplementedError:  # SFTP and the like can only move.
        system.mv(path, system._strip_protocol(new))


def rename(old: str, new: str) -> None:
    if is_uri(old):
        current_store().ask(old, functools.partial(_copy_or_move, new))
        return remove([old])
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(new, old)
    return os.replace(old, new)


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
            files = (os.path.join(folder, name) for folder, _, names in os.walk(temporary) for name in names)
            routes = sorted((os.path.relpath(file, temporary) for file in files), key=last.__eq__)
            pairs = [(os.path.join(temporary, route), os.path.join(path, route)) for route in routes]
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
    try:
        for part in parts:
            file.write(part)
        file.sync()
        file.publish()
    finally:
        file.discard()
