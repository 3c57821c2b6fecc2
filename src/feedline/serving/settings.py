"""The options of a server. This imports none of a server's libraries."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from feedline.core.errors import PlanError, brief, whole_number
from feedline.core.limits import REQUEST_BYTES


@dataclass(frozen=True)
class Settings:
    """Each has the name of its flag of `feedline serve`, whose help says what it means."""

    name: str | None = None
    host: str = "127.0.0.1"
    port: int = 8501
    grpc_port: int | None = None
    max_body: int = 16 << 20
    max_decoded: int = REQUEST_BYTES
    max_queue: int = 128
    max_batch: int = 64
    timeout: float = 30
    client_timeout: float = 10
    keep_versions: int = 1
    label: Mapping[str, int] = field(default_factory=dict)
    poll: float | None = None
    allow_step: Collection[str] = ()
    access_log: bool = False
    health_route: str | None = field(default_factory=lambda: os.environ.get("AIP_HEALTH_ROUTE"))
    predict_route: str | None = field(default_factory=lambda: os.environ.get("AIP_PREDICT_ROUTE"))

    def __post_init__(self) -> None:
        for name in ("max_body", "max_decoded", "max_queue", "max_batch", "keep_versions"):
            whole_number(getattr(self, name), name, 1)
        for name in ("port",) if self.grpc_port is None else ("port", "grpc_port"):
            whole_number(getattr(self, name), name, 0, 65535)
        if self.port and self.port == self.grpc_port:
            raise PlanError(f"port and grpc_port must differ, but both are {self.port}.")
        for name in ("timeout", "client_timeout") if self.poll is None else ("timeout", "client_timeout", "poll"):
            _check_seconds(getattr(self, name), name)
        if not isinstance(self.host, str) or not self.host:  # An empty one would mean every address.
            raise PlanError(f"host must be an address, like '127.0.0.1', not {brief(self.host)}.")
        if self.name is not None:
            _check_routable(self.name, "name")
        if not isinstance(self.label, Mapping):
            raise PlanError(f"label must be a dict, like {{'stable': 3}}, not {brief(self.label)}.")
        for label, version in self.label.items():
            _check_routable(label, "A label")
            whole_number(version, f"The version of the label {label!r}")
        if isinstance(self.allow_step, str) or not isinstance(self.allow_step, Collection):
            raise PlanError(f"allow_step must be a list, like ['module.Class'], not {brief(self.allow_step)}.")
        if not isinstance(self.access_log, bool):
            raise PlanError(f"access_log must be True or False, not {brief(self.access_log)}.")


def _check_seconds(value: object, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise PlanError(f"{name} must be a positive number of seconds, not {brief(value)}.")


def _check_routable(text: object, subject: str) -> None:
    if not isinstance(text, str) or not re.fullmatch(r"[^/:]+", text):
        raise PlanError(f"{subject} is part of a route, so it must be text without '/' or ':', not {brief(text)}.")
