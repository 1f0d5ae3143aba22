"""Picking from a catalogue the conditions that are worth measuring on the whole population."""

from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.adjacency import Floats, Masks
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language.programs import AND, COUNT, END, Program, to_program
from abduce.graphstore.language.tree import And, Hypothesis, join_branches, make_path_projection
from abduce.model.query.search_context import SearchContext
from abduce.model.search.bitsets import Layout, fits_of, fits_within
from abduce.model.search.catalogue import Catalogue
from abduce.model.search.cuts import best_range, promises
from abduce.model.search.ways import Way
from abduce.model.support.likelihood import log_factorials
from abduce.model.support.population import Population
from abduce.model.support.thresholds import scale_of

_SAMPLE = 512
_COLUMNS, _BROAD_COLUMNS, _FEATURES = 12, 4, 5
_COLUMNS_FOR_A_BASE, _FEATURES_FOR_A_BASE = 3, 2  # for each way of joining it
_SEEDS, _LEAST_SURPRISE = 4, 2.0
_MARGIN = 10.0  # in nats: what seems further behind the best so far is left


class _Find(NamedTuple):
    score: float
    way: Way
    inner: Hypothesis | None  # what holds at the way's end, unless it is an aggregate
    tree: Hypothesis
    is_complement: bool = False  # of what was found


