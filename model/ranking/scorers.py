"""The scorers of the `fit` objective that need no training. No constant is tuned to a single graph."""

from collections.abc import Sequence
from typing import Protocol

from abduce.graphstore.language.programs import Program
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.implied_facts import add_implied_facts

# The weights of the changes that implied facts cause. True positives weigh more, because observing an entity is itself
# evidence for the implied fact that concludes it.
_IMPLIED_TRUE_POSITIVE_WEIGHT = 0.6
_IMPLIED_FALSE_POSITIVE_WEIGHT = 0.3
_SHORTLIST_SIZE = 12


class Scorer(Protocol):
    """A two-stage scorer of programs whose statistics are already in the context. Higher is better."""

    def get_shortlist_size(self, context: SearchContext) -> int:
        """Return how many of the top candidates for `context` are rescored."""

    def estimate_score(self, context: SearchContext, program: Program) -> float:
        """Return the first-stage score of `program`, which must be cheap enough to compute for every candidate."""

    def rescore_shortlist(self, context: SearchContext, programs: Sequence[Program]) -> Sequence[float]:
        """Return the final scores of `programs`, the candidates with the highest first-stage scores."""


class JaccardScorer:
    """Scores a program by its Jaccard on the context's graph."""

    def get_shortlist_size(self, context: SearchContext) -> int:
        return _SHORTLIST_SIZE

    def estimate_score(self, context: SearchContext, program: Program) -> float:
        return context.get_jaccard(program)

    def rescore_shortlist(self, context: SearchContext, programs: Sequence[Program]) -> list[float]:
        return list(map(context.get_jaccard, programs))


class ExpectedJaccardScorer:
    """Scores a program by its Jaccard on the full graph, estimated if facts are withheld, minus a length penalty."""

    def get_shortlist_size(self, context: SearchContext) -> int:
        return _SHORTLIST_SIZE

    def estimate_score(self, context: SearchContext, program: Program) -> float:
        return context.estimate_score(program)

    def rescore_shortlist(self, context: SearchContext, programs: Sequence[Program]) -> list[float]:
        if not context.has_withheld_facts:
            return list(map(context.estimate_score, programs))
        implied_context = build_implied_context(context, programs)
        return [compute_default_score(context, implied_context, program) for program in programs]


def build_implied_context(context: SearchContext, programs: Sequence[Program]) -> SearchContext:
    """Return a context with the statistics of `programs` on the graph of `context` plus its implied facts."""
    implied_index = add_implied_facts(context.index)
    if implied_index is context.index:
        return context
    implied_context = SearchContext(context.observation, context.graph, implied_index)
    implied_context.compute_statistics(programs)
    return implied_context


def compute_default_score(context: SearchContext, implied_context: SearchContext, program: Program) -> float:
    """Return `context.estimate_score(program)` with its confusion counts interpolated towards `implied_context`."""
    stated, implied = context.statistics[program], implied_context.statistics[program]
    added_true_positives = implied.true_positives - stated.true_positives
    added_false_positives = implied.false_positives - stated.false_positives
    true_positives = stated.true_positives + _IMPLIED_TRUE_POSITIVE_WEIGHT * added_true_positives
    false_positives = stated.false_positives + _IMPLIED_FALSE_POSITIVE_WEIGHT * added_false_positives
    weighted_jaccard = true_positives / (len(context.observation) + context.false_positive_weight * false_positives)
    return context.estimate_score(program) + (weighted_jaccard - context.get_weighted_jaccard(program))
