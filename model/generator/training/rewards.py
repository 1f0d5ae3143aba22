"""PPO's rewards: equation 7 of Bai et al. (2024), with the structural term of section 4.3.2."""

from collections.abc import Sequence

import numpy as np

from abduce.graphstore.engine.set_metrics import ConfusionCounts
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.engine.splits import Graph
from abduce.graphstore.language.tree import Hypothesis
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.collation import Int64Array
from abduce.model.generator.decoding import decode_hypotheses
from abduce.model.generator.tokens import Tokenizer
from abduce.model.generator.training.batches import BatchFactory, PpoBatch
from abduce.model.generator.training.settings import PpoSettings
from abduce.model.smatch import compute_smatch


def compute_jaccards(
    store: GraphStore,
    trees: Sequence[Hypothesis | None],
    observations: Sequence[Keys],
    graph: Graph,
    *,
    use_kuzu: bool = True,
) -> list[float]:
    """Return the Jaccard index between the conclusion on `graph` of each of `trees` and its entry in `observations`.

    None, which stands for a malformed hypothesis, scores 0. Conclusions come from Kùzu if `use_kuzu`, else the index.
    """
    unique_trees = [tree for tree in dict.fromkeys(trees) if tree]
    results = store.conclude(unique_trees, graph) if use_kuzu else store.get_index(graph).conclude_all(unique_trees)
    conclusions = dict(zip(unique_trees, results, strict=True))
    return [
        ConfusionCounts.from_sets(conclusions[tree], observation).jaccard if tree else 0.0
        for tree, observation in zip(trees, observations, strict=True)
    ]


def compute_smatch_scores(trees: Sequence[Hypothesis | None], references: Sequence[Hypothesis | None]) -> list[float]:
    """Return the Smatch score between each of `trees` and its entry in `references`, or 0 if either is None."""
    return [
        compute_smatch(tree, reference) if tree and reference else 0.0
        for tree, reference in zip(trees, references, strict=True)
    ]


def compute_rewards(
    batch_factory: BatchFactory, batch: PpoBatch, sequences: Int64Array, lengths: Int64Array, settings: PpoSettings
) -> tuple[list[float], float]:
    """Return the reward of each of the `sequences` sampled for `batch`, and the fraction that is malformed.

    A reward is the Jaccard index on the train graph, mixed with the Smatch score by `settings.smatch_weight`.
    """
    store, weight = batch_factory.store, settings.smatch_weight
    trees = decode_hypotheses(sequences, lengths, tokenizer := Tokenizer.from_index(store.get_index("train")))
    observations = [row[row > 0] - 1 for row in batch.observations.astype(np.int32)]
    rewards = compute_jaccards(store, trees, observations, "train", use_kuzu=settings.reward_backend == "kuzu")
    if weight:
        references = decode_hypotheses(batch.references, np.count_nonzero(batch.references, axis=1), tokenizer)
        smatch_scores = compute_smatch_scores(trees, references)
        rewards = [
            (1 - weight) * jaccard + weight * smatch for jaccard, smatch in zip(rewards, smatch_scores, strict=True)
        ]
    return rewards, trees.count(None) / len(trees)
