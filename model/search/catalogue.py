"""All that can be said of a sample of a population, by walking outwards from it: its columns, and its features.

The walk from the list in `columns` finds anchors in a dense graph. This one needs no anchor and goes further, but
only where there are few steps to choose among, as between a database's tables.
"""

import heapq
import math
from itertools import count

import numpy as np

from abduce.graphstore.edge_types import get_relation, invert_edge_type
from abduce.graphstore.engine.adjacency import Floats, Masks
from abduce.graphstore.engine.hierarchies import make_upward_edge_types
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language import dates
from abduce.graphstore.language.programs import AND, BELOW, COUNT, EVERYTHING, MAX, MIN, MINUS, PROJECT, RANGE, SUM
from abduce.graphstore.language.ranges import get_previous_float
from abduce.graphstore.language.tree import (
    And,
    Anything,
    Below,
    Entity,
    Hypothesis,
    Not,
    Range,
    count_projections,
    make_projection,
)
from abduce.model.query.candidate_statistics import FORBIDDEN
from abduce.model.query.search_context import SearchContext
from abduce.model.search.ancestors import open_hierarchies
from abduce.model.search.bitsets import Layout
from abduce.model.search.features import Feature
from abduce.model.search.reach import (
    Columns,
    Reach,
    columns_of,
    counts_by_member,
    degrees,
    lengths_to,
    lifted,
    members_in,
    onward,
    values_by_member,
)
from abduce.model.search.ways import Way
from abduce.model.support.places import OPERAND, UNDER_STEP
from abduce.model.support.population import Population

LONGEST_WAY = 4  # steps, before the one to an anchor or a value
_FEW_STEPS = 6
_LEAST_SHARE, _SHARE_WHEN_NARROWED = 0.01, 0.08
_EDGES_FOR_A_WAY = 2_000  # what starting on one costs
_EDGES_AT_THE_ROOT = 60_000
_EDGES_FOR_AN_AGGREGATE = 500_000
_SMALL_DATABASE, _MOST_SCALE = 600_000, 8  # in facts; and times the budget
_MOST_PERIODS = 40
_TYPICAL_PERIOD, _TYPICAL_STEP, _RARE_LEVELS = 5.0, 4.0, 2.5  # in nats


