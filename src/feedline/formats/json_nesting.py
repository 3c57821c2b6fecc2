"""Measures how deep JSON goes before a recursive parser meets it."""

from __future__ import annotations

import numpy as np

from feedline.core.limits import NESTING

_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))


def check_nesting(text: bytes, name: str, flat_objects: int = 0) -> None:
    """`flat_objects` are known to hold no others, so together they add at most one level."""
    if text.count(b"[") + text.count(b"{") - max(flat_objects - 1, 0) > NESTING.value:
        # Once escapes are gone, quotes take turns to open and close.
        marks = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS), np.uint8)
        outside = np.cumsum(marks == ord('"'), dtype=np.uint8) % 2 == 0
        steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
        NESTING.check(np.cumsum(steps * outside, dtype=np.int32).max(initial=0), f"{name} is nested to")
