"""Uvicorn's server, extended to close connections whose client has stalled.

Uvicorn has no setting for a header timeout, a write timeout or the eviction of idle connections, so this module
reads its internal `server_state.connections`. tests/service/http/test_connections.py fails if that changes.
"""

import asyncio
import math
import os
import resource
import socket
import time
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI

from abduce.service.http.settings import ServerSettings

_HEADER_TIMEOUT_SECONDS = 10
_MIN_HEADER_TIMEOUT_SECONDS = 1
_MIN_WRITE_TIMEOUT_SECONDS = 10
_OPEN_FILE_LIMIT = 16_384
_TICK_SECONDS = 0.1
_TICKS_PER_TIMEOUT_CHECK = 5


class _ConnectionState(NamedTuple):
    """A snapshot of a connection. Two equal snapshots mean that the client has made no progress between them."""

    latest_request: object  # compared by identity
    awaits_headers: bool
    awaits_body: bool
    unsent_bytes: int


class Server(uvicorn.Server):
    """Serves `app` with connection timeouts. Exits if warm-up fails, or if the process `parent_pid` exits."""

    def __init__(self, app: FastAPI, settings: ServerSettings, parent_pid: int | None = None) -> None:
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http="h11",
            ws="none",
            proxy_headers=False,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=settings.shutdown_timeout,
        )
        super().__init__(config)
        self.header_timeout = max(_MIN_HEADER_TIMEOUT_SECONDS, min(_HEADER_TIMEOUT_SECONDS, settings.time_limit))
        self.write_timeout = max(_MIN_WRITE_TIMEOUT_SECONDS, settings.time_limit)
        self.max_connections = _raise_open_file_limit() // 2
        self._app = app
        self._parent_pid = parent_pid
        # For each connection that is waiting for its client: its state, and the time when it entered that state.
        self._idle: dict[asyncio.Transport, tuple[_ConnectionState, float]] = {}

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        """Serve on `sockets`, and run the periodic checks alongside."""
        await asyncio.gather(super().serve(sockets), self._run_periodic_checks())

    async def _run_periodic_checks(self) -> None:
        """Close idle connections and check the exit conditions, until shutdown starts."""
        for tick in count():
            is_orphaned = self._parent_pid not in (None, os.getppid())
            if self.should_exit or is_orphaned or self._app.state.warm_up_error is not None:
                self.should_exit = True
                return
            if tick % _TICKS_PER_TIMEOUT_CHECK == 0 or len(self.server_state.connections) > self.max_connections:
                self._close_idle_connections()
            await asyncio.sleep(_TICK_SECONDS)

    def _close_idle_connections(self) -> None:
        """Abort connections that have timed out, and the longest idle of those above `max_connections`."""
        now, previously_idle, states = time.monotonic(), self._idle, _list_connections(self)
        self._idle = {}
        for transport, state in states.items():
            if state.awaits_headers or state.awaits_body or state.unsent_bytes:
                previous_state, previous_time = previously_idle.get(transport, (None, now))
                idle_since = previous_time if state == previous_state else now
                self._idle[transport] = state, idle_since
                if now - idle_since > self._get_timeout(state):
                    transport.abort()
        longest_idle_first = sorted(self._idle, key=lambda transport: self._idle[transport][1])
        for transport in longest_idle_first[: max(0, len(states) - self.max_connections)]:
            transport.abort()

    def _get_timeout(self, state: _ConnectionState) -> float:
        """Return the seconds that a connection may stay in `state`. `BodyReader` times out bodies, with a reply."""
        if state.unsent_bytes:
            return self.write_timeout
        return self.header_timeout if state.awaits_headers else math.inf


def _list_connections(server: uvicorn.Server) -> dict[asyncio.Transport, _ConnectionState]:
    """Return the state of each open connection of `server`, by its transport."""
    states = {}
    for connection in server.server_state.connections:
        transport, cycle = connection.transport, connection.cycle  # type: ignore[union-attr]
        awaits_headers = cycle is None or cycle.response_complete
        awaits_body = not awaits_headers and cycle.more_body
        states[transport] = _ConnectionState(cycle, awaits_headers, awaits_body, transport.get_write_buffer_size())
    return states


def _raise_open_file_limit() -> int:
    """Raise the soft limit on open files (typically 256 or 1,024) if permitted, and return the usable number."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        new_limit = max(soft_limit, min(hard_limit, _OPEN_FILE_LIMIT))
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
        soft_limit = new_limit
    return min(soft_limit, _OPEN_FILE_LIMIT)
