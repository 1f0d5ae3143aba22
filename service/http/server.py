"""Open the listening sockets, and run the application on them in one or several processes."""

import ipaddress
import os
import signal
import socket
import sys
from typing import Any

from abduce.errors import UserError
from abduce.local.graph import LocalGraph
from abduce.service.http.app import create_app, warm_up
from abduce.service.http.connections import Server
from abduce.service.http.logs import enable_json_logging
from abduce.service.http.monitoring import enable_shared_metrics
from abduce.service.http.settings import STOP_SIGNALS, ServerSettings


def serve(graph: LocalGraph, host: str, port: int, settings: ServerSettings) -> None:
    """Serve `graph` on `host` and `port` until SIGTERM or SIGINT, and then finish the requests in flight."""
    listener = open_listener(host, port, loopback_only=not settings.allows_remote_access)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    listeners = _create_worker_listeners(listener, settings.worker_count)
    print(f"Serving {graph.directory} at {url} (the API is described at /docs)", file=sys.stderr)
    if settings.worker_count == 1:
        with enable_json_logging():
            _run_server(graph, settings, listener)
        return

    # Proxy headers are never used, but gunicorn reads this variable on import, and exits unless it holds IP addresses.
    os.environ.pop("FORWARDED_ALLOW_IPS", None)
    from abduce.service.http.supervisor import run_workers  # a single process does not import gunicorn

    def preload() -> None:
        warm_up(graph)
        graph.disconnect()  # a forked process hangs on an inherited database

    def run_worker(worker_listener: socket.socket, parent_pid: int) -> None:
        graph.reconnect()
        _run_server(graph, settings, worker_listener, parent_pid)

    with enable_shared_metrics():
        run_workers(listeners, settings, preload, run_worker)


def _run_server(
    graph: LocalGraph, settings: ServerSettings, listener: socket.socket, parent_pid: int | None = None
) -> None:
    """Serve `graph` on `listener` in this process. If warm-up fails, raise its error."""
    app = create_app(graph, settings)
    server = Server(app, settings, parent_pid)

    def request_exit(*_: object) -> None:
        server.should_exit = True

    # Uvicorn handles these signals while it runs, and then raises them again, which must not kill the process.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, request_exit)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)  # a worker is forked with them blocked
    server.run([listener])
    if app.state.warm_up_error:
        raise app.state.warm_up_error


def open_listener(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    """Open a listening socket on `host` and `port`. With `loopback_only`, reject a `host` that is not loopback."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise UserError(
                f"With --host {host}, other machines could read the graph. "
                "Set ABDUCE_API_KEY, or pass --allow-anonymous."
            )
        return _create_listener(address, family)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot listen on {host}:{port} ({error}). Try another --host or --port.") from error


def _create_worker_listeners(listener: socket.socket, worker_count: int) -> list[socket.socket]:
    """Replace `listener` with an SO_REUSEPORT socket per worker. Keep it for a single worker, or outside Linux.

    Linux balances connections over such sockets. On a shared one, the first worker to wake accepts a whole burst.
    """
    if worker_count == 1 or sys.platform != "linux":
        return [listener]
    with listener:  # binding it showed that the port was free, which binding with SO_REUSEPORT would not
        address, family = listener.getsockname(), listener.family
    return [_create_listener(address, family, reuse_port=True) for _ in range(worker_count)]


def _create_listener(address: Any, family: socket.AddressFamily, *, reuse_port: bool = False) -> socket.socket:
    """Create a TCP socket that listens on `address`, with Nagle's algorithm disabled."""
    listener = socket.create_server(address, family=family, reuse_port=reuse_port)
    # Accepted sockets inherit this. Without it, a reply on a keep-alive connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
