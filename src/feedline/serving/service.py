"""What HTTP and gRPC share: finding a model, the limits, the batcher, the metrics and the access log.

All of it is called on the event loop. A protocol handles each request like this, and has only `Refusal` to catch:

    with service.call("grpc", "predict", client) as call:
        model = service.model(call, name, version, label)
        return await service.answer(call, lambda: job_of(model, request), encode, size=size)
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal, TypeVar

from feedline.core.errors import DataError, brief
from feedline.serving.batcher import Batcher
from feedline.serving.jobs import Job
from feedline.serving.metrics import Metrics
from feedline.serving.model import Model
from feedline.serving.settings import Settings
from feedline.serving.versions import Status, Versions

Reason = Literal["invalid", "not_found", "too_large", "too_slow", "busy", "timeout", "unavailable", "internal"]
Method = Literal["predict", "classify", "regress", "metadata", "status", "other"]
_T = TypeVar("_T")

# Up to these, the work takes less time than handing it to a thread and back would cost other requests.
_SMALL_REQUEST_BYTES = 64 << 10
_SMALL_ANSWER_VALUES = 2048
# An upload may keep its place in a full queue for this long, and a second more for each megabyte that it has sent.
_UPLOAD_SECONDS = 1.0
_DRAINING = "The server is shutting down."
log = logging.getLogger("feedline")
access_log = logging.getLogger("feedline.access")


class Refusal(Exception):
    """Each protocol has its own code for each reason. The message is for the client."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(eq=False)
class Call:
    """One request. `protocol` and `method` label metrics, so they are never a client's text; `target` may be."""

    protocol: Literal["http", "grpc"]
    method: Method
    client: str
    target: str
    started: float
    version: int | None = None
    received: int = 0  # Bytes.


