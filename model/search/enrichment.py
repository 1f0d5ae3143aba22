"""A beam search for support. It joins the columns in which the list is commoner than in its population."""

from itertools import chain

import numpy as np

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.adjacency import Masks
from abduce.graphstore.engine.sets import Keys, subtract
from abduce.graphstore.language.programs import (
    AGGREGATE_EDGE,
    AND,
    EVERYTHING,
    KEY_SHIFT,
    MINUS,
    OPERATION_MASK,
    OR,
    PROJECT,
    Program,
    list_branch_removals,
)
from abduce.model.query.candidate_statistics import FORBIDDEN
from abduce.model.query.search_context import SearchContext
from abduce.model.search.ancestors import level_columns
from abduce.model.search.bitsets import Layout, counts_of, fit_of
from abduce.model.search.catalogue import LONGEST_WAY
from abduce.model.search.columns import LONGEST_PATH, Terrain, find_columns
from abduce.model.search.pool import MARGIN, MOST_CONDITIONS, Pool
from abduce.model.search.prospector import Prospector
from abduce.model.support.likelihood import log_factorials
from abduce.model.support.population import Population

_COLUMNS, _COLUMNS_FOR_A_BASE = (64, 12, 4), (12, 4)  # by their number of steps
# Most long paths reach all of a small population, so estimates cannot tell them apart, and more are measured.
_SMALL_POPULATION, _COLUMNS_IN_A_SMALL_ONE = 300, (64, 12, 20)
_EDGES = 60_000
_STEPS_WITH_NO_ANCHOR = 8
_BEAM, _PROPOSED = 8, 30
_LEVELS, _LEVELS_FOR_A_BASE = 32, 8
_EDGES_OUTWARDS = 600_000
_BASES_PROSPECTED, _PARTNERS, _REWORKS = 2, 3, 2
_SHORTEST_OUTWARDS = 6.0  # in nats: so much has to be left to gain
_FEW_EXTRAS = 32  # in a sample: too few to tell conditions apart by
_MOST_WANTED = 2_000


class Enrichment:
    name = "search"

    def propose(self, question: SearchContext) -> list[Program]:
        population = question.population
        if not population or not len(population.listed):
            return []
        return _Run(question, population).candidates()


