"""Opens a version's folder, of either kind."""

from __future__ import annotations

from collections.abc import Collection

from feedline.core.errors import require
from feedline.serving.model import Model


def load_model(folder: str, version: int, allowed_steps: Collection[str] = ()) -> Model:
    """`folder` is local. `allowed_steps` names the users' own steps that may be imported, as "module.Class"."""
    require("tensorflow", "tensorflow")
    from feedline.serving.saved_model import SavedModel

    return SavedModel(folder, version)
