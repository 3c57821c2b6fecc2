"""Puts finished files into a store, all or none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from feedline.core.errors import DataError
from feedline.storage.store import Missing, Store, current_store, is_uri


def upload(store: Store, pairs: Sequence[tuple[str, str]]) -> None:
    """In order, from each local file to its URI. After a failure, those that went up are removed again."""
    touched: list[str] = []
    try:
        for local, uri in pairs:
            # A failed upload leaves an old object as it was, but a new one may exist although its answer was lost.
            touched += [] if _has(store, uri) else [uri]
            store.ask(uri, lambda system, path, local=local: _put(system, local, path))  # type: ignore[misc]
            touched.append(uri)
    except BaseException as error:
        with store.in_use():
            remove(set(touched))
        if isinstance(error, DataError):
            raise OSError(f"The upload failed, and nothing of it was left. {error}") from error.__cause__
        raise


def _has(store: Store, uri: str) -> bool:
    try:
        return bool(store.stamp(uri))
    except Missing:
        return False


def _put(system: Any, local: str, path: str) -> None:
    system.put_file(local, path)
    system.invalidate_cache(path)
    if (size := system.size(path)) != os.path.getsize(local):
        raise OSError(f"{size:,} of {os.path.getsize(local):,} bytes arrived")


def remove(paths: set[str] | Sequence[str]) -> None:
    """As far as it can."""
    for each in paths:
        with contextlib.suppress(DataError, OSError):
            current_store().ask(each, lambda system, path: system.rm_file(path)) if is_uri(each) else os.remove(each)


def move(old: str, new: str) -> None:
    if not is_uri(old):
        return os.replace(old, new)
    current_store().ask(old, lambda system, path: system.cp_file(path, system._strip_protocol(new)))
    return remove([old])
