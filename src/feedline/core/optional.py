"""Imports the packages that only some features need."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        remedy = f"In feedline's folder, run: pip install '.[{extra}]'"
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. {remedy}", name=error.name
        ) from None
