"""Keeps the highest version of a model loaded."""

from __future__ import annotations

import contextlib
import logging
import os
import threading

from feedline.core.errors import DataError
from feedline.formats.model_folder import newest
from feedline.serving.model import Model

_POLL_SECONDS = 1.0

log = logging.getLogger("feedline")


class NewestModel:
    """`current` changes only once a new version is loaded and warm. One that fails to load is left aside."""

    def __init__(self, base: str) -> None:
        self._base = base
        self.current = self._load(*newest(base))
        self._failed: object = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="feedline versions", daemon=True)
        self._thread.start()

    @staticmethod
    def _load(version: int, folder: str) -> Model:
        model = Model(folder, version)
        model.warm_up()
        return model

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            with contextlib.suppress(DataError, OSError):  # The folder may be gone for a moment.
                version, folder = newest(self._base)
                if version != self.current.version and (state := _state_of(folder)) != self._failed:
                    self._switch(version, folder, state)

    def _switch(self, version: int, folder: str, state: object) -> None:
        try:
            self.current = self._load(version, folder)
            log.info("Serving version %d.", version)
        except Exception as error:  # Whatever a new version does, later ones must still be noticed.
            self._failed = state
            log.warning("Still serving version %d. %s", self.current.version, error)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()


def _state_of(folder: str) -> list[tuple[str, int, int]]:
    """A version that was still being copied is tried again when its files have changed."""
    paths = sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [(path, status.st_size, status.st_mtime_ns) for path in paths for status in [os.stat(path)]]
