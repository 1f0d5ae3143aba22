"""A number for each member of a population, and the hypothesis that a range of it stands for."""

import math
from dataclasses import dataclass, field

import numpy as np

from abduce.graphstore.engine.adjacency import Floats, Masks
from abduce.graphstore.engine.index import Index
from abduce.graphstore.language import dates
from abduce.graphstore.language.programs import COUNT, MAX, MIN, RANGE
from abduce.graphstore.language.ranges import get_next_float, get_previous_float
from abduce.graphstore.language.tree import AGGREGATE_FUNCTIONS, Aggregate, Anything, Hypothesis, Range, make_projection
from abduce.model.search.bitsets import Layout
from abduce.model.search.ways import Way


@dataclass(eq=False)
class Feature:
    way: Way
    step: int  # from the values to the way's ends; or -1, for a count of those ends
    operation: int  # an aggregate, or RANGE where a member has one value
    is_date: bool
    length: float  # without the bounds
    values: Floats  # by bit of a sample
    can_aggregate: bool = True  # if not, it only serves for "has some value"
    _whole: tuple[Floats, Masks] | None = field(default=None, init=False)

    def of_all(self, index: Index, layout: Layout) -> tuple[Floats, Masks]:
        """Its values for a whole population, and their order."""
        if self._whole is None:
            tree, is_member = self._aggregate(Range(0, 0, self.is_date)), layout.entities >= 0
            values = np.full(len(is_member), math.nan)
            found = index.compute_aggregates(tree, layout.entities[is_member], index.conclude(tree.of))
            values[is_member] = np.nan_to_num(found) if self.operation == COUNT else found
            self._whole = values, np.argsort(values)
        return self._whole

    def condition(self, low: float, high: float) -> Hypothesis | None:
        """What holds at the way's end, if the range is one of "has some value"."""
        is_plain = self.operation == RANGE or math.isinf(high if self.operation == MAX else low)
        bounds = self._range(low, high)
        return (
            make_projection(self.step, bounds) if bounds and is_plain and self.operation in (RANGE, MIN, MAX) else None
        )

    def tree(self, low: float, high: float) -> Hypothesis | None:
        """For a count that includes zero, the tree is its complement."""
        if inner := self.condition(low, high):
            return self.way.around(inner)
        if self.operation == COUNT:
            low, high = (get_next_float(high), math.inf) if low <= 0 else (low, high)
            if low <= 1 and math.isinf(high):
                return self.way.around(Anything()) if not self.way.condition else None
        bounds = self._range(low, high)
        return self._aggregate(bounds) if bounds and self.can_aggregate else None

    def _range(self, low: float, high: float) -> Range | None:
        if math.isinf(low) and math.isinf(high):
            return None
        if not self.is_date:
            return Range(low + 0, high + 0)
        if not all(math.isinf(bound) or dates.YEAR < bound < dates.UPPER_LIMIT - dates.YEAR for bound in (low, high)):
            return None
        low, end = (
            bound if math.isinf(bound) else float(dates.normalize_overflow(bound))
            for bound in (low, get_next_float(high))
        )
        return Range(low, end if math.isinf(end) else get_previous_float(end), True)

    def _aggregate(self, bounds: Range) -> Aggregate:
        function = AGGREGATE_FUNCTIONS[(MAX if self.operation == RANGE else self.operation) - COUNT]
        steps = self.way.steps if self.operation == COUNT else (*self.way.steps, self.step)
        return Aggregate(function, steps, bounds, self.way.condition or Anything())
