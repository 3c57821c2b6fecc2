"""Object stores and other file systems, through fsspec: single requests, with retries."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import hashlib
import json
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from feedline.core.errors import DataError, PlanError, brief, how_to_add
from feedline.core.limits import Limit
from feedline.core.threads import on_io_pool, waiting

StorageOptions = Mapping[str, Any] | None
_T = TypeVar("_T")

URI = r"[a-z][a-z0-9+.-]+://"
_CONNECTIONS = Limit("FEEDLINE_CONNECTIONS", 64, "requests")
NO_VERSION = 0
RETRY_SECONDS = (0.1, 0.3, 1, 3, 10)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_ONE_CONNECTION = ("ftp", "sftp", "ssh")  # Threads cannot share it.
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "mtime", "Last-Modified", "last_modified", "created")
# The MD5 of nothing, and then a count of parts. SeaweedFS gives it to any copy of an object that went up in parts.
_EMPTY_ETAG = "d41d8cd98f00b204e9800998ecf8427e-"

_systems: dict[tuple[int, str, str], tuple[Any, threading.Semaphore]] = {}


def is_uri(path: str) -> bool:
    return re.match(URI, path) is not None


class Missing(DataError):
    """There is no such object."""


@dataclass(frozen=True)
class Store:
    """The options with which URIs are opened. They may hold secrets, so they are in no message or fingerprint."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, options: StorageOptions) -> Store:
        if not isinstance(options, Mapping | None):
            raise PlanError(f"storage_options must be a dict of fsspec's arguments, not a {type(options).__name__}.")
        return _current.get() if options is None else cls(dict(options))

    @functools.cached_property
    def key(self) -> str:
        """Equal for equal options. An object among them counts by its identity, since its repr may mask a secret."""
        return json.dumps(self.options, default=id, skipkeys=True)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Paths are plain strings, so whatever opens one in this block takes its options from here."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def ask(self, uri: str, request: Callable[[Any, str], _T]) -> _T:
        """Calls `request` with the file system and the path, again after a failure that may pass."""
        system, semaphore = self._system(uri)
        path = system._strip_protocol(_without_dots(uri))
        for pause in (*RETRY_SECONDS, None):
            with waiting() as check:
                try:
                    with semaphore:
                        check()
                        return request(system, path)
                except (DataError, PlanError):
                    raise
                except Exception as raised:  # Each store has its own kinds.
                    error = _real_cause(uri, raised)
                    if isinstance(error, FileNotFoundError):
                        fact = "no such bucket" if "bucket does not" in str(error) else "no such file or directory"
                        raise Missing(fact, place=uri) from None
                    if pause is None or _is_lasting(error):
                        remedy = "Check the address, storage_options and your credentials."
                        fact = f"{type(error).__name__}: {error}"
                        raise DataError(fact, place=uri, remedy=remedy)._for_all() from error
                until = time.monotonic() + pause * random.uniform(0.5, 1)
                while (left := until - time.monotonic()) > 0:
                    check()
                    time.sleep(min(left, 0.1))
        raise AssertionError

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.options}

    def system(self, uri: str) -> Any:
        return self._system(uri)[0]

    def _system(self, uri: str) -> tuple[Any, threading.Semaphore]:
        key = os.getpid(), (scheme := uri.partition("://")[0]), self.key
        if key not in _systems:
            import fsspec

            options = dict(self.options)
            if _EXTRAS.get(scheme) == "s3":  # By default it has 10 connections, and a third layer of retries.
                options["config_kwargs"] = {
                    "max_pool_connections": _CONNECTIONS.value,
                    "retries": {"total_max_attempts": 1},
                    **options.get("config_kwargs", {}),
                }
            most = 1 if scheme in _ONE_CONNECTION else _CONNECTIONS.value
            try:
                _systems.setdefault(key, (fsspec.filesystem(scheme, **options), threading.Semaphore(most)))
            except ImportError as error:
                remedy = how_to_add(_EXTRAS[scheme]) if scheme in _EXTRAS else error
                raise ModuleNotFoundError(f"{scheme}:// needs a package that is not installed. {remedy}") from None
            except (ValueError, TypeError) as error:
                raise PlanError(f"Cannot open {brief(uri, 200)}: {error}") from None
        return _systems[key]

    def type_of(self, uri: str) -> str | None:
        """As fsspec names it, like "file" or "directory". None if nothing is there."""
        try:
            return str(self.ask(uri, lambda system, path: system.invalidate_cache() or system.info(path))["type"])
        except Missing:
            return None

    def is_also_folder(self, uri: str) -> bool:
        """A store may have both an object and a folder of one name. Over HTTP, asking would download the object."""
        try:
            return not uri.startswith("http") and self.ask(uri, lambda system, path: bool(system.isdir(path)))
        except DataError as error:
            if not is_final(error):
                raise
            return False

    def stamp(self, uri: str) -> tuple[int, int]:
        """An object's size, and a number that changes when it does; NO_VERSION if the store gives none."""
        info = self.ask(uri, lambda system, path: system.invalidate_cache(path) or system.info(path))
        if info["type"] == "directory" or info.get("size") is None:
            raise DataError("expected a file of known size, found a folder or a stream", place=uri)
        versions = (str(info[key]) for key in _VERSION_KEYS if info.get(key))
        version = next((each for each in versions if _EMPTY_ETAG not in each), "")
        return info["size"], int(hashlib.sha256(version.encode()).hexdigest()[:15], 16) if version else NO_VERSION


def _without_dots(uri: str) -> str:
    """A manifest may say ../clips/a.wav, which a store would take literally."""
    parts: list[str] = []
    for part in uri.split("/"):
        if part == ".." and len(parts) > 3:
            parts.pop()
        elif part != ".":
            parts.append(part)
    return "/".join(parts)


def _real_cause(uri: str, error: Exception) -> BaseException:
    """Over HTTP, fsspec calls a file missing whatever kept it from asking about it."""
    cause = error.__cause__ if uri.startswith("http") and isinstance(error, FileNotFoundError) else None
    return error if cause is None or isinstance(cause, FileNotFoundError) or _status(cause) in (404, 410) else cause


def _status(error: BaseException) -> object:
    return getattr(error, "status", None) or getattr(error, "code", None)


def is_final(error: DataError) -> bool:
    """Whether the store answered, if only that it has no such file or will not tell."""
    return error.__cause__ is None or _is_lasting(error.__cause__)


def _is_lasting(error: BaseException) -> bool:
    is_refused = getattr(error, "errno", None) == errno.EINVAL or _status(error) in (400, 401, 403, 416)
    is_misuse = isinstance(error, PermissionError | IsADirectoryError | TypeError | ValueError | NotImplementedError)
    return is_refused or is_misuse or re.search("Credential|ParamValidation", type(error).__name__) is not None


_current = contextvars.ContextVar("store", default=Store())  # noqa: B039 (It is frozen.)


def current_store() -> Store:
    return _current.get()


def concurrently(work: Callable[[Any], _T], items: Sequence[Any], most: int | None = None) -> list[_T]:
    """For work that waits on a network. The first failure is raised."""
    return list(map(work, items)) if len(items) < 2 else on_io_pool(work, items, most or _CONNECTIONS.value)


def for_each_path(work: Callable[[Any], _T], paths: Sequence[Any], most: int | None = None) -> list[_T]:
    """At the same time, if they are remote. Each is a string, or has a `path`."""
    is_remote = any(is_uri(getattr(path, "path", path)) for path in (*paths[:1], *paths[-1:]))
    return concurrently(work, paths, most) if is_remote else list(map(work, paths))
