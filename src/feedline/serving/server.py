"""Runs the HTTP server until it is told to stop."""

from __future__ import annotations

import contextlib
import signal
import socket

import uvicorn

from feedline.core.errors import PlanError, printable
from feedline.serving.app import App, Settings
from feedline.serving.batcher import Batcher
from feedline.serving.versions import NewestModel, log


def serve(base: str, host: str, port: int, max_batch: int, settings: Settings) -> None:
    with contextlib.closing(NewestModel(base)) as models, contextlib.closing(Batcher(max_batch)) as batcher:
        try:  # Only now, since an open port tells Vertex AI and others that the server is alive.
            listener = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
            )
        except OSError as error:
            raise PlanError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
        listener.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )  # Connections inherit it; without it each answer waits 40 ms.
        config = uvicorn.Config(
            App(models, batcher, settings), log_level="warning", lifespan="off", ws="none", interface="asgi3"
        )
        server = uvicorn.Server(config)
        # uvicorn finishes the requests in progress, and then raises the signal again for this handler.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}/v1/models/{settings.name}"
        log.info("Serving version %d at %s", models.current.version, printable(url))
        server.run([listener])
