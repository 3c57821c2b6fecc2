"""Libraries that are slow to import, and that many programs never need."""

import importlib
from typing import Any


class LazyModule:
    """Imports on first use. Unlike importlib's LazyLoader, it is thread-safe and puts no stand-in in sys.modules."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._module: Any = None

    def __getattr__(self, attribute: str) -> Any:
        self._module = self._module or importlib.import_module(self._name)  # Importing again takes microseconds.
        return getattr(self._module, attribute)


pa, pc, pq = LazyModule("pyarrow"), LazyModule("pyarrow.compute"), LazyModule("pyarrow.parquet")
