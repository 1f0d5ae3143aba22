"""Connection timeouts and eviction. They depend on uvicorn's internals, so these tests guard its version bound."""

import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from abduce.service.http.connections import Server
from abduce.service.http.server import open_listener
from abduce.service.http.settings import ServerSettings
from tests.support import wait_until

TIMEOUT = 120
LARGE_REPLY_BYTES = 64 << 20  # more than the kernel's socket buffers hold
PARTIAL_UPLOAD = b"POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\na"


@contextmanager
def start_server(time_limit=TIMEOUT, **attributes):
    """Serve a stub application with `attributes` set on the server, and yield a function that opens a connection."""
    app = FastAPI()
    app.state.warm_up_error = None

    @app.get("/large")
    async def get_large_reply():
        return Response(bytes(LARGE_REPLY_BYTES))

    @app.post("/echo")
    async def echo_body(request: Request):
        with suppress(ClientDisconnect):
            return Response(await request.body())

    server = Server(app, ServerSettings(time_limit=time_limit))
    for name, value in attributes.items():
        assert hasattr(server, name)
        setattr(server, name, value)
    listener = open_listener("127.0.0.1", 0, loopback_only=True)
    address = listener.getsockname()
    with ThreadPoolExecutor(1) as pool, ExitStack() as connections:

        def connect(data):
            connection = connections.enter_context(socket.create_connection(address, TIMEOUT))
            connection.sendall(data)
            return connection

        future = pool.submit(server.run, [listener])
        try:
            yield connect
        finally:
            server.should_exit = True
    future.result()


def read_until_closed(connection):
    """Return the number of bytes that arrive before the server closes `connection`."""
    byte_count = 0
    with suppress(ConnectionResetError):
        while data := connection.recv(1 << 20):
            byte_count += len(data)
    return byte_count


@pytest.mark.parametrize("data", [b"", b"POST /echo HTTP/1.1\r\nHost: loc"])
def test_connection_with_incomplete_headers_is_closed(data):
    with start_server(time_limit=0.1) as connect:
        assert read_until_closed(connect(data)) == 0


def test_header_timeout_applies_again_after_a_reply():
    with start_server(header_timeout=1) as connect:
        connection = connect(PARTIAL_UPLOAD + b"b")
        assert connection.recv(1000).split()[1] == b"200"
        time.sleep(0.1)
        connection.sendall(b"GET /")  # cancels uvicorn's keep-alive timeout
        read_until_closed(connection)


def test_header_timeout_does_not_apply_to_a_slow_body():
    with start_server(header_timeout=1) as connect:
        upload = connect(PARTIAL_UPLOAD)
        for _ in range(2):  # each takes the header timeout to be closed
            assert read_until_closed(connect(b"")) == 0
        upload.sendall(b"b")
        assert upload.recv(100).split()[1] == b"200"


def test_connection_is_closed_when_client_does_not_read_the_reply():
    with start_server(write_timeout=0.1, header_timeout=1) as connect:
        connection = connect(b"GET /large HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        assert select.select([connection], [], [], TIMEOUT)[0]
        for _ in range(2):  # each takes the header timeout to be closed
            assert read_until_closed(connect(b"")) == 0
        assert 0 < read_until_closed(connection) < LARGE_REPLY_BYTES


def test_stalled_uploads_are_evicted_above_the_connection_limit():
    with start_server(max_connections=3, header_timeout=TIMEOUT) as connect:
        uploads = [connect(PARTIAL_UPLOAD) for _ in range(8)]
        wait_until(lambda: len(select.select(uploads, [], [], 0)[0]) == 5, TIMEOUT)
