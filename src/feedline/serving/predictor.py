"""Predictions in this process."""

from __future__ import annotations

from typing import Any

from feedline.core.public import public
from feedline.formats.requests import Body
from feedline.formats.versions import local_copy, newest
from feedline.serving.jobs import predict_job
from feedline.serving.loading import load_model
from feedline.storage.files import PathLike, path_text
from feedline.storage.store import StorageOptions, Store, is_uri


@public
class Predictor:
    """Answers requests from any SavedModel: a version's folder, or the folder above, for its highest version."""

    def __init__(self, dir: PathLike, *, storage_options: StorageOptions = None) -> None:
        with Store.of(storage_options).in_use():
            version, folder = newest(path_text(dir))
            if is_uri(folder):
                self._copy = local_copy(version, folder)
                version, folder = newest(self._copy.name)
        self._model = load_model(folder, version)

    @property
    def version(self) -> int:
        """The number of the version that was loaded."""
        return self._model.version

    def predict(self, body: Body, *, signature_name: str | None = None) -> dict[str, Any]:
        """TF Serving's response to the body: `{"predictions": [...]}`, or `{"outputs": ...}` for a columnar one.

        Args:
            signature_name: Overrides the body's.
        """
        job = predict_job(self._model, body, signature=signature_name)
        return job.respond(job.run())
