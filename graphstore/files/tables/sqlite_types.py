"""The type of a SQLite column, which follows from its stored values and its declared type."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from abduce.graphstore.files.tables.object_columns import Column, merge_parts, to_untyped_column

_DATE_TYPE = re.compile(r"\bDATE\b|DATETIME|TIMESTAMP", re.IGNORECASE)
_BOOLEAN_TYPE = re.compile(r"\b(BOOL|BOOLEAN|BIT)\b", re.IGNORECASE)
_NUMERIC_TYPE = re.compile(r"INT(EGER|\d*)\b|REAL|FLOAT|DOUBLE|NUMERIC|NUMBER|DECIMAL|MONEY", re.IGNORECASE)
_COMPACT_DATE_FORMATS = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}  # by digit count

_SECONDS_PER_DAY = 86_400
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # the years 1 to 9999, in Unix time
_EPOCH_JULIAN_DAY, _FIRST_JULIAN_DAY, _LAST_JULIAN_DAY = 2_440_587.5, 1_721_425.5, 5_373_484.5
_RECENT_SECONDS = (1e8, 4.2e9)  # 1973 to 2103
# The smallest magnitude of Unix milliseconds, microseconds and nanoseconds. It is 1973 in that unit.
_UNIT_THRESHOLDS = (1e11, 1e14, 1e17)


def resolve_column(location: str, declared_type: str, parts: list[pa.ChunkedArray], notes: list[str]) -> Column:
    """Merge `parts`, one for each storage class in the column at `location`, into a column of the declared type."""
    is_date, is_boolean = _DATE_TYPE.search(declared_type), _BOOLEAN_TYPE.search(declared_type)
    if not (is_date or is_boolean or _NUMERIC_TYPE.search(declared_type)):
        return merge_parts(parts)
    # SQLite's CSV import stores a missing value as an empty string, whatever the declared type.
    parts = [to_untyped_column(part).cells if pa.types.is_string(part.type) else part for part in parts]
    if is_date:
        parts = _convert_dates(location, parts, notes)
    cells = merge_parts(parts).cells
    if is_boolean and pa.types.is_integer(cells.type) and set(cells.unique().to_pylist()) <= {0, 1, None}:
        return Column(cells.cast(pa.bool_()))
    return Column(cells, is_untyped=pa.types.is_string(cells.type))


def _convert_dates(location: str, parts: list[pa.ChunkedArray], notes: list[str]) -> list[pa.ChunkedArray]:
    """Convert the ISO text and the numbers among `parts` to timestamps. Other parts are returned as they are."""
    numeric_parts = [part for part in parts if pa.types.is_integer(part.type) or pa.types.is_floating(part.type)]
    other_parts = [_parse_iso_dates(part) for part in parts if not any(part is other for other in numeric_parts)]
    if not numeric_parts:
        return other_parts
    numbers = pc.coalesce(*(part.cast(pa.float64(), safe=False) for part in numeric_parts))
    if (timestamps := _parse_compact_dates(numbers)) is None:
        timestamps = _convert_epoch_numbers(numbers.to_numpy())
    if timestamps is None:
        notes.append(f"{location} is declared as a date, but its numbers are neither Unix times nor Julian days.")
        return parts
    return [*other_parts, timestamps]


def _parse_iso_dates(part: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `part` as dates or timestamps if it is text in one ISO 8601 form, or else unchanged."""
    if pa.types.is_string(part.type):
        for type_ in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                part.drop_null()[:1].cast(type_)  # a cast that fails in every row is slow
                return part.cast(type_)
    return part


def _parse_compact_dates(numbers: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return `numbers` as timestamps if all of them have the form of 20240320 or of 20240320153000."""
    for digit_count, date_format in _COMPACT_DATE_FORMATS.items():
        if 1.5 * 10 ** (digit_count - 1) <= pc.min(numbers).as_py() <= pc.max(numbers).as_py() < 10**digit_count:
            with suppress(pa.ArrowInvalid):
                texts = numbers.cast(pa.int64()).cast(pa.string())
                timestamps = pc.strptime(texts, date_format, "s")
                if pc.strftime(timestamps, date_format).equals(texts):
                    return timestamps
    return None


def _convert_epoch_numbers(numbers: NDArray[np.float64]) -> pa.ChunkedArray | None:
    """Return `numbers`, which are Unix times or Julian days, as timestamps; None if they are neither. NaN is null."""
    is_valid = np.isfinite(numbers)
    values = numbers[is_valid]
    if 0 < np.abs(values).max(initial=0) < _FIRST_JULIAN_DAY:  # years, or the day numbers of another program
        return None
    is_julian = (values >= _FIRST_JULIAN_DAY) & (values <= _LAST_JULIAN_DAY)
    if not (is_julian | (values == 0)).all():  # among Unix times, a whole number in that range is early in 1970
        is_julian &= (values % 1 != 0) | _are_recent_seconds(values[~is_julian & (np.abs(values) < 1e11)])
    exponents = np.digitize(np.abs(values), _UNIT_THRESHOLDS)
    exponents[(values > _LAST_SECOND - _SECONDS_PER_DAY) & (values <= _LAST_SECOND)] = 0  # 9999-12-31, for "never"
    is_small = (np.abs(values) < _UNIT_THRESHOLDS[0]) & ~is_julian
    if exponents.any() and not _are_recent_seconds(values[is_small]):  # in the unit of the others, and close to 1970
        exponents[is_small] = exponents[exponents > 0].min()
    seconds = np.where(is_julian, (values - _EPOCH_JULIAN_DAY) * _SECONDS_PER_DAY, values / 1000.0**exponents)
    if ((seconds < _FIRST_SECOND) | (seconds >= _LAST_SECOND + 1)).any():
        return None
    milliseconds = np.zeros(len(numbers), np.int64)
    milliseconds[is_valid] = np.rint(seconds * 1000)
    return pa.chunked_array([pa.array(milliseconds, pa.timestamp("ms"), mask=~is_valid)])


def _are_recent_seconds(values: NDArray[np.float64]) -> bool:
    """Return whether each of `values` is 0 or a plausible number of Unix seconds."""
    return bool(((values == 0) | ((values >= _RECENT_SECONDS[0]) & (values <= _RECENT_SECONDS[1]))).all())
