"""Runs jobs on one thread, joining those that wait at the same time."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
from concurrent.futures import Future
from typing import Any

from feedline.serving.jobs import Job

_Waiting = tuple[Job, "Future[Any]"]


class Batcher:
    """It never waits for company: a batch is whatever arrived while the model was busy."""

    def __init__(self, most_instances: int) -> None:
        self._most = most_instances
        self._queue: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="feedline model", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> Future[Any]:
        future: Future[Any] = Future()
        self._queue.put((job, future))
        return future

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _work(self) -> None:
        while (first := self._queue.get()) is not None:
            waiting = [first]
            with contextlib.suppress(queue.Empty):
                while sum(len(job.inputs) for job, _ in waiting) < self._most:
                    if (another := self._queue.get_nowait()) is None:
                        self._queue.put(None)
                        break
                    waiting.append(another)
            groups: dict[Any, list[_Waiting]] = {}
            for job, future in waiting:
                # Another model might normalize over its batch, so only feedline's exports share one.
                can_share = job.signature.is_independent and isinstance(job.inputs, list)
                if future.set_running_or_notify_cancel():
                    groups.setdefault(job.signature if can_share else future, []).append((job, future))
            for group in groups.values():
                _run(group)


def _run(group: list[_Waiting]) -> None:
    """If the group fails, its halves are tried, until the request at fault stands alone."""
    first, future = group[0]
    try:
        if len(group) == 1:
            future.set_result(first.run())
            return
        instances: list[Any] = [instance for job, _ in group for instance in job.inputs]
        results = iter(first.signature.run_instances(instances, blame=False))
    except Exception as error:
        if len(group) == 1:
            future.set_exception(error)
        else:
            _run(group[: len(group) // 2])
            _run(group[len(group) // 2 :])
        return
    for job, future in group:
        future.set_result(list(itertools.islice(results, len(job.inputs))))
