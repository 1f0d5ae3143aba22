"""The service stays responsive while work is blocked. Events block the work, so no test depends on timing."""

import asyncio
import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from abduce.errors import TimeLimitError
from abduce.graphstore.engine.deadline import check_deadline, enforce_time_limit
from abduce.local.graph import LocalGraph
from abduce.model.ranking.scorers import JaccardScorer
from abduce.model.ranking.strategy import Strategy
from abduce.model.reasoner import Reasoner
from abduce.schema.limits import MAX_BATCH_BYTES
from abduce.service.http import networks, routes
from abduce.service.http.app import create_app
from abduce.service.http.connections import Server
from abduce.service.http.server import open_listener
from abduce.service.http.settings import ServerSettings
from abduce.service.http.worker_pools import BATCH_CAPACITY, BATCH_THREAD_COUNT, SINGLE_CAPACITY, SINGLE_THREAD_COUNT
from tests.support import wait_until

TIMEOUT = 120
BLOCKING_REQUEST = {"observation": ["e1"], "strategy": "model"}
FAST_REQUEST = {"observation": ["e1"], "strategy": "one-hop"}


class BlockingProposer:
    """Blocks each call until `released` is set. `entered` counts the calls of `propose`."""

    name = "blocking"

    def __init__(self):
        self.entered, self.released = threading.Semaphore(0), threading.Event()

    def wait_for_release(self):
        wait_until(lambda: self.released.is_set() or check_deadline(), 2 * TIMEOUT, interval=0.01)

    def propose(self, context):
        self.entered.release()
        self.wait_for_release()
        return []


@contextmanager
def start_blocked_server(store, *, is_warm=True, time_limit=TIMEOUT):
    """Serve `store` in a thread. The strategy "model" blocks, and so does warm-up unless `is_warm`."""
    proposer, reasoner = BlockingProposer(), Reasoner(store)
    reasoner.find_best_fits(store.create_resolver().resolve_observation(["e1"])[0], "all", "one-hop", 5)
    reasoner.strategies["model"] = Strategy((proposer,), JaccardScorer())
    reasoner.strategies["model-raw"] = Strategy((None,), JaccardScorer())  # raises AttributeError
    reasoner.warm_up = (lambda: None) if is_warm else proposer.wait_for_release
    listener = open_listener("127.0.0.1", 0, loopback_only=True)
    settings = ServerSettings(time_limit=time_limit)
    server = proposer.server = Server(create_app(LocalGraph(reasoner), settings), settings)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with ThreadPoolExecutor(90) as pool, httpx.Client(base_url=url, timeout=TIMEOUT, trust_env=False) as client:
        pool.submit(server.run, [listener])
        try:
            if is_warm:  # time limits apply only once the server is ready
                wait_until(lambda: not client.get("/readyz").is_error, TIMEOUT)
            yield proposer, client, pool
        finally:
            proposer.released.set()
            server.should_exit = True


def open_connection(client, data):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), TIMEOUT)
    connection.sendall(data)
    return connection


def format_request_head(route, content_length):
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {content_length}"
    return f"POST {route} HTTP/1.1\r\n{headers}\r\n\r\n".encode()


def test_blocked_work_delays_neither_health_checks_nor_other_requests(random_store):
    with start_blocked_server(random_store, is_warm=False) as (proposer, client, pool):
        futures = [
            pool.submit(client.post, "/v1/hypotheses/batch", json={"items": [BLOCKING_REQUEST]}) for _ in range(4)
        ]
        futures.append(pool.submit(client.post, "/v1/hypotheses", json=BLOCKING_REQUEST))
        assert all(proposer.entered.acquire(timeout=TIMEOUT) for _ in range(3))

        assert client.get("/healthz").status_code == 200
        assert client.get("/readyz").status_code == 503
        assert client.post("/v1/hypotheses", json=FAST_REQUEST).json()["hypotheses"]
        assert not any(future.done() for future in futures)
        proposer.released.set()
        assert [future.result().status_code for future in futures] == [200] * 5


