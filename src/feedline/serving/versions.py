"""The versions of a model that a server has loaded, kept in step with their folder."""

from __future__ import annotations

import contextlib
import gc
import logging
import math
import os
import threading
import time
from collections.abc import Mapping
from typing import Literal, NamedTuple

from feedline.core.errors import DataError, PlanError, printable
from feedline.core.threads import Cancelled, this_thread
from feedline.formats.versions import local_copy, newest, versions
from feedline.serving.loading import load_model
from feedline.serving.model import Model
from feedline.serving.settings import Settings
from feedline.storage.files import File
from feedline.storage.listing import walk
from feedline.storage.store import Store, is_uri

_LOCAL_POLL_SECONDS, _REMOTE_POLL_SECONDS = 1, 10  # A store charges for each listing.
_Files = dict[str, tuple[int, int, int]]
log = logging.getLogger("feedline")


class Status(NamedTuple):
    """In the words of TF Serving's ModelVersionStatus."""

    version: int
    state: Literal["AVAILABLE"] = "AVAILABLE"
    error_code: Literal["OK"] = "OK"
    error_message: str = ""


class Versions:
    """`loaded` is never empty. It is replaced and never changed, so any thread may read it."""

    loaded: Mapping[int, Model]

    def statuses(self) -> list[Status]:
        return [Status(version) for version in sorted(self.loaded, reverse=True)]

    def close(self) -> None:
        pass


class OneVersion(Versions):
    def __init__(self, model: Model, settings: Settings) -> None:
        _check_labels(settings, [model.version])
        model.warm_up()
        self.loaded = {model.version: model}


class _Held(NamedTuple):
    model: Model
    files: _Files
    copy: contextlib.ExitStack  # Closing it removes any local copy.


class WatchedVersions(Versions):
    """A version is served only once it is loaded and warm. After the start, one that fails to load is left aside."""

    def __init__(self, base: str, settings: Settings, store: Store) -> None:
        self._base, self._settings, self._store = base, settings, store
        self._held: dict[int, _Held] = {}
        self._freeze_at = math.inf
        self._seen: dict[int, _Files] = {}
        self._failed: dict[int, _Files] = {}
        self._had_any, self._closed = True, threading.Event()
        try:
            with store.in_use():
                self._load_first()
        except BaseException:
            self._remove_copies()
            raise
        self._thread = threading.Thread(target=self._watch, name="feedline versions", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)  # No longer, since it may be waiting for a store, or loading.
        self._remove_copies()

    def _remove_copies(self) -> None:
        for held in list(self._held.values()):
            held.copy.close()

    def _load_first(self) -> None:
        found = versions(self._base) or dict([newest(self._base)])  # That says what is wrong.
        _check_labels(self._settings, sorted(found))
        for version in sorted({*sorted(found)[-self._settings.keep_versions :], *self._settings.label.values()}):
            files = _files_in(found[version])
            self._load(version, *_local(version, found[version]), files)

    def _load(self, version: int, folder: str, copy: contextlib.ExitStack, files: _Files) -> None:
        with copy:
            model = load_model(folder, version, self._settings.allow_step)
            model.warm_up()
            self._hold(self._held | {version: _Held(model, files, copy.pop_all())})

    def _hold(self, held: dict[int, _Held]) -> None:
        before, self._held = self._held, held
        self.loaded = {version: each.model for version, each in held.items()}
        for version, each in before.items():
            if held.get(version) is not each:
                each.copy.close()
                self._freeze_at = time.monotonic() + self._settings.timeout  # Once its requests are over.

    def _watch(self) -> None:
        seconds = self._settings.poll or (_REMOTE_POLL_SECONDS if is_uri(self._base) else _LOCAL_POLL_SECONDS)
        is_failing, this_thread.check = False, self._check_open
        with self._store.in_use(), contextlib.suppress(Cancelled):
            while not self._closed.wait(min(seconds, threading.TIMEOUT_MAX)):
                if self._freeze_at < time.monotonic():
                    self._freeze_at = math.inf
                    freeze_heap()
                try:
                    self._update()
                except Exception as error:  # A store may be down, or a folder gone for a moment.
                    if not is_failing:
                        log.warning("Cannot look for new versions, and will keep trying. %s", _text(error))
                    is_failing = True
                else:
                    if is_failing:
                        log.info("Looking for new versions again.")
                    is_failing = False
        self._remove_copies()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise Cancelled

    def _update(self) -> None:
        found, kept = versions(self._base), list[int]()
        for version in self._seen.keys() - found.keys():
            del self._seen[version]
            self._failed.pop(version, None)
        for version in sorted(found, reverse=True):
            if len(kept) == self._settings.keep_versions:
                break
            self._check_open()
            self._load_if_settled(version, found[version])
            if version in self._held:
                kept.append(version)
            elif version not in self._failed and max(self._held) not in found:
                return  # It takes the place of one that has gone, so that one stays until it is ready.
        if not found and self._had_any:
            log.warning("There is no version in the folder any more. Still serving version %d.", max(self._held))
        self._had_any = bool(found)
        if kept:  # Otherwise old answers are better than none.
            self._unload_all_but({*kept, *self._settings.label.values()})

    def _load_if_settled(self, version: int, folder: str) -> None:
        """Half of a version may load, and answer otherwise than the whole.

        So its files must be the same at two looks in a row, and if any come or change later, it is loaded again.
        """
        files, before = _files_in(folder), self._seen.get(version)
        self._seen[version] = files
        if version in self._held and files.items() <= self._held[version].files.items():
            return
        if files != before or files == self._failed.get(version):
            return
        local = _local(version, folder)  # If this fails, the version is not to blame.
        try:
            self._load(version, *local, files)
        except Exception as error:  # Whatever a new version does, later ones must still be noticed.
            self._failed[version] = files
            log.warning("Still serving version %d. Version %d did not load: %s", max(self._held), version, _text(error))
        else:
            self._failed.pop(version, None)
            log.info("Serving version %d.", version)

    def _unload_all_but(self, kept: set[int]) -> None:
        if gone := sorted(self._held.keys() - kept):
            self._hold({version: held for version, held in self._held.items() if version in kept})
            _collect_all()
            for version in gone:
                log.info("Unloaded version %d.", version)


def freeze_heap() -> None:
    """A framework has so many objects that each full collection would stop all requests for a third of a second."""
    _collect_all()
    gc.freeze()


def _collect_all() -> None:
    """A model's weights often hang on a cycle, which a quiet server would seldom collect."""
    gc.unfreeze()
    gc.collect()


def _check_labels(settings: Settings, found: list[int]) -> None:
    for label, version in settings.label.items():
        if version not in found:
            raise PlanError(f"The label {label!r} is for version {version}, but the versions are {found}.")


def _files_in(folder: str) -> _Files:
    """A local folder may also hold what is no file, like a broken link."""
    return {path: File.at(path).stamp for path in walk(folder) if is_uri(path) or os.path.isfile(path)}


def _local(version: int, folder: str) -> tuple[str, contextlib.ExitStack]:
    copy = contextlib.ExitStack()
    return newest(copy.enter_context(local_copy(version, folder)))[1] if is_uri(folder) else folder, copy


def _text(error: Exception) -> str:
    return str(error) if isinstance(error, DataError) else printable(f"{type(error).__name__}: {error}")
