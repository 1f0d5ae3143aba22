"""Parses dates and times as people write them, and as programs encode them in numbers."""

import re
from datetime import date
from functools import partial
from typing import get_args

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.values.arrays import get_first_cell, match_cells, parse_distinct
from abduce.graphstore.files.values.notation import ParsedColumn, count_values, select_notation
from abduce.graphstore.files.values.numbers import normalize_digits, parse_plain_numbers
from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import format_bound
from abduce.graphstore.store.column_format import ColumnFormat, DateEncoding

_SECONDS_PER_DAY = 86_400
_MONTH_NAMES = ("january", "february", "march", "april", "may", "june", "july", "august", "september", "october")
_MONTH_BY_NAME = {
    name[:length]: number
    for number, name in enumerate((*_MONTH_NAMES, "november", "december"), 1)
    for length in range(3, 10)
}
_CENTURY_PIVOT = 69  # as in POSIX: 69 is 1969, and 68 is 2068
_BIRTH_CENTURY_PIVOT = 30  # as in spreadsheets
_BIRTH_NAME = re.compile(r"birth|(?<![a-z])(dob|born)(?![a-z])", re.IGNORECASE)

# A cell is split into parts that have few distinct values, and only those are parsed in Python.
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>.{4,20}?)"
    r"(?:(?:T|:|,? +| at )(?P<time>\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)?[ \x{202f}]?(?P<meridiem>[ap]\.?m\.?|)"
    rf" ?(?:Z|UTC|GMT)?(?P<offset>{dates.OFFSET_PATTERN}|)(?: UTC|\[[\w/]+\])?)?$"
)
_DAY, _MONTH_NAME = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?"
_DATE_REGEXES = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})([-/]|\. ?)(?P<month>\d\d?|[a-z]{3,9})\2(?P<day>\d\d?)\.?",
        r"(?P<first>\d\d?)([-/]|\. ?)(?P<second>\d\d?)\2(?P<year>\d{4}|\d\d)\.?",
        r"(?P<month>\d\d)/(?P<year>(?:19|20)\d\d)",
        r"(?P<month>[a-z]{3})-(?P<year>\d\d)",  # as a spreadsheet shows a month
        rf"{_DAY}\.?[-/ ]?{_MONTH_NAME},?[-/ ]?(?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH_NAME}[-/ ]{_DAY},?[-/ ](?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH_NAME},?[- ](?P<year>\d{{4}})",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?:(?P<day>\d\d?)日)?",
    )
]
_ORDERED_DATE = r"\d\d?[-/.] ?\d\d?[-/.] ?\d+\.?"  # its value depends on whether the day comes first
_SHORT_YEAR_DATE = r"\d{0,2}\D+(?:\d\d?\D+)?\d\d\.?"
DATE_LIKE = (
    r"(?:\w+,? )?(?:\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?-[^\d -]{3}-\d{2,4}"
    r"|\d\d?\.? (?:de )?[^\d ]{3,9}\.? (?:de )?(?:19|20)\d\d)(?:[T ]\d.*)?|\d{8}T\d{6}.*|\w{3} \w{3} .*\d:\d\d.* \d{4}"
)

# For each encoding: its description, and the range of numbers that indicates it.
_ENCODINGS: dict[DateEncoding, tuple[str, float, float]] = {
    "year": ("years", 1000, 9999),
    "yyyymm": ("YYYYMM", 1500_01, 2200_12),
    "yyyymmdd": ("YYYYMMDD", 1500_01_01, 2200_12_31),
    "yyyymmddhhmmss": ("YYYYMMDDhhmmss", 1500e10, 2201e10),
    "excel": ("a spreadsheet's serial days", 10_000, 80_000),
    "julian": ("Julian days", 2_300_000, 2_600_000),
    "unix_s": ("seconds since 1970", 1e8, 5e9),
    "unix_ms": ("milliseconds since 1970", 1e11, 5e12),
    "unix_us": ("microseconds since 1970", 1e14, 5e15),
    "unix_ns": ("nanoseconds since 1970", 1e17, 5e18),
}
_TICKS_PER_SECOND = {"unix_s": 1, "unix_ms": 1e3, "unix_us": 1e6, "unix_ns": 1e9}
_UNIX_EPOCH_DAYS = {"excel": 25_569, "julian": 2_440_587.5}
_FIRST_EXCEL_DAY = 61  # earlier serial days are off by one, since spreadsheets take 1900 for a leap year
_UNIX_EPOCH = date(1970, 1, 1)
_MIN_SECONDS, _MAX_SECONDS = np.array(["-9999-01-01", "10000-01-01"], "datetime64[s]").astype(np.int64)