class _Run:
    def __init__(self, question: SearchContext, population: Population) -> None:
        self._question, self._population = question, population
        self._graph, table = question.index.adjacency, log_factorials(question.index.entity_count)
        scratch, counters = np.zeros(len(self._graph.edge_type), np.int32), question.constraints.counterexamples
        self._terrain = Terrain(
            population.code, table, question.entity_flags, question.edge_type_flags, population.kinds.dead_ends, scratch
        )
        others = subtract(subtract(population.members, population.listed), counters)
        self._layout = Layout.of(population.listed, others, counters, question.index.entity_count)
        self._layout = self._layout._replace(has_negatives=population.has_negatives)
        self._everyone = self._layout.everyone()
        self._pool = Pool(question, population, self._layout)
        self._perfect = fit_of(table, self._layout, len(population.listed), 0, 0)
        self._prospector: Prospector | None = None
        self._walked_from: set[int] = set()

    def candidates(self) -> list[Program]:
        members, listed, pool = self._population.members, self._population.listed, self._pool
        most = _COLUMNS_IN_A_SMALL_ONE if len(members) <= _SMALL_POPULATION else _COLUMNS
        pool.add(self._columns(listed, members, most, _LEVELS) + self._anchorless())
        if self._has_room(0.0) and not self._question.constraints.patterns and self._question.has_time():
            self._prospector = self._prospect(self._layout)
            pool.add(self._prospector.alone(pool.best))
        self._grow(np.arange(len(pool.programs)))
        if self._prospector:
            if self._population.has_negatives:  # a close fit is then likely, and bounds the rest of the walk
                self._go_further(self._prospector, 1)
            self._go_further(self._prospector, LONGEST_WAY)
            for _ in range(_REWORKS):
                before = pool.best
                self._rework(self._prospector)
                if pool.best <= before:
                    break
        # Two with one conclusion here can differ outside the population.
        rows = pool.leading(np.arange(len(pool.programs)), _PROPOSED, alike=2)
        self._question.has_exact_match = any(map(self._is_exact, rows[:1]))
        return [pool.programs[row] for row in rows]

    def _is_exact(self, row: int) -> bool:
        bits = self._pool.bits[row]
        return counts_of(bits, bits, self._layout.ends) == (self._layout.listed, 0, 0)

    def _has_room(self, length: float) -> bool:
        """Whether one more condition, on top of that length, could still beat the best."""
        return self._perfect - length - self._pool.weight * _SHORTEST_OUTWARDS > self._pool.best

    def _prospect(self, layout: Layout) -> Prospector:
        return Prospector(self._question, self._population, layout, self._terrain.scratch)

    def _longest_way(self) -> float:
        return (self._perfect - self._pool.best) / self._pool.weight - _SHORTEST_OUTWARDS * 2 / 3

    def _go_further(self, prospector: Prospector, deepest: int) -> None:
        pool, first = self._pool, len(self._pool.programs)
        catalogue = prospector.catalogue
        if catalogue.walk_on(_EDGES_OUTWARDS, self._longest_way(), deepest):
            pool.add(prospector.alone(pool.best))
        if deepest > 1 and len(catalogue.ways) > 1 and not catalogue.is_dense and self._has_room(_SHORTEST_OUTWARDS):
            pool.add(prospector.of_one_neighbour(pool.best, _EDGES_OUTWARDS // 8, self._longest_way()))
        if len(pool.programs) > first:
            self._grow(
                np.append(pool.leading(np.arange(first), _BEAM // 2), np.arange(first, len(pool.programs))).astype(
                    np.int64
                )
            )

    def _grow(self, fresh: Masks) -> None:
        pool, is_first = self._pool, True
        for _ in range(MOST_CONDITIONS - 1):
            if not len(fresh := pool.with_room(fresh)) or not self._question.has_time():
                break
            beam = pool.leading(fresh, _BEAM)
            is_new_best = bool(beam) and pool.scores[beam[0]] >= pool.best
            for base in beam[: _BASES_PROSPECTED * is_new_best]:
                self._add_prospects(base)
            if is_first and self._population.kind:  # so that "has no" can stand alone
                pool.add([kind := self._population.kind_program])
                beam.append(row := pool.programs.index(kind))
                pool.lengths[row] = 0
                self._add_prospects(row)
            if is_new_best and beam[0] not in self._walked_from:
                self._walked_from.add(beam[0])
                pool.add(self._columns_for(beam[0]))
            is_first = False
            fresh = pool.join(beam, 3 * _BEAM)

    def _rework(self, prospector: Prospector) -> None:
        """Take each branch of the best away, and look again: a bound was set before the conditions that followed it."""
        pool, has_few_steps = self._pool, prospector.catalogue.has_few_steps
        for best in pool.leading(np.arange(len(pool.programs)), 1) if self._question.has_time() else ():
            if (has_few_steps and not self._is_exact(best)) or any(
                token & OPERATION_MASK >= AGGREGATE_EDGE for token in pool.programs[best]
            ):
                pool.add(rests := list_branch_removals(pool.programs[best]))
                bases = list(map(pool.programs.index, rests))
                for base in bases:
                    self._add_prospects(base)
                for base in [best, *bases] if has_few_steps else ():
                    self._add_pairs(base)
                pool.join([best, *bases], _BEAM)

    def _add_prospects(self, base: int) -> None:
        bits, length = self._pool.bits[base], self._pool.lengths[base]
        found = [*self._within(bits & 0, bits, length), *self._within(bits, self._everyone & ~bits, length)]
        self._pool.add([program for programs in found for program in programs])

    def _add_pairs(self, base: int) -> None:
        """In "a woman, and a parent's sibling or married to one", neither of the last two helps alone."""
        pool, pairs = self._pool, list[Program]()
        bits, length = pool.bits[base], pool.lengths[base]
        if not self._prospector or not self._has_room(length + _SHORTEST_OUTWARDS):
            return
        for fixed, open_, hope in ((bits & 0, bits, OR), (bits, self._everyone & ~bits, AND)):
            pool.add(self._prospector.within(fixed, open_, -np.inf, hope)[0])
        for row in pool.partners(bits & 0, bits, OR, _PARTNERS):
            others, _ = self._within(bits & pool.bits[row], bits & ~pool.bits[row], length + pool.lengths[row])
            pairs += [(*pool.programs[row], *other, OR) for other in others]
        for row in pool.partners(bits, self._everyone & ~bits, AND, _PARTNERS):
            kept, negated = self._within(bits, pool.bits[row] & ~bits, length + pool.lengths[row])
            pairs += [(*pool.programs[row], *one, op) for op, ones in ((AND, kept), (MINUS, negated)) for one in ones]
        pool.add(pairs)

    def _within(self, fixed: Masks, open_: Masks, length: float) -> tuple[list[Program], list[Program]]:
        if not self._prospector or not self._has_room(length):
            return [], []
        return self._prospector.within(fixed, open_, self._pool.best + length - MARGIN * (1.5 - self._pool.weight))

    def _columns(
        self, wanted: Keys, wider: Keys, most: tuple[int, ...], levels: int, edges: int = _EDGES
    ) -> list[Program]:
        counts = np.array(most[: min(self._question.max_projections, LONGEST_PATH)], dtype=np.int32)
        rows = find_columns(self._graph, self._terrain, wanted, wider, counts, edges).tolist()
        found = level_columns(self._question, self._population, self._terrain, wanted, wider, levels)
        return found + [tuple(filter(None, row)) for row in rows]

    def _anchorless(self) -> list[Program]:
        """The steps whose takers are commonest, or rarest, in the list."""
        population, kinds = self._population, self._population.kinds
        takers = np.sum([stratum.sizes[: kinds.steps] for stratum in population.strata], axis=0)
        hits = kinds.counts(population.listed)[: kinds.steps]
        expected = takers * (len(population.listed) / len(population.members))
        is_allowed = self._question.edge_type_flags[: kinds.steps] & FORBIDDEN == 0
        surprise = np.abs(hits - expected) / np.sqrt(expected + 1) * is_allowed
        steps = np.argsort(-surprise, kind="stable")[:_STEPS_WITH_NO_ANCHOR]
        return [
            (EVERYTHING, invert_edge_type(step) << KEY_SHIFT | PROJECT)
            for step in steps[surprise[steps] > 0.5].tolist()
        ]

    def _columns_for(self, base: int) -> list[Program]:
        """Those that pick out what it should not conclude, and what it misses."""
        layout, row, members = self._layout, self._pool.bits[base], self._population.members
        concluded, sizes = layout.members(row), (_COLUMNS_FOR_A_BASE, _LEVELS_FOR_A_BASE, _EDGES // 3)
        hits = counts_of(row, row, layout.ends)[0]
        misses, found = subtract(self._population.listed, concluded[:hits]), []
        if 0 < len(concluded) - hits <= _MOST_WANTED:
            found += self._columns(concluded[hits:], concluded, *sizes)
        if len(misses) > 1:
            found += self._columns(misses, subtract(members, np.sort(concluded)), *sizes)
        if self._prospector and self._has_room(self._pool.lengths[base]):
            sampled = (len(concluded) - hits) / (weight := self._prospector.layout.per_extra)
            if weight > 1 and 0 < sampled < _FEW_EXTRAS and self._population.kinds.are_tables:
                inside = Layout.of(concluded[:hits], concluded[hits:], concluded[:0], self._question.index.entity_count)
                closer = self._prospect(inside)
                closer.catalogue.walk_on(_EDGES_OUTWARDS // 4, np.inf)
                everyone = inside.everyone()
                found += chain(closer.alone(-np.inf), *closer.within(0 & everyone, everyone, -np.inf))
        return found
