"""A permutation test, which repeats the search on random observations from the same population."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from abduce.errors import TimeLimitError
from abduce.graphstore.engine.sets import sort_unique, subtract
from abduce.graphstore.language.programs import to_program
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.order import Candidate
from abduce.model.support.population import Population

_TIE_TOLERANCE = 0.25  # in nats; counting near-ties as ties keeps the test conservative


@dataclass(frozen=True)
class PermutationTestResult:
    """The result of a permutation test. `abduce.local` converts it to the reply's `Chance` by field name."""

    trials: int
    as_good: int  # the number of trials whose first candidate had at least as much support
    p_value: float


def run_permutation_test(
    context: SearchContext,
    population: Population,
    first_candidate: Candidate,
    iter_candidates: Callable[[SearchContext], Iterator[Candidate]],
    trial_count: int,
) -> PermutationTestResult:
    """Compare the support of `first_candidate` with that of the first candidate for `trial_count` random observations.

    Each trial resamples the observation from `population` and calls `iter_candidates`. The result does not apply to
    lower-ranked candidates. Raises TimeLimitError if the deadline truncates a trial.
    """

    def compute_log_p(candidate: Candidate | None, tested_population: Population) -> float:
        if not candidate:
            return math.inf
        return tested_population.test(to_program(candidate.tree), context.index.conclude(candidate.tree)).log_p

    rng, non_members = np.random.default_rng(context.seed), subtract(context.observation, population.listed)
    constraints = context.constraints.drop_observation_constraints()
    observed_log_p, as_good_count = compute_log_p(first_candidate, population), 0
    for _ in range(trial_count):
        resampled = population.redrawn(rng)
        observation = sort_unique(np.append(non_members, resampled.listed))
        trial = SearchContext(observation, context.graph, context.index, constraints, context.population and resampled)
        as_good_count += compute_log_p(next(iter_candidates(trial), None), resampled) <= observed_log_p + _TIE_TOLERANCE
        if trial.is_truncated:
            raise TimeLimitError(
                f"The chance test cannot run {trial_count} trials within the time limit. Ask for fewer chance_trials."
            )
    return PermutationTestResult(trial_count, as_good_count, (1 + as_good_count) / (1 + trial_count))
