"""A running service at two graph sizes: start-up time, update latency, and the workers' memory and throughput."""

import gc
import http.client
import json
import random
import selectors
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import httpx
import numpy as np
import typer

from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.manifest import Manifest
from benchmarks.graphs import enlarge_graph, open_benchmark_graph, sample_pairs
from benchmarks.options import CopyCount, DataDirectory, GraphName
from benchmarks.server import ABDUCE_EXECUTABLE, build_mixed_request, serialize_pairs, start_server
from benchmarks.timing import time_command

_DEPENDENCIES = "fastapi, uvicorn, typer, httpx, kuzu, numba, pyarrow, scipy.sparse, rapidfuzz, prometheus_client"
_UPDATE_COUNT, _CLIENT_COUNT, _LOAD_SECONDS = 9, 32, 15


def _print_time(label: str, seconds: float, baseline_seconds: float, baseline_label: str) -> None:
    """Print `seconds`, and its ratio to `baseline_seconds`."""
    print(f"  {label:<58}{seconds:>7.2f} s{seconds / baseline_seconds:>8.3f} of {baseline_label}", flush=True)


def _benchmark_starts(directory: Path) -> None:
    """Print the time until a server on `directory` is ready, relative to importing its dependencies."""
    import_seconds = min(time_command(sys.executable, "-c", f"import {_DEPENDENCIES}") for _ in range(3))
    start_seconds, index_mtimes = [], []
    for _ in range(4):
        start_time = time.perf_counter()
        with start_server(directory):
            start_seconds.append(time.perf_counter() - start_time)
        index_mtimes.append({path: path.stat().st_mtime_ns for path in directory.glob("index/*.arrays")})
    _print_time("the first start, until ready", start_seconds[0], import_seconds, "a bare import")
    label = f"a later start; index rebuilt: {index_mtimes[0] != index_mtimes[-1]}"
    _print_time(label, statistics.median(start_seconds[1:]), import_seconds, "a bare import")


def _benchmark_updates(store: GraphStore, ingest_seconds: float) -> None:
    """Print the time until an update of `store` is acknowledged, and until a search reflects it.

    Each update removes 50 facts and adds 50, with new entities and a new relation.
    """
    rng, graph_data = random.Random(0), store.graph_data
    entity_ids, relation_ids = graph_data.entity_ids, graph_data.relation_ids
    rows = graph_data.facts[rng.sample(range(len(graph_data.facts)), 100 * _UPDATE_COUNT)].tolist()
    removable_facts = [[entity_ids[h], relation_ids[r], entity_ids[t]] for h, r, t, _ in rows]

    def update_by_route(add: list[list[str]], remove: list[list[str]]) -> None:
        client.post("/v1/facts", json={"add": add, "remove": remove}).raise_for_status()

    def update_by_command(add: list[list[str]], remove: list[list[str]]) -> None:
        add_path, remove_path = store.directory.parent / "add", store.directory.parent / "remove"
        for path, facts in ((add_path, add), (remove_path, remove)):
            path.write_text("".join("\t".join(fact) + "\n" for fact in facts))
        time_command(ABDUCE_EXECUTABLE, "update", store.directory, "--add", add_path, "--remove", remove_path)

    with start_server(store.directory, "--workers", "2", "--writable") as (client, _):
        for name, apply_update in (("POST /v1/facts", update_by_route), ("abduce update", update_by_command)):
            acknowledged_seconds, visible_seconds = [], []
            for _ in range(_UPDATE_COUNT):
                new_ids = [f"new {len(removable_facts)} {n}" for n in range(10)]
                add = [[id_, f"relation {len(removable_facts)}", removable_facts[-1][0]] for id_ in new_ids]
                add += [[rng.choice(entity_ids), rng.choice(relation_ids), rng.choice(entity_ids)] for _ in range(40)]
                start_time = time.perf_counter()
                apply_update(add, [removable_facts.pop() for _ in range(50)])
                acknowledged_seconds.append(time.perf_counter() - start_time)
                reply = client.post("/v1/hypotheses", json={"observation": new_ids}).json()
                if (jaccard := reply["hypotheses"][0]["jaccard"]) < 1:
                    raise SystemExit(f"After {name}, the added entities are explained with jaccard={jaccard}, not 1.")
                visible_seconds.append(time.perf_counter() - start_time)
            for event, seconds in (("acknowledged", acknowledged_seconds), ("a search shows it", visible_seconds)):
                _print_time(f"{name}, until {event}", statistics.median(seconds), ingest_seconds, "an ingest")


