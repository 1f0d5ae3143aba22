"""Metrics of the overlap between a conclusion and an observation."""

from typing import NamedTuple

from abduce.graphstore.engine.sets import Keys, intersect


class ConfusionCounts(NamedTuple):
    """The counts that compare a conclusion, as the prediction, with an observation, as the ground truth."""

    observed_count: int
    true_positives: int  # observed and concluded
    false_positives: int  # concluded, not observed

    @classmethod
    def from_sets(cls, conclusion: Keys, observation: Keys) -> "ConfusionCounts":
        """Count the overlap of `conclusion` with `observation`."""
        true_positives = len(intersect(conclusion, observation))
        return cls(len(observation), true_positives, len(conclusion) - true_positives)

    @property
    def jaccard(self) -> float:
        return self._divide_true_positives(self.observed_count + self.false_positives)

    @property
    def precision(self) -> float:
        return self._divide_true_positives(self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return self._divide_true_positives(self.observed_count)

    def _divide_true_positives(self, denominator: int) -> float:
        """Return `true_positives / denominator`, or 0 if `denominator` is 0."""
        return self.true_positives / denominator if denominator else 0.0
