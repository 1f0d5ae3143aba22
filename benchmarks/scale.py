"""Ingest and serving on a generated graph with ten times the facts of a real one, and ten times its hubs' degrees."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.store.directory import GraphStore
from abduce.schema.limits import MAX_OBSERVATION_SIZE
from benchmarks.graphs import enlarge_graph, open_benchmark_graph, sample_pairs
from benchmarks.options import CopyCount, DataDirectory, GraphName
from benchmarks.server import ABDUCE_EXECUTABLE, measure_peak_memory, serialize_pairs, start_server


def _measure_graph(facts: Keys, directory: Path) -> dict[str, float]:
    """Ingest `facts` in the new `directory` and serve them. Print the latency on hubs, and return the other metrics."""
    directory.mkdir()
    np.savetxt(directory / "facts.tsv", facts, fmt="e%d\tr%d\te%d")
    start_time = time.perf_counter()
    peak_bytes = measure_peak_memory(
        [ABDUCE_EXECUTABLE, "ingest", directory / "facts.tsv", "--out", directory / "graph"]
    )
    ingest_seconds = time.perf_counter() - start_time
    with GraphStore(directory / "graph") as store:
        observations = [ids for ids, _ in serialize_pairs(store, sample_pairs(store, "test", 20))]
        adjacency = store.get_index("all").adjacency
        degrees = np.diff(adjacency.first_edge[adjacency.first_atom])
        hub_ids = [store.vocabulary.entities.ids[key] for key in np.argsort(-degrees)[:MAX_OBSERVATION_SIZE]]
        with start_server(store.directory) as (client, server):
            latencies = [
                client.post("/v1/hypotheses", json={"observation": ids}).raise_for_status().elapsed.total_seconds()
                for ids in observations
            ]
            for hub_count in (10, 1000, len(hub_ids)):
                response = client.post("/v1/hypotheses", json={"observation": hub_ids[:hub_count]}).raise_for_status()
                seconds, is_cut_short = response.elapsed.total_seconds(), response.json()["cut_short"]
                print(f"the {hub_count} biggest hubs: {seconds:.2f} s, cut short: {is_cut_short}")
            server_bytes = server.memory_info().rss
        with start_server(store.directory, "--time-limit", "0.5") as (client, _):
            body = {"observation": hub_ids[:1000], "controls": {"max_projections": 5}}
            reply = (response := client.post("/v1/hypotheses", json=body)).json()
            outcome = f"cut short: {reply['cut_short']}" if response.is_success else reply["detail"]
            print(f"with five projections and a limit of 0.5 s: {response.elapsed.total_seconds():.2f} s, {outcome}")
    return {
        "facts": len(facts),
        "largest_hub": degrees.max(),
        "ingest_seconds": ingest_seconds,
        "ingest_mb": peak_bytes / 1e6,
        "median_request_ms": statistics.median(latencies) * 1e3,
        "serving_mb": server_bytes / 1e6,
    }


def main(data_directory: DataDirectory, graph_name: GraphName = "fb15k-237", copy_count: CopyCount = 11) -> None:
    """Print each metric at both sizes. Facts between hubs are not copied, so ten times the size needs 11 copies."""
    with open_benchmark_graph(data_directory, graph_name) as store, tempfile.TemporaryDirectory() as temporary:
        facts = store.get_index("all").to_triples()
        small, large = (_measure_graph(enlarge_graph(facts, n), Path(temporary, str(n))) for n in (1, copy_count))
    for name, value in small.items():
        print(f"{name:<20}{value:>14,.1f}{large[name]:>14,.1f}{large[name] / value:>8.1f}×")


if __name__ == "__main__":
    typer.run(main)
