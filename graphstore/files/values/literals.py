"""The canonical ids and labels of literals, and the values that such ids have."""

import json
import re
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.files.values.arrays import flag_members, match_cells, parse_distinct, replace_cells, to_mask
from abduce.graphstore.files.values.numbers import parse_plain_numbers
from abduce.graphstore.files.values.timestamps import parse_iso_date
from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import format_bound, format_number
from abduce.graphstore.names.terms import DATE_TYPES, NUMBER_TYPES, XSD

_TYPED_LITERAL = rf'^"\s*(?P<text>[^"\s]*(?: +[^"\s]+)*)\s*"\^\^<?(?:{re.escape(XSD)}|xsd:)(?P<type>\w+)>?$'
_CANONICAL_DATE = r"\d{4}-\d\d-\d\d(?:T\d\d:\d\d(?::\d\d)?)?"
_EXACT_DIGIT_COUNT = 15  # a float64 holds every decimal of this many digits
# By `is_date`: a character, the XSD type of the texts that have it, and the type of the others.
_XSD_TYPES = {True: ("T", "dateTime", "date"), False: ("e", "double", "decimal")}


class Literals(NamedTuple):
    """The ids and labels of literals. Both are null for a missing value."""

    ids: pa.StringArray
    labels: pa.StringArray


def value_literal(value: float, *, is_date: bool) -> tuple[str, str]:
    """Return the id and the label of the literal for the number or encoded date `value`."""
    text = format_bound(value, is_date=is_date)
    character, marked_type, plain_type = _XSD_TYPES[is_date]
    return f'"{text}"^^<{XSD}{marked_type if character in text else plain_type}>', text.removesuffix(".0")


def text_literal(text: str) -> str:
    """Return the id of the literal for `text`."""
    return json.dumps(text, ensure_ascii=False)


def build_text_literals(texts: pa.StringArray) -> Literals:
    """Apply `text_literal` to each of `texts`."""
    needs_escaping = to_mask(pc.match_substring_regex(texts, r'["\\\x00-\x1f]'))
    return Literals(replace_cells(_concatenate('"', texts, '"'), needs_escaping, text_literal, texts), texts)


def build_value_literals(texts: pa.StringArray, *, is_date: bool) -> Literals:
    """Return the literals for the canonical `texts` of numbers or dates, as `value_literal` does."""
    character, marked_type, plain_type = _XSD_TYPES[is_date]
    suffixes = (_to_scalar(f'"^^<{XSD}{type_}>') for type_ in (marked_type, plain_type))
    labels = replace_cells(texts, to_mask(pc.ends_with(texts, ".0")), lambda text: text[:-2])
    return Literals(_concatenate('"', texts, pc.if_else(pc.match_substring(texts, character), *suffixes)), labels)


def format_numbers(values: Floats) -> pa.StringArray:
    """Apply `format_number` to each of `values`, with null for NaN."""
    is_integer = (np.abs(values) < 10**_EXACT_DIGIT_COUNT) & (values == np.floor(values))
    if is_integer.all():
        return pa.array(values.astype(np.int64)).cast(pa.string())
    texts = pa.array(values, mask=is_integer | np.isnan(values)).cast(pa.string())
    if is_integer.any():
        integers = pa.array(np.where(is_integer, values, 0).astype(np.int64), mask=~is_integer)
        texts = pc.coalesce(integers.cast(pa.string()), texts)
    return replace_cells(texts, to_mask(pc.match_substring(texts, "e")), format_number, values)


def restore_digits(texts: pa.StringArray, numerals: pa.StringArray) -> pa.StringArray:
    """Replace each of the formatted floats `texts` that has lost digits of the same item of `numerals`."""

    def select_exact_text(pair: str) -> str:
        text, numeral = pair.split()
        return text if "e" in numeral.lower() or Decimal(text) == Decimal(numeral) else format_decimal(numeral)

    if not (is_long := np.asarray(pc.binary_length(numerals)) > _EXACT_DIGIT_COUNT).any():
        return texts
    may_differ = is_long & to_mask(pc.not_equal(texts, numerals))
    return replace_cells(texts, may_differ, select_exact_text, _concatenate(texts, " ", numerals))


def format_decimal(numeral: str) -> str:
    """Return `numeral` exactly, in positional notation and without redundant zeros."""
    text = f"{Decimal(numeral):f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def format_dates(values: Floats) -> pa.StringArray:
    """Apply `format_bound` to each of the encoded dates `values`, with null for NaN."""
    is_early = values < dates.YEAR
    texts = pa.array(dates.to_timestamps(np.where(is_early, np.nan, values))).cast(pa.string())
    texts = pc.replace_substring(pc.replace_substring_regex(texts, "(?: 00:00)?:00$", ""), " ", "T")
    return replace_cells(texts, is_early, partial(format_bound, is_date=True), values)


def parse_literals(ids: pa.StringArray) -> Floats:
    """Return a row of numbers and a row of encoded dates for `ids`, with NaN unless one is a literal of that type."""
    values = np.full((2, len(ids)), np.nan)
    indices = np.flatnonzero(to_mask(pc.match_substring(ids, '"^^')))
    texts, types = pc.extract_regex(ids.take(indices), _TYPED_LITERAL).flatten()
    is_number, is_date = flag_members(types, NUMBER_TYPES), flag_members(types, DATE_TYPES)
    values[0, indices[is_number]] = parse_plain_numbers(texts.filter(is_number))
    values[1, indices[is_date]] = _parse_iso_dates(texts.filter(is_date))
    return values


def _parse_iso_dates(texts: pa.StringArray) -> Floats:
    """Apply `parse_iso_date` to each of `texts`, with NaN for None."""
    is_canonical = match_cells(texts, _CANONICAL_DATE)
    try:
        timestamps = pc.if_else(is_canonical, texts, None).cast(pa.timestamp("s"))
    except pa.ArrowInvalid:  # a day that does not exist
        return parse_distinct(texts, parse_iso_date)
    values = dates.from_timestamps(timestamps.to_numpy(zero_copy_only=False))
    values[~is_canonical] = parse_distinct(texts.filter(~is_canonical), parse_iso_date)
    return values


def _concatenate(*parts: pa.StringArray | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*(_to_scalar(part) if isinstance(part, str) else part for part in (*parts, "")))


@cache
def _to_scalar(text: str) -> pa.StringScalar:
    return pa.scalar(text, pa.string())
