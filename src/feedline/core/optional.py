"""Imports the packages that only some features need."""

from __future__ import annotations

import importlib
from typing import Any


def how_to_add(extra: str) -> str:
    return f"In feedline's folder, run: pip install '.[{extra}]'"


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. {how_to_add(extra)}", name=error.name
        ) from None