class Prospector:
    def __init__(self, question: SearchContext, population: Population, layout: Layout, scratch: Keys) -> None:
        self._question, self._population, self._whole = question, population, layout
        self._table, self.layout = log_factorials(question.index.entity_count), layout.sample(_SAMPLE)
        self.catalogue = Catalogue(question, population, self.layout, scratch)
        self._values = np.zeros((0, len(self.layout.entities)))
        self._orders = self._values.astype(np.int64)
        self._everyone = layout.everyone()
        self._narrowed: set[tuple[tuple[int, ...], Hypothesis]] = set()

    def alone(self, best: float) -> list[Program]:
        """Those that score well, and those that are worth narrowing."""
        finds = self._columns(fits_of(self.catalogue.columns.masks, self.layout, self._table), _COLUMNS, -np.inf)
        finds += self._columns(self._hopes(), _BROAD_COLUMNS, best - _MARGIN)
        finds += self._own_ranges(_FEATURES, best - _MARGIN if self.catalogue.is_dense else -np.inf)
        return [to_program(find.tree) for find in finds]

    def of_one_neighbour(self, best: float, edges: int, longest: float) -> list[Program]:
        """Where a member has several neighbours, two conditions on one say more than each on its own."""
        columns, programs = self.catalogue.columns, list[Program]()
        hopes = np.where(columns.fields[:, 0] > 0, self._hopes(), -np.inf)
        surprises = np.where(hopes - columns.lengths > best - _MARGIN, columns.lengths + columns.surprises, 0)
        seeds = [find for find in self._own_ranges(_FEATURES, -np.inf) if find.inner and find.way.steps][: _SEEDS // 2]
        seeds += self._columns(hopes, _SEEDS, best) + self._columns(surprises, _SEEDS // 2, _LEAST_SURPRISE)
        for _ in range(2):  # the second condition sharpens the first, and leaves room for a third
            first_column, first_feature = len(self.catalogue.columns.lengths), len(self.catalogue.features)
            for seed in seeds:
                self._narrow(seed, edges, longest)
            fits = fits_of(self.catalogue.columns.masks, self.layout, self._table)
            fits[:first_column] = -np.inf
            finds = self._columns(fits, _SEEDS, best - _MARGIN) + self._own_ranges(
                _SEEDS, best - _MARGIN, first_feature
            )
            programs += [to_program(find.tree) for find in finds]
            better = [find for find in finds if find.inner and find.score > best]
            if not (seeds := sorted(better, key=lambda find: -find.score)[:1]):
                break
        return programs

    def _hopes(self) -> Floats:
        return np.asarray(self._fits(0 & self._everyone, self._everyone, AND)[0])

    def _own_ranges(self, most: int, floor: float, first: int = 0) -> list[_Find]:
        return self._ranges(0 & self._everyone, self._everyone, most, floor, first)

    def within(self, fixed: Masks, open_: Masks, floor: float, hope: int = END) -> tuple[list[Program], list[Program]]:
        """Conditions to put on the open members, beside those that are concluded anyway; and those to negate.

        Each seems to score more than `floor`, with its own length counted.
        """
        kept, negated = (self._columns(row, _COLUMNS_FOR_A_BASE, floor) for row in self._fits(fixed, open_, hope))
        for find in self._ranges(fixed, open_, _FEATURES_FOR_A_BASE, floor):
            (negated if find.is_complement else kept).append(find)
        return [to_program(find.tree) for find in kept], [to_program(find.tree) for find in negated]

    def _fits(self, fixed: Masks, open_: Masks, hope: int) -> Floats:
        few_fixed, few_open = (self.layout.within(row, self._whole) for row in (fixed, open_))
        return fits_within(self.catalogue.columns.masks, few_fixed, few_open, self.layout, self._table, hope)

    def _narrow(self, seed: _Find, edges: int, longest: float) -> None:
        way, inner = seed.way, seed.inner
        for depth in [way.depth] if way.condition else range(1, len(way.steps) + 1):
            start = next(one for one in self.catalogue.ways if one.steps == way.steps[:depth] and not one.condition)
            own = make_path_projection(way.steps[depth:], inner) if inner else seed.tree
            members = np.bitwise_count(start.reach.masks.view(np.uint64)).sum()
            has_several = members > np.bitwise_count(np.bitwise_or.reduce(start.reach.masks).view(np.uint64)).sum()
            for condition in [own, join_branches(And, own, way.condition)] if way.condition else [own]:
                if has_several and (start.steps, condition) not in self._narrowed:
                    self._narrowed.add((start.steps, condition))
                    self.catalogue.walk_from(start, condition, edges, longest)

    def _columns(self, fits: Floats, most: int, floor: float) -> list[_Find]:
        """One to a conclusion."""
        columns, seen, finds = self.catalogue.columns, set[bytes](), list[_Find]()
        scores = fits - columns.lengths
        rows = np.flatnonzero(scores > floor)
        rows = rows[np.argpartition(-scores[rows], 8 * most)[: 8 * most]] if len(rows) > 8 * most else rows
        for row in sorted(rows.tolist(), key=lambda row: (-scores[row], row)):
            if len(finds) < most and (bits := columns.masks[row].tobytes()) not in seen:
                seen.add(bits)
                way, inner = self.catalogue.tree(row)
                finds.append(_Find(float(scores[row]), way, inner, way.around(inner)))
        return finds

    def _ranges(self, fixed: Masks, open_: Masks, most: int, floor: float, first: int = 0) -> list[_Find]:
        features, index = self.catalogue.features, self._question.index
        if new := [feature.values for feature in features[len(self._values) :]]:
            self._values, self._orders = np.vstack([self._values, new]), np.vstack([self._orders, np.argsort(new)])
        few_fixed, few_open = (self.layout.within(row, self._whole) for row in (fixed, open_))
        scores = promises(self._values[first:], self._orders[first:], few_fixed, few_open, self.layout, self._table)
        scores -= [feature.length for feature in features[first:]]
        finds = []
        for row in np.argsort(-scores, kind="stable")[:most].tolist():
            if scores[row] <= floor:
                break
            feature = features[first + row]
            seen = (feature.values, self._orders[first + row], few_fixed, few_open, self.layout)
            if self.layout is not self._whole and feature.can_aggregate:
                values, order = feature.of_all(index, self._whole)
                seen = (values, order, fixed, open_, self._whole)
            scale = scale_of(self._population.extras.scales, max(feature.step, 0), feature.operation, feature.is_date)
            low, high = best_range(*seen, self._table, scale)
            if tree := feature.tree(low, high):
                inner, is_complement = feature.condition(low, high), feature.operation == COUNT and low <= 0
                finds.append(_Find(float(scores[row]), feature.way, inner, tree, is_complement))
        return finds
