"""The memory and latency of `abduce serve` over many requests."""

import random
import statistics
import time
from collections import defaultdict
from typing import Annotated

import httpx
import psutil
import typer

from benchmarks.graphs import open_benchmark_graph, sample_pairs
from benchmarks.options import DataDirectory, GraphName
from benchmarks.server import SCORE_BATCH_SIZE, SerializedPairs, build_mixed_request, serialize_pairs, start_server

_MEMORY_SAMPLE_COUNT = 10


def main(
    data_directory: DataDirectory,
    graph_name: GraphName = "fb15k-237",
    request_count: Annotated[int, typer.Option("--requests", help="The number of requests to send.")] = 20_000,
) -> None:
    """Send requests from one client. Half explain, half score or conclude, and one in 100 is a batch of 100 scores."""
    with open_benchmark_graph(data_directory, graph_name) as store, start_server(store.directory) as (client, server):
        pairs = serialize_pairs(store, sample_pairs(store, "test", max(SCORE_BATCH_SIZE, request_count // 13)))
        _send_requests(client, server, pairs, request_count)


def _send_requests(client: httpx.Client, server: psutil.Process, pairs: SerializedPairs, request_count: int) -> None:
    """Send `request_count` mixed requests. Print the memory of `server` periodically, and then each route's latency."""
    rng = random.Random(0)
    latencies_by_route: defaultdict[str, list[float]] = defaultdict(list)
    for request_number in range(1, request_count + 1):
        route, body = build_mixed_request(request_number, pairs, rng)
        start_time = time.perf_counter()
        client.post(route, json=body).raise_for_status()
        latencies_by_route[route].append(time.perf_counter() - start_time)
        if request_number % max(1, request_count // _MEMORY_SAMPLE_COUNT) == 0:
            resident_mb = server.memory_info().rss / 1e6
            print(f"after {request_number:>7,} requests: {resident_mb:,.0f} MB resident", flush=True)

    baseline_seconds = statistics.median(latencies_by_route["/v1/conclusions"])
    for route, latencies in latencies_by_route.items():
        median, p99 = statistics.median(latencies), sorted(latencies)[len(latencies) * 99 // 100]
        median_text = f"median {median * 1e3:.1f} ms ({median / baseline_seconds:.1f}× conclusions)"
        print(f"{route:<16}{len(latencies):>7,} requests, {median_text}, p99 {p99 * 1e3:.1f} ms")


if __name__ == "__main__":
    typer.run(main)
