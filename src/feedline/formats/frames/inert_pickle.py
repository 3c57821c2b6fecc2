"""Reads a pickle without running it.

Each name that the pickle asks for is a stand-in, and calling one only notes the call. What comes out is a tree
that says what would have been built. Nothing of pandas or NumPy is reached, so nothing there can be misused.
"""

from __future__ import annotations

import functools
import io
import pickle
import pickletools
from collections.abc import Callable
from typing import Any

from feedline.core.errors import DataError

TRUST = "If you trust whoever made the file, pass trusted=True. Unpickling can then run any code."


class Noted:
    """A call to `name` with `arguments`, whose result was then given `state`."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any) -> Noted:
        noted = super().__new__(cls)
        noted.arguments, noted.state = arguments, None
        return noted

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> Noted:
        return _Indirect(self, *arguments)


class _Indirect(Noted):
    """A call to the result of another call, which is its first argument."""

    name = "()"


def name_of(value: Any) -> str | None:
    """Of a noted call, or of a stand-in itself."""
    return value.name if isinstance(value, Noted) or (isinstance(value, type) and issubclass(value, Noted)) else None


@functools.lru_cache(maxsize=256)
def _stand_in(name: str) -> type:
    """Safe to share: a pickle can only alter a class through `__setstate__`, which here needs an instance."""
    return type("Noted", (Noted,), {"name": name})


# For each opcode: the bytes of its argument, or as pickletools says how else its end is found.
_ARGUMENTS = {ord(op.code): op.arg.n if op.arg else 0 for op in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}


def _check_sizes(content: bytes) -> None:
    """The unpickler allocates whatever a length or a memo's index claims, before it looks for the data."""
    at, stop, put, long_put = 0, *(code[0] for code in (pickle.STOP, pickle.PUT, pickle.LONG_BINPUT))
    while (code := content[at]) != stop:
        size, start = _ARGUMENTS[code], at + 1
        if size >= 0:
            at = start + size
        elif size == pickletools.UP_TO_NEWLINE:
            at = content.index(b"\n", start) + 1
            at = content.index(b"\n", at) + 1 if code in pickle.GLOBAL + pickle.INST else at
        else:
            at = start + _LENGTH_BYTES[size] + int.from_bytes(content[start : start + _LENGTH_BYTES[size]], "little")
        if code in (put, long_put):
            index = int(content[start:at]) if code == put else int.from_bytes(content[start:at], "little")
            if index > at:
                raise ValueError("a memo's index is too large")


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, is_allowed: Callable[[str, str], bool]) -> None:
        super().__init__(stream, encoding="latin1")  # That encoding keeps the bytes of Python 2's strings.
        self._is_allowed = is_allowed

    def find_class(self, module: str, name: str) -> Any:
        if not self._is_allowed(module, name):
            raise DataError(f"the pickle uses {module}.{name}, which is not on the allow-list", remedy=TRUST)
        return _stand_in(name)


def read_inert(content: bytes, is_allowed: Callable[[str, str], bool]) -> Any:
    stream = io.BytesIO(content)
    try:
        _check_sizes(content)
        tree = _Reader(stream, is_allowed).load()
    except DataError:
        raise
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise DataError(f"the pickle is damaged or cut short ({type(error).__name__}: {error})") from None
    if stream.read(1):
        raise DataError("the file goes on after the end of its pickle", remedy="Store one frame in each file.")
    return tree
