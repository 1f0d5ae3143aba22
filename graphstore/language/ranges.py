"""Conversion between ranges and comparisons such as `> 45`, and formatting of their bounds."""

import math
import sys
from collections.abc import Mapping

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.language import dates
from abduce.graphstore.language.tree import Range

_MIN_NORMAL_FLOAT = sys.float_info.min
COMPARISON_OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


def get_adjacent_float(number: float, direction: float) -> float:
    """Return the float next to `number` toward `direction`.

    Subnormals are skipped, because a thread that has trained a model flushes them to zero.
    """
    if number == 0:
        return math.copysign(_MIN_NORMAL_FLOAT, direction)
    return 0.0 if number == -math.copysign(_MIN_NORMAL_FLOAT, direction) else float(np.nextafter(number, direction))


def get_next_float(number: float) -> float:
    """Return the smallest float above `number` that is not subnormal."""
    return get_adjacent_float(number, math.inf)


def get_previous_float(number: float) -> float:
    """Return the largest float below `number` that is not subnormal."""
    return get_adjacent_float(number, -math.inf)


def to_comparisons(bounds: Range) -> dict[str, float]:
    """Convert the finite ends of `bounds` to a mapping from "gt", "gte", "lt" or "lte" to a value.

    A number uses the shorter form: `> 45`, not `>= 45.00000000000001`. Dates always use "gte" and "lt".
    """
    comparisons = {}
    for inclusive, exclusive, bound, get_outer_float in (
        ("gte", "gt", bounds.low, get_previous_float),
        ("lte", "lt", bounds.high, get_next_float),
    ):
        if math.isfinite(bound):
            is_exclusive = (
                inclusive == "lte" if bounds.is_date else len(repr(get_outer_float(bound) + 0)) < len(repr(bound))
            )
            comparisons[exclusive if is_exclusive else inclusive] = (
                get_outer_float(bound) if is_exclusive else bound
            ) + 0  # adding 0 turns -0.0 into 0.0
    return comparisons


def build_range(comparisons: Mapping[str, float | str], *, is_date: bool) -> Range:
    """Build the range that satisfies all `comparisons`. A date denotes a whole period: `> 2024` starts at 2025."""
    low, high = -math.inf, math.inf
    for name, bound in comparisons.items():
        if is_date:
            start, end = map(float, _parse_period(bound))
            lower, upper = (
                (start, get_previous_float(end)) if name in ("gte", "lte") else (end, get_previous_float(start))
            )
        elif isinstance(bound, str):
            raise UserError(f"The bound {name}={bound[:40]!r} is not a number.")
        else:
            lower, upper = (
                (bound, bound) if name in ("gte", "lte") else (get_next_float(bound), get_previous_float(bound))
            )
        low, high = (max(low, lower), high) if name.startswith("g") else (low, min(high, upper))
    return Range(float(low) + 0, float(high) + 0, is_date)


def _parse_period(bound: float | str) -> tuple[int, int]:
    """Return the start and the exclusive end of the period that the date `bound` denotes."""
    text = bound if isinstance(bound, str) else format_number(bound).zfill(4)
    if not (parsed := dates.parse_iso(text)) or not dates.YEAR <= parsed[0] < dates.UPPER_LIMIT - dates.YEAR:
        raise UserError(
            f"The bound {text[:40]!r} is not a date from the year 1 to 9998, such as 2024, 2024-03 or 2024-03-31."
        )
    return parsed[0], dates.normalize_overflow(sum(parsed))


def find_period_unit(bounds: Range) -> int | None:
    """Return the date unit if `bounds` is exactly one decade, year, month or day, or else None."""
    if bounds.is_date and math.isfinite(bounds.high - bounds.low):
        for unit in (10 * dates.YEAR, dates.YEAR, dates.MONTH, dates.DAY):
            if bounds.low % unit == 0 and dates.normalize_overflow(bounds.low + unit) == get_next_float(bounds.high):
                return unit
    return None


def format_number(number: float) -> str:
    """Format `number` in positional notation, or in scientific notation if it is very large or very small."""
    is_positional = number == 0 or 1e-9 < abs(number) < 1e15
    return np.format_float_positional(number, trim="-") if is_positional else repr(number).replace("e+", "e")


def format_bound(bound: float, *, is_date: bool) -> str:
    """Format `bound` as a number, or as an ISO date that includes the time unless it is midnight."""
    return dates.format_iso(bound, min(dates.get_largest_unit(bound), dates.DAY)) if is_date else format_number(bound)
