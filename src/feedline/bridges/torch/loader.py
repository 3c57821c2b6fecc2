"""The loader that `to_torch` gives."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import torch

from feedline.bridges.loader import Loader, StartedOnDemand
from feedline.bridges.selection import Selection
from feedline.bridges.torch import accelerate, lightning
from feedline.bridges.torch.devices import CopiedAhead, Placement
from feedline.bridges.wiring import warn_if_every_rank_gets_all, warn_of_unmarked_fillers
from feedline.core.callers import calling_object, is_called_from
from feedline.core.errors import PlanError, warn
from feedline.core.ragged import Ragged
from feedline.engine.copied_generators import warning_of_copied_generators
from feedline.engine.iterator import DatasetIterator, Passes
from feedline.engine.state import Position, first_position, in_world
from feedline.plan.sharding import misplaced

_MOST_WORKERS = 1024
_DATA_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader")


class TorchLoader(Loader, torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Under a DataLoader, its workers take turns, so the rows and their order stay the same.

    Those get copies of this object, so where each one's next pass starts is kept in shared memory.
    """

    def __init__(self, passes: Passes, selection: Selection, device: Any = None, pin_memory: bool = False) -> None:
        self._starts, self._owner = (
            _shared(torch.zeros((_MOST_WORKERS, 5), dtype=torch.int64, device="cpu")),
            os.getpid(),
        )
        self._placement = Placement.of(device, pin_memory)
        self._prepared: accelerate.Prepared | None = None
        self._trained: lightning.Progress | None = None
        self._is_for_one_worker = self._is_first_pass_dropped = self._was_measured = False
        super().__init__(passes, selection)
        _loaders.add(self)

    def _convert(self, name: str, value: Any, move: Callable[[Any], Any] = lambda tensor: tensor) -> Any:
        if isinstance(value, Ragged):
            if value.values.dtype.hasobject:
                return value.to_list()
            values, offsets = (self._convert(name, part, move) for part in (value.values, value.offsets))
            return torch.nested.nested_tensor_from_jagged(values, offsets)
        if isinstance(value, str | bytes):
            return value
        array = np.asarray(value)
        return array.tolist() if array.dtype.hasobject else move(torch.from_numpy(np.require(array, requirements="W")))

    def _moved_element(self, row: dict[str, Any], move: Callable[[Any], Any]) -> Any:
        return self._selection.arrange({name: self._convert(name, value, move) for name, value in row.items()})

    @property
    def _next(self) -> Position:  # type: ignore[override]
        return Position(*self._starts[getattr(_worker(), "id", 0)].tolist())

    def _go_to(self, position: Position) -> None:
        """Each worker keeps its own row, and the first also those of workers that a later DataLoader may have."""
        worker, row = _worker(), torch.tensor(astuple(position), device="cpu")
        self._starts[worker.id if worker else slice(None)] = row
        if worker and worker.id == 0:
            self._starts[worker.num_workers :] = row
        self._last_set, self._latest = position, None

    def _settle(self) -> None:
        """Takes in where it now is: perhaps in a new rank's process, and perhaps under a trainer."""
        if _worker():
            return
        if self._owner != os.getpid():  # Ranks that were forked or spawned must not count each other's epochs.
            self._starts, self._owner = _shared(self._starts.clone()), os.getpid()
        if place := misplaced(self._passes.node):
            self._move_to(*place)

    def _move_to(self, rank: int, world: int) -> None:
        if self._was_measured:
            warn(f"len() was taken before the {world} ranks were known, so it was too large. Take it afterwards.")
        self._passes = self._passes.on_rank(rank, world)
        self._go_to(in_world(self._passes.node, self._next))
        warn_of_unmarked_fillers(self._passes.node, self._selection)

    def _before_copying(self) -> None:
        """A worker cannot see who started it."""
        if _worker():
            return
        self._settle()
        self._prepared = accelerate.Prepared.calling()
        # Each worker ends with a short batch of its own, which a trainer that goes by the length would never take.
        is_counted = lightning.is_calling() and getattr(_data_loader(), "batch_size", None)
        self._is_for_one_worker = bool(self._prepared or is_counted)

    def __len__(self) -> int:
        self._settle()
        self._is_first_pass_dropped &= not lightning.has_opened_a_pass()
        if trainer := lightning.trainer_setting_up():
            self._follow(trainer)
        prepared, self._was_measured = accelerate.Prepared.calling(), True
        return super().__len__() * (prepared.ranks_to_read(self._passes.node) if prepared else 1)

    def _follow(self, trainer: Any) -> None:
        lightning.check_divided(trainer, self._passes.plan)
        self._trained = lightning.Progress.of(trainer, getattr(_data_loader(), "batch_size", None) or 1)
        self._is_first_pass_dropped = self._trained.drops_first_pass
        if self._trained.epochs and not self._passes.is_resumed:
            self._go_to(self._trained.position(self._passes.node))

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch. If it was to resume within that epoch, it still does."""
        self._settle()
        if prepared := accelerate.Prepared.calling():
            prepared.ranks_to_read(self._passes.node)
            prepared.check(self._passes.node, self._selection)
        may_go_back = not prepared or not (accelerate.is_setting_epoch_unasked() or self._passes.is_resumed)
        if may_go_back or epoch > self._next.epoch:
            super().set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        if _worker():  # At once, since a worker may be stopped before its first row, and must not fall behind.
            self._claimed = self._next if self._is_first_pass_dropped else self._claim_pass()
            self._is_first_pass_dropped = False
            return StartedOnDemand(functools.partial(self._open_in_worker, self._claimed))
        self._settle()
        self._prepared = accelerate.Prepared.calling()
        if self._is_first_pass_dropped:
            return StartedOnDemand(functools.partial(self._rows, self._next))
        return super().__iter__()

    def _open(self) -> Iterator[Any]:
        if self._prepared:
            return self._rows_to_deal(self._prepared, self._claim_pass())
        if self._placement is None:
            return super()._open()
        warn_if_every_rank_gets_all(self._passes.node)
        rows = CopiedAhead(DatasetIterator(self._passes, self._claim_pass()), self._placement, self._moved_element)
        self._latest = rows.progress
        return rows

    def _open_in_worker(self, position: Position) -> Iterator[Any]:
        worker = _worker()
        if self._placement:
            raise PlanError("device= and pin_memory= do not reach through a DataLoader's workers. Leave that out.")
        if self._is_for_one_worker and worker.id:
            return iter(())
        if self._prepared:
            rows = self._rows_to_deal(self._prepared, position)
        else:
            warn_if_every_rank_gets_all(self._passes.node)
            rows = self._rows(position, (0, 1) if self._is_for_one_worker else (worker.id, worker.num_workers))
        return warning_of_copied_generators(self._passes.node, rows)

    def _rows_to_deal(self, prepared: accelerate.Prepared, position: Position) -> Iterator[Any]:
        if (world := prepared.ranks_to_read(self._passes.node)) == 1:
            return prepared.check_resumed_within(self._rows(position))
        ranks = [self._passes.on_rank(rank, world) for rank in range(world)]
        rows = [DatasetIterator(passes, position, convert=self._element) for passes in ranks]
        self._passes.latest = ranks[0].latest
        return prepared.check_resumed_within(itertools.chain.from_iterable(zip(*rows, strict=True)))

    def state(self) -> dict[str, Any]:
        self._settle()
        if self._next != self._last_set:
            raise PlanError(
                "A DataLoader's workers read ahead, so only your loop knows where it stands. Save its epoch and "
                "step, and resume with to_torch(epoch=, step=); or use this loader by itself."
            )
        if self._prepared and accelerate.is_in_a_pass() and not is_called_from(*_DATA_LOADERS):
            raise PlanError(
                "A DataLoader that Accelerate prepared reads ahead, so only your loop knows where it stands. "
                "Resume with set_epoch and skip_first_batches, or use this loader by itself."
            )
        return super().state()

    def state_dict(self) -> dict[str, Any]:
        if not _worker():
            return self.state()
        # A StatefulDataLoader asks before the first row. With one worker reading, its position is the whole state.
        self._is_for_one_worker = True
        return self._passes.state(self._latest.position if self._latest else self._claimed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from the state."""
        self._settle()
        position = first_position(self._passes.plan, None, 0, state)
        if self._trained and (_worker() or lightning.is_calling()):
            position = self._trained.corrected(self._passes.node, position)
        self._is_for_one_worker |= bool(_worker())
        self._go_to(position)

    def __getstate__(self) -> dict[str, Any]:
        """For workers that are spawned. pickle alone refuses lambdas."""
        import cloudpickle

        self._before_copying()
        return vars(self) | {"_passes": cloudpickle.dumps(replace(self._passes)), "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _passes=pickle.loads(state["_passes"]))
        _shared(self._starts)  # A plain copy has lost its place in shared memory.
        _loaders.add(self)


def _worker() -> Any:
    return torch.utils.data.get_worker_info()


def _data_loader() -> Any:
    return calling_object(*_DATA_LOADERS, having="batch_sampler")


def _shared(tensor: Any) -> Any:
    return tensor.share_memory_()


def _before_fork() -> None:
    if _data_loader() is not None:
        for loader in list(_loaders):
            loader._before_copying()


_loaders: weakref.WeakSet[TorchLoader] = weakref.WeakSet()
os.register_at_fork(before=_before_fork)
