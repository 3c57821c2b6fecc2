"""What a server tells Prometheus. Every label's values come from a short list of ours."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SIZES = tuple(2**power for power in range(11))


class Metrics:
    """With a registry of its own, since the program around the server may use the global one."""

    def __init__(
        self, in_progress: Callable[[], int], waiting: Callable[[], int], versions: Callable[[], Iterable[int]]
    ) -> None:
        own = self._registry = CollectorRegistry()
        kinds = ("protocol", "method")
        self._requests = Counter("feedline_requests", "Requests that have ended.", kinds, registry=own)
        self._errors = Counter("feedline_errors", "Requests that failed.", (*kinds, "reason"), registry=own)
        self._latency = Histogram(
            "feedline_request_seconds", "From a request's start to its answer.", kinds, registry=own, buckets=_SECONDS
        )
        self._wait = Histogram("feedline_queue_seconds", "Waiting for the model.", registry=own, buckets=_SECONDS)
        self._run = Histogram("feedline_batch_seconds", "Running a batch.", registry=own, buckets=_SECONDS)
        self._size = Histogram("feedline_batch_size", "Instances in a batch.", registry=own, buckets=_SIZES)
        self.dropped = Counter("feedline_dropped_connections", "Closed by a limit.", ("reason",), registry=own)
        self.connections = Gauge("feedline_connections", "Open HTTP connections.", registry=own)
        Gauge("feedline_requests_in_progress", "What max_queue limits.", registry=own).set_function(in_progress)
        Gauge("feedline_queue_length", "Requests that wait for the model.", registry=own).set_function(waiting)
        own.register(_Loaded(versions))
        ProcessCollector(registry=own)

    def count_request(self, protocol: str, method: str, outcome: str, seconds: float) -> None:
        self._requests.labels(protocol, method).inc()
        self._latency.labels(protocol, method).observe(seconds)
        if outcome != "ok":
            self._errors.labels(protocol, method, outcome).inc()

    def count_batch(self, instances: int, seconds: float, waits: Iterable[float]) -> None:
        self._size.observe(instances)
        self._run.observe(seconds)
        for wait in waits:
            self._wait.observe(wait)

    def text(self) -> bytes:
        return generate_latest(self._registry)


@dataclass(eq=False)
class _Loaded(Collector):
    versions: Callable[[], Iterable[int]]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily("feedline_version_loaded", "1 for each version that is served.", labels=["version"])
        for version in self.versions():
            family.add_metric([str(version)], 1)
        yield family
