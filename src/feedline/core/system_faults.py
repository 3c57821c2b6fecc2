"""Tells a fault of the machine from one of the data. The first may pass, so no record is to blame for it."""

from __future__ import annotations

import errno
import re
import sys

_NAMES = "EIO ENOMEM ENOSPC EDQUOT EMFILE ENFILE EAGAIN EBUSY EINTR ESTALE ENODEV ENXIO ENOBUFS ETIMEDOUT ENOTCONN"
_NETWORK = "ENETDOWN ENETUNREACH ENETRESET EHOSTDOWN EHOSTUNREACH ECONNABORTED ECONNRESET ECONNREFUSED"
SYSTEM_ERRNOS = frozenset(getattr(errno, name) for name in f"{_NAMES} {_NETWORK}".split())


def is_system_fault(error: BaseException | None) -> bool:
    """Libraries wrap what they catch, so its causes count too."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, MemoryError | ConnectionError | TimeoutError | ImportError):
            return True
        if isinstance(error, OSError) and error.errno in SYSTEM_ERRNOS:
            return True
        if re.search("OutOfMemory|ResourceExhausted", type(error).__name__):  # Of PyTorch and TensorFlow.
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def is_handling_system_fault() -> bool:
    """Whether feedline's own code caught one, and is now wording it as an error of ours."""
    _, error, trace = sys.exc_info()
    catcher = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return catcher.startswith("feedline.") and is_system_fault(error)
