"""Bounded thread pools that run requests. Batches and updates have separate pools, so they never block the others."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple

from fastapi import Request, Response
from prometheus_client import Gauge
from starlette.exceptions import HTTPException

from abduce.graphstore.engine.deadline import enforce_time_limit
from abduce.option_names import set_option_style
from abduce.schema.limits import MAX_BATCH_BYTES, MAX_BODY_BYTES
from abduce.service.http.request_body import BodyReader
from abduce.service.http.settings import ServerSettings

# Thread counts are low, since each thread competes with the event loop for the GIL.
SINGLE_THREAD_COUNT, SINGLE_CAPACITY = 4, 64
BATCH_THREAD_COUNT, BATCH_CAPACITY = 2, 8
UPDATE_THREAD_COUNT, UPDATE_CAPACITY = 1, 32
CLIENT_CLOSED_REQUEST = 499  # nginx's status code; it appears only in the log and the metrics


class WorkerPool:
    """Runs requests on `thread_count` threads, with at most `capacity` queued or running.

    A request may wait `time_limit` seconds for a thread, and then run as long. `timeout_hint` ends the error message.
    """

    def __init__(
        self,
        thread_count: int,
        capacity: int,
        body_reader: BodyReader,
        time_limit: float,
        timeout_hint: str,
        is_warm: Callable[[], bool],
        in_flight_gauge: Gauge,
    ) -> None:
        # Threads do not inherit the option style, and replies spell options as command-line flags.
        self._executor = ThreadPoolExecutor(thread_count, "work", initializer=set_option_style, initargs=("cli",))
        self._capacity = capacity
        self._body_reader = body_reader
        self._time_limit = time_limit
        self._timeout_hint = timeout_hint
        self._is_warm = is_warm
        self._in_flight_gauge = in_flight_gauge
        self._in_flight_count = 0

    def limit_time(self, cancel_event: threading.Event | None = None) -> AbstractContextManager[None]:
        """Return a context that enforces this pool's time limit, and stops the work when `cancel_event` is set.

        There is no time limit during warm-up, when a request may have to wait for JIT compilation.
        """
        return enforce_time_limit(self._time_limit if self._is_warm() else math.inf, self._timeout_hint, cancel_event)

    async def run_request(self, request: Request, handler: Callable[[bytes], Response]) -> Response:
        """Read the body of `request`, and call `handler` with it in a pool thread.

        Raise status 503 if the pool is full or no thread becomes free in time. A disconnect cancels the work.
        """
        self._check_capacity()  # before the body is read, so that overload costs no memory
        body = await self._body_reader.read_body(request)
        self._check_capacity()
        cancel_event = threading.Event()

        def run_handler() -> Response:
            with self.limit_time(cancel_event):
                return handler(body)

        job, disconnect = self._executor.submit(run_handler), asyncio.ensure_future(request.receive())
        result = asyncio.wrap_future(job)
        self._add_in_flight(1)
        try:
            queue_timeout = self._time_limit if self._is_warm() else None
            await asyncio.wait((result, disconnect), timeout=queue_timeout, return_when=asyncio.FIRST_COMPLETED)
            if not disconnect.done() and job.cancel():  # succeeds only if the job is still queued
                raise _build_overload_error(f"no thread became free within {self._time_limit:g} seconds")
            if not result.done():
                await asyncio.wait((result, disconnect), return_when=asyncio.FIRST_COMPLETED)
            if result.done():
                return result.result()
            cancel_event.set()
            job.cancel()
            await asyncio.gather(result, return_exceptions=True)  # it counts as in flight until its thread is free
            return Response(status_code=CLIENT_CLOSED_REQUEST)
        finally:
            cancel_event.set()
            disconnect.cancel()
            self._add_in_flight(-1)

    def _check_capacity(self) -> None:
        """Raise status 503 if the pool is full."""
        if self._in_flight_count >= self._capacity:
            raise _build_overload_error(f"its queue is at its capacity of {self._capacity} requests")

    def _add_in_flight(self, delta: int) -> None:
        """Add `delta` to the number of requests in flight, and update the gauge."""
        self._in_flight_count += delta
        self._in_flight_gauge.set(self._in_flight_count)


def _build_overload_error(reason: str) -> HTTPException:
    """Build a status 503 error that states `reason` and asks the client to retry."""
    return HTTPException(503, f"The server is overloaded: {reason}. Try again shortly.", {"Retry-After": "1"})


class WorkerPools(NamedTuple):
    """The pools of one server process. Their names are the values of the metric label `lane`."""

    single: WorkerPool
    batch: WorkerPool
    update: WorkerPool

    @classmethod
    def from_settings(
        cls,
        settings: ServerSettings,
        is_warm: Callable[[], bool],
        get_name_byte_count: Callable[[], int],
        in_flight_gauge: Gauge,
    ) -> "WorkerPools":
        """Create the pools. `get_name_byte_count` returns the total size of the graph's entity names."""

        def get_graph_max_bytes() -> int:
            """Return the body size, in whole MiB, that fits every entity in both `observation` and `population`."""
            return math.ceil(2 * get_name_byte_count() / (1 << 20)) << 20

        def create_pool(name: str, thread_count: int, capacity: int, timeout_hint: str) -> WorkerPool:
            is_single = name == "single"
            max_bytes = MAX_BODY_BYTES if is_single else MAX_BATCH_BYTES
            time_limit = settings.time_limit if is_single else settings.batch_time_limit
            body_reader = BodyReader(max_bytes, get_graph_max_bytes, capacity, settings.time_limit)
            gauge = in_flight_gauge.labels(name)
            return WorkerPool(thread_count, capacity, body_reader, time_limit, timeout_hint, is_warm, gauge)

        return cls(
            create_pool("single", SINGLE_THREAD_COUNT, SINGLE_CAPACITY, "Send a smaller observation or hypothesis."),
            create_pool("batch", BATCH_THREAD_COUNT, BATCH_CAPACITY, "Send fewer items at once."),
            create_pool(
                "update", UPDATE_THREAD_COUNT, UPDATE_CAPACITY, "Another update was in progress. Nothing was changed."
            ),
        )
