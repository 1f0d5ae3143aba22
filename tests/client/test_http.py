import asyncio
import inspect
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

from abduce import AbduceError, AsyncClient, Client, FailedItem, HypothesesRequest, ServiceError, UnreachableError
from abduce.client.retry import compute_retry_delay
from tests.support import get_ids, make_projection, start_proxy

BALTIC_STATES = ["Estonia", "Latvia", "Lithuania"]


def test_blocking_and_async_clients_return_equal_replies(demo_client):
    def call_methods(client, tree):
        return [
            client.ready(),
            client.graph(),
            client.relations(),
            client.entities("eston", limit=1),
            client.hypotheses(iter(BALTIC_STATES), top_k=1, reference=tree, objective="fit"),
            client.score(tree, set(BALTIC_STATES)),
            client.conclusions(make_projection("borders", "Estonia"), limit=1),
            client.hypotheses_batch(
                [HypothesesRequest(observation=BALTIC_STATES, top_k=1), {"observation": ["Narnia"]}]
            ),
            client.score_batch({"hypothesis": tree, "observation": [name]} for name in BALTIC_STATES),
        ]

    async def call_concurrently(tree):
        async with AsyncClient(str(demo_client.base_url)) as client:
            return await asyncio.gather(*call_methods(client, tree))

    with Client(str(demo_client.base_url)) as client:
        tree = client.hypotheses(BALTIC_STATES, objective="fit").hypotheses[0].hypothesis
        replies = call_methods(client, tree)
        with pytest.raises(ServiceError, match="try 'Estonia'") as raised:
            client.hypotheses(["Estonai"])
        with pytest.raises(ServiceError, match="valid list"):
            client.hypotheses("Estonia")
    assert raised.value.problem.unknown[0].name == "Estonai"
    assert replies == asyncio.run(call_concurrently(tree))

    _, graph, _, matches, explained, scored, page, mixed_batch, scores = replies
    assert graph.relations == 7 and get_ids(matches.model_dump()["entities"]) == ["Estonia"]
    assert (explained.hypotheses[0].smatch, scored.jaccard, page.size, len(page.entities)) == (1, 1, 2, 1)
    assert [isinstance(result, FailedItem) for result in mixed_batch.results] == [False, True]
    assert [result.recall for result in scores.results] == [1, 1, 1]
    assert list(inspect.signature(client.entities).parameters) == ["query", "limit"]


def test_only_transient_failures_are_retried(demo_client, monkeypatch):
    monkeypatch.setattr("abduce.client.http.time.sleep", (delays := []).append)
    proxy_actions = iter([503, "drop", None, 500, 503, 503, 503])
    with (
        start_proxy(demo_client, lambda _: next(proxy_actions), retry_after="7") as url,
        Client(url, retries=2) as client,
    ):
        assert client.graph().relations == 7
        assert delays[0] > 7 and 0.25 <= delays[1] <= 0.5
        for status in (500, 503):
            with pytest.raises(ServiceError, match=f"{status} .* not an abduce reply"):
                client.graph()
    assert len(delays) == 4 and not list(proxy_actions)


def test_retry_delay_handles_date_invalid_and_excessive_retry_after():
    def compute_delay(header):
        return compute_retry_delay(httpx.Response(429, headers={"Retry-After": header}), 0, max_retries=1)

    assert 60 < compute_delay(format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)) < 101
    assert compute_delay("soon") <= 0.25 and compute_delay("-1") <= 0.25 and compute_delay("86400") is None


def test_unresponsive_server_times_out_and_invalid_url_is_rejected():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.05, retries=1)
        with client, pytest.raises(UnreachableError, match="timed out"):
            client.graph()
    for url in ("localhost:8000", "http://", "http://localhost:99999"):
        with pytest.raises(AbduceError, match="Invalid server URL"):
            Client(url)


def test_importing_client_loads_no_heavy_dependency():
    code = "from abduce import Client; import sys; print({'torch', 'kuzu', 'numpy', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
