"""Pins batches and copies them to a device, on a thread of its own, while the consumer works on the one before."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch

from feedline.core.errors import PlanError, brief, warn
from feedline.engine.iterator import DatasetIterator


@dataclass(frozen=True)
class Placement:
    device: Any
    pins: bool

    @classmethod
    def of(cls, device: Any, pin_memory: bool) -> Placement | None:
        try:
            device = None if device is None else torch.empty(0, device=device).device  # "cuda" gets its index.
        except (RuntimeError, TypeError, AssertionError, ImportError) as error:
            raise PlanError(f"device={brief(device)} cannot be used: {str(error).splitlines()[0]}") from None
        if pin_memory and not torch.cuda.is_available():
            warn("pin_memory=True has no effect, because there is no CUDA device.")
        pins = bool(pin_memory and torch.cuda.is_available())
        return cls(device, pins) if pins or device is not None else None

    def move(self, tensor: Any) -> Any:
        tensor = tensor.pin_memory() if self.pins else tensor
        return tensor if self.device is None else tensor.to(self.device, non_blocking=self.is_cuda)

    @property
    def is_cuda(self) -> bool:
        return getattr(self.device, "type", None) == "cuda"


class CopiedAhead:
    """Its own `progress` counts what the consumer has had, not what is copied."""

    def __init__(self, rows: DatasetIterator, placement: Placement, element: Callable[..., Any]) -> None:
        self.progress, self._device = replace(rows._progress), placement.device if placement.is_cuda else None
        self._thread = ThreadPoolExecutor(1, "feedline-device")
        self._copy = _Copy(rows, placement, element)
        self._ahead: Future[tuple[Any, list[Any]] | None] = self._thread.submit(self._copy)
        self.close = weakref.finalize(self, _stop, rows, self._thread)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        try:
            if not self.close.alive and not self.progress.has_ended:
                raise PlanError("This iterator was stopped before its end. Make a new one.")
            if (copied := self._ahead.result()) is None:
                self.progress.has_ended = True
                raise StopIteration
            self._ahead = self._thread.submit(self._copy)
            for tensor in copied[1] if self._device else ():  # Or its memory may be reused while the model reads it.
                tensor.record_stream(torch.cuda.current_stream(self._device))
        except BaseException:
            self.close()
            raise
        self.progress.delivered += 1
        return copied[0]


def _stop(rows: DatasetIterator, thread: ThreadPoolExecutor) -> None:
    rows.close()
    thread.shutdown(wait=False)


class _Copy:
    """Gives the next element and its tensors. On CUDA it has a stream of its own, so that it overlaps the model."""

    def __init__(self, rows: DatasetIterator, placement: Placement, element: Callable[..., Any]) -> None:
        self._rows, self._placement, self._element = rows, placement, element
        self._stream = torch.cuda.Stream(placement.device) if placement.is_cuda else None

    def __call__(self) -> tuple[Any, list[Any]] | None:
        if (row := next(self._rows, None)) is None:
            return None
        tensors = []

        def move(tensor: Any) -> Any:
            tensors.append(self._placement.move(tensor))
            return tensors[-1]

        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            element = self._element(row, move)
        if self._stream:
            self._stream.synchronize()
        return element, tensors
