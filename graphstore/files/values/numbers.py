"""Parses numbers as people write them. A whole column is read in one notation."""

import math
import re
import unicodedata

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.values.arrays import (
    Mask,
    flag_members,
    get_first_cell,
    match_cells,
    replace_cells,
    to_floats,
    to_mask,
)
from abduce.graphstore.files.values.notation import ParsedColumn, select_notation
from abduce.graphstore.language.ranges import get_adjacent_float
from abduce.graphstore.store.column_format import ColumnFormat, DecimalMark
from abduce.option_names import format_option

MISSING_WORDS = {"", "na", "n/a", "nan", "nat", "null", "none", "nil", "unknown", "?", "-", "--", ".", "#n/a", "\\n"}
MISSING_WORDS |= {"<na>", "\u2013", "\u2014", "inf", "+inf", "-inf", "infinity", "-infinity"}
MISSING_WORDS |= {"n.a.", "n.a", "n/d", "n.d.", "k.a.", "..", "...", "---", "missing", "#nv", "#n/d", "#wert!"}
MISSING_WORDS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "0000-00-00", "0000-00-00 00:00:00"}

_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"
PLAIN_NUMBER = rf"[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"
_LIST_OF_NUMBERS = r"\d+(?:,\d+)+,(?:\d\d?|\d{4,})"  # no notation of one number gives this
_PLAIN_NUMBER_REGEX = re.compile(PLAIN_NUMBER, re.ASCII)
_MIN_LIST_SHARE = 0.05
_SPACERS = " '\u2019\u202f\u2009"  # these group digits under either decimal mark
_NUMERAL_BY_MARK: dict[DecimalMark, str] = {
    ".": rf"{PLAIN_NUMBER}|[-+]?(?:[1-9]\d{{0,2}}(?:[,{_SPACERS}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.\d+)?",
    ",": rf"[-+]?(?:\d+(?:,\d+)?{_EXPONENT}|[1-9]\d{{0,2}}(?:[.{_SPACERS}]\d{{3}})+(?:,\d+)?)",
}
_CURRENCY = (
    r"[A-Z]{0,2}[$¢£¥₠-₿]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK"
    r"|DKK|PLN|CZK|RUB|KRW|ZAR|kr\.?|Rs\.?|zł|Kč|円|元"
)
_SYMBOL_REGEX = re.compile(rf"{_CURRENCY}|%")
_POINT_CURRENCIES = ("$", "£", "¥", "US$", "USD", "GBP")  # usually written with a decimal point
_ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")
_AMOUNT = (
    rf"^(?P<bound>[<>]=?|[≤≥]|) ?(?P<sign>[-+(]?)(?P<prefix>{_CURRENCY}|) ?(?P<inner_sign>[-+(]?)"
    rf"(?P<numeral>\.?\d(?:[\d.,{_SPACERS}]*\d)?\.?{_EXPONENT})(?P<inner_end>[-+)]?)"
    rf" ?(?P<suffix>{_CURRENCY}|%|[A-Za-z°µμ][A-Za-z/²³]{{0,9}}|)(?P<end>\)?)$"
)
# A dash in place of digits is zero: in the cents of "CHF 12.-", and in "$ -" of a spreadsheet's accounting format.
_DASH_FOR_CENTS = r"(\d)[.,]--?( |$)"
_DASH_FOR_ZERO = rf"^(?:({_CURRENCY}) *-|- *({_CURRENCY}))$"
_NEGATIVE_SIGNS, _POSITIVE_SIGNS = ("-", "()"), ("", "+")
_ASCII_BY_SIGN = {0x2212: "-", 0x2013: "-", 0x66B: ".", 0x66C: ",", 0xFFE5: "¥"} | {
    code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF21)
}


def parse_plain_number(text: str) -> float | None:
    """Return the value of `text` if it is a finite number such as -1.5 or 1e3, or else None."""
    return number + 0 if _PLAIN_NUMBER_REGEX.fullmatch(text) and math.isfinite(number := float(text)) else None


def parse_plain_numbers(cells: pa.StringArray) -> Floats:
    """Apply `parse_plain_number` to each of `cells`, with NaN for None."""
    return to_floats(pc.if_else(match_cells(cells, PLAIN_NUMBER), cells, None))


