"""Decodes NumPy's files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from feedline.core.errors import DataError
from feedline.core.public import public
from feedline.core.schema import Schema
from feedline.formats.npy import read_npy
from feedline.steps.sampled import Sampled


@public
@dataclass(frozen=True)
class Npy(Sampled):
    """Reads a .npy file's array. An .npz file gives a column for each of its arrays, or just the one named."""

    name: str | None = None

    def _load(self, content: bytes) -> Any:
        names: list[str] = []
        declared = self._expected if self._is_declared and isinstance(self._expected, Schema) else None

        def is_wanted(name: str) -> bool:
            names.append(name)
            return name == self.name if self.name is not None else declared is None or name in declared

        found = read_npy(content, is_wanted)
        if self.name is None:
            return found
        if self.name not in names:
            raise DataError(f"expected an array named {self.name!r}, found {names or 'one without a name'}")
        return found[self.name]
