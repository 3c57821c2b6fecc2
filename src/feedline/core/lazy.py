"""Libraries that are slow to import, and that many programs never need."""

import importlib
import sys
from typing import Any


def is_from(value: Any, module: str, *classes: str) -> bool:
    """Without importing the module: if it is not loaded, or only half by another thread, the value is not from it."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


class LazyModule:
    """Imports on first use. Unlike importlib's LazyLoader, it is thread-safe and puts no stand-in in sys.modules."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._module: Any = None

    def __getattr__(self, attribute: str) -> Any:
        self._module = self._module or importlib.import_module(self._name)  # Importing again takes microseconds.
        return getattr(self._module, attribute)


pa, pc, pq = LazyModule("pyarrow"), LazyModule("pyarrow.compute"), LazyModule("pyarrow.parquet")