class Service:
    def __init__(self, name: str, versions: Versions, settings: Settings) -> None:
        self.name, self.settings, self._versions = name, settings, versions
        self.is_draining = False
        self._in_progress: dict[Call, asyncio.Task[Any]] = {}
        self._uploading: set[Call] = set()
        self._interrupted: dict[Call, Refusal] = {}
        self.metrics = Metrics(lambda: len(self._in_progress), lambda: self._batcher.waiting, lambda: versions.loaded)
        self._batcher: Batcher = Batcher(settings.max_batch, settings.max_decoded, self.metrics)
        # Few, since JSON holds the GIL and each thread keeps its own heap.
        self._threads = ThreadPoolExecutor(2, "feedline requests")

    def close(self) -> None:
        self._batcher.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def drain(self, is_urgent: Callable[[], bool]) -> None:
        """Takes no more requests, and waits for those in progress, each of which ends by its timeout."""
        self.is_draining, started = True, time.monotonic()
        while self._in_progress and not is_urgent():
            for call in list(self._uploading):
                if _due(call, started + _UPLOAD_SECONDS) < time.monotonic():
                    self._interrupt(call, Refusal("unavailable", _DRAINING))
            await asyncio.sleep(0.01)
        for call in list(self._in_progress):
            self._interrupt(call, Refusal("unavailable", _DRAINING))

    @contextlib.contextmanager
    def call(self, protocol: Literal["http", "grpc"], method: Method, client: str, target: str = "") -> Iterator[Call]:
        """Records the request that is handled in this block, and turns whatever fails there into a Refusal."""
        call, outcome = Call(protocol, method, client, target, time.monotonic()), "cancelled"
        try:
            yield call
            outcome = "ok"
        except Exception as error:
            refusal = _refusal_for(error)
            outcome = refusal.reason
            # These lead to the request's bytes, and are in cycles, which are collected only after dozens of requests.
            traceback.clear_frames(error.__traceback__)
            error.__cause__ = error.__context__ = None
            raise refusal from None
        finally:
            self._record(call, outcome)

    def _record(self, call: Call, outcome: str) -> None:
        seconds = time.monotonic() - call.started
        self.metrics.count_request(call.protocol, call.method, outcome, seconds)
        if self.settings.access_log:
            entry = {
                "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
                "client": call.client,
                "protocol": call.protocol,
                "method": call.method,
                "target": call.target[:200],
                "version": call.version,
                "outcome": outcome,
                "bytes": call.received,
                "ms": round(seconds * 1000, 2),
            }
            access_log.info("%s", json.dumps(entry))  # Which escapes all but printable ASCII.

    def model(self, call: Call, name: str, version: int | None = None, label: str | None = None) -> Model:
        """With neither a version nor a label, the highest that is loaded."""
        self._check_name(name)
        loaded = self._versions.loaded
        if label is not None:
            if label not in self.settings.label:
                raise Refusal("invalid", f"Unrecognized version label: {brief(label)}.")
            version = self.settings.label[label]
        if version is None:
            version = max(loaded)
        elif version not in loaded:
            raise self._not_served(version)
        call.version = version
        return loaded[version]

    def statuses(self, name: str, version: int | None = None) -> list[Status]:
        """Highest first. As in TF Serving, a label plays no part here."""
        self._check_name(name)
        found = [status for status in self._versions.statuses() if version in (None, status.version)]
        if version is not None and not found:
            raise self._not_served(version)
        return found

    def _check_name(self, name: str) -> None:
        if name != self.name:
            raise Refusal("not_found", f"There is no model {brief(name)}; this server has {self.name!r}.")

    def _not_served(self, version: int) -> Refusal:
        served = sorted(self._versions.loaded)
        verb = "is" if len(served) == 1 else "are"
        return Refusal("not_found", f"Version {version} is not served; {', '.join(map(str, served))} {verb}.")

    async def answer(
        self,
        call: Call,
        make_job: Callable[[], Job],
        encode: Callable[[Any], _T],
        *,
        size: int = 0,
        upload: Callable[[], Awaitable[int]] | None = None,
    ) -> _T:
        """`encode(job.respond(results))`. It and `make_job` run on another thread if there is much to do.

        Args:
            size: The bytes that `make_job` parses.
            upload: Receives a request that has not arrived yet, adds to `call.received` as it goes, and gives the
                size. The request counts from before that, so that the limits together bound the memory.
        """
        self._admit(call)
        late = Refusal("timeout", f"The request took more than {self.settings.timeout:g} seconds.")
        timer = asyncio.get_running_loop().call_later(self.settings.timeout, self._interrupt, call, late)
        try:
            if upload is None:
                call.received = size
            else:
                self._uploading.add(call)
                size = await upload()
                self._uploading.discard(call)
            return await self._run(make_job, encode, size)
        except asyncio.CancelledError:
            if call in self._interrupted:
                raise self._interrupted[call] from None
            raise
        finally:
            timer.cancel()
            self._uploading.discard(call)
            self._in_progress.pop(call, None)
            self._interrupted.pop(call, None)

    async def _run(self, make_job: Callable[[], Job], encode: Callable[[Any], _T], size: int) -> _T:
        job = make_job() if size <= _SMALL_REQUEST_BYTES else await self._aside(make_job)
        results = await self._batcher.run(job)
        if _is_small(results):
            return encode(job.respond(results))
        return await self._aside(lambda: encode(job.respond(results)))

    async def _aside(self, work: Callable[[], _T]) -> _T:
        return await asyncio.wrap_future(self._threads.submit(work))

    def _admit(self, call: Call) -> None:
        if self.is_draining:
            raise Refusal("unavailable", _DRAINING)
        if len(self._in_progress) >= self.settings.max_queue:
            slowest = min(self._uploading, key=_due, default=None)
            if slowest is None or _due(slowest) > time.monotonic():
                raise Refusal("busy", f"{len(self._in_progress)} requests are waiting already. Try again later.")
            self._interrupt(slowest, Refusal("too_slow", "The body came too slowly, while others were waiting."))
        task = asyncio.current_task()
        assert task is not None
        self._in_progress[call] = task

    def _interrupt(self, call: Call, refusal: Refusal) -> None:
        if (task := self._in_progress.pop(call, None)) is not None:
            self._uploading.discard(call)
            self._interrupted[call] = refusal
            task.cancel()


def _due(upload: Call, start: float | None = None) -> float:
    return (start or upload.started) + _UPLOAD_SECONDS + upload.received / 1e6


def _is_small(results: Any) -> bool:
    """A string may have any length."""
    values = 0
    for outputs in results if isinstance(results, list) else [results]:
        for array in outputs.values():
            values += 16 + array.size
            if array.dtype.hasobject and values <= _SMALL_ANSWER_VALUES:
                values += sum(map(len, array.flat)) // 32
        if values > _SMALL_ANSWER_VALUES:
            return False
    return True


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, DataError):
        return Refusal("invalid", str(error))
    log.error("A request failed.", exc_info=error)
    return Refusal("internal", "The server failed. Its log has the cause.")
