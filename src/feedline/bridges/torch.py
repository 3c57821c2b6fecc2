"""The bridge to PyTorch."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from feedline.bridges.loader import Loader
from feedline.bridges.selection import Selection
from feedline.core.errors import PlanError
from feedline.core.ragged import Ragged
from feedline.engine.iterator import DatasetIterator, Passes

_MOST_WORKERS = 1024


class TorchLoader(Loader, torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Under a DataLoader, its workers take turns, so the rows and their order stay the same."""

    def __init__(self, passes: Passes, selection: Selection) -> None:
        super().__init__(passes, selection)
        # A DataLoader's workers get copies of this object, so the passes that each has started are counted here.
        self._counts = torch.zeros(_MOST_WORKERS, dtype=torch.int64, device="cpu").share_memory_()
        self._loads, self._shared_loads = 0, torch.zeros((), dtype=torch.int64, device="cpu").share_memory_()

    def _convert(self, name: str, value: Any) -> Any:
        if isinstance(value, Ragged):
            if value.values.dtype.hasobject:
                return value.to_list()
            return torch.nested.nested_tensor_from_jagged(
                self._convert(name, value.values), self._convert(name, value.offsets)
            )
        if isinstance(value, str | bytes):
            return value
        array = np.asarray(value)
        return array.tolist() if array.dtype.hasobject else torch.from_numpy(np.require(array, requirements="W"))

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            self._started = int(self._counts[0])
            self._counts += 1
            return super().__iter__()
        if self._loads != self._shared_loads:
            raise PlanError("Persistent workers do not see a state that is loaded later. Make a new DataLoader.")
        number = int(self._counts[worker.id])
        self._counts[worker.id] = number + 1
        if worker.id == 0:
            self._counts[worker.num_workers :] = number + 1
        return self._converted(DatasetIterator(self._passes, number, share=(worker.id, worker.num_workers)))

    def state(self) -> dict[str, Any]:
        if int(self._counts[0]) != self._started:
            raise PlanError(
                "A DataLoader's workers read ahead, so only your loop knows where it stands. Save its epoch and "
                "step, and resume with to_torch(epoch=, step=); or use this loader by itself."
            )
        return super().state()

    def state_dict(self) -> dict[str, Any]:
        return self.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from the state."""
        self._restart(state=state)
        self._counts.zero_()
        self._loads = int(self._shared_loads.add_(1))

    def __getstate__(self) -> dict[str, Any]:
        """For workers that are spawned. pickle alone refuses lambdas."""
        import cloudpickle

        return vars(self) | {"_passes": cloudpickle.dumps(self._passes), "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _passes=pickle.loads(state["_passes"]))
        for tensor in (self._counts, self._shared_loads):  # A plain copy has lost its place in shared memory.
            tensor.share_memory_()
