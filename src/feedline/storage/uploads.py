"""Gives finished files their names, in a store or on a shared disk."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from collections.abc import Sequence
from typing import Any

from feedline.core.errors import DataError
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
