"""Calibration: how often a random observation of one entity type has p ≤ 0.05, by p-value and by permutation test."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import typer

import abduce
from abduce.graphstore.engine.splits import SPLITS
from abduce.local.graph import LocalGraph
from benchmarks.options import DataDirectory

_MIN_POPULATION_SIZE, _MAX_OBSERVATION_SIZE = 30, 300


def iter_random_observations(graph: LocalGraph, count: int) -> Iterator[list[str]]:
    """Yield `count` random observations, each drawn from one population of `graph`.

    A population is a table or, in a graph without tables, the anchors of an edge type. Observation sizes are
    log-uniform, from 2 to the smaller of `_MAX_OBSERVATION_SIZE` and half of the population.
    """
    store, rng = graph.reasoner.store, np.random.default_rng(0)
    adjacency, ids = store.get_index("all").adjacency, np.array(store.graph_data.entity_ids)
    tables = np.array([store.vocabulary.entities.split_table_id(id_)[0] for id_ in ids])
    populations = [ids[tables == table] for table in np.unique(tables) if table]
    populations = populations or [
        ids[adjacency.anchor[adjacency.edge_type == edge_type]] for edge_type in np.unique(adjacency.edge_type)
    ]
    populations = [population for population in populations if len(population) >= _MIN_POPULATION_SIZE]
    for population in map(populations.__getitem__, rng.integers(len(populations), size=count)):
        size = int(np.exp(rng.uniform(np.log(2), np.log(min(_MAX_OBSERVATION_SIZE, len(population) // 2) + 1))))
        yield rng.choice(population, size, replace=False).tolist()


def measure_false_positive_rates(graph: LocalGraph, p_value_count: int, test_count: int, trial_count: int) -> str:
    """Report the rates over `p_value_count` p-values, and over `test_count` tests of `trial_count` permutations."""
    is_significant = [
        graph.hypotheses(observation, top_k=1).significant
        for observation in iter_random_observations(graph, p_value_count)
    ]
    replies = (
        graph.hypotheses(observation, top_k=1, chance=True, chance_trials=trial_count)
        for observation in iter_random_observations(graph, test_count)
    )
    has_passed = [
        any(result.chance and result.chance.p_value <= 0.05 for result in reply.hypotheses) for reply in replies
    ]
    p_value_rate, test_rate = np.mean(is_significant), np.mean(has_passed)
    return f"p_value {p_value_rate:.1%} of {p_value_count:,}; chance {test_rate:.1%} of {test_count:,}"


def main(
    data_directory: DataDirectory,
    p_value_count: Annotated[int, typer.Option("--lists", help="Observations whose p-value is computed.")] = 2000,
    test_count: Annotated[int, typer.Option("--tested", help="Observations that get a permutation test.")] = 300,
    trial_count: Annotated[int, typer.Option("--trials", help="Trials of each permutation test.")] = 39,
) -> None:
    """Print the false positive rates on four graphs."""
    sources = {
        "Chinook": data_directory / "chinook/chinook.sqlite.gz",
        "CK25": data_directory / "ck25/graph.nt.gz",
        "the demo": None,
        "FB15k-237, with literals": [data_directory / "fb15k-237" / f"{name}.tsv.gz" for name in (*SPLITS, "literals")],
    }
    for name, source in sources.items():
        with abduce.ingest(source) if source else abduce.open_graph() as graph:
            print(f"{name}: {measure_false_positive_rates(graph, p_value_count, test_count, trial_count)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