def parse_iso_date(text: str) -> float | None:
    """Return the encoded start of the ISO year, month, day or time `text`, or None if it is not one."""
    return parsed[0] if (parsed := dates.parse_iso(text)) else None


def encode_seconds(seconds: Floats) -> Floats:
    """Convert `seconds` since 1970 to encoded dates, with NaN for those whose year has more than four digits."""
    is_valid = (seconds >= _MIN_SECONDS) & (seconds < _MAX_SECONDS)
    timestamps = np.floor(np.where(is_valid, seconds, 0)).astype(np.int64).astype("datetime64[s]")
    return np.where(is_valid, dates.from_timestamps(timestamps), np.nan)


def parse_dates(name: str, cells: pa.StringArray, format_: ColumnFormat | None, options: ReadOptions) -> ParsedColumn:
    """Parse the distinct `cells` of the column `name`. `format_` is None if the column's type is being inferred."""
    known_format = format_ or ColumnFormat(type="date")
    days, times, meridiems, offsets = pc.extract_regex(normalize_digits(cells), _PARTS).flatten()
    offset_seconds = parse_distinct(offsets, dates.parse_offset)
    time_seconds = parse_distinct(pc.binary_join_element_wise(times, meridiems, " "), _parse_time) - offset_seconds
    is_ordered = match_cells(days, _ORDERED_DATE)
    values_by_order = dict[bool, Floats]()
    pivot = _BIRTH_CENTURY_PIVOT if _BIRTH_NAME.search(name.split(".", 1)[-1]) else _CENTURY_PIVOT
    for order in (True, False):
        if order or is_ordered.any():
            day_seconds = parse_distinct(days, partial(_parse_day, day_first=order, century_pivot=pivot))
            values = encode_seconds(day_seconds + time_seconds)
        values_by_order[order] = values
    day_first, problem = select_notation(
        cells,
        values_by_order,
        "day_first",
        requested=options.day_first,
        stored=known_format.day_first,
        default=True if match_cells(days.filter(is_ordered), r"\d+\..*").all() else None,
    )
    values, notes, encoding = values_by_order[bool(day_first)], [], known_format.date_encoding

    def describe_example(mask: np.ndarray) -> str:
        return f"{get_first_cell(cells, mask)!r} is {format_bound(values[mask.argmax()], is_date=True)}"

    if format_ and count_values(numbers := parse_plain_numbers(cells)):
        encoding = encoding or detect_date_encoding(numbers)
        if encoding:
            values = np.where(np.isnan(numbers), values, decode_numbers(numbers, encoding))
            if not format_.date_encoding and (is_decoded := ~np.isnan(numbers + values)).any():
                description = _ENCODINGS[encoding][0]
                notes.append(f"The numbers of {name} were read as {description}: {describe_example(is_decoded)}.")
    if (has_offset := ~np.isnan(values) & (np.abs(offset_seconds) > 0)).any():
        notes.append(f"Times of {name} that have an offset were converted to UTC: {describe_example(has_offset)}.")
    if (has_short_year := ~np.isnan(values) & match_cells(days, _SHORT_YEAR_DATE)).any():
        years = f"{1900 + pivot} to {1999 + pivot}"
        notes.append(f"Two-digit years of {name} were read as {years}: {describe_example(has_short_year)}.")
    settled = {"day_first": day_first if known_format.day_first is None else known_format.day_first}
    new_format = known_format.model_copy(update=settled | {"date_encoding": encoding})
    return ParsedColumn(new_format, values, problem=problem, notes=notes)


