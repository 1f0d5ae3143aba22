"""The description length of a range. A round bound is cheap, and so is one where values are common.

Each *level* of roundness cuts the line into cells, which start at its round numbers. A bound is written by picking a
level, and then a cell by how much of the relation's values it holds.
"""

import math
from typing import NamedTuple

import numpy as np

from abduce.graphstore.edge_types import get_relation, make_edge_type
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.aggregates import get_adjacent_float
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.schema import VALUE_TYPES
from abduce.graphstore.engine.sets import Keys, subsample_evenly
from abduce.graphstore.language.dates import DAY, MONTH, SECOND, YEAR
from abduce.graphstore.language.programs import COUNT, SUM

NEVER = 60.0  # the cost of a bound that no level has, or that lies outside the values
# Of numbers: one significant digit, a second that is 5, two digits, and so on.
_DIGITS = np.array([0, 1, 1, 2, 2, 3, *range(3, 15)])
_STRIDES = np.array([1, 5, 1, 5, 1, 5, *[1] * 12])
_SHARES = np.array([0.28, 0.12, 0.17, 0.07, 0.1, 0.04, 0.06, 0.03, 0.02, *[0.005] * 9])
_SHARE_OF_ZERO = 0.06
_DATE_UNITS = np.array([100 * YEAR, 10 * YEAR, YEAR, MONTH, DAY, SECOND], dtype=np.float64)
_DATE_SHARES = np.array([0.05, 0.15, 0.42, 0.2, 0.15, 0.03])
_BY_VALUES = 0.6  # of a cell's weight; the rest goes by its width, so that a gap between values has some
ONE_SIDED, TWO_SIDED, _CELL, _POINT = -math.log(0.35), -math.log(0.1), -math.log(0.12), -math.log(0.08)
_VALUES_KEPT = 4096
_FEW_VALUES, _LISTED = 12, 0.7


class Scales(NamedTuple):
    starts: Keys  # by relation, with one more at the end
    values: Floats  # an even sample of each one's, in order
    different: Keys  # by relation: how many different values that has

    @classmethod
    def of(cls, index: Index) -> "Scales":
        graph, parts = index.adjacency, [np.zeros(0)] * (1 + len(index.schema.relation_types))
        for relation in index.schema.get_relations_of_type(*VALUE_TYPES):
            atoms = np.flatnonzero(graph.edge_type == make_edge_type(relation, inverse=True))
            values = graph.values[int(index.schema.relation_types[relation] == "date"), graph.anchor[atoms]]
            values = np.sort(values.repeat(index.atom_sizes[atoms] * ~np.isnan(values)))
            parts[1 + relation] = np.append(values[subsample_evenly(np.arange(len(values)), _VALUES_KEPT)], values[-1:])
        different = np.array([len(np.unique(part)) for part in [*parts[1:], parts[0]]], dtype=np.int32)
        return cls(np.cumsum(list(map(len, parts))).astype(np.int32), np.concatenate(parts), different)


class Scale(NamedTuple):
    values: Floats
    operation: int  # COUNT, SUM, or any other for the values themselves
    is_date: bool
    different: int


@jit
def scale_of(scales: Scales, step: int, operation: int, is_date: bool) -> Scale:
    relation = min(get_relation(step), len(scales.starts) - 1)
    values = scales.values[scales.starts[relation] : scales.starts[min(relation + 1, len(scales.starts) - 1)]]
    return Scale(values, operation, is_date, scales.different[relation] + 0)


@jit
def levels_of(scale: Scale) -> int:
    return len(_DATE_UNITS) if scale.is_date else len(_DIGITS)


@jit
def cell(number: float, level: int, is_date: bool) -> tuple[float, float]:
    """The round number at or below it, and the next."""
    if is_date:
        start = math.floor(number / _DATE_UNITS[level]) * _DATE_UNITS[level]
        is_december = _DATE_UNITS[level] == MONTH and start % YEAR == 11 * MONTH
        return start, start + (YEAR - 11 * MONTH if is_december else _DATE_UNITS[level])
    if not 1e-290 < abs(number) < 1e290:
        return 0.0, 0.0
    power, stride = math.floor(math.log10(abs(number))) - _DIGITS[level], _STRIDES[level]
    # Dividing by a whole power of ten gives the very float that the decimal is read as.
    times, over = 10.0 ** max(power, 0), 10.0 ** max(-power, 0)
    whole = np.rint(number * over / times / stride) * stride
    whole -= stride * (whole * times / over > number)
    return whole * times / over, (whole + stride) * times / over


