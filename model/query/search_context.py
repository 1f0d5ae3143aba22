"""The per-request state that proposers and scorers share, and the interface of a proposer."""

import zlib
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from abduce.graphstore.edge_types import count_edge_types, count_relations, get_relation
from abduce.graphstore.engine.deadline import check_deadline, is_deadline_near
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, subtract, to_keys
from abduce.graphstore.engine.splits import Graph
from abduce.graphstore.language.programs import Program, find_program_pattern, to_padded_array
from abduce.model.query.candidate_statistics import (
    COUNTEREXAMPLE,
    FIRST_REQUIRED,
    FORBIDDEN,
    MEMBER,
    OBSERVED,
    CandidateStatistics,
    FlagArray,
    compute_statistics_rows,
)
from abduce.model.query.constraints import Constraints
from abduce.model.support.population import Population

# A withheld fact can explain a false negative, but a false positive remains one on the full graph.
_FALSE_POSITIVE_WEIGHT_IF_WITHHELD = 2.0
# The penalty for each projection after the first. A close fit to an incomplete graph is often overfitting.
_PROJECTION_COST, _PROJECTION_COST_IF_WITHHELD = 1e-6, 0.04
# A redundant branch is a poor way to include a required name, but an acceptable way to complete a requested pattern.
_REDUNDANT_BRANCH_COST, _REDUNDANT_BRANCH_COST_IN_PATTERN = 0.3, 0.01
_MAX_PROJECTIONS_UNDER_SUPPORT = 12  # the total over all conditions of a hypothesis
_SUFFICIENT_WEIGHTED_JACCARD = 0.85  # with withheld facts, the generator almost never improves on this


