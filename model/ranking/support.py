"""The support score, which orders one question's candidates.

It is the log probability of the list, less the hypothesis's description length. For a population that was inferred,
the hypothesis has to stand on its own too: either it pays for what it concludes outside, or it names the kind.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from abduce.graphstore.language.programs import (
    ENTITY,
    EVERYTHING,
    KEY_SHIFT,
    OPERATION_MASK,
    Program,
    list_branch_removals,
    to_tree,
)
from abduce.model.query.candidate_statistics import FORBIDDEN, CandidateStatistics
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.order import Candidate, has_redundant_requirement
from abduce.model.support.likelihood import log_choose, log_factorials, log_likelihood, log_mislabelled, log_tail
from abduce.model.support.places import UNDER_STEP
from abduce.model.support.population import Population
from abduce.schema.limits import SIGNIFICANCE_LEVEL

_LOG_SIGNIFICANCE = math.log(SIGNIFICANCE_LEVEL)
_MOST_REFUTED = 10  # that seem significant, and are not by the whole test, before the rest are taken for the same
_SHORTLIST = 8  # whose shorter forms compete too
_KIND_COST, _DETOUR_COST = 4.0, 1.25  # in nats, as is the score
# Lengths are cautious, since many hypotheses say one thing. So they count for less here, and least for a close fit.
_LENGTH_WEIGHT, _LESS_FOR_FIT = 0.9, 0.25
_BROADEST = 0.9  # a hypothesis that holds of more of the population than this only restates it
_FEW = 3  # entities: a branch that adds no more may be picking up strays
_NOISY_WEIGHT, _EXACT_WEIGHT = 1.2, 0.6  # with negatives, where a long hypothesis easily fits the noise
_UNSUPPORTED = -1e9


class Score(NamedTuple):
    significant: bool  # among the whole population, until it has had the whole test
    value: float
    names_kind: bool
    log_p: float
    within: float = -math.inf  # its value before what it concludes outside the population counts


class SupportRanking:
    def __init__(self, question: SearchContext, population: Population, sources: Mapping[Program, str]) -> None:
        self._question, self._population, self._sources = question, population, dict(sources)
        self._table, self._scores = log_factorials(question.index.entity_count), dict[Program, Score]()
        kind = population.whole_kind_program
        question.compute_statistics([kind] if kind else [])
        self._may_name_kind = (
            kind and not question.constraints.patterns and not question.statistics[kind].flags & FORBIDDEN
        )
        self._tested, self._is_hopeless = set[Program](), False
        self._add(list(sources))
        checked: set[Program] = set()
        while fresh := [program for program in self._ordered()[:_SHORTLIST] if program not in checked]:
            checked.update(fresh)
            self._add_shortenings(fresh)
        self._refute_until_one_stands()

    def candidates(self, is_wanted: Callable[[Program, bool], bool]) -> Iterator[tuple[Candidate, bool]]:
        """Best first, with whether each is significant, as `is_wanted` is told too. Every branch earns its length."""
        for program in self._ordered():
            if not is_wanted(program, self._scores[program].significant):
                continue
            if self._scores[program].significant != self._stands(program) and not is_wanted(program, False):
                continue
            score = self._scores[program]
            self._add_shortenings([program])
            rivals = (
                rest for rest in list_branch_removals(program) if rest in self._scores and self._outdoes(rest, program)
            )
            is_idle = any(self._tier(self._stands(rest)) >= self._tier(score.significant) for rest in rivals)
            if not is_idle and not has_redundant_requirement(self._question, program):
                tree = self._population.with_kind(program) if score.names_kind else to_tree(program)
                yield Candidate(tree, self._sources[program]), score.significant

    def _outdoes(self, shorter: Program, program: Program) -> bool:
        """Any few strays have something in common, so a branch that picks up a few must be significant itself."""
        own, other = self._scores[program], self._scores[shorter]
        gained = self._question.statistics[program].true_positives - self._question.statistics[shorter].true_positives
        is_patch = 0 < gained <= _FEW and self._question.statistics[shorter].true_positives > 2 * gained
        stands_for_kind = (
            other.names_kind and program.count(EVERYTHING) > shorter.count(EVERYTHING) and other.within >= own.within
        )
        return other.value >= own.value or stands_for_kind or (is_patch and own.log_p > other.log_p + _LOG_SIGNIFICANCE)

    def _refute_until_one_stands(self) -> None:
        seeming = [program for program in self._ordered() if self._scores[program].significant]
        if len(self._population.strata) == 1:  # pooled figures say little of a mixed list, so there all are tested
            surest = sorted(seeming, key=lambda program: self._scores[program].log_p)
            seeming = seeming[:_MOST_REFUTED] + surest[:_MOST_REFUTED]
        if not any(map(self._stands, seeming)):
            self._scores = {program: score._replace(significant=False) for program, score in self._scores.items()}
            self._is_hopeless = True

    def _stands(self, program: Program) -> bool:
        if (score := self._scores[program]).significant and program not in self._tested:
            self._tested.add(program)
            log_p = self._population.test(program, self._question.index.run_programs([program])[0]).log_p
            self._scores[program] = score._replace(significant=log_p <= _LOG_SIGNIFICANCE)
        return self._scores[program].significant

    def _ordered(self) -> list[Program]:
        scores, measures = self._scores, self._question.statistics
        return sorted(
            scores,
            key=lambda one: (-self._tier(scores[one].significant), -scores[one].value, measures[one].tie_break_cost),
        )

    def _tier(self, significant: bool) -> bool:
        """With negatives the task is to tell the two apart, which a full hypothesis does better than a sure one."""
        return significant and not self._population.has_negatives

    def _add_shortenings(self, programs: list[Program]) -> None:
        if new := {
            rest: self._sources[one]
            for one in programs
            for rest in list_branch_removals(one)
            if rest not in self._sources
        }:
            self._sources |= new
            self._add(list(new))

    def _add(self, programs: list[Program]) -> None:
        question, measures = self._question, self._question.statistics
        question.compute_statistics(programs)
        programs = [
            one
            for one in programs
            if measures[one].true_positives and len(one) > 1 and question.satisfies_constraints(one)
        ]
        for program, length in zip(programs, self._population.lengths(programs).tolist(), strict=True):
            self._scores[program] = self._score(program, measures[program], length)

    def _score(self, program: Program, found: CandidateStatistics, length: float) -> Score:
        population, table = self._population, self._table
        size, listed = len(population.members), len(population.listed)
        likelihood = log_likelihood(table, size, listed, found.member_count, found.member_true_positives)
        if likelihood == -math.inf or (found.member_count > _BROADEST * size and 2 * listed < size):
            return Score(
                False,
                _UNSUPPORTED + self._question.get_jaccard(program) - 0.01 * found.projection_count,
                False,
                math.inf,
            )
        closeness = found.member_true_positives / (listed + found.member_count - found.member_true_positives)
        if population.has_negatives:
            value = likelihood + log_mislabelled(
                table, listed - found.member_true_positives, found.member_count - found.member_true_positives
            )
            value -= (_NOISY_WEIGHT - (_NOISY_WEIGHT - _EXACT_WEIGHT) * closeness**4) * length
        else:
            value = likelihood - (_LENGTH_WEIGHT - _LESS_FOR_FIT * closeness) * length
        if (
            len(program) == 2 and program[0] & OPERATION_MASK == ENTITY
        ):  # "the capital of Estonia" is a plain fact, however narrow
            value += _LENGTH_WEIGHT * min(1.0, population.code.nodes[UNDER_STEP + (program[1] >> KEY_SHIFT), ENTITY])
        value -= 0 if population.kinds.are_tables else _DETOUR_COST * found.indirection_cost
        within, outside, names_kind = value, 0.0, False
        if population.inferred and found.true_positives + found.false_positives > found.member_count:
            outside = log_choose(table, found.member_count, found.member_true_positives)
            outside += (found.true_positives - found.member_true_positives) * population.code.entity
            outside -= log_choose(table, found.true_positives + found.false_positives, found.true_positives)
            has_room = (
                self._may_name_kind and found.projection_count + len(population.kind) <= self._question.max_projections
            )
            names_kind = bool(has_room) and outside < -_KIND_COST
        value += -_KIND_COST if names_kind else outside
        log_p = log_tail(table, size, listed, found.member_count, found.member_true_positives) + length
        may_stand = log_p <= _LOG_SIGNIFICANCE or len(population.strata) > 1
        return Score(may_stand and not self._is_hopeless, round(value, 6), names_kind, log_p, within)
