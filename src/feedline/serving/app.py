"""The HTTP routes of TF Serving, Cloud ML Engine and Vertex AI."""

from __future__ import annotations

import asyncio
import functools
import io
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from feedline.core.errors import DataError, brief
from feedline.serving.batcher import Batcher
from feedline.serving.jobs import Job, examples_job, predict_job
from feedline.serving.model import Model
from feedline.serving.versions import NewestModel, log
from feedline.storage.compression import inflate

_T = TypeVar("_T")

_ROUTE = re.compile(
    r"/v1(?P<project>/projects/[^/]+)?/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[^/:]+)|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>/metadata|:predict|:classify|:regress)?"
)


@dataclass(frozen=True)
class Settings:
    name: str
    max_body: int
    max_queue: int
    timeout: float
    health_route: str | None
    predict_route: str | None


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _json(content: Any, status: int = 200) -> Response:
    # Messages quote the request, so a browser must never take them for a page.
    return Response(json.dumps(content), status, {"X-Content-Type-Options": "nosniff"}, "application/json")


class App:
    def __init__(self, models: NewestModel, batcher: Batcher, settings: Settings) -> None:
        self._models, self._batcher, self._settings = models, batcher, settings
        self._in_progress = 0
        self._threads = ThreadPoolExecutor(4)  # Few, since JSON holds the GIL and each thread keeps its own heap.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._route(Request(scope, receive), scope["path"])
        except (Refusal, DataError) as error:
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
        if (
            not route
            or request.method != ("POST" if action.startswith(":") else "GET")
            or (route["project"] and action != ":predict")
        ):
            hint = " Send it as a POST." if action.startswith(":") and request.method != "POST" else ""
            raise Refusal(400, f"Malformed request: {request.method} {brief(path, 200)}.{hint}")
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
        status = {
            "version": str(model.version),
            "state": "AVAILABLE",
            "status": {"error_code": "OK", "error_message": ""},
        }
        return _json({"model_version_status": [status]})

    def _check_servable(self, route: re.Match[str], model: Model) -> None:
        if route["name"] != self._settings.name:
            raise Refusal(404, f"There is no model {brief(route['name'])}; this server has {self._settings.name!r}.")
        if route["label"] and route["action"]:
            raise Refusal(400, f"Unrecognized version label: {brief(route['label'])}.")
        version = (route["version"] or str(model.version)).removeprefix("v" if route["project"] else "")
        if not re.fullmatch(r"[0-9]{1,18}", version):
            raise Refusal(404 if route["project"] else 400, f"A version is a number, not {brief(version)}.")
        if int(version) != model.version:
            raise Refusal(404, f"Version {int(version)} is not served; {model.version} is.")

    async def _answer(self, request: Request, make_job: Callable[[bytes], Job]) -> Response:
        """A request counts from before its body is read, so that the limits together bound the memory."""
        if self._in_progress >= self._settings.max_queue:
            raise Refusal(429, f"{self._in_progress} requests are waiting already. Try again later.")
        self._in_progress += 1
        try:
            return await asyncio.wait_for(self._run(request, make_job), self._settings.timeout)
        except asyncio.TimeoutError:
            raise Refusal(504, f"The request took more than {self._settings.timeout:g} seconds.") from None
        finally:
            self._in_progress -= 1

    async def _run(self, request: Request, make_job: Callable[[bytes], Job]) -> Response:
        encoding, body = request.headers.get("content-encoding", "identity").lower(), await self._body(request)
        if encoding not in ("gzip", "identity"):
            raise Refusal(400, f"The content encoding must be gzip or none, not {brief(encoding)}.")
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
            raise Refusal(
                413, f"The body has more than {self._settings.max_body:,} bytes, which is this server's limit."
            )
