"""Marks the classes that users get from `feedline`."""

from __future__ import annotations

from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


def public(kind: _Class) -> _Class:
    """Tracebacks and users' pickles then hold the public name, which stays when a file is moved."""
    kind.__module__ = "feedline"
    return kind
