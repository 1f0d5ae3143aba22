"""Dates and times encoded as one number: YYYYMMDDhhmmss, with zero-based months and days.

Encoded dates sort chronologically, and a multiple of a unit is the start of a day, month, year or decade. A time with
an offset is converted to UTC, and fractions of a second are ignored.
"""

import re
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

YEAR, MONTH, DAY, HOUR, MINUTE, SECOND = UNITS = (10**10, 10**8, 10**6, 10**4, 100, 1)
UPPER_LIMIT = 10_000 * YEAR  # bounds lie between the year 1 and this, so that their ISO forms sort as text
OFFSET_PATTERN = r"[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?"

_ISO_PATTERN = re.compile(
    r"([-+]?\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ](\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)?"
    rf"(?: ?({OFFSET_PATTERN})$| UTC)?)?)?)?(?:Z| ?[-+]\d\d:\d\d)?",
    re.ASCII,
)
_LEAP_CYCLE_YEARS = 400


def parse_iso(text: str) -> tuple[int, int] | None:
    """Parse an ISO year, month, day or time into the start of that period and its unit; None if `text` is invalid.

    An offset applies only to a time of day.
    """
    if not (match := _ISO_PATTERN.fullmatch(text)):
        return None
    *groups, offset = match.groups()
    fields = [int(field) for field in groups if field]
    year, *other_fields = [*fields, *(0, 1, 1, 0, 0, 0)[len(fields) :]]
    try:
        local = datetime(2000 + year % _LEAP_CYCLE_YEARS, *other_fields)  # type: ignore[arg-type]
    except ValueError:
        return None
    utc = local - timedelta(seconds=parse_offset(offset)) if offset else local
    return _encode_datetime(year + utc.year - local.year, utc), UNITS[len(fields) - 1]


def parse_offset(offset: str) -> int:
    """Return the seconds east of UTC for an `offset` that matches `OFFSET_PATTERN`, or 0 if it is empty."""
    digits = offset[1:].replace(":", "").ljust(4, "0")
    return (-60 if offset.startswith("-") else 60) * (60 * int(digits[:2]) + int(digits[2:]))


def normalize_overflow(number: float) -> int:
    """Carry overflowed fields of `number`, such as a 13th month or February 30, into the next larger unit."""
    year, month, day, hour, minute, second = _decode_fields(number)
    year, month = divmod(12 * year + month, 12)
    month_start = datetime(2000 + year % _LEAP_CYCLE_YEARS, month + 1, 1)
    timestamp = month_start + timedelta(days=day, hours=hour, minutes=minute, seconds=second)
    return _encode_datetime(year + timestamp.year - month_start.year, timestamp)


def get_largest_unit(number: float) -> int:
    """Return the largest unit, at most a year, of which `number` is the start."""
    return next(unit for unit in (YEAR, MONTH, DAY, MINUTE, SECOND) if number % unit == 0)


def format_iso(number: float, unit: int = SECOND) -> str:
    """Format `number` as an ISO date or time, truncated to `unit`."""
    year, month, day, hour, minute, second = _decode_fields(number)
    suffix = f"-{month + 1:02}-{day + 1:02}T{hour:02}:{minute:02}:{second:02}"
    return f"{year:0{4 + (year < 0)}}{suffix[: 3 * UNITS.index(unit)]}"


def to_timestamps(numbers: NDArray[np.float64]) -> NDArray[np.datetime64]:
    """Convert encoded `numbers` to timestamps with second precision. NaN becomes NaT."""
    is_valid, timestamps = ~np.isnan(numbers), np.full(len(numbers), "NaT", "datetime64[s]")
    integers = numbers[is_valid].astype(np.int64)
    month, day, hour, minute, second = (integers // unit % 100 for unit in UNITS[1:])
    months = (12 * (integers // YEAR - 1970) + month).astype("datetime64[M]")
    timestamps[is_valid] = months.astype("datetime64[s]") + ((day * 24 + hour) * 60 + minute) * 60 + second
    return timestamps


def from_timestamps(timestamps: NDArray[np.datetime64]) -> NDArray[np.float64]:
    """Convert `timestamps` to encoded numbers. NaT becomes NaN."""
    is_valid, numbers = ~np.isnat(timestamps), np.full(len(timestamps), np.nan)
    months = timestamps[is_valid].astype("datetime64[M]")
    year, month = np.divmod(months.astype(np.int64), 12)
    day, seconds = np.divmod((timestamps[is_valid].astype("datetime64[s]") - months).astype(np.int64), 86_400)
    time_of_day = seconds // 3600 * HOUR + seconds // 60 % 60 * MINUTE + seconds % 60
    numbers[is_valid] = (year + 1970) * YEAR + month * MONTH + day * DAY + time_of_day
    return numbers


def _decode_fields(number: float) -> list[int]:
    """Split `number` into year, zero-based month and day, hour, minute and second."""
    return [int(number) // YEAR, *(int(number) // unit % 100 for unit in UNITS[1:])]


def _encode_datetime(year: int, timestamp: datetime) -> int:
    """Encode `timestamp` with its year replaced by `year`, which may be outside the range of `datetime`."""
    fields = (year, timestamp.month - 1, timestamp.day - 1, timestamp.hour, timestamp.minute, timestamp.second)
    return sum(field * unit for field, unit in zip(fields, UNITS, strict=True))
