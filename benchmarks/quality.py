"""Test Jaccard and Smatch of `one-hop`, `search`, and `search` constrained to the pattern, on the paper's graphs."""

import typer

from abduce.model.evaluation.protocol import evaluate_strategy
from abduce.model.evaluation.published import BENCHMARKS
from abduce.model.reasoner import Reasoner
from abduce.service.cli.report_tables import format_evaluation
from benchmarks.graphs import open_benchmark_graph
from benchmarks.options import DataDirectory


def main(data_directory: DataDirectory, per_pattern: int = 500, seed: int = 0) -> None:
    """Print each evaluation. --seed determines both the split and the observations."""
    for graph_name in BENCHMARKS:
        with open_benchmark_graph(data_directory, graph_name, seed) as store:
            for strategy, constrain_pattern in (("one-hop", False), ("search", False), ("search", True)):
                result = evaluate_strategy(
                    Reasoner(store), strategy, per_pattern, seed=seed, constrain_pattern=constrain_pattern
                )
                print(f"== {graph_name} ==", format_evaluation(result), "", sep="\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
