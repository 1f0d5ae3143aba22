"""Training examples for the ranker.

Candidates are proposed on a copy of a graph with facts withheld, and labeled with their Jaccard on the full graph.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.index import Index
from abduce.graphstore.language.patterns import PATTERNS
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.order import build_shortlist
from abduce.model.ranking.ranker.features import (
    DEFAULT_SCORE_COLUMN,
    ESTIMATED_SCORE_COLUMN,
    FEATURE_COUNT,
    compute_features,
)
from abduce.model.ranking.ranker.kernels import MAX_RANKED_PROJECTIONS
from abduce.model.ranking.ranker.scorer import SHORTLIST_SIZE, Ranker
from abduce.model.sampling.sampler import WITHHELD_FRACTION, SampledPair, Sampler
from abduce.model.search.beam import WIDE
from abduce.model.search.proposer import Search
from abduce.model.training.checkpoints import Arrays

# The number of pairs per pattern that are sampled from one subsampled graph. The observation of a hub is sampled
# repeatedly, and has only one outcome per graph, so graphs are resampled as often as their cost allows.
_FACTS_PER_PAIR, _MIN_PAIRS_PER_PATTERN, _MAX_PAIRS_PER_PATTERN = 6000, 10, 200
_FEATURES_KEY, _JACCARDS_KEY = "features", "jaccards"  # the stored names of a shard's tensors


class Examples(NamedTuple):
    """The features and labels of the shortlisted candidates of several observations. Padding is zero."""

    features: NDArray[np.float16]  # (observations, candidates, projections, columns)
    jaccards: NDArray[np.float32]  # (observations, candidates), on the full graph

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Examples":
        """Deserialize `arrays`, the tensors of a shard file."""
        return cls(arrays[_FEATURES_KEY], arrays[_JACCARDS_KEY])

    def to_arrays(self) -> Arrays:
        """Serialize to the tensors of a shard file."""
        return {_FEATURES_KEY: self.features, _JACCARDS_KEY: self.jaccards}

    @classmethod
    def concatenate(cls, parts: Sequence["Examples"]) -> "Examples":
        """Concatenate `parts` along the observation axis."""
        return cls(np.concatenate([part.features for part in parts]), np.concatenate([part.jaccards for part in parts]))

    def compute_mean_jaccard(self, compute_scores: Callable[[NDArray[np.float32]], NDArray[np.float32]]) -> float:
        """Return the mean, over observations, of the Jaccard of the candidate that `compute_scores` ranks first."""
        best_indices = [
            np.where(features[:, 0, 0] > 0, compute_scores(features.astype(np.float32)), -np.inf).argmax()
            for features in self.features
        ]
        return float(self.jaccards[np.arange(len(best_indices)), best_indices].mean())


def get_estimated_scores(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each candidate's `SearchContext.estimate_score` from the `features` of one observation."""
    return features[:, 0, ESTIMATED_SCORE_COLUMN]


def get_default_scores(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each candidate's `compute_default_score` from the `features` of one observation."""
    return features[:, 0, DEFAULT_SCORE_COLUMN]


def resplit_graph(full_index: Index, seed: str) -> tuple[Index, Sampler]:
    """Split the facts of `full_index` 8:1:1 by `seed`, and return the train graph and a sampler of test pairs."""
    train_index = full_index.subsample_facts(WITHHELD_FRACTION, seed)
    valid_index = full_index.subsample_facts(WITHHELD_FRACTION / 2, seed)
    return train_index, Sampler(full_index, [train_index, valid_index], seed)


def iter_subsampled_pairs(full_index: Index, seed: str) -> Iterator[tuple[SampledPair, Index]]:
    """Yield test pairs from successive random splits of `full_index`, each with the train graph of its split."""
    pair_count = min(max(full_index.fact_count // _FACTS_PER_PAIR, _MIN_PAIRS_PER_PATTERN), _MAX_PAIRS_PER_PATTERN)
    for split_number in count():
        train_index, sampler = resplit_graph(full_index, f"ranker {seed} {split_number}")
        pairs = [pair for pattern in PATTERNS for pair in sampler.sample_batch(pattern, pair_count, 0).to_pairs()]
        if not pairs:
            return
        yield from ((pairs[row], train_index) for row in np.random.default_rng(split_number).permutation(len(pairs)))


def build_example(pair: SampledPair, train_index: Index, full_index: Index) -> Examples:
    """Search `train_index` for the observation of `pair`, and label the shortlist on `full_index`.

    The result has one observation, or none if the search finds no candidate.
    """
    train_context = SearchContext(pair.observation, "train", train_index)
    full_context = SearchContext(pair.observation, "all", full_index)
    sources = dict.fromkeys(Search(WIDE).propose(train_context), "")
    programs = build_shortlist(train_context, sources, Ranker({}))[:SHORTLIST_SIZE]
    shape = (int(bool(programs)), SHORTLIST_SIZE)
    features = np.zeros((*shape, MAX_RANKED_PROJECTIONS, FEATURE_COUNT), dtype=np.float16)
    jaccards = np.zeros(shape, dtype=np.float32)
    if programs:
        full_context.compute_statistics(programs)
        features[0, : len(programs)] = compute_features(train_context, programs)
        jaccards[0, : len(programs)] = list(map(full_context.get_jaccard, programs))
    return Examples(features, jaccards)


def collect_examples(pairs: Iterable[tuple[SampledPair, Index]], full_index: Index, max_count: int) -> Examples:
    """Build the examples of the first `max_count` of `pairs`, each with its train graph, labeled on `full_index`."""
    return Examples.concatenate(
        [build_example(pair, train_index, full_index) for pair, train_index in islice(pairs, max_count)]
    )
