"""The best range for a *feature*: a number for each member of a population, such as its age."""

import math
from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.adjacency import Floats, Masks
from abduce.graphstore.engine.aggregates import get_adjacent_float
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.language.programs import COUNT
from abduce.model.search.bitsets import Layout, counts_of, fit_of
from abduce.model.support.thresholds import ONE_SIDED, TWO_SIDED, Scale, bound_cost, cell, levels_of, range_cost

_TYPICAL_BOUND = 5.0  # in nats


class Tally(NamedTuple):
    """The different values in order, and the running counts of hits and extras before each, and after the last."""

    values: Floats
    hits: Masks
    extras: Masks
    own: tuple[int, int]  # the hits and extras that are concluded whatever the range


@jit
def _tally(feature: Floats, order: Masks, fixed: Masks, open_: Masks, layout: Layout) -> Tally:
    """Of the open members, which the range decides. The fixed ones are concluded anyway."""
    values, size = np.empty(len(order)), 0
    hits, extras = np.zeros(len(order) + 1, np.int64), np.zeros(len(order) + 1, np.int64)
    first_extra = 64 * layout.ends[1]
    for bit in order:
        if math.isnan(feature[bit]):
            break
        if open_[bit >> 6] >> (bit & 63) & 1:
            if not size or values[size - 1] != feature[bit]:
                values[size], hits[size + 1], extras[size + 1], size = feature[bit], hits[size], extras[size], size + 1
            hits[size] += bit < first_extra
            extras[size] += first_extra <= bit < 64 * layout.ends[2]
    own_hits, own_extras, _ = counts_of(fixed, fixed, layout.ends)
    return Tally(values[:size], hits, extras, (own_hits, own_extras))


@jit
def _place(values: Floats, bound: float) -> int:
    return int(np.searchsorted(values, bound))


@jit
def _fit(tally: Tally, layout: Layout, table: Floats, start: int, end: int) -> float:
    hits, extras = tally.hits[end] - tally.hits[start], tally.extras[end] - tally.extras[start]
    return fit_of(table, layout, tally.own[0] + hits, tally.own[1] + extras, 0) if start < end else -math.inf


@jit
def _moved(tally: Tally, layout: Layout, table: Floats, start: int, end: int, moves_start: bool) -> tuple[int, int]:
    """With one of its ends at the best place, which is always at a hit."""
    best, found, hits = -math.inf, (start, end), tally.hits
    for place in range(end) if moves_start else range(start, len(tally.values)):
        if hits[place + 1] > hits[place]:
            run = (place, end) if moves_start else (start, place + 1)
            fit = _fit(tally, layout, table, *run)
            if fit > best:
                best, found = fit, run
    return found


@jit
def _runs(tally: Tally, layout: Layout, table: Floats) -> list[tuple[int, int]]:
    """The best runs of values: up to the last, from the first, and two that may end at neither."""
    upper = _moved(tally, layout, table, 0, len(tally.values), True)
    lower = _moved(tally, layout, table, 0, len(tally.values), False)
    return [upper, lower, _moved(tally, layout, table, *upper, False), _moved(tally, layout, table, *lower, True)]


@jit
def promises(features: Floats, orders: Masks, fixed: Masks, open_: Masks, layout: Layout, table: Floats) -> Floats:
    """By feature: about what its best range would score, if that beats merely having a value."""
    scores = np.full(len(features), -math.inf)
    for row in range(len(features)):
        tally = _tally(features[row], orders[row], fixed, open_, layout)
        floor = _fit(tally, layout, table, 0, len(tally.values))
        for start, end in _runs(tally, layout, table):
            score = _fit(tally, layout, table, start, end) - _TYPICAL_BOUND * (
                1 + 0.5 * (0 < start < end < len(tally.values))
            )
            if score > floor - _TYPICAL_BOUND / 2:
                scores[row] = max(scores[row], score)
    return scores


@jit
def _round_bounds(scale: Scale, values: Floats, outward: float) -> list[tuple[float, float]]:
    """Bounds near these values, each with its cost. Of two that conclude the same, the earlier reads better."""
    found = [(outward, 0.0)]
    for value in values:
        for level in range(levels_of(scale)):
            start, end = cell(value, level, scale.is_date)
            for number in (start, end):
                open_ = get_adjacent_float(number, -outward)
                pair = (number, open_) if scale.operation == COUNT else (open_, number)
                for bound in (
                    (open_, open_) if scale.is_date and outward > 0 else (number, number) if scale.is_date else pair
                ):
                    if not len([1 for other, _ in found if other == bound]):
                        found.append((bound, bound_cost(scale, bound, outward)))
            if start == value:
                break
    return found


@jit
def best_range(
    feature: Floats, order: Masks, fixed: Masks, open_: Masks, layout: Layout, table: Floats, scale: Scale
) -> tuple[float, float]:
    """By its fit less its length. It is the whole line unless a narrower one pays for its bounds."""
    tally = _tally(feature, order, fixed, open_, layout)
    values, found = tally.values, (-math.inf, math.inf)
    if not len(values):
        return found
    best, runs = _fit(tally, layout, table, 0, len(values)), _runs(tally, layout, table)
    lows = _round_bounds(scale, np.unique(np.array([values[start] for start, _ in runs])), -math.inf)
    highs = _round_bounds(scale, np.unique(np.array([values[end - 1] for _, end in runs])), math.inf)
    ends = [_place(values, get_adjacent_float(high, math.inf)) for high, _ in highs]
    for low, low_cost in lows:
        start = _place(values, low)
        for place, (high, high_cost) in enumerate(highs):
            shape = ONE_SIDED if math.isinf(low) or math.isinf(high) else TWO_SIDED
            score = _fit(tally, layout, table, start, ends[place]) - low_cost - high_cost - shape
            if score > best + 1e-9:
                best, found = score, (low, high)
    for start, end in runs[2:]:  # one value, or one year, is cheaper than its two bounds
        middle = values[(start + end - 1) // 2]
        for level in range(-1 + scale.is_date, min(5, levels_of(scale))):
            low, high = (
                cell(middle, level, scale.is_date) if level >= 0 else (middle, get_adjacent_float(middle, math.inf))
            )
            fit = _fit(tally, layout, table, _place(values, low), _place(values, high))
            score = fit - range_cost(scale, low, get_adjacent_float(high, -math.inf)) if fit > best else fit
            if score > best:
                best, found = score, (low, get_adjacent_float(high, -math.inf))
    return found
