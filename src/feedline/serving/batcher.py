"""The one thread that calls the models, on as many waiting requests at a time as may share a batch."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import re
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.core import limits
from feedline.core.errors import DataError
from feedline.serving.jobs import Job
from feedline.serving.metrics import Metrics

_MOST_GUESSES = 8  # Where many requests are bad, halving takes less work.


class _Waiting(NamedTuple):
    job: Job
    future: asyncio.Future[Any]
    since: float


class Batcher:
    """It never waits for company: a batch is whatever arrived while the model was busy."""

    def __init__(self, most_instances: int, most_decoded: int, metrics: Metrics) -> None:
        self._most, self._most_decoded, self._metrics = most_instances, most_decoded, metrics
        self._queue: dict[asyncio.Future[Any], _Waiting] = {}
        self._changed = threading.Condition(threading.Lock())
        self._is_closed = False
        # A daemon, so that a model that hangs cannot keep the process from ending.
        self._thread = threading.Thread(target=self._work, name="feedline model", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    async def run(self, job: Job) -> Any:
        future = asyncio.get_running_loop().create_future()
        with self._changed:
            self._queue[future] = _Waiting(job, future, time.monotonic())
            self._changed.notify()
        try:
            return await future
        except asyncio.CancelledError:
            with self._changed:  # Or requests that were given up would pile up behind a model that hangs.
                self._queue.pop(future, None)
            raise

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join(1)

    def _work(self) -> None:
        while group := self._next_group():
            started = time.monotonic()
            self._run(group)
            instances = sum(_instances(each.job) for each in group)
            self._metrics.count_batch(instances, time.monotonic() - started, [started - each.since for each in group])
            del group  # It holds the requests, and a version that may be unloaded meanwhile.

    def _next_group(self) -> list[_Waiting]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            group = [] if self._is_closed else list(self._first_and_its_company())
            for each in group:
                del self._queue[each.future]
            return group

    def _first_and_its_company(self) -> Iterator[_Waiting]:
        queue = iter(self._queue.values())
        yield (first := next(queue))
        room = self._most - len(first.job.inputs) if _can_share(first.job) else 0
        for other in queue:
            if room <= 0:
                return
            if other.job.signature is first.job.signature and _can_share(other.job):
                room -= len(other.job.inputs)
                yield other

    def _run(self, group: list[_Waiting], guesses: int = _MOST_GUESSES) -> None:
        """If the group fails, it is split until the request at fault stands alone.

        So a group can have the limit of one request on what it decodes to, and yet none fails for its neighbours' size.
        """
        outcomes: list[Any]
        try:
            with limits.for_request(self._most_decoded):
                outcomes = _results([each.job for each in group])
        except BaseException as error:  # Even sys.exit() in a model must not end this thread.
            is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)  # As a future takes them.
            outcomes = [error if is_plain else RuntimeError(f"The model raised {error!r}.")] if len(group) == 1 else []
            suspect = _suspect(group, error) if guesses else None
        if outcomes:
            with contextlib.suppress(RuntimeError):  # The server has stopped.
                group[0].future.get_loop().call_soon_threadsafe(_deliver, group, outcomes)
        elif suspect is not None:
            self._run([group[suspect]])
            self._run(group[:suspect] + group[suspect + 1 :], guesses - 1)
        else:
            self._run(group[: len(group) // 2], 0)
            self._run(group[len(group) // 2 :], 0)


def _suspect(group: list[_Waiting], error: BaseException) -> int | None:
    """Which request has the instance that the error names. Taking it out keeps the others in one batch."""
    found = re.match(r"instance (\d{1,9})", str(error)) if isinstance(error, DataError) and error._skippable else None
    ends = itertools.accumulate(len(each.job.inputs) for each in group)
    return next((number for number, end in enumerate(ends) if int(found[1]) < end), None) if found else None


def _can_share(job: Job) -> bool:
    """Another model might normalize over its batch, so only feedline's exports share one."""
    return job.signature.is_independent and isinstance(job.inputs, list)


def _instances(job: Job) -> int:
    if isinstance(job.inputs, list):
        return len(job.inputs)
    return max((len(tensor) for tensor in job.inputs.values() if tensor.ndim), default=1)


def _results(jobs: list[Job]) -> list[Any]:
    if len(jobs) == 1:
        return [jobs[0].run()]
    instances: list[Any] = [instance for job in jobs for instance in job.inputs]
    results = iter(jobs[0].signature.run_instances(instances, blame=False))
    return [list(itertools.islice(results, len(job.inputs))) for job in jobs]


def _deliver(group: list[_Waiting], outcomes: list[Any]) -> None:
    for (_, future, _), outcome in zip(group, outcomes, strict=True):
        if not future.done():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
