"""The ranker's input features. A stored ranker depends on their order and meaning."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.sets import subsample_evenly
from abduce.graphstore.language.programs import Program, to_padded_array
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.ranker.kernels import (
    LINKS_START,
    MAX_RANKED_PROJECTIONS,
    PRIOR_START,
    PROJECTION_FEATURE_COUNT,
    SIZES_START,
    compute_projection_features,
)
from abduce.model.ranking.scorers import build_implied_context, compute_default_score

_OBSERVATION_SAMPLE_SIZE = 32
# The network reads the columns before the default score. Implied facts enter only through that score: as separate
# columns they do not generalize, because a subsampled graph implies different facts than the original.
ESTIMATED_SCORE_COLUMN = PROJECTION_FEATURE_COUNT + 10
DEFAULT_SCORE_COLUMN = PROJECTION_FEATURE_COUNT + 11
FEATURE_COUNT = PROJECTION_FEATURE_COUNT + 12

# The column ranges of the features other than confusion counts and tree structure, for ablations.
FEATURE_GROUPS = {
    "sizes": range(SIZES_START, PRIOR_START),
    "prior": range(PRIOR_START, LINKS_START),
    "links": range(LINKS_START, PROJECTION_FEATURE_COUNT),
}


def compute_features(context: SearchContext, programs: Sequence[Program]) -> NDArray[np.float32]:
    """Return the features of `programs`, with shape (candidates, projections, columns).

    Each program must have statistics in `context`, and at most `MAX_RANKED_PROJECTIONS` projections. A projection's
    row starts with 1 and ends with the features of its whole candidate. Padding rows are zero.
    """
    index, observed_count = context.index, len(context.observation)
    implied_context = build_implied_context(context, programs)
    observation_sample = subsample_evenly(context.observation, _OBSERVATION_SAMPLE_SIZE)
    projection_features = compute_projection_features(
        index.adjacency, index.fan_out, to_padded_array(programs), observation_sample, context.entity_flags
    )
    counts = [
        (statistics.true_positives, statistics.false_positives, statistics.projection_count)
        for statistics in map(context.statistics.__getitem__, programs)
    ]
    true_positives, false_positives, projection_counts = np.array(counts, dtype=np.float64).T
    candidate_features = np.column_stack(
        [
            np.full(len(programs), np.log(observed_count)),
            true_positives / observed_count,
            true_positives / (true_positives + false_positives),
            true_positives / (observed_count + false_positives),
            np.log1p(false_positives),
            np.log1p(observed_count - true_positives),
            false_positives == 0,
            true_positives == observed_count,
            projection_counts == 2,
            projection_counts == 3,
            list(map(context.estimate_score, programs)),
            [compute_default_score(context, implied_context, program) for program in programs],
        ]
    )
    repeated_features = candidate_features[:, None].repeat(MAX_RANKED_PROJECTIONS, axis=1)
    features = np.concatenate([projection_features, repeated_features], axis=2, dtype=np.float32)
    return np.asarray(features * projection_features[..., :1])
