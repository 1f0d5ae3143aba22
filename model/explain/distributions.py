"""Histograms of the values that each range in a hypothesis tests, for the observation and the rest of the population.

`abduce.local` converts the histogram classes to the reply's `Distribution`, `Bin` and `Bound` by field name.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from abduce.graphstore.edge_types import get_relation
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.sets import subtract
from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import format_bound, to_comparisons
from abduce.graphstore.language.tree import Aggregate, And, Anything, Hypothesis, Not, Or, Project, Range, get_operands
from abduce.graphstore.names.vocabulary import Vocabulary
from abduce.graphstore.render.english import measured, value_name
from abduce.model.support.population import Population

_TARGET_BIN_COUNT = 24
_OUTLIER_QUANTILE = 0.01
_SECONDS_PER_DAY = 86_400
_MAX_MAGNITUDE = 1e300  # keeps the arithmetic on bin edges finite


@dataclass(frozen=True)
class HistogramBin:
    """The counts of values from `start` to `end`, each a number or a date. The outermost bins include outliers."""

    start: float | str
    end: float | str
    listed: int  # among the observed members of the population
    others: int  # among its other members


@dataclass(frozen=True)
class HistogramBound:
    """A bound of the range, and its position on the axis: 0 at the start of the first bin, 1 at the end of the last."""

    value: float | str
    position: float


@dataclass(frozen=True)
class Histogram:
    """The histogram for one range. `text` describes its values in English."""

    text: str
    bins: list[HistogramBin]
    bounds: list[HistogramBound]


def compute_distributions(tree: Hypothesis, population: Population, vocabulary: Vocabulary) -> list[Histogram]:
    """Return a histogram for each distinct range in `tree` for which some member of `population` has a value."""
    index, histograms = population.index, []
    for aggregate, is_direct in dict.fromkeys(_iter_aggregates(tree)):
        allowed = index.conclude(aggregate.of)
        groups = population.listed, subtract(population.members, population.listed)
        listed_values, other_values = (
            np.nan_to_num(values) if aggregate.function == "count" else values[np.isfinite(values)]
            for values in (index.compute_aggregates(aggregate, keys, allowed) for keys in groups)
        )
        if len(listed_values) + len(other_values):
            if is_direct:
                text = value_name(get_relation(aggregate.edge_types[0]), vocabulary)
            else:
                text = measured(aggregate, vocabulary)
            histograms.append(_build_histogram(text, listed_values, other_values, aggregate.range))
    return histograms


def _iter_aggregates(tree: Hypothesis, path: tuple[int, ...] = ()) -> Iterator[tuple[Aggregate, bool]]:
    """Yield, for each range in `tree`, the aggregate that it tests and whether that is a direct value of the entity.

    `path` has the edge types from the root to `tree`. Of several values, the one nearest to the range is used.
    """
    if isinstance(tree, Range):
        yield Aggregate("max" if math.isinf(tree.high) else "min", path, tree, Anything()), len(path) == 1
    elif isinstance(tree, Project):
        yield from _iter_aggregates(tree.of, (*path, tree.edge_type))
    elif isinstance(tree, Aggregate) and not path:
        yield tree, False
    elif isinstance(tree, And | Or | Not):
        for operand in get_operands(tree):
            yield from _iter_aggregates(operand, path)


def _build_histogram(text: str, listed_values: Floats, other_values: Floats, value_range: Range) -> Histogram:
    """Count `listed_values` and `other_values` in bins of a round width, with an edge at a bound of `value_range`."""

    def to_coordinates(values: Floats) -> Floats:
        if not value_range.is_date:
            return values
        return dates.to_timestamps(values.astype(np.float64)).astype(np.int64) / _SECONDS_PER_DAY

    def format_coordinate(coordinate: float) -> float | str:
        if not value_range.is_date:
            return float(f"{coordinate:.12g}")
        timestamps = np.array([round(coordinate * _SECONDS_PER_DAY)], "M8[s]")
        return format_bound(dates.from_timestamps(timestamps)[0], is_date=True)

    comparisons = to_comparisons(value_range)
    bounds = to_coordinates(np.array(list(comparisons.values()), float))
    groups = to_coordinates(listed_values), to_coordinates(other_values)
    quantiles = (_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE)
    inlier_limits = [np.quantile(values, quantiles, method="nearest") for values in groups if len(values)]
    limits = np.concatenate([*inlier_limits, bounds])
    low, high = (float(np.clip(limit, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)) for limit in (limits.min(), limits.max()))
    are_integers = not (np.append(*groups) % 1).any()
    width = max(_round_up_width((high - low) / _TARGET_BIN_COUNT or 1), are_integers)
    # A value that equals the first bound must be binned on the side where the comparison puts it.
    is_right_closed = next(iter(comparisons)) in ("gt", "lte")
    if is_right_closed:
        first_bin, last_bin = (math.ceil((limit - bounds[0]) / width) - 1 for limit in (low, high))
    else:
        first_bin, last_bin = (math.floor((limit - bounds[0]) / width) for limit in (low, high))
    edges = bounds[0] + width * np.arange(first_bin, last_bin + 2)
    bin_count = len(edges) - 1
    listed_counts, other_counts = (
        np.bincount(np.searchsorted(edges[1:-1], values, "left" if is_right_closed else "right"), minlength=bin_count)
        for values in groups
    )
    rows = zip(edges[:-1], edges[1:], listed_counts.tolist(), other_counts.tolist(), strict=True)
    return Histogram(
        text,
        [
            HistogramBin(format_coordinate(start), format_coordinate(end), listed_count, other_count)
            for start, end, listed_count, other_count in rows
        ],
        [
            HistogramBound(format_coordinate(bound), float((bound - edges[0]) / (width * bin_count)))
            for bound in bounds.tolist()
        ],
    )


def _round_up_width(width: float) -> float:
    """Round `width` up to 1, 2 or 5 times a power of ten."""
    unit = 10.0 ** math.floor(math.log10(max(width, 1 / _MAX_MAGNITUDE)))
    return next(multiple * unit for multiple in (1, 2, 5, 10, 20) if multiple * unit >= width)