@pytest.mark.parametrize(
    ("pool_name", "route", "body", "capacity"),
    [
        ("single", "/v1/hypotheses", BLOCKING_REQUEST, SINGLE_CAPACITY),
        ("batch", "/v1/hypotheses/batch", {"items": [BLOCKING_REQUEST]}, BATCH_CAPACITY),
    ],
)
def test_full_pool_returns_503_with_retry_after_and_then_recovers(random_store, pool_name, route, body, capacity):
    with start_blocked_server(random_store) as (proposer, client, pool):
        futures = [pool.submit(client.post, route, json=body) for _ in range(capacity)]

        def is_pool_full():
            assert not any(future.done() for future in futures)
            return f'in_flight{{lane="{pool_name}"}} {capacity}.0' in client.get("/metrics").text

        wait_until(is_pool_full, TIMEOUT)
        response = client.post(route, json=body)
        assert (response.status_code, response.headers["Retry-After"], response.json()["status"]) == (503, "1", 503)
        assert client.get("/healthz").status_code == 200
        proposer.released.set()
        assert {future.result().status_code for future in futures} == {200}
        assert client.post(route, json=body).status_code == 200


def test_work_that_exceeds_the_time_limit_returns_422(random_store):
    with start_blocked_server(random_store, time_limit=0.3) as (_, client, pool):
        long_batch = pool.submit(client.post, "/v1/hypotheses/batch", json={"items": [BLOCKING_REQUEST] * 11})
        response = client.post("/v1/hypotheses", json=BLOCKING_REQUEST)
        assert response.status_code == 422 and "limit of 0.3 seconds" in response.json()["detail"]
        short_batch = client.post("/v1/hypotheses/batch", json={"items": [BLOCKING_REQUEST, {}]})
        timed_out_item, invalid_item = short_batch.json()["results"]
        assert timed_out_item == {"error": response.json()} and "observation" in invalid_item["error"]["detail"]
        assert long_batch.result().status_code == 422 and "fewer items" in long_batch.result().json()["detail"]


def test_batch_whose_reply_exceeds_the_size_limit_is_rejected(random_store, monkeypatch):
    monkeypatch.setattr("abduce.schema.limits.MAX_BATCH_REPLY_BYTES", 100_000)
    with start_blocked_server(random_store) as (_, client, _pool):
        assert client.post("/v1/hypotheses/batch", json={"items": [FAST_REQUEST]}).status_code == 200
        response = client.post("/v1/hypotheses/batch", json={"items": [FAST_REQUEST] * 1000})
        assert "fewer items" in response.json()["detail"]


def test_time_limit_interrupts_a_kuzu_query(random_store):
    slow_query = "MATCH (a:Entity), (b:Entity), (c:Entity), (d:Entity) RETURN sum(a.key * b.key + c.key * d.key)"
    with enforce_time_limit(0.05, "Hint."), pytest.raises(TimeLimitError, match="Hint"):
        random_store.database.query(slow_query)
    assert random_store.database.query("RETURN 1")[0].to_pylist() == [1]


@pytest.mark.parametrize(("content_length", "status"), [(10, b"408"), (1 << 40, b"413")])
def test_incomplete_body_times_out_or_is_rejected_by_its_declared_length(random_store, content_length, status):
    head = f"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: {content_length}\r\n\r\n"
    with (
        start_blocked_server(random_store, time_limit=0.1) as (_, client, _pool),
        open_connection(client, head.encode() + b"{") as connection,
    ):
        assert connection.recv(100).split()[1] == status


@pytest.mark.parametrize(
    ("route", "body", "thread_count"),
    [
        ("/v1/hypotheses", BLOCKING_REQUEST, SINGLE_THREAD_COUNT),
        ("/v1/hypotheses/batch", {"items": [BLOCKING_REQUEST] * 9}, BATCH_THREAD_COUNT),
    ],
)
def test_work_is_cancelled_when_client_disconnects(random_store, route, body, thread_count):
    with start_blocked_server(random_store) as (proposer, client, _pool):
        content, request_count = json.dumps(body).encode(), thread_count + 2
        request = format_request_head(route, len(content)) + content
        connections = [open_connection(client, request) for _ in range(request_count)]
        assert all(proposer.entered.acquire(timeout=TIMEOUT) for _ in range(thread_count))
        for connection in connections:
            connection.close()
        expected_sample = f'route="{route}",status="499"}} {request_count}.0'
        wait_until(lambda: expected_sample in client.get("/metrics").text, TIMEOUT / 2)  # before the time limit
        fast_body = {"items": [FAST_REQUEST]} if "items" in body else FAST_REQUEST
        assert client.post(route, json=fast_body).status_code == 200


