"""Ranges as English text: "over 45", "in March 2024"."""

import calendar
import math
import re

from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import find_period_unit, format_bound, format_number, to_comparisons
from abduce.graphstore.language.tree import Range

_NUMBER_WORDS = {"gt": "over", "gte": "at least", "lt": "under", "lte": "at most"}
_COUNT_WORDS = _NUMBER_WORDS | {"gt": "more than", "lt": "fewer than"}
_YEAR_WORDS = {"gt": "after", "gte": "in or after", "lt": "before", "lte": "in or before"}
_TEMPORAL_NAME, _PLAUSIBLE_YEARS = (
    re.compile(r"\b(date|year|born|died|founded|released)\b", re.IGNORECASE),
    range(1000, 2200),
)
_MONTH_NAMES = tuple(calendar.month_name)[1:]
_MIN_GROUPED_NUMBER = 10_000  # so that a year has no comma


def format_range(bounds: Range, *, is_count: bool = False, name: str = "") -> str:
    """Describe `bounds` in English. `name` is the relation's name, from which numbers are recognized as years."""
    if is_count and math.isfinite(bounds.high - bounds.low):
        bounds = Range(float(math.ceil(bounds.low)), float(math.floor(bounds.high)))
    comparisons = to_comparisons(bounds)
    if bounds.is_date:
        if (unit := find_period_unit(bounds)) == 10 * dates.YEAR:
            return f"in the {dates.format_iso(bounds.low, dates.YEAR)}s"
        if unit:
            return f"{'on' if unit == dates.DAY else 'in'} {_format_date(bounds.low, unit)}"
        units = {name: dates.get_largest_unit(bound) for name, bound in comparisons.items()}
        prepositions = {"gte": "in or after" if units.get("gte", 0) >= dates.MONTH else "on or after", "lt": "before"}
        return " and ".join(
            f"{prepositions[name]} {_format_date(bound, units[name])}" for name, bound in comparisons.items()
        )
    if comparisons.keys() == {"gte", "lte"}:
        low, high = map(format_grouped_number, comparisons.values())
        return f"between {low} and {high}" if low != high else f"exactly {low}" if is_count else low
    are_years = _TEMPORAL_NAME.search(name) and all(bound in _PLAUSIBLE_YEARS for bound in comparisons.values())
    words = _COUNT_WORDS if is_count else _YEAR_WORDS if are_years else _NUMBER_WORDS
    return " and ".join(f"{words[operator]} {format_grouped_number(bound)}" for operator, bound in comparisons.items())


def format_grouped_number(number: float) -> str:
    """Format `number`, with thousands separators if its magnitude is at least 10,000."""
    text = format_number(number)
    if abs(number) < _MIN_GROUPED_NUMBER or "e" in text:
        return text
    return f"{math.trunc(number):,}{''.join(text.partition('.')[1:])}"


def _format_date(bound: float, unit: int) -> str:
    """Format the date `bound` at the precision `unit`: "2024", "March 2024" or "2024-03-31"."""
    year = dates.format_iso(bound, dates.YEAR)
    if unit < dates.MONTH:
        return format_bound(bound, is_date=True).replace("T", " ")
    return year if unit == dates.YEAR else f"{_MONTH_NAMES[int(bound) // dates.MONTH % 100]} {year}"
