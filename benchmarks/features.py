"""The latency of each feature through each interface, and the time to ingest each format, at two graph sizes."""

import csv
import sqlite3
import statistics
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import typer
from pyarrow import parquet

import abduce
from abduce.graphstore.engine.sets import Keys
from benchmarks.graphs import enlarge_graph, open_benchmark_graph, sample_pairs
from benchmarks.options import CopyCount, DataDirectory, GraphName
from benchmarks.server import ABDUCE_EXECUTABLE, serialize_pairs, start_server
from benchmarks.timing import time_call, time_command


class _Feature(NamedTuple):
    """How to request one feature."""

    method_name: str  # of the client, and also the last segment of the route
    build_arguments: Callable[[list[str], Any], dict[str, Any]]  # from an observation and a hypothesis
    explain_options: Sequence[str] | None = None  # None if `abduce explain` lacks the feature


_FEATURES = {
    "conclusions": _Feature("conclusions", lambda _, tree: {"hypothesis": tree}),
    "score": _Feature("score", lambda ids, tree: {"observation": ids, "hypothesis": tree}),
    "explain": _Feature("hypotheses", lambda ids, _: {"observation": ids}, []),
    "explain, fit": _Feature(
        "hypotheses", lambda ids, _: {"observation": ids, "objective": "fit"}, ["--objective=fit"]
    ),
    "evidence": _Feature("hypotheses", lambda ids, _: {"observation": ids, "evidence": True}, ["--evidence"]),
    "chance": _Feature("hypotheses", lambda ids, _: {"observation": ids, "chance": True}, ["--chance"]),
    "answers": _Feature("answers", lambda _, tree: {"hypothesis": tree}),
    "names, by a part": _Feature("entities", lambda ids, _: {"query": ids[0][:3]}),
    "names, misspelt": _Feature("entities", lambda ids, _: {"query": f"x{ids[0]}"}),
}


def _benchmark_requests(directory: Path) -> None:
    """Print the median latency of each feature on the graph in `directory`, through each interface."""
    time_command(ABDUCE_EXECUTABLE, "embed", directory, "--set", "steps=5")
    with abduce.open_graph(directory) as graph, start_server(directory) as (http_client, _):
        graph.ready()
        store, client = graph.reasoner.store, abduce.Client(str(http_client.base_url))
        pairs, baseline_ms = serialize_pairs(store, sample_pairs(store, "test", 2)), 0.0

        def send_request(method_name: str, **arguments: Any) -> None:
            if method_name == "entities":
                http_client.get("/v1/entities", params={"q": arguments["query"]}).raise_for_status()
            else:
                http_client.post(f"/v1/{method_name}", json=arguments).raise_for_status()

        print(f"  {'median ms':<18}{'in-process':>12}{'HTTP':>10}{'client':>10}{'command':>10}{'× conclusions':>15}")
        for name, (method_name, build_arguments, explain_options) in _FEATURES.items():
            timed_pairs = pairs[::4] if name == "chance" else pairs
            interfaces = (getattr(graph, method_name), partial(send_request, method_name), getattr(client, method_name))
            local_ms, http_ms, client_ms = (
                1e3 * statistics.median(time_call(partial(call, **build_arguments(*pair))) for pair in timed_pairs)
                for call in interfaces
            )
            command_text = ""
            if explain_options is not None:
                arguments = ("explain", "--graph-dir", str(directory), *explain_options, *pairs[0][0])
                command_text = f"{1e3 * time_command(ABDUCE_EXECUTABLE, *arguments):,.0f}"
            baseline_ms = baseline_ms or local_ms
            print(
                f"  {name:<18}{local_ms:>12,.1f}{http_ms:>10,.1f}{client_ms:>10,.1f}"
                f"{command_text:>10}{local_ms / baseline_ms:>15,.1f}",
                flush=True,
            )


def _write_facts(path: Path, facts: Keys) -> None:
    """Write `facts` in the format of `path`'s suffix. A SQLite row yields three facts, so it gets a third as many."""
    if path.suffix == ".parquet":
        columns = (np.char.add(prefix, column.astype(str)) for prefix, column in zip("ere", facts.T, strict=True))
        parquet.write_table(pa.table(list(columns), names=["head", "relation", "tail"]), path)
    elif path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE thing (id INTEGER PRIMARY KEY, other REFERENCES thing, kind TEXT)")
            row_count = len(facts) // 3
            rows = ((tail % row_count, f"k{relation}") for _, relation, tail in facts[:row_count].tolist())
            database.executemany("INSERT INTO thing (other, kind) VALUES (?, ?)", rows)
    else:
        rdf = "<http://e.org/e%d> <http://e.org/r%d> <http://e.org/e%d> ."
        np.savetxt(path, facts, fmt={".csv": "e%d,r%d,e%d", ".nt": rdf, ".ttl": rdf}.get(path.suffix, "e%d\tr%d\te%d"))


def _benchmark_formats(facts: Keys, directory: Path) -> None:
    """Print the time to ingest `facts` from each format and to export them. The graph stays in `directory`/graph."""
    _write_facts(baseline_path := directory / "baseline.tsv", facts)
    with baseline_path.open() as file:
        baseline_seconds = time_call(lambda: set(map(tuple, csv.reader(file, delimiter="\t"))))
    print(f"  {'the TSV as a set of tuples':<30}{baseline_seconds:>7.2f} s")
    for suffix in ("sqlite", "ttl", "nt", "parquet", "csv", "tsv.gz", "tsv"):
        _write_facts(source_path := directory / f"facts.{suffix}", facts)
        seconds = time_command(ABDUCE_EXECUTABLE, "ingest", source_path, "--out", directory / "graph", "--force")
        print(f"  {f'ingest {suffix}':<30}{seconds:>7.2f} s{seconds / baseline_seconds:>7.1f}×", flush=True)
        source_path.unlink()
    seconds = time_command(ABDUCE_EXECUTABLE, "export", directory / "graph", "--out", directory / "exported")
    print(f"  {'export':<30}{seconds:>7.2f} s{seconds / baseline_seconds:>7.1f}×", flush=True)


def main(data_directory: DataDirectory, graph_name: GraphName = "fb15k-237", copy_count: CopyCount = 11) -> None:
    """Print the times of formats and requests on a graph and on its enlarged version."""
    with open_benchmark_graph(data_directory, graph_name) as store:
        original_facts = store.get_index("all").to_triples()
    for count in (1, copy_count):
        with tempfile.TemporaryDirectory() as temporary:
            print(f"{len(facts := enlarge_graph(original_facts, count)):,} facts", flush=True)
            _benchmark_formats(facts, Path(temporary))
            _benchmark_requests(Path(temporary, "graph"))


if __name__ == "__main__":
    typer.run(main)