def normalize_digits(cells: pa.StringArray) -> pa.StringArray:
    """Replace the digits of other scripts, full-width signs and the Unicode minus in `cells` with ASCII."""

    def normalize_cell(cell: str) -> str:
        return "".join(str(unicodedata.decimal(character, character)) for character in cell.translate(_ASCII_BY_SIGN))

    if to_mask(pc.string_is_ascii(cells)).all():
        return cells
    return replace_cells(
        cells, to_mask(pc.match_substring_regex(cells, r"[^\P{Nd}0-9]|\x{2212}|^\x{2013}")), normalize_cell
    )


def prefer_decimal_comma(options: ReadOptions) -> ReadOptions:
    """Return `options` as they are for a file with semicolons, in which `parse_numbers` finds 1.490 ambiguous."""
    return options.model_copy(update={"delimiter": ";"})


def has_number_lists(cells: pa.StringArray) -> bool:
    """Return whether `cells` such as 1,2,3 are too many for typing errors, so that 1,2 is a list too."""
    return bool(match_cells(cells, _LIST_OF_NUMBERS).mean() >= _MIN_LIST_SHARE)


def remove_decimal_points(cells: pa.StringArray) -> pa.StringArray:
    """Rewrite each of `cells` such as 1.125 as 1125e-3, which has the same value under either decimal mark."""

    def rewrite_cell(cell: str) -> str:
        whole, _, fraction = cell.partition(".")
        return f"{int(whole + fraction)}e-{len(fraction)}"

    return replace_cells(cells, match_cells(cells, r"-?(?:0|[1-9]\d{0,15})\.\d{0,30}[1-9]"), rewrite_cell)


def parse_numbers(
    name: str, cells: pa.StringArray, format_: ColumnFormat | None, options: ReadOptions, *, is_update: bool = False
) -> ParsedColumn:
    """Parse the distinct `cells` of the column `name`. `format_` is None if the column's type is being inferred."""
    known_format = format_ or ColumnFormat(type="number")
    mark = options.decimal or known_format.decimal_mark
    if not known_format.symbol and mark != "," and match_cells(cells, PLAIN_NUMBER).all():  # the usual case
        if match_cells(cells, r"[-+]?\d+").all():
            return ParsedColumn(known_format, to_floats(cells), cells)
        if not match_cells(cells, _NUMERAL_BY_MARK[","]).all():
            point_format = known_format.model_copy(update={"decimal_mark": known_format.decimal_mark or "."})
            return ParsedColumn(point_format, to_floats(cells), cells)
    numerals, symbols, bounds = _split_amounts(normalize_digits(cells))
    numerals_by_mark = {mark: _normalize_numerals(numerals, mark) for mark in _NUMERAL_BY_MARK}
    values_by_mark = {mark: to_floats(texts) for mark, texts in numerals_by_mark.items()}
    is_numeral = ~np.isnan(values_by_mark["."]) | ~np.isnan(values_by_mark[","])
    symbol, is_accepted, symbol_problem = _select_symbol(name, symbols, is_numeral, format_, is_update=is_update)
    is_bound = is_accepted & ~flag_members(bounds, [""])
    if not format_ and (is_bound == is_accepted).all():  # categories, such as <50 and >=50
        is_accepted = is_bound = np.zeros(len(cells), np.bool_)
    values_by_mark = {mark: np.where(is_accepted, values, np.nan) for mark, values in values_by_mark.items()}
    has_point = symbol in _POINT_CURRENCIES or not (
        is_update or _may_group_thousands(numerals.filter(is_accepted), symbol, options)
    )
    mark, mark_problem = select_notation(
        cells,
        values_by_mark,
        "decimal",
        requested=options.decimal,
        stored=known_format.decimal_mark,
        default="." if has_point else None,
    )
    parsed = ParsedColumn(
        known_format.model_copy(update={"decimal_mark": known_format.decimal_mark or mark, "symbol": symbol}),
        values_by_mark[mark or "."],
        numerals_by_mark[mark or "."],
        problem=symbol_problem or mark_problem,
    )
    if symbol and not known_format.symbol and (is_update or not _SYMBOL_REGEX.fullmatch(symbol)):
        parsed.notes.append(f"All numbers of {name} are taken to be in {symbol!r}.")
    elif symbol == "%" and (is_bare := flag_members(symbols, [""]) & (abs(parsed.values) > 0)).any():
        parsed.notes.append(
            f"Numbers of {name} without %, such as {get_first_cell(cells, is_bare)}, are taken to have it."
        )
    if (is_bound := is_bound & ~np.isnan(parsed.values)).any():
        parsed.bound_signs = is_bound * (flag_members(bounds, [">"]).astype(np.int8) - flag_members(bounds, ["<"]))
        for index in np.flatnonzero(parsed.bound_signs):
            parsed.values[index] = get_adjacent_float(parsed.values[index], parsed.bound_signs[index] * math.inf)
        parsed.notes.append(
            f"Values of {name} that give only a bound, such as {get_first_cell(cells, is_bound)!r}: "
            f"{is_bound.sum():,}. Ranges and sums use the nearest number that satisfies the bound."
        )
    return parsed


