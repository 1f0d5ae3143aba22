"""A beam search that grows hypotheses one branch at a time.

It starts from the atoms (1p) and chains (2p) that conclude observed entities. Those that conclude too much
are narrowed by a second and a third branch, at the root (2i, 2in, 3i, 3in, pi, pin, pni) or at the chain's
middle (ip, inp). Those that conclude too little are widened, at the root (2u) or at the middle (up).
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, subtract
from abduce.graphstore.language.programs import AND, KEY_SHIFT, MINUS, OPERATION_MASK, OR, PROJECT, Program
from abduce.model.query.candidate_statistics import COUNTEREXAMPLE
from abduce.model.query.constraints import DEFAULT_MAX_PROJECTIONS
from abduce.model.query.search_context import SearchContext
from abduce.model.search.beam import DIRECTED, WIDE, Beam
from abduce.model.search.moves import REMOVABLE, Moves

_PARTS = 3  # that get a search of their own
_TIE_BREAK = 1e-6
_BOTH = (AND, MINUS)


class Search:
    name = "search"

    def __init__(self, beam: Beam) -> None:
        self._beam = beam

    def propose(self, question: SearchContext) -> list[Program]:
        wanted = question.constraints
        return _Run(
            question, DIRECTED if wanted.can_force_branches else WIDE if wanted.is_active else self._beam
        ).candidates()


def compile_search() -> None:
    """Search a small random graph, dense enough to need every compiled loop."""
    facts = np.unique(np.random.default_rng(0).integers(0, (20, 2, 20), (100, 3), dtype=np.int32), axis=0)
    Search(WIDE).propose(SearchContext(np.arange(8, dtype=np.int32), "all", Index.from_triples(facts, entity_count=20)))


class _Run:
    def __init__(self, question: SearchContext, beam: Beam) -> None:
        self._question, self._constraints, self._beam = question, question.constraints, beam
        self._weight, self._moves = question.false_positive_weight, Moves(question, beam)
        wanted = self._constraints
        is_pressed = (
            wanted.max_projections > DEFAULT_MAX_PROJECTIONS
            or wanted.has_requirements
            or len(wanted.counterexamples) > 0
        )
        self._takes_any_shape = is_pressed and not wanted.patterns
        self._patterns = set(
            (wanted.drop_observation_constraints() if self._takes_any_shape else wanted).list_feasible_patterns()
        )
        self._found: dict[Program, None] = {}
        self._best_score = 0.0

    def candidates(self) -> list[Program]:
        question = self._question
        for programs in self._stages():
            self._found.update(dict.fromkeys(programs))
            question.compute_statistics(programs)
            if not self._constraints.can_force_branches:
                for program in programs:
                    if (
                        score := question.estimate_score(program)
                    ) > self._best_score and question.satisfies_constraints(program):
                        self._best_score = score
            if not question.has_time():
                break
        return list(self._found)

    def _needed(self, projections: int) -> float:
        """The merit that a hypothesis this long needs, to come near the best so far."""
        return self._best_score - self._beam.margin + self._question.projection_cost * (projections - 1)

    def _stages(self) -> Iterator[list[Program]]:
        yield from self._thirteen_patterns()
        if self._takes_any_shape:
            yield from self._other_shapes()

    def _operations(self, intersecting: str, subtracting: str) -> list[int]:
        """Those that lead to an allowed pattern, given the patterns that each leads to."""
        leads_to = {AND: intersecting.split(), MINUS: subtracting.split()}
        return [operation for operation, names in leads_to.items() if not self._patterns.isdisjoint(names)]

    def _thirteen_patterns(self) -> Iterator[list[Program]]:
        """The cheap stages come first, since what they find lets the others skip more."""
        moves, beam, patterns, weight = self._moves, self._beam, self._patterns, self._weight
        yield (atoms := moves.atoms(weight, beam.atoms))
        pairs, chains, chain_bases = list[Program](), list[Program](), list[Program]()
        if operations := self._operations("2i 3i 3in", "2in 3in"):
            bases = _distinct(*(moves.atoms(each, beam.bases) for each in (weight, REMOVABLE, _TIE_BREAK)))
            yield (pairs := moves.narrowed(bases, operations, self._needed(2)))
        if "2u" in patterns:
            yield moves.widened(self._widenable(atoms, 2))
        if not patterns.isdisjoint(("2p", "ip", "pi", "up", "pin", "inp")):
            chains, loose_chains = moves.chains(self._needed(2))
            yield chains
            chain_bases = _distinct(self._best(chains, weight, beam.chain_bases, imperfect=False), loose_chains)
        if self._needed(3) > 1:
            return

        positive, negative = ([pair for pair in pairs if pair[-1] == last] for last in _BOTH)
        if operations := self._operations("3i", "3in"):
            bases = self._best(positive, REMOVABLE, beam.bases)
            yield moves.narrowed(bases, operations, self._needed(3))
        if "3in" in patterns:
            yield moves.narrowed(self._best(negative, REMOVABLE, beam.bases // 2), [AND], self._needed(3))
        if self._constraints.patterns & {"3i", "3in"}:  # where there is no third fact, one is said twice
            yield [(*pair, *pair[:2], AND) for pair in self._best(pairs, weight, beam.bases)]
        if operations := self._operations("pi", "pin"):
            yield moves.narrowed(chain_bases, operations, self._needed(3))
        if "up" in patterns:
            yield moves.widened_inside(self._widenable(chains, 3))
        if operations := self._operations("ip", "inp"):
            bases = _distinct(chain_bases, moves.clean_chains(self._needed(3)))
            yield moves.narrowed_inside(bases, operations, self._needed(3))
        if operations := self._operations("pi", "pni"):
            yield moves.narrowed_by_chains(moves.atoms(REMOVABLE, beam.narrowed_by_chains), operations, self._needed(3))

    def _other_shapes(self) -> Iterator[list[Program]]:
        """Every move on whatever is best so far, one length after another."""
        moves, beam, question, most = self._moves, self._beam, self._question, self._constraints.max_projections
        if most > DEFAULT_MAX_PROJECTIONS:
            for step, middles in moves.clean_middles(_PARTS):
                yield [
                    (*part, step << KEY_SHIFT | PROJECT) for part in self._explanations(middles, middles[:0], most - 1)
                ]
            for length in range(2, most - 1):
                for base in self._best(self._of_length(length), 4 * self._weight, _PARTS, imperfect=False):
                    if not question.statistics[base].flags & COUNTEREXAMPLE:
                        rest = subtract(question.observation, question.index.run_programs([base])[0])
                        parts = self._explanations(rest, self._constraints.counterexamples, most - length)
                        yield [(*base, *part, OR) for part in parts]
        for length in range(DEFAULT_MAX_PROJECTIONS, most + 1):
            shorter = self._of_length(length - 1)
            tight = self._best(shorter, 2 * self._weight, beam.widened, imperfect=False)
            bases = _distinct(self._best(shorter, REMOVABLE, beam.bases), tight)
            yield moves.narrowed(bases, _BOTH, self._needed(length)) + moves.widened(tight)
            yield moves.narrowed_inside(_projections(bases), _BOTH, self._needed(length))
            yield moves.widened_inside(_projections(tight))
            if length > DEFAULT_MAX_PROJECTIONS:
                bases = self._best(self._of_length(length - 2), REMOVABLE, beam.narrowed_by_chains)
                yield moves.narrowed_by_chains(bases, _BOTH, self._needed(length))

    def _explanations(self, entities: Keys, counterexamples: Keys, most: int) -> list[Program]:
        """The best of each length for other entities, from a search of their own."""
        if not len(entities):
            return []
        most = min(most, DEFAULT_MAX_PROJECTIONS)
        wanted = replace(
            self._constraints.drop_observation_constraints(), counterexamples=counterexamples, max_projections=most
        )
        run = _Run(SearchContext(entities, self._question.graph, self._question.index, wanted), WIDE)
        run.candidates()
        by_length = map(run._of_length, range(1, most + 1))
        return _distinct(*(run._best(parts, self._weight, _PARTS, imperfect=False) for parts in by_length))

    def _of_length(self, projections: int) -> list[Program]:
        return [
            program for program in self._found if self._question.statistics[program].projection_count == projections
        ]

    def _widenable(self, programs: list[Program], projections: int) -> list[Program]:
        """The best, unless their extras alone would keep them below what is needed."""
        measures, observed, needed = (
            self._question.statistics,
            len(self._question.observation),
            self._needed(projections),
        )
        best = self._best(programs, self._weight, self._beam.widened, imperfect=False)
        return [one for one in best if observed / (observed + self._weight * measures[one].false_positives) >= needed]

    def _best(self, programs: list[Program], weight: float, most: int, *, imperfect: bool = True) -> list[Program]:
        """The most promising for each way of meeting the constraints, one to a conclusion.

        With `imperfect`, only those with extras to lose, unless the constraints call for more branches anyway.
        """
        measures, observed = self._question.statistics, len(self._question.observation)
        takes_any = not imperfect or self._constraints.can_force_branches
        programs = [
            one for one in programs if measures[one].true_positives and (takes_any or measures[one].false_positives)
        ]
        programs.sort(
            key=lambda one: -measures[one].true_positives / (observed + weight * measures[one].false_positives)
        )
        best, seen, counts = [], set(), Counter[int]()
        for program in programs:
            marks, digest = measures[program].flags, measures[program].conclusion_hash
            # A chain's conclusion says nothing of what can be done at its middle.
            if counts[marks] < most and (program[-1] & OPERATION_MASK == PROJECT or (marks, digest) not in seen):
                best.append(program)
                seen.add((marks, digest))
                counts[marks] += 1
        return best


def _projections(programs: Iterable[Program]) -> list[Program]:
    return [program for program in programs if program[-1] & OPERATION_MASK == PROJECT]


def _distinct(*groups: Iterable[Program]) -> list[Program]:
    return list(dict.fromkeys(program for group in groups for program in group))
