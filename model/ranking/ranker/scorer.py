"""Loading and inference for the learned ranker, a small network that is evaluated in NumPy.

projection = relu(relu(standardized features · W₁ + b₁) · W₂ + b₂)
score      = relu(Σ projections · W₃ + b₃) · w₄ + DEFAULT_SCORE_WEIGHT × default score
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from abduce.graphstore.language.programs import Program
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.manifest import RANKER_DIRECTORY
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.ranker.features import DEFAULT_SCORE_COLUMN, compute_features
from abduce.model.ranking.ranker.kernels import MAX_RANKED_PROJECTIONS
from abduce.model.ranking.scorers import ExpectedJaccardScorer
from abduce.model.training.checkpoints import Arrays, CheckpointMetadata, read_checkpoint

DEFAULT_SCORE_WEIGHT = 15.0
SHORTLIST_SIZE = 32
RANKER_TRAIN_COMMAND = "train --stage ranker"

# The stored names of the checkpoint's tensors. A layer's tensors are `<key>.weight` and `<key>.bias`.
INPUT_LAYER_KEY, PROJECTION_LAYER_KEY, HYPOTHESIS_LAYER_KEY, OUTPUT_LAYER_KEY = "first", "second", "third", "last"
FEATURE_MEANS_KEY, FEATURE_SCALES_KEY = "means", "scales"


class RankerMetadata(CheckpointMetadata):
    """The metadata of a ranker checkpoint. Both Jaccards are means over examples that were held out of training."""

    observation_count: int = Field(alias="observations")
    jaccard: float = Field(alias="jaccard")
    default_jaccard: float = Field(alias="default_jaccard")

    @property
    def is_better_than_default(self) -> bool:
        return self.jaccard > self.default_jaccard

    def __str__(self) -> str:
        suffix = "" if self.is_better_than_default else ", so the default stays in use"
        comparison = f"Jaccard {self.jaccard:.3f} against the default's {self.default_jaccard:.3f}"
        return f"{self.observation_count:,} observations, {comparison}{suffix}"


class Ranker(ExpectedJaccardScorer):
    """Rescores the shortlist with the network `weights`, or with the default score outside its training domain."""

    def __init__(self, weights: Arrays) -> None:
        self._weights = weights

    def get_shortlist_size(self, context: SearchContext) -> int:
        return SHORTLIST_SIZE if _is_in_training_domain(context) else super().get_shortlist_size(context)

    def rescore_shortlist(self, context: SearchContext, programs: Sequence[Program]) -> list[float]:
        if not _is_in_training_domain(context):
            return super().rescore_shortlist(context, programs)
        return list(map(float, self.compute_scores(compute_features(context, programs))))

    def compute_scores(self, features: NDArray[np.floating]) -> NDArray[np.float32]:
        """Run the network on `features` of shape (..., projections, columns), and return scores of shape (...)."""
        means, scales = self._weights[FEATURE_MEANS_KEY], self._weights[FEATURE_SCALES_KEY]
        standardized = (features[..., :DEFAULT_SCORE_COLUMN] - means) * scales
        projections = self._apply_layer(PROJECTION_LAYER_KEY, self._apply_layer(INPUT_LAYER_KEY, standardized))
        hypotheses = self._apply_layer(HYPOTHESIS_LAYER_KEY, (projections * features[..., :1]).sum(-2))
        learned_scores = hypotheses @ self._weights[f"{OUTPUT_LAYER_KEY}.weight"][0]
        return np.asarray(learned_scores + DEFAULT_SCORE_WEIGHT * features[..., 0, DEFAULT_SCORE_COLUMN])

    def _apply_layer(self, key: str, inputs: NDArray[np.floating]) -> NDArray[np.float32]:
        """Apply the linear layer that is stored under `key`, and then ReLU, to `inputs`."""
        return np.asarray(np.maximum(inputs @ self._weights[f"{key}.weight"].T + self._weights[f"{key}.bias"], 0))


def _is_in_training_domain(context: SearchContext) -> bool:
    """Return whether `context` has withheld facts and allows no more projections than the ranker was trained on."""
    return context.has_withheld_facts and context.constraints.max_projections <= MAX_RANKED_PROJECTIONS


def get_ranker_path(directory: Path) -> Path:
    """Return the path of the ranker checkpoint in the graph directory `directory`."""
    return directory / RANKER_DIRECTORY / "ranker.safetensors"


def read_ranker(store: GraphStore) -> tuple[RankerMetadata, Arrays]:
    """Read the metadata and the weights of the ranker checkpoint of `store`."""
    return read_checkpoint(get_ranker_path(store.directory), RankerMetadata, store, RANKER_TRAIN_COMMAND)


def find_ranker(store: GraphStore) -> Ranker | None:
    """Load the ranker of `store`. Return None if there is none, or if it did not outperform the default score."""
    if not get_ranker_path(store.directory).exists():
        return None
    metadata, weights = read_ranker(store)
    return Ranker(weights) if metadata.is_better_than_default else None
