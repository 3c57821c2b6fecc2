"""Looks into JSON without parsing it: how deep it goes, and where the items of an array lie."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

import numpy as np

from feedline.core.errors import DataError
from feedline.core.limits import NESTING

_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_SPACE = re.compile(r"[ \t\n]*")


def check_nesting(text: bytes, name: str, flat_objects: int = 0) -> None:
    """`flat_objects` are known to hold no others, so together they add at most one level."""
    if text.count(b"[") + text.count(b"{") - max(flat_objects - 1, 0) > NESTING.value:
        # Once escapes are gone, quotes take turns to open and close.
        marks = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS), np.uint8)
        outside = np.cumsum(marks == ord('"'), dtype=np.uint8) % 2 == 0
        steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
        NESTING.check(np.cumsum(steps * outside, dtype=np.int32).max(initial=0), f"{name} is nested to")


def opens_an_array(text: str) -> bool:
    return re.match(r"\s*\[\s*[{\]]", text) is not None


def is_array(text: str) -> bool:
    """Not if a whole array on the first line is followed by more lines: those are JSON Lines."""
    return opens_an_array(text) and not re.match(r"\s*\[.*\][ \t]*\n\s*[\[{]", text)


def array_items(name: str, text: str) -> Iterator[tuple[int, str]]:
    """Each with the line on which it starts. Nothing can be trusted behind a fault in the syntax, so that raises."""
    try:
        check_nesting(text.encode(), "the file")
        line, counted = 1, 0
        for start, end in _spans(text):
            line, counted = line + text.count("\n", counted, start), start
            yield line, text[start:end]
    except DataError as error:
        raise error._in_row(0).at(name) from None
    except json.JSONDecodeError as error:
        fact = f"cannot read it as a JSON array ({error.msg} at character {error.colno})"
        remedy = "Mend it there: the file must be one whole array of objects, or have one object on each line."
        raise DataError(fact, place=f"{name}, line {error.lineno}", remedy=remedy) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"cannot read it as a JSON array ({error})", place=name) from None


def _spans(text: str) -> Iterator[tuple[int, int]]:
    def skip(at: int) -> int:
        return next(_SPACE.finditer(text, at)).end()

    decoder, at = json.JSONDecoder(), skip(text.index("[") + 1)
    has_more = not text.startswith("]", at)
    while has_more:
        end = decoder.raw_decode(text, at)[1]
        yield at, end
        at = skip(end)
        if has_more := text.startswith(",", at):
            at = skip(at + 1)
    if not text.startswith("]", at):
        raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
    if (at := skip(at + 1)) < len(text):
        raise json.JSONDecodeError("Extra data", text, at)