@jit
def _weight(scale: Scale, start: float, end: float) -> float:
    values = scale.values
    if scale.operation == COUNT:
        return float(max(1.0, start) ** -0.5 - max(1.0, end) ** -0.5)
    if not len(values) or values[0] == values[-1] == 0:
        return 0.0
    if scale.operation == SUM:  # like a count of typical values, either side of zero
        typical = max(abs(values[len(values) // 2]), max(-values[0], values[-1]) / 10)
        near, far = min(abs(start), abs(end)), max(abs(start), abs(end))
        side = 0.5 if values[0] < 0 else start > 0
        return float(side * ((1 + near / typical) ** -0.5 - (1 + far / typical) ** -0.5))
    share = (np.searchsorted(values, end) - np.searchsorted(values, start)) / len(values)
    edges = np.array([values[0], values[-1], start, end])
    if not scale.is_date:
        edges[0], edges[1] = min(edges[0], 0), max(edges[1], 0)
        first = min(int(np.searchsorted(values, 0.0, side="right")), len(values) - 1)
        edges = np.arcsinh(edges / max(abs(values[first]), 1e-6 * max(-values[0], values[-1])))
    width = max(0.0, min(edges[1], edges[3]) - max(edges[0], edges[2])) / max(edges[1] - edges[0], 1e-300)
    return float(_BY_VALUES * share + (1 - _BY_VALUES) * width)


@jit
def _cell_cost(scale: Scale, start: float, end: float, level: int) -> float:
    share = _DATE_SHARES[level] if scale.is_date else _SHARES[level]
    return min(NEVER, -math.log(max(share * _weight(scale, start, end), 1e-300)))


@jit
def _round_cost(scale: Scale, number: float) -> float:
    if number == 0 and not scale.is_date:
        return -math.log(_SHARE_OF_ZERO)
    for level in range(levels_of(scale)):
        start, end = cell(number, level, scale.is_date)
        if start == number:
            if number < 0 and not scale.is_date:  # cells mirror those above zero, or they would overlap
                start, end = -cell(-number, level, False)[1], number
            return _cell_cost(scale, start, end, level)
    return NEVER


@jit
def _or_listed(scale: Scale, number: float, cost: float) -> float:
    """On a scale with few values, such as a rating, the bound is mostly just one of them."""
    if scale.operation in (COUNT, SUM) or not 0 < scale.different <= _FEW_VALUES:
        return cost
    is_value = scale.values[min(int(np.searchsorted(scale.values, number)), len(scale.values) - 1)] == number
    return -math.log(_LISTED * is_value / scale.different + (1 - _LISTED) * math.exp(-cost))


@jit
def bound_cost(scale: Scale, bound: float, outward: float) -> float:
    """`outward` is the infinity that lies beyond it. A number's bound also says whether it is itself included."""
    if scale.is_date:
        return _round_cost(scale, get_adjacent_float(bound, outward) if outward > 0 else bound)
    cost = min(_round_cost(scale, bound), _round_cost(scale, get_adjacent_float(bound, outward))) + math.log(2)
    return _or_listed(scale, bound, cost)


@jit
def range_cost(scale: Scale, low: float, high: float) -> float:
    if math.isinf(low) or math.isinf(high):
        return ONE_SIDED + (bound_cost(scale, high, math.inf) if math.isinf(low) else bound_cost(scale, low, -math.inf))
    if low == high:
        return _POINT + _or_listed(scale, low, _round_cost(scale, low))
    for level in range(levels_of(scale) if low > 0 else 0):
        if cell(low, level, scale.is_date) == (low, get_adjacent_float(high, math.inf)):
            return _CELL + _cell_cost(scale, low, get_adjacent_float(high, math.inf), level)
    return TWO_SIDED + bound_cost(scale, low, -math.inf) + bound_cost(scale, high, math.inf)
