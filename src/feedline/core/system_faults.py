"""Tells a fault of the machine from one of the data. The first may pass, so no record is to blame for it."""

from __future__ import annotations

import errno
import re
import sys

_NAMES = "EIO ENOMEM ENOSPC EDQUOT EMFILE ENFILE EAGAIN EBUSY EINTR ESTALE ENODEV ENXIO ENOBUFS ETIMEDOUT ENOTCONN"
_NETWORK = "ENETDOWN ENETUNREACH ENETRESET EHOSTDOWN EHOSTUNREACH ECONNABORTED ECONNRESET ECONNREFUSED"
_BUSY = (429, 502, 503, 504)  # Of HTTP.
SYSTEM_ERRNOS = frozenset(getattr(errno, name) for name in f"{_NAMES} {_NETWORK}".split())


def is_system_fault(error: BaseException | None) -> bool:
    """Libraries wrap what they catch, so its stated causes count too. What was merely being handled does not."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, MemoryError | ConnectionError | TimeoutError | ImportError):
            return True
        if isinstance(error, OSError) and error.errno in SYSTEM_ERRNOS:
            return True
        if re.search(
            "OutOfMemory|ResourceExhausted|can't allocate memory", type(error).__name__ + _runtime_text(error)
        ):
            return True  # As PyTorch and TensorFlow say it.
        if (getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", 0)) in _BUSY:
            return True
        seen.add(id(error))
        error = error.__cause__
    return False


def _runtime_text(error: BaseException) -> str:
    return str(error) if type(error) is RuntimeError else ""


def is_handling_system_fault() -> bool:
    """Whether feedline's own code caught one, and is now wording it as an error of ours."""
    _, error, trace = sys.exc_info()
    catcher = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return catcher.startswith("feedline.") and is_system_fault(error)
