"""Strategies, which combine proposers with a scorer."""

from collections.abc import Iterator
from dataclasses import dataclass

from abduce.graphstore.language.programs import Program, to_tree
from abduce.model.query.search_context import Proposer, SearchContext
from abduce.model.ranking.diverse_selection import select_diverse_candidates
from abduce.model.ranking.order import Candidate, has_redundant_requirement, rank_candidates
from abduce.model.ranking.scorers import Scorer


@dataclass(frozen=True)
class Strategy:
    """The proposers and the scorer that one value of a request's `strategy` selects."""

    proposers: tuple[Proposer, ...]
    scorer: Scorer | None  # if None, candidates are neither pruned nor reordered
    support_proposers: tuple[Proposer, ...] = ()  # if any, they replace `proposers` under the support objective
    is_one_hop: bool = False

    def iter_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        """Return an iterator over the candidates that satisfy the constraints of `context`, best first."""
        if self.scorer and context.population:
            return select_diverse_candidates(context, context.population, self._run_proposers)
        sources = self._run_proposers(context)
        if self.scorer:
            return rank_candidates(context, sources, self.scorer)
        context.compute_statistics(sources)
        return (
            Candidate(to_tree(program), source)
            for program, source in sources.items()
            if context.satisfies_constraints(program) and not has_redundant_requirement(context, program)
        )

    def _run_proposers(self, context: SearchContext) -> dict[Program, str]:
        """Run the proposers on `context` in order, and map each program to the name of the first that proposed it.

        Once there are programs, later proposers are skipped if the deadline is near or a candidate is sufficient.
        """
        sources: dict[Program, str] = {}
        for proposer in self.support_proposers if context.population and self.support_proposers else self.proposers:
            if not sources or (context.has_time() and not context.has_sufficient_candidate()):
                for program in proposer.propose(context):
                    sources.setdefault(program, proposer.name)
        return sources
