"""What the parsers of numbers and dates share: their result, and the choice between two notations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.files.values.arrays import get_first_cell
from abduce.graphstore.store.column_format import ColumnFormat
from abduce.option_names import format_option

_Notation = TypeVar("_Notation", bound=str | bool)
_MIN_PARSED_SHARE = 0.9
_MIN_PARSED_COUNT = 3  # for a column with one cell that does not parse
_AMBIGUITIES = {"decimal": "could have decimals or thousands", "day_first": "could have the day or the month first"}


@dataclass
class ParsedColumn:
    """The numbers or encoded dates of a column's distinct cells."""

    format: ColumnFormat
    values: Floats  # NaN for a cell that does not parse
    numerals: pa.StringArray | None = None  # each number with all its digits, which a float may not hold
    bound_signs: NDArray[np.int8] | None = None  # 1 for a cell such as >200, -1 for one such as <40, and otherwise 0
    problem: str = ""  # why `values` cannot be relied on, with advice
    notes: list[str] = field(default_factory=list)  # for the report, if `values` are used


def count_values(values: Floats) -> int:
    """Return the number of `values` that are not NaN."""
    return int(np.count_nonzero(~np.isnan(values)))


def is_sufficient(parsed_count: int, cell_count: int) -> bool:
    """Return whether a type fits a column in which `parsed_count` of `cell_count` distinct cells parse."""
    return parsed_count >= min(_MIN_PARSED_SHARE * cell_count, max(_MIN_PARSED_COUNT, cell_count - 1))


def select_notation(
    cells: pa.StringArray,
    values_by_notation: Mapping[_Notation, Floats],
    keyword: str,
    *,
    requested: _Notation | None,
    stored: _Notation | None,
    default: _Notation | None,
) -> tuple[_Notation | None, str]:
    """Select one of two notations for `cells`, and return it with a description of any problem.

    The first to apply is used: `requested` (the value of the option `keyword`), `stored`, the one that parses more
    cells, and `default`. The notation is None if it makes no difference, or if it is ambiguous.
    """
    (first, first_values), (second, second_values) = values_by_notation.items()
    counts = {first: count_values(first_values), second: count_values(second_values)}
    differs = (first_values != second_values) & ~(np.isnan(first_values) & np.isnan(second_values))
    best = max(counts, key=counts.__getitem__)
    if (selected := stored if requested is None else requested) is not None:
        if counts[selected] == counts[best] or (
            requested is not None and is_sufficient(counts[selected], counts[best])
        ):
            return selected, ""
        example = get_first_cell(cells, differs & np.isnan(values_by_notation[selected]))
        source = "the notation of its other values" if requested is None else format_option(keyword, requested)
        return best, f"{example!r} does not fit {source}. Pass {format_option(keyword, best)}"
    if not differs.any():
        return None, ""
    if counts[first] != counts[second]:
        return best, ""
    if default is not None:
        return default, ""
    choices = f"{format_option(keyword, first)} or {format_option(keyword, second)}"
    return None, f"{get_first_cell(cells, differs)!r} {_AMBIGUITIES[keyword]}. Pass {choices}"
