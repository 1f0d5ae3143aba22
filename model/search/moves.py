"""The search's moves. Each takes programs and returns longer ones, a few for each way of meeting the constraints.

`recall` is the share of the observation that a result has to be able to cover, to be worth the work.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from abduce.graphstore.engine.adjacency import Masks
from abduce.graphstore.engine.sets import Keys, subsample_evenly, subtract
from abduce.graphstore.language.programs import AND, ENTITY, KEY_SHIFT, MINUS, OR, PROJECT, Program, to_padded_array
from abduce.model.query.candidate_statistics import COUNTEREXAMPLE, FORBIDDEN, REQUIRED
from abduce.model.query.search_context import SearchContext
from abduce.model.search import filters
from abduce.model.search.beam import Beam
from abduce.model.search.chains import Chains, Effort, find_chains, measure_chains
from abduce.model.search.context import WANTED_PROBES, Context, best_rows, survey
from abduce.model.search.spares import spare_atoms, spare_chains

REMOVABLE = 0.1  # an extra that a later branch may still remove counts for little

_BROAD_CHAINS = 2


class Moves:
    def __init__(self, question: SearchContext, beam: Beam) -> None:
        self._question, self._beam, self._graph = question, beam, question.index.adjacency
        observation, wanted = question.observation, question.constraints
        self._observed, self._weight = len(observation), question.false_positive_weight
        self._is_directed = wanted.can_force_branches
        self._effort = Effort(beam.steps, beam.edges, thorough=wanted.can_force_branches)
        sample, scratch = (
            subsample_evenly(observation, WANTED_PROBES),
            np.zeros(len(self._graph.anchor), dtype=np.int32),
        )
        self._sampled, self._sample_bits = len(sample), (1 << len(sample)) - 1
        marks, probes, is_kept = (
            (question.entity_flags, question.edge_type_flags),
            beam.unwanted_probes,
            bool(wanted.patterns),
        )
        self._context = Context(*marks, sample, self._observed, self._weight, probes, is_kept, scratch)
        self._found = survey(self._graph, self._context, observation, wanted.counterexamples)

    def atoms(self, weight: float, most: int) -> list[Program]:
        """Those that fit best, if an extra weighs this much."""
        found = self._found
        rows = best_rows(found.hits / (self._observed + weight * found.extras), found.marks, most)
        return self._atom_programs(found.atoms[rows])

    def chains(self, recall: float) -> tuple[list[Program], list[Program]]:
        """The chains that fit best, and those that would if a branch removed their extras."""
        most_extras, beam = 4 * self._observed + 32, self._beam
        chains = self._chains(self._found.masks * (self._found.extras <= most_extras), recall)
        rows, hits, extras, marks = measure_chains(
            self._graph, chains, self._context, beam.chains_measured, most_extras, beam.edges
        )
        best = rows[best_rows(hits / (self._observed + self._weight * extras), marks, beam.chains)]
        promising = rows[best_rows(hits / (self._observed + REMOVABLE * extras), marks, beam.chain_bases)]
        too_broad = rows[best_rows((extras > most_extras) * 1.0, marks & ~COUNTEREXAMPLE, _BROAD_CHAINS)]
        return self._chain_programs(chains, best), self._chain_programs(chains, np.append(promising, too_broad))

    def clean_chains(self, recall: float) -> list[Program]:
        """Chains, however broad, that reach much of the observation through middles with few extras."""
        chains = self._chains(self._found.masks * self._is_clean, recall)
        promise = np.bitwise_count(chains.masks) + chains.tightness
        return self._chain_programs(chains, best_rows(promise, chains.marks, self._beam.chain_bases))

    def narrowed(self, bases: Sequence[Program], operations: Sequence[int], recall: float) -> list[Program]:
        """By an atom that is intersected (AND) or subtracted (MINUS)."""
        aims = [(-1, self._heeded(base), self._bits(recall)) for base in bases]
        return [bases[row] + tail for row, tail in self._atom_filters(bases, aims, self._leaders, operations)]

    def narrowed_inside(self, bases: Sequence[Program], operations: Sequence[int], recall: float) -> list[Program]:
        """The same, under the projection that each base ends with."""
        aims = [(base[-1] >> KEY_SHIFT, self._heeded(base), self._bits(recall)) for base in bases]
        inner = [base[:-1] for base in bases]
        return [
            inner[row] + tail + bases[row][-1:]
            for row, tail in self._atom_filters(inner, aims, self._spares, operations)
        ]

    def narrowed_by_chains(self, bases: Sequence[Program], operations: Sequence[int], recall: float) -> list[Program]:
        grown = []
        effort = self._effort if self._is_directed else self._effort._replace(edges=self._beam.edges // 2)
        for base, conclusion in zip(bases, self._question.index.run_programs(bases), strict=True):
            probes = filters.root_probes(conclusion, self._context)
            wanted = int(np.bitwise_or.reduce(probes.covers))
            unwanted = ((1 << int(np.count_nonzero(probes.costs))) - 1) << WANTED_PROBES
            if wanted.bit_count() < self._bits(recall) or not (unwanted or self._is_directed):
                continue
            hops = filters.mask_atoms(self._graph, probes, self._found.atoms, self._found, True, self._context.scratch)
            chains = find_chains(self._graph, *hops, wanted, unwanted, self._context, effort, 0.0)
            marks = chains.marks & self._heeded(base)
            for operation in operations:
                negate = operation == MINUS
                scores, left = filters.worths(chains.masks, marks, probes, negate, self._context.keeps_redundant)
                rows = best_rows(
                    scores * (1 + 1e-7 * chains.tightness), left, self._beam.dropped if negate else self._beam.kept
                )
                branches = self._chain_programs(chains, rows) + (self._spare_chains if negate else [])
                grown += [(*base, *branch, operation) for branch in branches]
        return grown

    def widened(self, bases: Sequence[Program]) -> list[Program]:
        """By the atoms that best cover the rest of the observation."""
        grown, found, index = [], self._found, self._question.index
        for base, conclusion in zip(bases, index.run_programs(bases), strict=True):
            measure = self._question.statistics[base]
            if measure.flags & COUNTEREXAMPLE or not (self._is_directed or measure.true_positives < self._observed):
                continue
            if not self._question.has_time():  # each base walks the facts of all that it misses
                break
            reaching = self._graph.reverse_atom[
                index.get_outgoing_edges(subtract(self._question.observation, conclusion))
            ]
            gains = np.bincount(found.row_of[reaching] - 1, minlength=len(found.atoms))
            rows = np.flatnonzero(self._avoids_counters & ((gains > 0) | self._is_directed))
            extras = self._weight * (measure.false_positives + found.extras[rows])
            merits = (measure.true_positives + gains[rows] + 1e-3 * found.hits[rows]) / (self._observed + extras)
            rows = rows[best_rows(merits, found.marks[rows] & self._heeded(base), self._beam.kept + 1)]
            atoms = self._atom_programs(np.append(found.atoms[rows], self._spares))
            grown += [(*base, *atom, OR) for atom in atoms if not _has_atom(base, atom)]
        return grown

    def widened_inside(self, bases: Sequence[Program]) -> list[Program]:
        """The same, under the projection that each base ends with."""
        grown, found, beam = [], self._found, self._beam
        effort, most_extras = self._effort._replace(thorough=True), self._observed + 8 * self._is_directed
        is_usable = self._avoids_counters & ((found.hits >= found.extras) | self._is_directed)
        for base, conclusion in zip(bases, self._question.index.run_programs(bases), strict=True):
            measure = self._question.statistics[base]
            rest = self._sample_bits & ~int(np.bitwise_or.reduce(filters.root_probes(conclusion, self._context).covers))
            wanted = self._sample_bits if self._is_directed else rest
            hops = np.flatnonzero(is_usable & (self._hop_steps == base[-1] >> KEY_SHIFT) & (found.masks & wanted != 0))
            if measure.flags & COUNTEREXAMPLE or not (len(hops) or self._is_directed):
                continue
            chains = find_chains(
                self._graph, found.atoms[hops], found.masks[hops], wanted, 0, self._context, effort, 0.0
            )
            rows, hits, extras, marks = measure_chains(
                self._graph, chains, self._context, beam.chains_measured // 3, most_extras, beam.edges // 4
            )
            gains = np.bitwise_count(chains.masks[rows] & rest) * (self._observed / self._sampled)
            merits = (measure.true_positives + gains + 1e-3 * hits) / (
                self._observed + self._weight * (measure.false_positives + extras)
            )
            chosen = best_rows(
                merits * ((hits > 0) & (marks & COUNTEREXAMPLE == 0)), marks & self._heeded(base), beam.dropped
            )
            atoms = self._atom_programs(np.append(chains.firsts[rows[chosen]], self._spares))
            grown += [(*base[:-1], *atom, OR, base[-1]) for atom in atoms if not _has_atom(base, atom)]
        return grown

    def clean_middles(self, most: int) -> list[tuple[int, Keys]]:
        """The steps that reach most of the observation with few extras, and the entities that they do it from."""
        found, usable = self._found, self._is_clean
        reach = np.zeros(len(self._context.step_marks), dtype=np.int64)
        np.bitwise_or.at(reach, self._hop_steps[usable], found.masks[usable])
        steps = best_rows(np.bitwise_count(reach).astype(float), self._context.step_marks, most).tolist()
        return [(step, np.sort(self._graph.anchor[found.atoms[usable & (self._hop_steps == step)]])) for step in steps]

    def _bits(self, recall: float) -> int:
        """A sample can be out by a little."""
        return math.ceil(recall * self._sampled - (3 if self._sampled < self._observed else 1e-9))

    def _heeded(self, base: Program) -> int:
        """The marks that matter in a branch: the required bits that the base lacks, and FORBIDDEN."""
        question = self._question
        if question.required_flags:
            question.compute_statistics([base])
            return question.required_flags & ~question.statistics[base].flags | FORBIDDEN
        return FORBIDDEN * bool(question.constraints.forbid_entities or question.constraints.forbid_relations)

    def _atom_filters(
        self, bases: Sequence[Program], aims: Sequence[tuple[int, int, int]], others: Keys, operations: Sequence[int]
    ) -> list[tuple[int, Program]]:
        if not bases:
            return []
        most = self._beam.kept * (AND in operations), self._beam.dropped * (MINUS in operations)
        rows, targets = to_padded_array(bases), np.array(aims, dtype=np.int32)
        branches = filters.narrow_all(self._graph, rows, targets, others, self._found, self._context, *most)
        tails = (
            (row, (anchor << KEY_SHIFT | ENTITY, step << KEY_SHIFT | PROJECT, last))
            for row, anchor, step, last in branches
        )
        return [(row, tail) for row, tail in tails if not _has_atom(bases[row], tail)]

    def _chains(self, masks: Masks, recall: float) -> Chains:
        share = self._bits(recall) / self._sampled
        return find_chains(
            self._graph, self._found.atoms, masks, self._sample_bits, 0, self._context, self._effort, share
        )

    def _atom_programs(self, atoms: Keys) -> list[Program]:
        pairs = zip(self._graph.anchor[atoms].tolist(), self._graph.edge_type[atoms].tolist(), strict=True)
        return [(anchor << KEY_SHIFT | ENTITY, step << KEY_SHIFT | PROJECT) for anchor, step in pairs]

    def _chain_programs(self, chains: Chains, rows: Keys) -> list[Program]:
        pairs = zip(self._atom_programs(chains.firsts[rows]), chains.steps[rows].tolist(), strict=True)
        return [(*atom, step << KEY_SHIFT | PROJECT) for atom, step in pairs]

    @cached_property
    def _hop_steps(self) -> Keys:
        return self._graph.edge_type[self._found.atoms]

    @cached_property
    def _avoids_counters(self) -> np.ndarray:
        return np.asarray(self._found.marks & COUNTEREXAMPLE == 0)

    @cached_property
    def _is_clean(self) -> np.ndarray:
        return np.asarray(self._avoids_counters & (self._found.hits >= self._weight * self._found.extras))

    @cached_property
    def _leaders(self) -> Keys:
        """The atoms worth intersecting with even though they conclude no unwanted probe."""
        found = self._found
        rows = best_rows(found.hits - 1e-9 * found.extras, found.marks & (FORBIDDEN | REQUIRED), self._beam.leaders)
        return np.append(found.atoms[rows], self._spares)

    @cached_property
    def _spares(self) -> Keys:
        return spare_atoms(self._question, self._found) if self._is_directed else self._found.atoms[:0]

    @cached_property
    def _spare_chains(self) -> list[Program]:
        return spare_chains(self._question, self._spares) if self._is_directed else []


def _has_atom(program: Program, atom: Program) -> bool:
    return atom[0] in program and (atom[0], atom[1]) in pairwise(program)
