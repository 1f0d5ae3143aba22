"""Every program that a search for support has so far, with its conclusion and its score."""

import numpy as np

from abduce.graphstore.engine.adjacency import Masks
from abduce.graphstore.language.programs import (
    AGGREGATE_EDGE,
    AND,
    BOUND_CHUNK_COUNT,
    ENTITY,
    EVERYTHING,
    MINUS,
    OPERATION_MASK,
    OR,
    PROJECT,
    RANGE,
    Program,
    to_padded_array,
)
from abduce.model.query.search_context import SearchContext
from abduce.model.search.bitsets import Layout, as_bits, fits_of, fits_within, joint_fits
from abduce.model.support.likelihood import log_factorials
from abduce.model.support.places import OPERAND
from abduce.model.support.population import Population

MOST_CONDITIONS = 5
MARGIN = 8.0  # in nats: what is further behind the best is not grown
_OPERATIONS = [AND, OR, MINUS]
_CLOSE_FIT = 0.3
_LENGTH_WEIGHT = 0.7  # as in the ranking of a close fit, where those are the rule


class Pool:
    def __init__(self, question: SearchContext, population: Population, layout: Layout) -> None:
        self._question, self._population, self._layout = question, population, layout
        self._table = log_factorials(question.index.entity_count)
        self.weight = _LENGTH_WEIGHT if population.has_negatives or population.kinds.are_tables else 1.0
        self.programs: list[Program] = []
        self.bits = np.zeros((0, layout.ends[3]), np.int64)
        self.lengths = self.scores = np.zeros(0)
        self._sizes = np.zeros((0, 2), np.intp)  # projections and conditions
        self._most = np.array([question.max_projections, MOST_CONDITIONS])
        self._has_some = self._is_vague = self._is_own_range = np.zeros(0, np.bool_)

    @property
    def best(self) -> float:
        return float(self.scores.max(initial=-np.inf))

    def with_room(self, rows: Masks) -> Masks:
        return rows[(self._sizes[rows] < self._most).all(1)]

    def add(self, programs: list[Program], bits: Masks | None = None, has_some: list[bool] | None = None) -> Masks:
        """Returns the rows of those that are new."""
        if bits is None:
            programs = sorted(set(programs).difference(self.programs))
        if not programs:
            return np.zeros(0, np.int64)
        rows, start, population = to_padded_array(programs), len(self.programs), self._population
        bits = as_bits(self._question.index.adjacency, rows, self._layout) if bits is None else bits
        lengths, operations = self.weight * population.lengths(programs), rows & OPERATION_MASK
        self.programs += programs
        self.bits, self.lengths = np.concatenate([self.bits, bits]), np.append(self.lengths, lengths)
        steps, leaves = (
            (operations == PROJECT) | (operations == AGGREGATE_EDGE),
            (operations == ENTITY) | (operations == RANGE) | (rows == EVERYTHING),
        )
        self._sizes = np.concatenate([self._sizes, np.column_stack([steps.sum(1), leaves.sum(1)])])
        # To leave out a range would bring in all who have no value. Its opposite does not.
        is_own_range = [len(one) == BOUND_CHUNK_COUNT + 2 and one[-2] & OPERATION_MASK == RANGE for one in programs]
        self._is_own_range = np.append(self._is_own_range, is_own_range)
        # Lists favour well-described entities, so that they have some relation at all is news only of a close fit.
        # That they lack one is news, except in a dense graph, which lacks much that is true.
        own = [EVERYTHING in one and one != population.kind_program for one in programs]
        self._has_some = np.append(self._has_some, own if has_some is None or population.kinds.is_dense else has_some)
        counts, ends = np.bitwise_count(bits.view(np.uint64)), self._layout.ends
        closeness = counts[:, : ends[1]].sum(1) / (self._layout.listed + counts[:, ends[1] : ends[2]].sum(1))
        is_vague = (
            self._has_some[start:]
            & (closeness < _CLOSE_FIT)
            & (population.inferred and not population.kinds.are_tables)
        )
        self._is_vague = np.append(self._is_vague, is_vague)
        self.scores = np.append(
            self.scores, np.where(is_vague, -np.inf, fits_of(bits, self._layout, self._table) - lengths)
        )
        return np.arange(start, len(self.programs))

    def join(self, beam: list[int], most: int) -> Masks:
        """Add the best that one more branch makes of the beam. The branch may itself be a pair."""
        parts = self.with_room(np.arange(len(self.programs)))
        scores = joint_fits(self.bits[beam], self.bits[parts], self._layout, self._table)
        scores -= (self.lengths[beam, None] + self.lengths[parts])[
            ..., None
        ] + self.weight * self._population.code.nodes[OPERAND, _OPERATIONS]
        scores[(self._sizes[beam, None] + self._sizes[parts] > self._most).any(2)] = -np.inf
        scores[:, self._is_vague[parts], _OPERATIONS.index(OR)] = -np.inf
        scores[:, self._is_own_range[parts], _OPERATIONS.index(MINUS)] = -np.inf
        flat = scores.ravel()
        best = np.flatnonzero(flat > self.best - MARGIN)
        best = best[np.argsort(-flat[best], kind="stable")[:most]]
        programs, bits, has_some = [], [], []
        for base, part, operation in zip(
            *(axis.tolist() for axis in np.unravel_index(best, scores.shape)), strict=True
        ):
            left, right = self.bits[beam[base]], self.bits[parts[part]]
            programs.append((*self.programs[beam[base]], *self.programs[parts[part]], _OPERATIONS[operation]))
            bits.append(left | right if _OPERATIONS[operation] == OR else left & (~right if operation else right))
            has_some.append(
                self._has_some[beam[base]] or (self._has_some[parts[part]] and _OPERATIONS[operation] != MINUS)
            )
        return self.add(programs, np.array(bits), has_some)

    def partners(self, fixed: Masks, open_: Masks, hope: int, most: int) -> list[int]:
        """The rows that would do best as the condition on the open members, once joined to another."""
        parts = self.with_room(np.arange(len(self.programs)))
        scores = fits_within(self.bits[parts], fixed, open_, self._layout, self._table, hope)[0] - self.lengths[parts]
        return self._different(parts[np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]], most, 1, open_)

    def leading(self, rows: Masks, most: int, *, alike: int = 1) -> list[int]:
        """The best that explain anything, with at most `alike` to a conclusion."""
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        return self._different(rows[self.scores[rows] > -np.inf], most, alike, np.full(self.bits.shape[1], -1))

    def _different(self, rows: Masks, most: int, alike: int, among: Masks) -> list[int]:
        seen, chosen = list[bytes](), list[int]()
        for row in rows.tolist():
            if seen.count(conclusion := (self.bits[row] & among).tobytes()) < alike:
                seen.append(conclusion)
                chosen.append(row)
                if len(chosen) == most:
                    break
        return chosen
