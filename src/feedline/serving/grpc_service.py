"""The gRPC port, with TF Serving's Predict, GetModelMetadata and GetModelStatus.

Each method is registered as a stream, which is the same on the wire. So a handler starts before its message has come,
and the limits on requests hold while it comes.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import math
import resource
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha import reflection, reflection_pb2

from feedline.core.errors import DataError, PlanError
from feedline.formats.tensor_proto import message_fields
from feedline.serving.grpc_jobs import tensor_job
from feedline.serving.grpc_messages import PACKAGE, POOL, SERVICES, message_class
from feedline.serving.jobs import Job
from feedline.serving.model import Model, Signature
from feedline.serving.service import Call, Method, Reason, Refusal, Service
from feedline.serving.settings import Settings

_CODES: dict[Reason, Any] = {
    "invalid": grpc.StatusCode.INVALID_ARGUMENT,
    "not_found": grpc.StatusCode.NOT_FOUND,
    "too_slow": grpc.StatusCode.DEADLINE_EXCEEDED,
    "too_large": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "busy": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "internal": grpc.StatusCode.INTERNAL,
    "unavailable": grpc.StatusCode.UNAVAILABLE,
    "timeout": grpc.StatusCode.DEADLINE_EXCEEDED,
}
_MOST_ERROR_BYTES = 2000  # Each may take three on the wire, and clients refuse trailers of more than 8 KB.
_MOST_FIELDS = 10_000
_MOST_CONNECTIONS = 10_000
_SPARE_CALLS = 8  # So that the service is what refuses a request too many, and a status can still be asked.
_TIMEOUTS_A_CONNECTION = 6


class GrpcServer(NamedTuple):
    port: int
    stop: Callable[[float], Awaitable[None]]


async def start(service: Service, host: str, port: int) -> GrpcServer:
    settings = service.settings
    # This bounds the calls that the service does not count: other methods, and answers that have not been read.
    most_calls = 2 * (settings.max_queue + _SPARE_CALLS)
    server = grpc.aio.server(
        handlers=_handlers(service), options=_options(settings), maximum_concurrent_rpcs=most_calls
    )
    try:
        # gRPC does not say why it cannot listen, and would take every address of a name.
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            address = f"[{host}]" if ":" in host else trial.getsockname()[0]
        port = server.add_insecure_port(f"{address}:{port}")
    except (OSError, RuntimeError) as error:
        raise PlanError(
            f"Cannot listen for gRPC on {host}, port {port}: {getattr(error, 'strerror', error)}."
        ) from None
    await server.start()
    return GrpcServer(port, server.stop)


def _options(settings: Settings) -> list[tuple[str, int]]:
    patience, files = settings.client_timeout * 1000, resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    options = {
        "so_reuseport": 0,  # Or a second server on the port would silently get half of the clients.
        "max_receive_message_length": settings.max_body,
        "max_concurrent_streams": settings.max_queue + _SPARE_CALLS,
        "max_allowed_incoming_connections": _MOST_CONNECTIONS if files == resource.RLIM_INFINITY else files // 8,
        "server_handshake_timeout_ms": patience,
        "keepalive_time_ms": patience,
        "keepalive_timeout_ms": patience,
        "http2.ping_timeout_ms": patience,
        # A server cannot take back an answer from a client that replies to pings but does not read. So connections are
        # retired: clients move to a new one unnoticed, and the old one is closed once its calls have had their time.
        # That ends idle ones too. gRPC's own limit on those closes abruptly, and fails a call that is just starting.
        "max_connection_age_ms": _TIMEOUTS_A_CONNECTION * patience,
        "max_connection_age_grace_ms": settings.timeout * 1000 + patience,
    }
    return [(f"grpc.{name}", math.ceil(min(value, 2**31 - 1))) for name, value in options.items()]


def _handlers(service: Service) -> list[Any]:
    methods: dict[str, tuple[Method, Any]] = {
        "Predict": ("predict", _predict),
        "GetModelMetadata": ("metadata", _metadata),
        "GetModelStatus": ("status", _status),
    }
    by_service = {
        f"{PACKAGE}.{name}": {
            each: grpc.stream_unary_rpc_method_handler(functools.partial(_handle, service, each, *methods[each]))
            for each in own
        }
        for name, own in SERVICES.items()
    }
    reflect = functools.partial(_reflect, service, reflection.aio.ReflectionServicer(by_service, POOL))
    by_service[reflection.SERVICE_NAME] = {"ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(reflect)}
    return [grpc.method_handlers_generic_handler(name, own) for name, own in by_service.items()]


class _NoSignature(Refusal):
    """TF Serving gives this a code of its own."""


async def _handle(
    service: Service,
    name: str,
    method: Method,
    respond: Callable[[Service, Call, Any], Awaitable[bytes]],
    _: object,
    context: Any,
) -> bytes:
    client = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")  # From "ipv4:address:port".
    try:
        with service.call("grpc", method, client, name) as call:
            return await respond(service, call, context)
    except Refusal as refusal:
        code = grpc.StatusCode.FAILED_PRECONDITION if isinstance(refusal, _NoSignature) else _CODES[refusal.reason]
        text = str(refusal).encode(errors="backslashreplace")
    context.set_code(code)
    context.set_details(text[:_MOST_ERROR_BYTES].decode(errors="ignore") + "..." * (len(text) > _MOST_ERROR_BYTES))
    return b""


async def _read(context: Any) -> Any:
    """If this is cancelled, gRPC's read goes on to its end, where it frees what it has got."""

    async def read() -> Any:
        with contextlib.suppress(grpc.aio.BaseError):  # The call has ended meanwhile.
            return await context.read()
        return grpc.aio.EOF

    return await asyncio.shield(read())


