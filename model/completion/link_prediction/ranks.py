"""Filtered ranks, the metrics over them, and plausibility scores."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from abduce.graphstore.engine.sets import Keys

Scores = NDArray[np.float32]


class RankMetrics(BaseModel):
    """Mean reciprocal rank and Hits@k. The field names are keys in `--json` output."""

    mrr: float
    hits_at_1: float
    hits_at_10: float

    @classmethod
    def from_ranks(cls, groups: Sequence[NDArray[np.float64]]) -> "RankMetrics":
        """Compute the metrics within each of `groups` of ranks, and average them over the groups."""
        means = np.mean([[np.mean(1 / ranks), np.mean(ranks <= 1), np.mean(ranks <= 10)] for ranks in groups], axis=0)
        return cls(mrr=means[0], hits_at_1=means[1], hits_at_10=means[2])

    def __str__(self) -> str:
        return f"MRR {self.mrr:.3f}, Hits@1 {self.hits_at_1:.3f}, Hits@10 {self.hits_at_10:.3f}"


def compute_filtered_ranks(
    scores: Scores, answers: Keys, true_entities: Keys, entity_count: int
) -> NDArray[np.float64]:
    """Return the rank of each of `answers` among the entities outside `true_entities`, which must include `answers`.

    Tied entities get their mean rank. `scores` covers the model's vocabulary, and the rest of the `entity_count`
    entities tie for the last rank.
    """
    candidates = np.full(entity_count, -np.inf, dtype=np.float32)
    candidates[: len(scores)] = scores
    answer_scores = candidates[answers]
    candidates[true_entities] = np.nan  # every comparison with NaN is false
    return np.array(
        [
            1 + (np.count_nonzero(candidates > score) + np.count_nonzero(candidates >= score)) / 2
            for score in answer_scores
        ]
    )


def compute_plausibilities(logits: Scores, stated_count: int, entities: Keys) -> NDArray[np.float64]:
    """Return the probability that each of `entities` occurs in `stated_count` + 1 draws from the softmax of `logits`.

    `stated_count` is the number of answers that the graph states. The probability is a Poisson approximation.
    """
    weights = np.exp(logits - logits.max())
    exponents = weights[entities] * (-(stated_count + 1) / weights.sum(dtype=np.float64))
    probabilities: NDArray[np.float64] = -np.expm1(exponents)
    return probabilities
