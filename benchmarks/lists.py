"""Human-made entity sets: explain half of each set, and measure the top hypothesis's F1 on the other half."""

import statistics
from pathlib import Path
from typing import Any

import typer

import abduce
from abduce.graphstore.engine.splits import SPLITS
from abduce.local.graph import LocalGraph
from abduce.model.reasoner import Reasoner
from benchmarks.graphs import compute_f1, fetch_top_conclusion, open_benchmark_graph, read_entity_sets, split_in_half
from benchmarks.options import DataDirectory, SeedCount

_MIN_SET_SIZE = 4
_OPTIONS_BY_METHOD: dict[str, dict[str, Any]] = {
    "support": {},
    "fit": {"objective": "fit"},
    "one-hop": {"objective": "fit", "strategy": "one-hop"},
}


def measure_held_out_f1(graph: LocalGraph, sets_path: Path, method: str, seed_count: int) -> str:
    """Report the mean F1 of `method` on the sets in `sets_path`, and the fraction of significant replies."""
    known_ids, f1_scores, is_significant = set(graph.reasoner.store.graph_data.entity_ids), [], []
    sets = {name: [id_ for id_ in ids if id_ in known_ids] for name, ids in read_entity_sets(sets_path).items()}
    sets = {name: members for name, members in sets.items() if len(members) >= _MIN_SET_SIZE}
    for name, members in sets.items():
        for seed in range(seed_count):
            observed, held_out = split_in_half(members, f"{name} {seed}")
            reply = graph.hypotheses(observed, top_k=1, **_OPTIONS_BY_METHOD[method])
            f1_scores.append(compute_f1(fetch_top_conclusion(graph, reply) - set(observed), held_out))
            is_significant.append(reply.significant)
    mean_f1, significant_fraction = statistics.fmean(f1_scores), statistics.fmean(is_significant)
    return f"F1 {mean_f1:.3f} on {len(sets)} sets; {significant_fraction:.0%} significant"


def main(data_directory: DataDirectory, seed_count: SeedCount = 5) -> None:
    """Print the F1 of each method on two collections of FB15k-237 entity sets."""
    directory = data_directory / "fb15k-237"
    paths = [directory / f"{name}.tsv.gz" for name in (*SPLITS, "literals")]
    with (
        open_benchmark_graph(data_directory, "fb15k-237") as store,
        abduce.ingest(paths, labels=directory / "labels.tsv.gz") as graph_with_literals,
    ):
        graph_without_literals = LocalGraph(Reasoner(store))
        runs = [(method, graph_without_literals, method) for method in _OPTIONS_BY_METHOD]
        runs.append(("support, with literals", graph_with_literals, "support"))
        for source in ("webquestions", "wikipedia-categories"):
            for run_name, graph, method in runs:
                summary = measure_held_out_f1(graph, directory / f"{source}.jsonl.gz", method, seed_count)
                print(f"{source:<22}{run_name:<24}{summary}", flush=True)


if __name__ == "__main__":
    typer.run(main)