def detect_date_encoding(numbers: Floats) -> DateEncoding | None:
    """Return the encoding whose usual range has most of `numbers`, ignoring NaN, or None if there is none."""
    for encoding in get_args(DateEncoding):
        _, low, high = _ENCODINGS[encoding]
        if 2 * np.count_nonzero((numbers >= low) & (numbers <= high)) > count_values(numbers):
            return encoding  # type: ignore[no-any-return]
    return None


def decode_numbers(numbers: Floats, encoding: DateEncoding) -> Floats:
    """Convert `numbers` in `encoding` to encoded dates, with NaN for those that are invalid in it."""
    _, low, high = _ENCODINGS[encoding]
    if encoding in _TICKS_PER_SECOND:
        # A number in the range of another encoding would give a date in January 1970, or far in the future.
        is_valid = (np.abs(numbers) <= 50 * high) & ((np.abs(numbers) >= low / 20) | (numbers == 0))
        return encode_seconds(np.where(is_valid, numbers / _TICKS_PER_SECOND[encoding], np.nan))
    if encoding in _UNIX_EPOCH_DAYS:
        days = np.where(numbers >= (_FIRST_EXCEL_DAY if encoding == "excel" else low), numbers, np.nan)
        return encode_seconds(np.round((days - _UNIX_EPOCH_DAYS[encoding]) * _SECONDS_PER_DAY))
    digit_count = len(encoding)  # "year" has four letters too
    is_valid = (numbers % 1 == 0) & (numbers >= 10 ** (digit_count - 1)) & (numbers < 10**digit_count)
    digits = pa.array(np.where(is_valid, numbers, 0).astype(np.int64), mask=~is_valid).cast(pa.string())
    padded = pc.binary_join_element_wise(digits, "00000101000000"[digit_count:], "")
    texts = pc.replace_substring_regex(padded, "(....)(..)(..)(..)(..)(..)", r"\1-\2-\3T\4:\5:\6")
    return parse_distinct(texts, parse_iso_date)


def _parse_day(text: str, *, day_first: bool, century_pivot: int) -> float | None:
    """Return the seconds from 1970 to the start of the day, month or year `text`, or None if it is not one."""
    match = next(filter(None, (regex.fullmatch(text) for regex in _DATE_REGEXES)), None)
    if match and not text.startswith("0000"):
        fields = match.groupdict()
        if "first" in fields:
            fields["day" if day_first else "month"] = fields["first"]
            fields["month" if day_first else "day"] = fields["second"]
        year, month = int(fields["year"]), fields["month"]
        year += (1900 if year >= century_pivot else 2000) * (len(fields["year"]) == 2)
        try:
            day = date(year, _MONTH_BY_NAME.get(month.lower()) or int(month), int(fields.get("day") or 1))
        except ValueError:
            return None
        return (day - _UNIX_EPOCH).days * _SECONDS_PER_DAY
    if (encoded := parse_iso_date(text)) is None:
        return None
    return float(dates.to_timestamps(np.array([encoded], np.float64)).astype(np.int64)[0])


def _parse_time(text: str) -> float | None:
    """Return the seconds since midnight for `text`, which is a time and a meridiem. Either can be empty."""
    time, _, meridiem = text.partition(" ")
    hour, minute, second, *_ = map(int, f"{time or 0}:0:0".split(":"))
    if hour > (12 if meridiem else 23) or minute > 59 or second > 59:
        return None
    hour = hour % 12 + 12 * (meridiem[0] in "pP") if meridiem else hour
    return (hour * 60 + minute) * 60 + second