def test_stalled_upload_is_evicted_with_408_when_buffer_limit_is_exceeded(random_store):
    with start_blocked_server(random_store) as (_, client, _pool), ExitStack() as stack:
        route = "/v1/hypotheses/batch"
        partial_request = format_request_head(route, MAX_BATCH_BYTES) + b" " * (MAX_BATCH_BYTES - 1)
        uploads = [stack.enter_context(open_connection(client, partial_request)) for _ in range(BATCH_CAPACITY + 1)]
        assert client.post(route, json={"items": [FAST_REQUEST]}).status_code == 200
        [evicted, *_] = select.select(uploads, [], [], TIMEOUT)[0]
        assert evicted.recv(100).split()[1] == b"408"


def test_idle_connections_are_evicted_above_the_limit_and_active_ones_are_kept(random_store):
    with start_blocked_server(random_store) as (proposer, client, pool), ExitStack() as stack:
        proposer.server.max_connections, proposer.server.header_timeout = 5, TIMEOUT
        future = pool.submit(client.post, "/v1/hypotheses", json=BLOCKING_REQUEST)
        assert proposer.entered.acquire(timeout=TIMEOUT)
        idle_connections = [stack.enter_context(open_connection(client, b"GET /")) for _ in range(20)]
        wait_until(lambda: len(select.select(idle_connections, [], [], 0)[0]) >= 16, TIMEOUT / 2)
        proposer.released.set()
        assert future.result().status_code == 200


@pytest.mark.parametrize(
    ("prefix", "element", "suffix", "status"),
    [
        ('{"items":[', "[],", "0]}", 413),
        ('{"items":[', "0,", "0]}", 413),
        ('{"items":[', '"a",', "", 422),
        ("", "[", "", 413),
    ],
)
def test_huge_malformed_batch_is_rejected_in_a_worker_thread(
    random_store, monkeypatch, prefix, element, suffix, status
):
    thread_names, parse_body = [], routes.parse_body

    def parse_and_record_thread(*args):
        thread_names.append(threading.current_thread().name)
        return parse_body(*args)

    monkeypatch.setattr(routes, "parse_body", parse_and_record_thread)
    with start_blocked_server(random_store) as (_, client, _pool):
        body = prefix + element * (MAX_BATCH_BYTES // len(element) - 20) + suffix
        response = client.post("/v1/hypotheses/batch", content=body, headers={"content-type": "application/json"})
        assert response.status_code == status and len(response.content) < 5_000
        item_with_many_fields = dict.fromkeys(map(str, range(9_000)))
        assert client.post("/v1/hypotheses/batch", json={"items": [item_with_many_fields]}).status_code == 422
    assert [name[:4] for name in thread_names] == ["work"] * 2


@pytest.mark.parametrize(
    ("address", "status"), [("172.18.0.1", 200), ("127.0.0.1", 200), ("192.168.1.20", 403), ("2001:db8::1", 403)]
)
def test_without_api_key_only_allowed_networks_are_served(random_store, monkeypatch, tmp_path, address, status):
    (routing_table := tmp_path / "route").write_text(
        "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n"
        "eth0 00000000 010012AC 0003 0 0 0 00000000 0 0 0\neth0 000012AC 00000000 0001 0 0 0 0000FFFF 0 0 0\n"
    )
    monkeypatch.setattr(networks, "_ROUTING_TABLE_PATH", routing_table)
    settings = ServerSettings(allow_anonymous=True, allowed_networks=networks.parse_networks(["attached"]))
    app = create_app(LocalGraph(Reasoner(random_store)), settings)

    async def send_request():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(address, 1))) as client:
            return await client.get("http://localhost/v1/graph", headers={"x-forwarded-for": "127.0.0.1"})

    with ThreadPoolExecutor(1) as pool:  # another test's browser may have an event loop running in this thread
        assert pool.submit(asyncio.run, send_request()).result().status_code == status


def test_unhandled_exception_returns_500_with_the_request_id_of_its_log_record(random_store, caplog):
    with start_blocked_server(random_store) as (_, client, _pool):
        response = client.post("/v1/hypotheses", json=FAST_REQUEST | {"strategy": "model-raw"})
    assert response.status_code == 500 and response.headers["X-Request-ID"] in response.json()["detail"]
    [record] = [record for record in caplog.records if record.exc_info]
    assert record.fields["request_id"] == response.headers["X-Request-ID"]
