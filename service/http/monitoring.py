"""Request ids, the access log and Prometheus metrics. None of them records the content of a request."""

import logging
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, values
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from abduce.schema.problems import build_problem
from abduce.service.http.exception_handlers import build_problem_response

PROBE_PATHS = ("/healthz", "/readyz", "/metrics")

_logger = logging.getLogger("abduce")
_REQUEST_ID_PATTERN = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 100, 300)


class Metrics:
    """The server's metrics. With `is_shared`, `registry` reports their sums over all worker processes."""

    def __init__(self, *, is_shared: bool) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        registry = None if is_shared else self.registry
        if is_shared:
            MultiProcessCollector(self.registry)
        self.request_count = Counter("abduce_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "abduce_request_seconds",
            "Time to answer, waiting included.",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.in_flight = Gauge(
            "abduce_requests_in_flight",
            "Requests waiting or at work.",
            ["lane"],
            registry=registry,
            multiprocess_mode="livesum",
        )


@contextmanager
def enable_shared_metrics() -> Iterator[None]:
    """Make processes forked in this context store their metrics in temporary files, which any of them can sum."""
    with tempfile.TemporaryDirectory(prefix="abduce-metrics-") as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        values.ValueClass = values.get_value_class()  # prometheus_client selects this at import time
        yield


class MetricsMiddleware:
    """Assigns each request an id, logs and counts it, and converts unhandled exceptions to status 500.

    A path outside `routes` is recorded as "other", so that clients cannot create label values.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: frozenset[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        header_value = Headers(scope=scope).get("x-request-id", "")
        request_id = header_value if _REQUEST_ID_PATTERN.fullmatch(header_value) else uuid.uuid4().hex
        start_time, status = time.perf_counter(), 0

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-ID"] = request_id
            await send(message)

        try:
            await self._app(scope, receive, send_with_request_id)
        except Exception:
            _logger.exception("request failed", extra={"fields": {"request_id": request_id}})
            if not status:
                problem = build_problem(500, f"Internal error. The server log has the cause: request_id {request_id}.")
                await build_problem_response(problem)(scope, receive, send_with_request_id)

        elapsed_seconds = time.perf_counter() - start_time
        route = scope["path"] if scope["path"] in self._routes else "other"
        if route not in PROBE_PATHS:
            self._metrics.request_count.labels(route, status).inc()
            self._metrics.request_seconds.labels(route).observe(elapsed_seconds)
            fields = {"request_id": request_id, "method": scope["method"], "route": route, "status": status}
            _logger.info("request", extra={"fields": fields | {"milliseconds": round(elapsed_seconds * 1e3, 1)}})
