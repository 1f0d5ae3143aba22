"""Selection of diverse candidates under the `support` objective."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from abduce.graphstore.engine.set_metrics import ConfusionCounts
from abduce.graphstore.engine.sets import Keys, intersect, subtract
from abduce.graphstore.language.programs import (
    ENTITY,
    EVERYTHING,
    KEY_SHIFT,
    OPERATION_MASK,
    PROJECT,
    RANGE,
    Program,
    to_program,
)
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.order import Candidate
from abduce.model.ranking.support import SupportRanking
from abduce.model.support.population import Population
from abduce.schema.limits import SIGNIFICANCE_LEVEL

_MAX_OVERLAP = 0.6  # the Jaccard of two conclusions, within the population, above which they are duplicates


class _Selection(NamedTuple):
    """What later candidates are compared with, for one selected candidate."""

    condition_tokens: set[int]
    conclusion: Keys  # within the population


def select_diverse_candidates(
    context: SearchContext, population: Population, propose: Callable[[SearchContext], Mapping[Program, str]]
) -> Iterator[Candidate]:
    """Yield candidates from `propose` whose conclusions within `population` overlap by at most `_MAX_OVERLAP`.

    The order is: the best candidate; those that explain the observed entities that remain; parts of the selected
    candidates; and alternatives with other conditions.
    """
    selections: list[_Selection] = []
    required_tokens = {key << KEY_SHIFT | ENTITY for key in context.constraints.require_entities}
    common_tokens = _collect_condition_tokens(population.whole_kind_program) | required_tokens

    def select_distinct(candidates: Iterator[tuple[Candidate, bool]]) -> Iterator[tuple[Candidate, bool]]:
        """Record and yield each of `candidates` that does not overlap an earlier selection."""
        for candidate, is_significant in candidates:
            [conclusion] = context.index.run_programs([program := to_program(candidate.tree)])
            must_be_insignificant = selections and not is_first_significant
            if must_be_insignificant and population.test(program, conclusion).p_value <= SIGNIFICANCE_LEVEL:
                continue  # it would contradict the reply, whose significance the first candidate has already decided
            conclusion = intersect(conclusion, population.members)
            overlaps = (ConfusionCounts.from_sets(conclusion, earlier.conclusion).jaccard for earlier in selections)
            if all(overlap <= _MAX_OVERLAP for overlap in overlaps):
                selections.append(_Selection(_collect_condition_tokens(program) - common_tokens, conclusion))
                yield candidate, is_significant

    ranking = SupportRanking(context, population, propose(context))
    first, is_first_significant = next(select_distinct(ranking.candidates(lambda *_: True)), (None, False))
    if not first:
        return
    if population.has_negatives and not is_first_significant:
        # The best significant candidate comes second, regardless of its overlap with the first.
        second, _ = next(ranking.candidates(lambda _, is_significant: is_significant), (None, False))
        if second:
            context.has_significant_second = True
            yield from (first, second)
            return
    yield first

    # The unexplained entities get a separate search, so that a second group need not outscore variants of the first.
    observation, residual_population, latest = context.observation, population, first if is_first_significant else None
    while latest and context.has_time():
        residual_population = residual_population.without(selections[-1].conclusion)
        observation = subtract(observation, selections[-1].conclusion)
        if len(residual_population.listed) < 2:
            break
        residual_context = SearchContext(
            observation, context.graph, context.index, context.constraints, residual_population
        )
        residual_ranking = SupportRanking(residual_context, residual_population, propose(residual_context))
        significant_candidates = residual_ranking.candidates(lambda _, is_significant: is_significant)
        latest, _ = next(select_distinct(significant_candidates), (None, False))
        if latest:
            yield latest

    def is_part(program: Program, _: bool) -> bool:
        """Return whether the conditions of `program` are a proper subset of each selection's that they intersect."""
        tokens = _collect_condition_tokens(program) - common_tokens
        related = [earlier for earlier in selections if not tokens.isdisjoint(earlier.condition_tokens)]
        is_subset = bool(related) and all(tokens < earlier.condition_tokens for earlier in related)
        return is_subset and has_min_coverage(program)

    def is_alternative(program: Program, is_significant: bool) -> bool:
        """Return whether `program` has no condition of any selection.

        After a significant first candidate, it must also be one projection that is significant or discriminative.
        """
        statistics, tokens = context.statistics[program], _collect_condition_tokens(program) - common_tokens
        is_disjoint = all(tokens.isdisjoint(earlier.condition_tokens) for earlier in selections)
        if not has_min_coverage(program) or not is_disjoint:
            return False
        if not is_first_significant or context.constraints.can_force_branches:
            return True
        covers_majority = 2 * statistics.true_positives > len(population.listed)
        is_narrow = 4 * statistics.member_count < len(population.members)
        return statistics.projection_count == 1 and (is_significant or (covers_majority and is_narrow))

    def has_min_coverage(program: Program) -> bool:
        """Return whether `program` concludes two observed entities, or all but one if fewer than three are listed."""
        return context.statistics[program].true_positives >= min(2, len(population.listed) - 1)

    for predicate in (is_part, is_alternative):
        yield from (candidate for candidate, _ in select_distinct(ranking.candidates(predicate)))


def _collect_condition_tokens(program: Program) -> set[int]:
    """Return a token for each leaf of `program`: its anchor, or the edge type applied to it if it is not an entity."""
    return {
        leaf if leaf & OPERATION_MASK == ENTITY else parent >> KEY_SHIFT << KEY_SHIFT | PROJECT
        for leaf, parent in pairwise(program)
        if leaf & OPERATION_MASK in (ENTITY, EVERYTHING, RANGE)
    }
