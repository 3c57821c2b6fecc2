"""Looks up the stack, for what a trainer does to its data without telling it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def callers(*modules: str) -> Iterator[FrameType]:
    """The frames of the modules whose names begin so, nearest first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(modules):
            yield frame
        frame = frame.f_back


def is_called_from(*modules: str, function: str | None = None) -> bool:
    return any(function in (None, frame.f_code.co_name) for frame in callers(*modules))


def calling_object(*modules: str, having: str) -> Any:
    """The nearest `self` in those modules that has this attribute, or None."""
    objects = (frame.f_locals.get("self") for frame in callers(*modules))
    return next((each for each in objects if having in getattr(each, "__dict__", ())), None)