class Catalogue:
    """It starts with what is one step from the members."""

    def __init__(self, question: SearchContext, population: Population, layout: Layout, scratch: Keys) -> None:
        self._question, self._population, self.layout, self._scratch = question, population, layout, scratch
        self._graph, self._code, self._kinds = question.index.adjacency, population.code, population.kinds
        schema, kinds = question.index.schema, population.kinds
        self._is_open = question.edge_type_flags[: kinds.steps] & FORBIDDEN == 0
        self._types = {step: schema.relation_types[get_relation(step)] for step in schema.get_value_edge_types()}
        self._hierarchies = open_hierarchies(question)
        self._has_levels = (self._code.nodes[UNDER_STEP:, BELOW] < _RARE_LEVELS) & bool(self._hierarchies)
        self._zeros = np.where(layout.entities >= 0, 0.0, math.nan)
        self.ways: list[Way] = []
        self.features: list[Feature] = []
        self._blocks: list[Columns] = []
        self._periods: list[Range] = []
        self._seen: set[int] = set()

        # Where there are many steps to choose among, only those from most of the list to values are followed.
        self.is_dense = kinds.is_dense
        self._is_followed = self._is_open
        if self.is_dense:
            ways_back = invert_edge_type(np.arange(kinds.steps))
            is_common = 2 * kinds.counts(population.listed)[ways_back] > len(population.listed)
            self._is_followed = self._is_open & kinds.is_from_valued & is_common
        bits = np.flatnonzero(layout.entities >= 0)
        masks = np.zeros((len(bits), layout.ends[3]), np.int64)
        masks[np.arange(len(bits)), bits >> 6] = np.int64(1) << (bits & 63)
        start = Way((), Reach(layout.entities[bits], masks), 0.0, 1.0)
        self._waiting = self._visit(start, self._scaled(_EDGES_AT_THE_ROOT // (1 + 3 * self.is_dense)))[0]
        self.has_few_steps = not self.is_dense and len(self._waiting) <= _FEW_STEPS
        self._effort = (_FEW_STEPS / (kinds.branching if self.is_dense else max(_FEW_STEPS, len(self._waiting)))) ** 2

    def walk_on(self, edges: int, longest: float, deepest: int = LONGEST_WAY) -> bool:
        """The more steps there are to choose among, the less of that budget is spent. Returns whether any was."""
        visited = len(self.ways)
        self._waiting = self._walk(self._waiting, int(self._scaled(edges) * self._effort), longest, deepest)
        return len(self.ways) > visited

    def walk_from(self, way: Way, condition: Hypothesis, edges: int, longest: float) -> None:
        """From those of the way's ends that meet the condition."""
        is_allowed = np.zeros(self._question.index.entity_count, np.bool_)
        is_allowed[self._question.index.conclude(condition)] = True
        reach = Reach(way.reach.ends[kept := is_allowed[way.reach.ends]], way.reach.masks[kept])
        length = (
            way.length + self._code.nodes[UNDER_STEP + way.last, AND] + _TYPICAL_STEP * count_projections(condition)
        )
        narrowed = Way(way.steps, reach, length, _SHARE_WHEN_NARROWED, condition, len(way.steps), way.pairs, way.work)
        if self._is_affordable(narrowed):
            self._add_count(narrowed, counts_by_member(reach.masks, self._zeros))
        self._walk([narrowed], self._scaled(edges), longest)

    @property
    def columns(self) -> Columns:
        if len(self._blocks) > 1:
            self._blocks = [Columns(*(np.concatenate(parts) for parts in zip(*self._blocks, strict=True)))]
        return self._blocks[0]

    def tree(self, row: int) -> tuple[Way, Hypothesis]:
        """A column's way, and what holds at the end of it."""
        way, step, leaf, key = self.columns.fields[row].tolist()
        if leaf in (EVERYTHING, MINUS):
            has = make_projection(step, Anything())
            return self.ways[way], has if leaf == EVERYTHING else And((Not(has), Anything()))
        top = Below(self._hierarchies, Entity(key)) if leaf == BELOW else Entity(key)
        return self.ways[way], make_projection(step, self._periods[key] if leaf == RANGE else top)

    def _is_affordable(self, way: Way) -> bool:
        """Whether an aggregate along it can be worked out for the whole graph."""
        return bool(
            way.work * self._kinds.sizes[invert_edge_type(way.steps[0])] <= self._scaled(_EDGES_FOR_AN_AGGREGATE)
        )

    def _scaled(self, edges: int) -> int:
        """In a large database, one step can be wider than the whole budget for a small one."""
        return (
            edges * min(_MOST_SCALE, 1 + self._question.index.fact_count // _SMALL_DATABASE)
            if self._kinds.are_tables
            else edges
        )

    def _walk(self, ways: list[Way], edges: int, longest: float, deepest: int = LONGEST_WAY) -> list[Way]:
        """The likeliest ways first, and of those the shortest to say. Returns those that were too deep."""
        queue: list[tuple[float, float, int, Way]] = []
        ties, deeper = count(), list[Way]()
        while edges > 0 and self._question.has_time():
            for way in ways:
                if len(way.steps) > deepest:
                    deeper.append(way)
                elif way.length < longest and way.share >= _LEAST_SHARE:
                    heapq.heappush(queue, (-way.share, way.length, next(ties), way))
            if not queue:
                break
            way = heapq.heappop(queue)[-1]
            ways, walked = self._visit(way, edges // 2) if len(way.reach.ends) < edges else ([], 0)
            edges -= walked + _EDGES_FOR_A_WAY
        return deeper

    def _visit(self, way: Way, budget: int) -> tuple[list[Way], int]:
        """List what is one step from its ends. Returns the ways on, and about how many edges that took."""
        is_open, kinds, last = self._is_open.copy(), self._kinds, way.last
        if way.steps:
            is_open &= kinds.dead_ends | (not self.is_dense)
            is_open[invert_edge_type(last)] = False
        is_followed = is_open if way.steps else self._is_followed
        found = onward(self._graph, way.reach, is_open, is_followed, budget, self._scratch, int(self.layout.ends[1]))
        lengths = lengths_to(
            self._code, found.steps, last, UNDER_STEP + last if len(way.steps) > way.depth else OPERAND, way.length
        )
        self._blocks.append(
            columns_of(
                found,
                self._code,
                lengths,
                self._question.entity_flags,
                kinds.is_typing,
                len(self.ways),
                last,
                self.layout.ends,
            )
        )
        self.ways.append(way)
        own_counts = None if way.steps else degrees(self._graph, self.layout.entities, kinds.steps)

        following, starts, fan_out = [], found.starts.tolist(), self._question.index.fan_out
        rows = zip(lengths.tolist(), found.steps.tolist(), found.digests.tolist(), found.pairs.tolist(), count())
        for length, step, digest, pairs, place in sorted(rows):  # of two that reach the same, the shorter is kept
            is_new = not (kinds.is_typing[step] or (pairs and digest in self._seen))
            if not is_new and step not in self._types and not self._has_levels[step]:
                continue
            reach = Reach(found.ends[starts[place] : starts[place + 1]], found.masks[starts[place] : starts[place + 1]])
            work = way.work + way.pairs * fan_out[invert_edge_type(step)]
            longer = Way(
                (*way.steps, step), reach, length, 0.0, way.condition, way.depth, pairs / len(self._zeros), work
            )
            if step in self._types:
                self._add_values(way, longer)
                continue
            if self._has_levels[step] and way.steps:
                self._add_levels(longer, budget)
            if is_new:
                self._seen.add(digest)
                following += [longer] * (pairs > 0 and not kinds.dead_ends[step])
                if own_counts is not None and own_counts[step].max() > 1:
                    self._add_count(longer, own_counts[step] + self._zeros)
                elif not way.condition and members_in(found.has, place) < pairs and self._is_affordable(longer):
                    self._add_count(longer, counts_by_member(reach.masks, self._zeros))
        share, walked = way.share / max(1, len(following)), 2 * len(found.ends) + 4 * len(way.reach.ends)
        if len(way.steps) >= min(LONGEST_WAY, self._question.max_projections - 1) or share < _LEAST_SHARE:
            return [], walked
        return [one._replace(share=share) for one in following], walked

    def _add(self, way: Way, leaf: int, keys: Masks | Keys, lengths: Floats, masks: Masks) -> None:
        """Columns whose step is the last of the way."""
        fields = np.tile([len(self.ways) - 1, way.last, leaf, 0], (len(keys), 1))
        fields[:, -1] = keys
        self._blocks.append(Columns(fields, way.length + lengths, np.zeros(len(keys)), masks))

    def _add_levels(self, way: Way, budget: int) -> None:
        tops, masks = lifted(self._graph, way.reach, make_upward_edge_types(self._hierarchies), budget)
        levels, pairs = (
            self._population.extras.levels,
            way.last * self._question.index.entity_count + tops.astype(np.int64),
        )
        rows = np.searchsorted(levels.pairs, pairs).clip(max=len(levels.pairs) - 1)
        kept = (levels.pairs[rows] == pairs) & (self._question.entity_flags[tops] & FORBIDDEN == 0)
        lengths = self._code.nodes[UNDER_STEP + way.last, BELOW] - np.log(levels.weights[rows[kept]])
        self._add(way, BELOW, tops[kept], lengths, masks[kept])

    def _add_count(self, way: Way, counts: Floats) -> None:
        self.features.append(Feature(way, -1, COUNT, False, way.length + self._aggregate(COUNT, way), counts))

    def _aggregate(self, operation: int, way: Way) -> float:
        """About how much longer it is than projections along the way."""
        return float(self._code.nodes[OPERAND, operation] - self._code.nodes[OPERAND, PROJECT]) + 1 - len(way.steps)

    def _add_values(self, way: Way, to_values: Way) -> None:
        step, is_date, length = to_values.last, self._types[to_values.last] == "date", to_values.length
        if way.steps and not 0 < to_values.pairs * len(self._zeros) <= self._scaled(_EDGES_FOR_AN_AGGREGATE):
            return
        total, least, most = values_by_member(self._graph, way.reach, step, int(is_date))
        is_single = not (least < most).any()
        measures = {RANGE: most} if is_single else {MIN: least, MAX: most}
        # An aggregate's condition is on the end of its path.
        can_aggregate = way.depth in (0, len(way.steps)) and (not way.steps or self._is_affordable(to_values))
        if can_aggregate and not is_date and (np.abs(total) > np.abs(most)).any():
            measures[SUM] = total
        for operation, values in measures.items():
            more = self._aggregate(SUM, to_values) if operation == SUM else 0.0
            self.features.append(Feature(way, step, operation, is_date, length + more, values, can_aggregate))
        if is_date and not is_single:
            self._add_periods(to_values)

    def _add_periods(self, way: Way) -> None:
        """Of several dates, whether one is in a given year says more than the first and the last."""
        moments = self._graph.values[1, way.reach.ends]
        order = np.flatnonzero((moments >= 10 * dates.YEAR) & (moments < dates.UPPER_LIMIT - 10 * dates.YEAR))
        order = order[np.argsort(moments[order])]
        for unit in (10 * dates.YEAR, dates.YEAR, dates.MONTH):
            periods, starts = np.unique(moments[order] // unit * unit, return_index=True)
            if 1 < len(periods) <= _MOST_PERIODS * (2 if unit == dates.MONTH else 1):
                keys = len(self._periods) + np.arange(len(periods))
                self._periods += [
                    Range(one, get_previous_float(dates.normalize_overflow(one + unit)), True)
                    for one in periods.tolist()
                ]
                masks = np.bitwise_or.reduceat(way.reach.masks[order], starts)
                self._add(way, RANGE, keys, np.full(len(keys), _TYPICAL_PERIOD), masks)
