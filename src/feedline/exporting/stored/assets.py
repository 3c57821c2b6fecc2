"""The files beside a manifest. Each is in a folder named by its checksum, so it is stored once and damage shows."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping

from feedline.core.errors import DataError, brief
from feedline.engine.step import Asset
from feedline.storage.atomic import write_file
from feedline.storage.files import File
from feedline.storage.listing import exists

COPY_AGAIN = "Copy the export's whole folder again, or export the model again."


def route_of(asset: Asset) -> str:
    """Without a leading dot, since copies of a folder often leave out hidden files."""
    return f"assets/{_digest(asset.content)}/{asset.name.lstrip('.')}"


def write_assets(folder: str, assets: Mapping[str, bytes]) -> None:
    for route, content in assets.items():
        write_file(os.path.join(folder, route), content)


def read_asset(folder: str, route: str) -> bytes:
    if (parts := re.fullmatch(r"assets/([0-9a-f]{16})/[^/]+", route)) is None:
        raise ValueError(f"{brief(route)} is not the name of an asset")
    if not exists(path := os.path.join(folder, route)):
        raise DataError("a step needs this file, but it is missing", place=path, remedy=COPY_AGAIN)
    if _digest(content := File.at(path).read()) != parts[1]:
        raise DataError("the file is not as it was exported: its checksum differs", place=path, remedy=COPY_AGAIN)
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
