"""The HTTP server, with the routes of TF Serving, Cloud ML Engine and Vertex AI."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import io
import itertools
import json
import logging
import os
import queue
import re
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from feedline.core.errors import DataError, PlanError, brief, printable
from feedline.formats.versions import newest
from feedline.serving.jobs import Job, examples_job, predict_job
from feedline.serving.loading import load_model
from feedline.serving.model import Model
from feedline.storage.compression import inflate

_POLL_SECONDS = 1.0
_Waiting = tuple[Job, "Future[Any]"]
_T = TypeVar("_T")
_ROUTE = re.compile(
    r"/v1(?P<project>/projects/[^/]+)?/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[^/:]+)|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>/metadata|:predict|:classify|:regress)?"
)
log = logging.getLogger("feedline")


class _NewestModel:
    """`current` changes only once a new version is loaded and warm. One that fails to load is left aside."""

    def __init__(self, base: str) -> None:
        self._base = base
        self.current = self._load(*newest(base))
        self._failed: object = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="feedline versions", daemon=True)
        self._thread.start()

    @staticmethod
    def _load(version: int, folder: str) -> Model:
        model = load_model(folder, version)
        model.warm_up()
        return model

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            with contextlib.suppress(DataError, OSError):  # The folder may be gone for a moment.
                version, folder = newest(self._base)
                if version != self.current.version and (state := _state_of(folder)) != self._failed:
                    self._switch(version, folder, state)

    def _switch(self, version: int, folder: str, state: object) -> None:
        try:
            self.current = self._load(version, folder)
            log.info("Serving version %d.", version)
        except Exception as error:  # Whatever a new version does, later ones must still be noticed.
            self._failed = state
            log.warning("Still serving version %d. %s", self.current.version, error)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()


def _state_of(folder: str) -> list[tuple[str, int, int]]:
    """A version that was still being copied is tried again when its files have changed."""
    paths = sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [(path, status.st_size, status.st_mtime_ns) for path in paths for status in [os.stat(path)]]


class _Batcher:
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


@dataclass(frozen=True)
class Settings:
    name: str
    max_body: int
    max_queue: int
    timeout: float
    health_route: str | None
    predict_route: str | None


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _json(content: Any, status: int = 200) -> Response:
    # Messages quote the request, so a browser must never take them for a page.
    return Response(json.dumps(content), status, {"X-Content-Type-Options": "nosniff"}, "application/json")


class _App:
    def __init__(self, models: _NewestModel, batcher: _Batcher, settings: Settings) -> None:
        self._models, self._batcher, self._settings = models, batcher, settings
        self._in_progress = 0
        self._threads = ThreadPoolExecutor(4)  # Few, since JSON holds the GIL and each thread keeps its own heap.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._route(Request(scope, receive), scope["path"])
        except (_Refusal, DataError) as error:
            response = _json({"error": str(error)}, getattr(error, "status", 400))
        except ClientDisconnect:
            return
        except Exception:
            log.exception("A request failed.")
            response = _json({"error": "The server failed. Its log has the cause."}, 500)
        await response(scope, receive, send)

    async def _route(self, request: Request, path: str) -> Response:
        model, settings = self._models.current, self._settings
        if (request.method, path) == ("GET", settings.health_route):
            return _json({})
        if (request.method, path) == ("POST", settings.predict_route):
            return await self._answer(request, functools.partial(predict_job, model))
        if not path.startswith("/v1/"):
            return Response("Not found", 404, media_type="text/plain")
        route = _ROUTE.fullmatch(path)
        action = (route and route["action"]) or ""
        method = "POST" if action.startswith(":") else "GET"
        if not route or request.method != method or (route["project"] and action != ":predict"):
            hint = " Send it as a POST." if method == "POST" and request.method != method else ""
            raise _Refusal(400, f"Malformed request: {request.method} {brief(path, 200)}.{hint}")
        self._check_servable(route, model)
        if action == ":predict":
            return await self._answer(
                request, functools.partial(predict_job, model, always_named=bool(route["project"]))
            )
        if action.startswith(":"):
            return await self._answer(request, lambda body: examples_job(model, body, action[1:]))
        if action:
            spec = {"name": settings.name, "signature_name": "", "version": str(model.version)}
            return _json({"model_spec": spec, "metadata": model.metadata()})
        ok = {"error_code": "OK", "error_message": ""}
        return _json({"model_version_status": [{"version": str(model.version), "state": "AVAILABLE", "status": ok}]})

    def _check_servable(self, route: re.Match[str], model: Model) -> None:
        if route["name"] != self._settings.name:
            raise _Refusal(404, f"There is no model {brief(route['name'])}; this server has {self._settings.name!r}.")
        if route["label"] and route["action"]:
            raise _Refusal(400, f"Unrecognized version label: {brief(route['label'])}.")
        version = (route["version"] or str(model.version)).removeprefix("v" if route["project"] else "")
        if not re.fullmatch(r"[0-9]{1,18}", version):
            raise _Refusal(404 if route["project"] else 400, f"A version is a number, not {brief(version)}.")
        if int(version) != model.version:
            raise _Refusal(404, f"Version {int(version)} is not served; {model.version} is.")

    async def _answer(self, request: Request, make_job: Callable[[bytes], Job]) -> Response:
        """A request counts from before its body is read, so that the limits together bound the memory."""
        if self._in_progress >= self._settings.max_queue:
            raise _Refusal(429, f"{self._in_progress} requests are waiting already. Try again later.")
        self._in_progress += 1
        try:
            return await asyncio.wait_for(self._run(request, make_job), self._settings.timeout)
        except asyncio.TimeoutError:
            raise _Refusal(504, f"The request took more than {self._settings.timeout:g} seconds.") from None
        finally:
            self._in_progress -= 1

    async def _run(self, request: Request, make_job: Callable[[bytes], Job]) -> Response:
        encoding, body = request.headers.get("content-encoding", "identity").lower(), await self._body(request)
        if encoding not in ("gzip", "identity"):
            raise _Refusal(400, f"The content encoding must be gzip or none, not {brief(encoding)}.")
        job = await self._aside(lambda: make_job(self._inflated(body) if encoding == "gzip" else body))
        results = await asyncio.wrap_future(self._batcher.submit(job))
        return await self._aside(lambda: _json(job.respond(results)))

    async def _aside(self, work: Callable[[], _T]) -> _T:
        return await asyncio.wrap_future(self._threads.submit(work))

    async def _body(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        body = io.BytesIO()
        async for part in request.stream():
            self._check_size(body.tell() + len(part))
            body.write(part)
        return body.getvalue()

    def _inflated(self, body: bytes) -> bytes:
        content = io.BytesIO()
        for part in inflate(io.BytesIO(body), "gzip"):
            self._check_size(content.tell() + len(part))
            content.write(part)
        return content.getvalue()

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body:
            raise _Refusal(
                413, f"The body has more than {self._settings.max_body:,} bytes, which is this server's limit."
            )


def serve(base: str, host: str, port: int, max_batch: int, settings: Settings) -> None:
    with contextlib.closing(_NewestModel(base)) as models, contextlib.closing(_Batcher(max_batch)) as batcher:
        family, address = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:  # Only now, since an open port tells Vertex AI and others that the server is alive.
            listener = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            raise PlanError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
        # Connections inherit it; without it each answer waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = _App(models, batcher, settings)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", interface="asgi3"))
        # uvicorn finishes the requests in progress, and then raises the signal again for this handler.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        url = f"http://{address}:{listener.getsockname()[1]}/v1/models/{settings.name}"
        log.info("Serving version %d at %s", models.current.version, printable(url))
        server.run([listener])