def _measure_throughput(url: httpx.URL, messages: Sequence[bytes], client_count: int) -> tuple[float, float]:
    """Send random `messages` over `client_count` connections. Return the requests per second and the cores used.

    Raw sockets leave more of the CPU to the server than an HTTP client would.
    """
    rng, selector, response_count = random.Random(0), selectors.DefaultSelector(), 0
    for _ in range(client_count):
        connection = socket.create_connection((url.host, url.port))
        connection.sendall(rng.choice(messages))
        selector.register(connection, selectors.EVENT_READ, connection)
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    while selector.get_map():
        for selector_key, _ in selector.select():
            with http.client.HTTPResponse(selector_key.data) as response:
                response.begin()
                if not (body := response.read()) or response.status != 200:
                    raise SystemExit(f"A request got status {response.status}, with a body of {len(body)} bytes.")
            response_count += 1
            if time.perf_counter() < start_time + _LOAD_SECONDS:
                selector_key.data.sendall(rng.choice(messages))
            else:
                selector.unregister(selector_key.data).data.close()
    seconds = time.perf_counter() - start_time
    return response_count / seconds, (time.process_time() - start_cpu_time) / seconds


def _benchmark_workers(directory: Path) -> None:
    """Print the throughput and memory of a server on `directory` with one, two and three workers."""
    with GraphStore(directory) as store:
        pairs = serialize_pairs(store, sample_pairs(store, "test", 50))
    del store  # otherwise part of the memory-mapped index would count toward this process's PSS
    gc.collect()
    rng, messages = random.Random(0), []
    for request_number in range(1, 601):
        route, body = build_mixed_request(request_number, pairs, rng)
        text = json.dumps(body)
        headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
        messages.append(f"POST {route} HTTP/1.1\r\n{headers}\r\n\r\n{text}".encode())
    memory_mb, rates = [], []
    for worker_count, client_count in ((1, 1), (1, _CLIENT_COUNT), (2, _CLIENT_COUNT), (3, _CLIENT_COUNT)):
        with start_server(directory, "--workers", str(worker_count)) as (client, server):
            rate, client_cores = _measure_throughput(client.base_url, messages, client_count)
            # Proportional set sizes (PSS) count shared pages once in total.
            memory_mb.append(sum(process.memory_full_info().pss for process in (server, *server.children())) / 1e6)
        rates.append(rate)
        speedup = rate / rates[0]
        adjusted_speedup = speedup * 2 / (2 - client_cores) if worker_count > 1 else speedup
        print(
            f"  workers {worker_count}, clients {client_count:>2}: {rate:>4.0f} a second, {speedup:.2f}× one client; "
            f"{adjusted_speedup:.2f}× but for the {client_cores:.2f} cores that sent them; {memory_mb[-1]:,.0f} MB",
            flush=True,
        )
    second, third = ((after - before) / memory_mb[1] for before, after in (memory_mb[1:3], memory_mb[2:4]))
    print(f"  the second worker adds {second:.2f} of the first's memory, and the third {third:.2f}")


def main(
    data_directory: DataDirectory,
    graph_name: GraphName = "fb15k-237",
    copy_count: CopyCount = 11,
    parts: str = "starts,workers,updates",
) -> None:
    """Run the benchmarks in --parts on a graph and on its enlarged version."""
    with open_benchmark_graph(data_directory, graph_name) as store:
        facts = store.get_index("all").to_triples()
    for count in (1, copy_count):
        with tempfile.TemporaryDirectory() as temporary:
            source_path, directory = Path(temporary, "facts.tsv"), Path(temporary, "graph")
            np.savetxt(source_path, enlarge_graph(facts, count), fmt="e%d\tr%d\te%d")
            ingest_seconds = min(
                time_command(ABDUCE_EXECUTABLE, "ingest", source_path, "--out", directory, "--force") for _ in range(2)
            )
            print(f"{Manifest.read(directory)}; ingested in {ingest_seconds:.1f} s", flush=True)
            if "starts" in parts:
                _benchmark_starts(directory)
            if "workers" in parts:
                _benchmark_workers(directory)
            if "updates" in parts:
                _benchmark_updates(GraphStore(directory), ingest_seconds)


if __name__ == "__main__":
    typer.run(main)
