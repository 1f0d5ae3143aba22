"""Kernels for ranges over numbers and dates, and for the aggregates count, sum, min and max."""

import math

import numpy as np

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Floats, find_atom
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language import ranges
from abduce.graphstore.language.programs import COUNT, MIN, SUM
from abduce.graphstore.language.tree import Aggregate, Range

_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE_AT_ZERO = 1e-13, 1e-9

get_adjacent_float = jit(ranges.get_adjacent_float)  # the same function, for kernels


@jit
def find_in_range(values: Floats, low: float, high: float) -> Keys:
    """Return the indices of the `values` from `low` to `high` inclusive. NaN is in no range."""
    return np.flatnonzero((values >= low) & (values <= high)).astype(np.int32)


@jit
def _adjust_lower_bound(low: float) -> float:
    """Lower the bound `low` by the tolerance if it is inclusive, and raise it if it is exclusive.

    An exclusive bound is stored as the float just above a round number.
    """
    if not math.isfinite(low):
        return low
    if abs(low) < 1e-300:
        return _ABSOLUTE_TOLERANCE_AT_ZERO if low > 0 else -_ABSOLUTE_TOLERANCE_AT_ZERO
    scale = 10.0 ** (13 - math.floor(math.log10(abs(low))))
    rounded = np.rint(low * scale) / scale
    return low + abs(low) * (_RELATIVE_TOLERANCE if low > rounded else -_RELATIVE_TOLERANCE)


@jit
def apply_sum_tolerance(low: float, high: float) -> tuple[float, float]:
    """Adjust `low` and `high` so that a sum within rounding error of a bound counts as equal to it."""
    return _adjust_lower_bound(low), -_adjust_lower_bound(-high)


def get_effective_bounds(tree: Aggregate) -> Range:
    """Return the range of `tree`, with the rounding tolerance applied if it is a sum."""
    return Range(*apply_sum_tolerance(tree.range.low, tree.range.high)) if tree.function == "sum" else tree.range


@jit
def accumulate_value(operation: int, accumulator: float, value: float) -> float:
    """Fold `value` into `accumulator`, which starts as NaN, with the aggregate `operation`. A NaN value is skipped."""
    if math.isnan(accumulator) or math.isnan(value):
        return value if math.isnan(accumulator) else accumulator
    if operation <= SUM:
        return accumulator + value
    return min(accumulator, value) if operation == MIN else max(accumulator, value)


@jit
def compute_aggregates(
    graph: Adjacency, subjects: Keys, edge_types: Keys, allowed_items: Keys, operation: int, is_date: int
) -> Floats:
    """Apply the aggregate `operation` to the items of each of `subjects`. A subject with no items gets NaN.

    `edge_types` is as in an `Aggregate`. Only the entities in `allowed_items` count as items.
    """
    first_atom, first_edge, atom_edge_types, target = graph.first_atom, graph.first_edge, graph.edge_type, graph.target
    values, entity_count = graph.values, len(first_atom) - 1
    is_allowed, is_visited = np.zeros(entity_count, np.bool_), np.zeros(entity_count, np.bool_)
    is_allowed[allowed_items] = True
    frontier, next_frontier = np.empty(entity_count, np.int32), np.empty(entity_count, np.int32)
    results = np.full(len(subjects), np.nan)
    for row, subject in enumerate(subjects):
        frontier[0], size = subject, 1
        for edge_type in edge_types[: len(edge_types) - (operation != COUNT)]:
            next_size = 0
            for index in range(size):
                atom = find_atom(first_atom, atom_edge_types, frontier[index] + 0, invert_edge_type(edge_type))
                if atom >= 0:
                    for edge in range(first_edge[atom], first_edge[atom + 1]):
                        if not is_visited[target[edge]]:
                            is_visited[target[edge]], next_frontier[next_size] = True, target[edge]
                            next_size += 1
            frontier, next_frontier, size = next_frontier, frontier, next_size
            for index in range(size):
                is_visited[frontier[index]] = False
        for index in range(size):
            if not is_allowed[frontier[index]]:
                continue
            if operation == COUNT:
                results[row] = accumulate_value(operation, results[row], 1.0)
                continue
            atom = find_atom(first_atom, atom_edge_types, frontier[index] + 0, invert_edge_type(edge_types[-1]))
            if atom >= 0:
                for edge in range(first_edge[atom], first_edge[atom + 1]):
                    results[row] = accumulate_value(operation, results[row], values[is_date, target[edge]])
    return results
