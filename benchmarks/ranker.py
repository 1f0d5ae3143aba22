"""An ablation of the ranker's feature groups, and the top hypothesis's loss of Jaccard by cause.

Search is the only proposer. The test facts are unused: the train and valid facts are split again.
"""

import statistics
from typing import Annotated

import torch
import typer

from abduce.graphstore.language.patterns import PATTERNS
from abduce.model.ranking.ranker.examples import (
    Examples,
    collect_examples,
    get_default_scores,
    get_estimated_scores,
    iter_subsampled_pairs,
    resplit_graph,
)
from abduce.model.ranking.ranker.features import FEATURE_GROUPS
from abduce.model.ranking.ranker.fitting import RankerTrainer
from abduce.model.ranking.ranker.scorer import Ranker
from abduce.model.ranking.ranker.settings import RankerSettings
from abduce.model.training.loop import TrainerCallback
from benchmarks.graphs import open_benchmark_graph
from benchmarks.options import DataDirectory, GraphName, SeedCount


def _fit_ranker(examples: Examples, seed: int, ablated_groups: list[str]) -> Ranker:
    """Fit a ranker to `examples`, with the features of `ablated_groups` scaled to zero."""
    trainer = RankerTrainer(examples, RankerSettings(max_minutes=None), seed, torch.device("cpu"), TrainerCallback())
    trainer.network.scales[[column for group in ablated_groups for column in FEATURE_GROUPS[group]]] = 0
    return Ranker(trainer.fit())


def main(
    data_directory: DataDirectory,
    graph_name: GraphName = "fb15k-237",
    observation_count: Annotated[int, typer.Option("--observations", help="The number to train on.")] = 20_000,
    per_pattern: int = 500,
    seed_count: SeedCount = 2,
) -> None:
    """Print the held-out Jaccard of each ablation, and then the loss by pattern."""
    with open_benchmark_graph(data_directory, graph_name) as store:
        full_index = store.get_index("valid")
    train_index, sampler = resplit_graph(full_index, "ablation")
    train_examples = collect_examples(iter_subsampled_pairs(train_index, "0"), train_index, observation_count)
    examples_by_pattern = {
        pattern: collect_examples(
            ((pair, train_index) for pair in sampler.iter_pairs(pattern)), full_index, per_pattern
        )
        for pattern in PATTERNS
    }
    held_out = Examples.concatenate(list(examples_by_pattern.values()))
    print(f"fit and length: {held_out.compute_mean_jaccard(get_estimated_scores):.4f}")
    print(f"the default, with implied facts: {held_out.compute_mean_jaccard(get_default_scores):.4f}")

    for ablated_groups in [list(FEATURE_GROUPS), *([group] for group in FEATURE_GROUPS), []]:
        rankers = [_fit_ranker(train_examples, seed, ablated_groups) for seed in range(seed_count)]
        jaccards = [held_out.compute_mean_jaccard(ranker.compute_scores) for ranker in rankers]
        summary = f"{statistics.fmean(jaccards):.4f}, from {min(jaccards):.4f} to {max(jaccards):.4f}"
        print(f"the ranker, without {' or '.join(ablated_groups) or 'nothing'}: {summary}", flush=True)

    full_ranker = rankers[0]  # the last ablation removes nothing
    print(f"\n{'lost Jaccard':<14}{'never proposed':>16}{'ranked too low: default':>25}{'learnt':>8}")
    for pattern, examples in (examples_by_pattern | {"mean": held_out}).items():
        oracle_jaccard = examples.jaccards.max(1).mean()
        default_loss = oracle_jaccard - examples.compute_mean_jaccard(get_default_scores)
        ranker_loss = oracle_jaccard - examples.compute_mean_jaccard(full_ranker.compute_scores)
        print(f"{pattern:<14}{1 - oracle_jaccard:>16.3f}{default_loss:>25.3f}{ranker_loss:>8.3f}")


if __name__ == "__main__":
    typer.run(main)
