"""Notes on columns of numbers that may not mean what they seem to."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.files.values.arrays import get_first_cell, match_cells, to_mask
from abduce.graphstore.files.values.codes import split_words
from abduce.graphstore.files.values.timestamps import detect_date_encoding
from abduce.graphstore.language.ranges import format_number
from abduce.option_names import format_option

_NINES = [10**digit_count - 1 for digit_count in range(2, 11)] + [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_SENTINELS = np.sort([-1, -9, *_NINES, *(-number for number in _NINES)])
_MIN_RARE_SENTINEL = 999  # a smaller one is pointed out only if it repeats
_MIN_OTHER_VALUE_COUNT = 3
_DATE_NAME = re.compile(r"\b(date|datetime|timestamp|epoch|dob|created|updated|modified|joined)\b|\bat$")


def describe_sentinels(name: str, values: Floats, counts: NDArray[np.integer]) -> list[str]:
    """Return a note for each of `values`, such as -9999, that is a usual code for "missing" and an outlier."""
    if not (is_candidate := _SENTINELS.take(_SENTINELS.searchsorted(values), mode="clip") == values).any():
        return []
    others = values[~is_candidate & ~np.isnan(values)]
    if len(others) < _MIN_OTHER_VALUE_COUNT:
        return []
    low, high, notes = float(others.min()), float(others.max()), []
    for value in np.unique(values[is_candidate]).tolist():
        count, gap = counts[values == value].sum(), max(low - value, value - high)
        is_outlier = gap > max(high - low, abs(value) / 2) or value < 0 <= low
        if is_outlier and (count > 1 or abs(value) >= _MIN_RARE_SENTINEL):
            text = format_number(value)
            notes.append(
                f"{name} has {text} in {count:,} of its cells, apart from values of {format_number(low)} to "
                f"{format_number(high)}. If it stands for a missing value, pass {format_option('missing', text)}."
            )
    return notes


def describe_encoded_dates(name: str, values: Floats) -> list[str]:
    """Return a note if `name` and `values` both suggest dates that are encoded as numbers."""
    if not _DATE_NAME.search(split_words(name.partition(".")[2])) or detect_date_encoding(values) in (None, "year"):
        return []
    return [f"{name} was read as numbers. If they are dates, pass {format_option('types', {name: 'date'})}."]


def describe_lost_digits(name: str, exact_texts: pa.StringArray, float_texts: pa.StringArray) -> list[str]:
    """Return a note if rounding `exact_texts` to `float_texts` changes an integer or makes two numbers equal."""
    if exact_texts is float_texts:
        return []
    is_rounded = to_mask(pc.not_equal(exact_texts, float_texts))
    if not is_rounded.any() or not (
        (is_rounded & match_cells(exact_texts, r"-?\d+")).any() or len(exact_texts.unique()) > len(float_texts.unique())
    ):
        return []
    return [
        f"Values of {name} with more digits than a number can hold, such as {get_first_cell(exact_texts, is_rounded)}: "
        f"{is_rounded.sum():,}. They stay distinct, but ranges and sums use them rounded."
    ]


def describe_merged_spellings(name: str, numerals: pa.StringArray) -> list[str]:
    """Return a note if two of `numerals` differ only by trailing zeros, as the versions 3.1 and 3.10 do."""
    if not (is_padded := match_cells(numerals, r"\d+\.\d*[1-9]0+")).any():
        return []
    padded = numerals.filter(is_padded)
    if not (is_merged := to_mask(pc.is_in(pc.ascii_rtrim(padded, "0"), numerals))).any():
        return []
    example = get_first_cell(padded, is_merged)
    return [
        f"{name} has both {example.rstrip('0')} and {example}, which are one number. "
        f"Pass {format_option('types', {name: 'text'})} to keep them apart."
    ]