async def _receive(call: Call, context: Any, name: str) -> Any:
    message = await _read(context)
    if message is grpc.aio.EOF:
        raise Refusal("invalid", "The call has no message.")
    call.received = len(message)
    try:
        # A field of two bytes takes protobuf far more to hold, so they are counted first.
        if next(itertools.islice(message_fields(memoryview(message)), _MOST_FIELDS, None), None):  # type: ignore[arg-type]
            raise Refusal("invalid", f"The message has more than {_MOST_FIELDS:,} fields.")
        request = message_class(name).FromString(message)
    except (DecodeError, ValueError, IndexError, KeyError):
        raise Refusal("invalid", f"The message is not a {name}.") from None
    if not request.model_spec.name:
        raise Refusal("invalid", "The request names no model. Set model_spec.name.")
    call.target += f" {request.model_spec.name[:200]}"
    return request


async def _receive_soon(service: Service, call: Call, context: Any, name: str) -> Any:
    try:
        return await asyncio.wait_for(_receive(call, context, name), seconds := service.settings.client_timeout)
    except asyncio.TimeoutError:
        raise Refusal("too_slow", f"The message took more than {seconds:g} seconds to come.") from None


def _version(spec: Any) -> int | None:
    return spec.version.value if spec.HasField("version") else None


def _model(service: Service, call: Call, spec: Any) -> Model:
    return service.model(
        call, spec.name, _version(spec), spec.version_label if spec.HasField("version_label") else None
    )


def _signature(model: Model, name: str) -> tuple[str, Signature]:
    try:
        signature = model.signature(name)
    except DataError as error:
        raise (error if error.field else _NoSignature("invalid", str(error))) from None
    return name or next(own for own, each in model.signatures.items() if each is signature), signature


async def _predict(service: Service, call: Call, context: Any) -> bytes:
    received: list[tuple[Signature, Any]] = []  # Only until it is a job, so that one that waits is not held twice.
    spec: dict[str, Any] = {"name": service.name}

    async def upload() -> int:
        request = await _receive(call, context, "PredictRequest")
        model = _model(service, call, request.model_spec)
        spec["signature_name"], signature = _signature(model, request.model_spec.signature_name)
        spec["version"] = {"value": model.version}
        received.append((signature, request))
        return call.received

    def make_job() -> Job:
        signature, request = received.pop()
        return tensor_job(signature, request.inputs, list(request.output_filter), service.settings)

    def encode(outputs: dict[str, bytes]) -> bytes:
        return bytes(message_class("PredictResponse")(model_spec=spec, outputs=outputs).SerializeToString())

    return await service.answer(call, make_job, encode, upload=upload)


async def _metadata(service: Service, call: Call, context: Any) -> bytes:
    request = await _receive_soon(service, call, context, "GetModelMetadataRequest")
    if set(request.metadata_field) != {"signature_def"}:
        raise Refusal("invalid", "metadata_field must be ['signature_def'].")
    model = _model(service, call, request.model_spec)
    signatures = message_class("SignatureDefMap")()
    json_format.ParseDict(model.metadata()["signature_def"], signatures, ignore_unknown_fields=True)
    spec = {"name": service.name, "version": {"value": model.version}}
    response = message_class("GetModelMetadataResponse")(model_spec=spec)
    response.metadata["signature_def"].Pack(signatures)
    return bytes(response.SerializeToString())


async def _status(service: Service, call: Call, context: Any) -> bytes:
    spec = (await _receive_soon(service, call, context, "GetModelStatusRequest")).model_spec
    statuses = [
        {"version": version, "state": state, "status": {"error_code": code, "error_message": message}}
        for version, state, code, message in service.statuses(spec.name, _version(spec))
    ]
    return bytes(message_class("GetModelStatusResponse")(model_version_status=statuses).SerializeToString())


async def _reflect(service: Service, servicer: Any, _: object, context: Any) -> None:
    """The stream ends when the client falls silent, or sends what is no question."""

    async def questions() -> AsyncIterator[Any]:
        with contextlib.suppress(asyncio.TimeoutError, DecodeError):
            seconds = service.settings.client_timeout
            while (message := await asyncio.wait_for(_read(context), seconds)) is not grpc.aio.EOF:
                question = reflection_pb2.ServerReflectionRequest.FromString(message)
                owner, _, method = question.file_containing_symbol.rpartition(".")
                if method in SERVICES.get(owner.removeprefix(f"{PACKAGE}."), ()):  # A pool does not look methods up.
                    question.file_containing_symbol = owner
                yield question

    async for answer in servicer.ServerReflectionInfo(questions(), context):
        await context.write(answer.SerializeToString())
