"""The Chinook database: how well the top hypothesis recovers the result of each SQL query, and how that scales."""

import gzip
import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import typer

import abduce
from benchmarks.graphs import compute_jaccard, fetch_top_conclusion
from benchmarks.options import CopyCount, DataDirectory
from benchmarks.server import ABDUCE_EXECUTABLE, measure_peak_memory, start_server

_SHARED_TABLES = ("Genre", "MediaType", "Employee")  # every copy refers to the same rows of these
_KEY_OFFSET = 100_000  # between one copy's keys and the next's


def enlarge_database(path: Path, copy_count: int) -> None:
    """Grow the SQLite file `path` to `copy_count` copies of each table but `_SHARED_TABLES`, with offset keys."""
    with closing(sqlite3.connect(path)) as database, database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])]
            keys = {
                name for name in columns if name.endswith("Id") and name[:-2] not in (*_SHARED_TABLES, "SupportRep")
            }
            for copy_index in range(1, 1 if table in _SHARED_TABLES else copy_count):
                values = ", ".join(f"{name} + {copy_index * _KEY_OFFSET}" if name in keys else name for name in columns)
                database.execute(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {columns[0]} < {_KEY_OFFSET}")


def measure_database(source_directory: Path, output_directory: Path, copy_count: int) -> dict[str, float]:
    """Ingest and serve `copy_count` copies of Chinook in `output_directory`, and return the metrics by name."""
    database_path, graph_directory = output_directory / f"{copy_count}.sqlite", output_directory / str(copy_count)
    database_path.write_bytes(gzip.decompress((source_directory / "chinook.sqlite.gz").read_bytes()))
    enlarge_database(database_path, copy_count)
    with (
        gzip.open(source_directory / "sets.jsonl.gz", "rt") as file,
        closing(sqlite3.connect(database_path)) as database,
    ):
        queries = [(row["name"], row["pos"][0].partition(":")[0], row["query"]) for row in map(json.loads, file)]
        observations = {name: {f"{table}:{key}" for (key,) in database.execute(sql)} for name, table, sql in queries}
    start_time = time.perf_counter()
    peak_bytes = measure_peak_memory([ABDUCE_EXECUTABLE, "ingest", database_path, "--out", graph_directory])
    metrics, jaccards = {"ingest, s": time.perf_counter() - start_time, "ingest, MB": peak_bytes / 1e6}, []
    with abduce.open_graph(graph_directory) as graph:
        for name, observation in observations.items():
            reply = graph.hypotheses(observation, top_k=1)
            jaccards.append(compute_jaccard(fetch_top_conclusion(graph, reply), observation))
            print(f"{copy_count:>2}× {jaccards[-1]:.2f} {name}: {reply.hypotheses[0].text}", flush=True)
    with start_server(graph_directory) as (client, server):
        bodies = [{"observation": sorted(observation)} for observation in observations.values()] * 3
        times = [client.post("/v1/hypotheses", json=body).raise_for_status().elapsed.total_seconds() for body in bodies]
        metrics |= {"median request, ms": 1000 * statistics.median(times), "slowest request, ms": 1000 * max(times)}
        return metrics | {"server, MB": server.memory_info().rss / 1e6, "Jaccard": statistics.fmean(jaccards)}


def main(data_directory: DataDirectory, copy_count: CopyCount = 10) -> None:
    """Print each metric for Chinook and for its enlarged version, with their ratio."""
    with tempfile.TemporaryDirectory() as temporary:
        small, large = (measure_database(data_directory / "chinook", Path(temporary), n) for n in (1, copy_count))
    for name, value in small.items():
        print(f"{name:<22}{value:>10,.2f}{large[name]:>10,.2f}{large[name] / value:>8.1f}×")


if __name__ == "__main__":
    typer.run(main)