class SearchContext:
    """All the state of one request: `observation` on `graph`, whose facts are in `index`, under `constraints`.

    The objective is support if there is a `population`, and otherwise fit.
    """

    def __init__(
        self,
        observation: Keys,
        graph: Graph,
        index: Index,
        constraints: Constraints | None = None,
        population: Population | None = None,
    ) -> None:
        self.population = population
        self.observation = observation
        self.index = index
        self.graph = graph
        self.constraints = constraints = constraints or Constraints()
        can_exceed = population and constraints.can_exceed_max_projections
        self.max_projections = _MAX_PROJECTIONS_UNDER_SUPPORT if can_exceed else constraints.max_projections
        self.has_withheld_facts = graph != "all"
        self.false_positive_weight = _FALSE_POSITIVE_WEIGHT_IF_WITHHELD if self.has_withheld_facts else 1.0
        self.projection_cost = _PROJECTION_COST_IF_WITHHELD if self.has_withheld_facts else _PROJECTION_COST
        self.redundant_branch_cost = (
            _REDUNDANT_BRANCH_COST_IN_PATTERN if constraints.patterns else _REDUNDANT_BRANCH_COST
        )
        self.entity_flags, self.edge_type_flags, self.required_flags = self._build_flags()
        self.statistics: dict[Program, CandidateStatistics] = {}
        self.is_truncated = False  # whether the deadline stopped the search early
        self.has_significant_second = False  # whether the second candidate is significant although the first is not
        self.has_exact_match = False  # whether the best candidate so far concludes exactly the listed members

    def _build_flags(self) -> tuple[FlagArray, FlagArray, int]:
        """Return the flags by entity, the flags by edge type, and the union of the bits of the required names."""
        index, constraints, schema = self.index, self.constraints, self.index.schema
        constrained_relations = [*constraints.require_relations, *constraints.forbid_relations]
        relation_count = 1 + max([count_relations(index.known_edge_type_count), *constrained_relations])
        entity_flags = np.zeros(index.entity_count, dtype=np.int16)
        relation_flags = np.zeros(relation_count, dtype=np.int16)
        entity_flags[self.observation], entity_flags[constraints.counterexamples] = OBSERVED, COUNTEREXAMPLE
        if self.population:
            entity_flags[self.population.members] |= MEMBER
        next_bit = FIRST_REQUIRED
        for flags, required, forbidden, hidden in (
            (entity_flags, constraints.require_entities, constraints.forbid_entities, schema.hidden_entities),
            (relation_flags, constraints.require_relations, constraints.forbid_relations, schema.hidden_relations),
        ):
            if len(hidden):
                flags[subtract(hidden[hidden < len(flags)], to_keys(required))] |= FORBIDDEN
            for key in forbidden:
                flags[key] |= FORBIDDEN
            for key in sorted(required):
                flags[key] |= next_bit
                next_bit *= 2
        edge_type_flags = relation_flags[get_relation(np.arange(count_edge_types(relation_count)))]
        return entity_flags, edge_type_flags, next_bit - FIRST_REQUIRED

    @property
    def seed(self) -> int:
        """A random seed that depends only on the observation, so that replies are reproducible."""
        return zlib.crc32(self.observation[self.observation < self.index.known_entity_count].astype("<i4").tobytes())

    def compute_statistics(self, programs: Iterable[Program]) -> None:
        """Add the statistics of `programs` to `statistics`, which the methods below read."""
        # Sorted, so that consecutive programs reuse the results of their common prefix.
        if new_programs := sorted({program for program in programs if program not in self.statistics}):
            check_deadline()
            rows = compute_statistics_rows(
                self.index.adjacency, to_padded_array(new_programs), self.entity_flags, self.edge_type_flags
            )
            self.statistics.update(zip(new_programs, map(CandidateStatistics._make, rows.tolist()), strict=True))

    def satisfies_constraints(self, program: Program) -> bool:
        """Return whether `program` satisfies the counterexamples and all the controls."""
        statistics, patterns = self.statistics[program], self.constraints.patterns
        if statistics.flags != self.required_flags or statistics.projection_count > self.max_projections:
            return False
        return not patterns or find_program_pattern(program) in patterns

    def get_jaccard(self, program: Program) -> float:
        """Return the Jaccard index of the conclusion of `program` and the observation."""
        statistics = self.statistics[program]
        return statistics.true_positives / (len(self.observation) + statistics.false_positives)

    def get_weighted_jaccard(self, program: Program) -> float:
        """Return the Jaccard index of `program`, with each false positive counted `false_positive_weight` times."""
        statistics = self.statistics[program]
        union_size = len(self.observation) + self.false_positive_weight * statistics.false_positives
        return statistics.true_positives / union_size

    def estimate_score(self, program: Program) -> float:
        """Return the weighted Jaccard of `program`, minus penalties for its projections and redundant branches."""
        statistics = self.statistics[program]
        return (
            self.get_weighted_jaccard(program)
            - self.projection_cost * (statistics.projection_count - 1)
            - self.redundant_branch_cost * statistics.redundant_branch_count
        )

    def has_sufficient_candidate(self) -> bool:
        """Return whether some candidate is good enough to skip the remaining proposers.

        On the full graph, this requires an exact match so short that no other could outrank it. Under support, it
        requires a candidate that separates the observation from its negatives exactly.
        """
        if self.population:
            return self.has_exact_match and self.population.has_negatives and not self.constraints.is_active
        if self.has_withheld_facts:
            return any(
                self.get_weighted_jaccard(program) >= _SUFFICIENT_WEIGHTED_JACCARD
                and self.satisfies_constraints(program)
                for program in self.statistics
            )
        return any(
            statistics.projection_count <= 2 and self.get_jaccard(program) == 1 and self.satisfies_constraints(program)
            for program, statistics in self.statistics.items()
        )

    def has_time(self) -> bool:
        """Return whether the deadline leaves time to propose more and still reply. If not, set `is_truncated`."""
        self.is_truncated = self.is_truncated or is_deadline_near()
        return not self.is_truncated


class Proposer(Protocol):
    """A source of candidate programs. `name` becomes the `source` of its hypotheses."""

    name: str

    def propose(self, context: SearchContext, /) -> Iterable[Program]:
        """Return programs for `context`, guided by its constraints, in any order. The caller filters and ranks them."""
