"""Planted hypotheses: how well the top hypothesis recovers a true conclusion from an exact or a noisy observation."""

from itertools import islice
from typing import get_args

import numpy as np
import typer

from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.store.directory import GraphStore
from abduce.local.graph import LocalGraph
from abduce.model.reasoner import Reasoner
from abduce.model.sampling.sampler import Sampler
from abduce.schema.requests import Objective
from benchmarks.graphs import compute_jaccard, fetch_top_conclusion, open_benchmark_graph
from benchmarks.options import DataDirectory, GraphName

_MIN_CONCLUSION_SIZE = 8


def measure_recovery(store: GraphStore, per_pattern: int, seed: int, objective: Objective = "support") -> list[float]:
    """Return the mean Jaccard with the true conclusion and the significant fraction: exact first, and then noisy.

    A noisy observation lacks a quarter of the conclusion and has one entity from outside it.
    """
    graph, index, rng = LocalGraph(Reasoner(store)), store.get_index("all"), np.random.default_rng(seed)
    sampler, ids, rows = Sampler(index, [], f"lists {seed}"), np.array(store.graph_data.entity_ids), []
    for pattern in PATTERNS:
        conclusions = (pair.observation for pair in islice(sampler.iter_pairs(pattern), 10**6))
        for keys in islice((keys for keys in conclusions if len(keys) >= _MIN_CONCLUSION_SIZE), per_pattern):
            retained_keys = rng.permutation(keys)[round(len(keys) / 4) :]
            outlier_key = rng.choice(np.setdiff1d(np.arange(index.entity_count, dtype=np.int32), keys))
            expected, row = set(ids[keys].tolist()), list[float]()
            for observation in (keys, np.append(retained_keys, outlier_key)):
                reply = graph.hypotheses(ids[observation], top_k=1, objective=objective)
                row += [compute_jaccard(fetch_top_conclusion(graph, reply), expected), reply.significant]
            rows.append(row)
    return list(np.mean(rows, axis=0))


def main(
    data_directory: DataDirectory, graph_name: GraphName = "codex-s", per_pattern: int = 100, seed: int = 0
) -> None:
    """Print the recovery of planted hypotheses under each objective."""
    template = "whole {:.3f}, {:.0%} significant; less a quarter and with an intruder {:.3f}, {:.0%} significant"
    with open_benchmark_graph(data_directory, graph_name) as store:
        for objective in get_args(Objective):
            metrics = measure_recovery(store, per_pattern, seed, objective)
            print(f"{graph_name}, {objective}: {template.format(*metrics)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
