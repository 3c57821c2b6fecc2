"""The HTTP port. uvicorn speaks the protocol, and this adds what it lacks: limits on clients that dawdle or crowd."""

from __future__ import annotations

import asyncio
import contextlib
import email.utils
import math
import resource
import socket
import time
from collections.abc import Iterator
from typing import Any, cast

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from feedline.core.errors import PlanError
from feedline.serving.http_routes import App
from feedline.serving.service import Service

_MOST_CONNECTIONS = 10_000
_MOST_HEADER_BYTES = 64 << 10
_MOST_PIPELINED = 1024
_ACCEPTED_AT_ONCE = 16


async def start(service: Service, host: str, port: int) -> HttpServer:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise PlanError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    # Connections inherit it; without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = HttpServer(service)
    await server.listen(listener)
    return server


class HttpServer:
    """A connection is either being answered, or waited for: to send a request's headers, or to read an answer.

    Attributes:
        awaited: Since when each has been waited for, the longest first.
    """

    def __init__(self, service: Service) -> None:
        self._timeout, self._metrics, self._most = service.settings.client_timeout, service.metrics, _most_connections()
        self.config = uvicorn.Config(
            App(service),
            http="httptools",
            interface="asgi3",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=math.ceil(min(self._timeout, 2**30)),
            access_log=False,
            log_config=None,
            log_level="error",  # It warns of each malformed request, with which a client could fill the log.
        )
        self.config.load()
        self.state = ServerState()
        self.open: set[_Connection] = set()
        self.awaited: dict[_Connection, float] = {}
        self._metrics.connections.set_function(lambda: len(self.open))

    async def listen(self, listener: socket.socket) -> None:
        self.port: int = listener.getsockname()[1]
        loop = asyncio.get_running_loop()
        # asyncio takes `backlog` connections before it tells of any, which could use up all the files.
        self._server = await loop.create_server(lambda: _Connection(self), sock=listener, backlog=_ACCEPTED_AT_ONCE)
        listener.listen(4096)
        self._sweep()

    async def stop(self, grace: float) -> None:
        """The grace is for clients to read the last answers."""
        self._server.close()
        self._timer.cancel()
        for connection in list(self.open):
            connection.shutdown()
        deadline = time.monotonic() + grace
        while self.open and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        for connection in list(self.open):
            self.drop(connection, "shutdown")
        await asyncio.sleep(0)  # For the sockets to close.

    def admit(self, connection: _Connection) -> None:
        """If there are too many, the one goes that has been waited for longest: the new one, if all others are busy."""
        self.open.add(connection)
        self.wait_for(connection)
        if len(self.open) > self._most:
            self.drop(next(iter(self.awaited)), "crowded")

    def wait_for(self, connection: _Connection) -> None:
        self.awaited.pop(connection, None)
        if connection in self.open:
            self.awaited[connection] = time.monotonic()

    def forget(self, connection: _Connection) -> None:
        self.open.discard(connection)
        self.awaited.pop(connection, None)

    def drop(self, connection: _Connection, reason: str) -> None:
        self._metrics.dropped.labels(reason).inc()
        self.forget(connection)
        connection.transport.abort()  # `close` would wait for the client to read.

    def _sweep(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(self._timeout / 4, 0.5), self._sweep)
        self.state.default_headers = [(b"date", email.utils.formatdate(usegmt=True).encode())]
        overdue = time.monotonic() - self._timeout
        while (connection := next(iter(self.awaited), None)) and self.awaited[connection] < overdue:
            if connection.is_still_reading():
                self.wait_for(connection)
            else:
                self.drop(connection, "timeout")


def _most_connections() -> int:
    """A quarter of the files are left for loading versions, for gRPC, and for connections that are on their way in."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_CONNECTIONS if files == resource.RLIM_INFINITY else min(_MOST_CONNECTIONS, files * 3 // 4)


class _Connection(HttpToolsProtocol):
    def __init__(self, owner: HttpServer) -> None:
        super().__init__(owner.config, owner.state, {"connection": self})
        self._owner = owner
        self._task: asyncio.Task[Any] | None = None
        self._header_bytes = self._unsent = 0
        self.parser = _StayingWithHttp1(self)  # type: ignore[assignment]

    @contextlib.contextmanager
    def being_answered(self) -> Iterator[None]:
        """Meanwhile the limits on a request apply, and if the client leaves, the block is cancelled."""
        self._owner.awaited.pop(self, None)
        self._task = asyncio.current_task()
        try:
            yield
        finally:
            self._task = None
            self._owner.wait_for(self)

    def is_still_reading(self) -> bool:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        return self._unsent < before

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(Any, _JoiningWrites(transport)))
        self._owner.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._owner.forget(self)
        if self._task:
            self._task.cancel()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES or len(self.pipeline) > _MOST_PIPELINED:
            self._owner.drop(self, "too_large")

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unsent = self.transport.get_write_buffer_size()
        super().on_response_complete()


class _JoiningWrites:
    """uvicorn writes the head of an answer by itself, which costs a packet, and wakes the client in vain."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head, self._expects_head = transport, b"", False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def join_next_two(self) -> None:
        self._expects_head = True

    def write(self, data: bytes) -> None:
        if self._expects_head:
            self._head, self._expects_head = data, False
        else:
            self._transport.write(self._head + data)
            self._head = b""


class _StayingWithHttp1:
    """httptools skips the body of a request that offers an upgrade, as Java's client does by default.

    So such a request is parsed again, without the offer.
    """

    def __init__(self, connection: _Connection) -> None:
        self._connection, self._parser = connection, connection.parser

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    def feed_data(self, data: bytes) -> None:
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_offer() + data[upgrade.args[0] :]
                self._parser = httptools.HttpRequestParser(self._connection)

    def _head_without_offer(self) -> bytes:
        method, headers = self._parser.get_method(), self._connection.headers
        lines = [b"%s: %s" % header for header in headers if header[0] != b"upgrade"]
        if len(lines) == len(headers):  # CONNECT is an offer in itself.
            raise httptools.HttpParserError
        first = b"%s %s HTTP/%s" % (method, self._connection.url, self._parser.get_http_version().encode())
        return b"\r\n".join([first, *lines, b"", b""])