def _split_amounts(cells: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray, pa.StringArray]:
    """Split `cells` into signed numerals (null if there is none), currencies or units, and comparison operators."""
    cells = pc.replace_substring_regex(cells, _DASH_FOR_CENTS, r"\1\2")
    cells = pc.replace_substring_regex(cells, _DASH_FOR_ZERO, r"\1 0\2")
    bound, sign, prefix, inner_sign, numeral, inner_end, suffix, end = pc.extract_regex(cells, _AMOUNT).flatten()
    signs = pc.binary_join_element_wise(sign, inner_sign, inner_end, end, "")
    unsigned = pc.if_else(flag_members(signs, _POSITIVE_SIGNS), numeral, None)
    numerals = pc.if_else(flag_members(signs, _NEGATIVE_SIGNS), pc.binary_join_element_wise("-", numeral, ""), unsigned)
    bounds = pc.if_else(pc.equal(inner_end, "+"), ">=", bound)
    return numerals, pc.binary_join_element_wise(prefix, suffix, ""), bounds


def _normalize_numerals(numerals: pa.StringArray, mark: DecimalMark) -> pa.StringArray:
    """Rewrite `numerals`, whose decimal mark is `mark`, as plain numbers, with null for those that are invalid."""
    valid = pc.if_else(match_cells(numerals, _NUMERAL_BY_MARK[mark]), numerals, None)
    return pc.replace_substring(pc.replace_substring_regex(valid, rf"[^-+\deE{mark}]", ""), ",", ".")


def _select_symbol(
    name: str, symbols: pa.StringArray, is_numeral: Mask, format_: ColumnFormat | None, *, is_update: bool
) -> tuple[str | None, Mask, str]:
    """Return the column's currency or unit, which cells are numbers in it, and a description of any problem."""
    counts = {item["values"]: item["counts"] for item in symbols.filter(is_numeral).value_counts().to_pylist()}
    bare_count = counts.pop("", 0)
    ranked = sorted(counts.keys() - _ORDINAL_SUFFIXES, key=lambda symbol: (-counts[symbol], symbol))
    currencies = list(filter(_SYMBOL_REGEX.fullmatch, ranked))
    advice = f"Pass {format_option('types', {name: 'number'})} to compare"
    symbol, problem = format_.symbol if format_ else None, ""
    if format_ and format_.unit:
        return None, is_numeral & flag_members(symbols, ["", format_.unit, format_.unit.removesuffix("s")]), ""
    if not symbol and currencies:
        symbol = currencies[0]
        if len(currencies) > 1 and not format_:
            problem = f"it mixes {symbol} and {currencies[1]}. {advice} only the values in {symbol}"
            return symbol, is_numeral, problem
    elif not symbol and ranked and not is_update and counts[ranked[0]] > bare_count:
        symbol, problem = ranked[0], "" if format_ else f"its values end in {ranked[0]!r}. {advice} them"
    # A suffix such as "k" can be a multiplier, so a bare number is not taken to have it.
    accepted_symbols = [symbol] if symbol and not _SYMBOL_REGEX.fullmatch(symbol) else ["", symbol or ""]
    return symbol, is_numeral & flag_members(symbols, accepted_symbols), problem


def _may_group_thousands(numerals: pa.StringArray, symbol: str | None, options: ReadOptions) -> bool:
    """Return whether `numerals`, if they are valid under both decimal marks, give reason to doubt a decimal point."""
    if options.delimiter == ";" or symbol not in (None, "%") or to_mask(pc.match_substring(numerals, ",")).any():
        return True
    is_short_integer = match_cells(numerals, r"[-+]?\d{1,3}")
    if not is_short_integer.any():
        return False
    # A program that writes 310 for 310.000 would not write 1.490 for 1.49.
    return bool(match_cells(numerals, r"[-+]?(?:\d{3}|\d+\.\d\d0)").any())
