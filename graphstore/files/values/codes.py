"""Recognizes numerals that identify something, and are not quantities."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.files.values.arrays import get_first_cell, match_cells
from abduce.graphstore.names.phrases import split_identifier

CODE = r"\d+(?:\.0)?|\d+(?: \d+)+"  # a numeral that could be a code

_IDENTIFIER_NAME = re.compile(
    r"(\b(ids?|identifier|code|key|no|nr|ref|pin|phone|telephone|mobile|tel|fax|account|zip|zipcode|sortcode|postcode|postal|plz"
    r"|fips|isbn|issn|ean|upc|gtin|sku|ssn|iban|uuid|barcode|pmid|entrez|taxid|omim|icd|synset)|\b ?#)\W*\d*$"
    r"|\b(account|card|serial|order|invoice|customer|part|phone|telephone|mobile|fax|house|street|registration|tracking"
    r"|flight|ticket|employee|student|patient|passport|licen[cs]e|policy|reference|model|product|item|room|id)"
    r" (number|num)$|^account (to|from)$|^(user|customer|product|order|item|movie|gene|row|parent|patient)id$"
)
# Such as yearID, visits_per_account, lines_of_code and is_mobile.
_QUANTITY_NAME = re.compile(r"\b(year|month|week|day) id$|\b(per|by|in|on|of) \w+$|^(is|has) ")
_REFERENCE_NAME = re.compile(r"\b(to|by|cell|(entrez|omim|synset|icd\d*) \w+)$")  # a relation such as "reports to"
_MEASURE_NAME = re.compile(
    r"\b(age|year|born|died|founded|released|price|costs?|amount|total|salary|income|revenue|budget|balance|sales|pay"
    r"|population|area|height|weight|weighs|length|width|depth|size|distance|duration|(milli)?seconds|minutes|hours"
    r"|days|bytes|count|number of|quantity|score|rating|rank|value|level|temperature|elevation|time(stamp)?)\b"
)
_VERSION_NAME = re.compile(r"\b(version|ver|release|build|firmware)$")
_PADDED = r"\+?0\d+|\+\d{7,}|\d+E\d+"  # 007, a telephone number, or 2E3: a spreadsheet's exponent has a sign
_MAY_BE_CODE = r"\+.*|0\d.*|.*E.*|.{13}.*|.*\..0"  # a quick test, which all evidence of codes passes
_DATE_LIKE_CODE = r"\d\d?[-.]\d\d?[-.]\d\d|\d{4}\.\d\d?\.\d\d?"
_VERSION = r"\d+(?:\.[1-3]?\d)?"
_MIN_CODE_DIGITS, _MIN_CODE_COUNT = 5, 3


def is_identifier_name(name: str) -> bool:
    """Return whether a column or a relation called `name` usually holds ids or codes."""
    return bool(_IDENTIFIER_NAME.search(split_words(name)))


def is_code_name(name: str, *, is_column: bool) -> bool:
    """Return whether whole non-negative numbers under the column or relation `name` are codes."""
    words = split_words(name)
    if not is_column and _REFERENCE_NAME.search(words) and not _MEASURE_NAME.search(words):
        return True
    return is_identifier_name(name) and not _QUANTITY_NAME.search(words)


def is_measure_name(name: str) -> bool:
    """Return whether the relation `name` says what is measured."""
    return bool(_MEASURE_NAME.search(split_words(name)))


@lru_cache(maxsize=16)
def split_words(name: str) -> str:
    """Return the lower-case words of `name`, or of its last segment if it is an IRI."""
    return split_identifier(re.sub("[-.:]", " ", re.split(r"[/#](?=.)", name)[-1])).lower()


def find_code_evidence(name: str, numerals: pa.StringArray) -> str:
    """Return why reading the `numerals` of `name` as numbers would lose information, or "" if it would not."""
    if not match_cells(numerals, _MAY_BE_CODE).any():
        return ""
    if (is_padded := match_cells(numerals, _PADDED)).any():
        return f"{get_first_cell(numerals, is_padded)} is written as a code"
    if match_cells(numerals, r"[-+]?\d{16,}").any():
        return "it has more digits than a number can hold"
    if match_cells(numerals, r"\d{1,3}(?:\.\d{3}){3}").all():
        return f"{numerals[0]} is written as an IP address"
    ends_in_zero = match_cells(numerals, r"\d+\.\d0")
    if ends_in_zero.any() and match_cells(numerals, _VERSION).all() and not is_measure_name(name):
        # Numbers are written with a fixed count of decimals or with no trailing zero, so 3.9 and 3.10 are versions.
        short_by_major = {
            text.partition(".")[0]: text for text in numerals.filter(match_cells(numerals, r"\d+\.\d")).to_pylist()
        }
        for text in numerals.filter(ends_in_zero).to_pylist():
            if short := short_by_major.get(text.partition(".")[0]):
                return f"{short} and {text} are written as versions"
    return ""


def find_date_code_evidence(name: str, cells: pa.StringArray) -> str | None:
    """Return why the date-like `cells` of `name` stay text, None if that needs no note, or "" if they are dates."""
    if len(cells) > 1 and match_cells(cells, r"\d{4}-\d\d").all():
        if all((int(cell[:4]) + 1) % 100 == int(cell[5:]) for cell in cells.to_pylist()):
            return f"{cells[0]} may be a span of two years"
    elif match_cells(cells, _DATE_LIKE_CODE).all():
        if is_identifier_name(name) or _VERSION_NAME.search(split_words(name)):
            return "its name says that it holds codes"
        if match_cells(cells, r"\d\..*").all():  # versions such as 1.2.10
            return None
    return ""


def find_fixed_width_evidence(numerals: pa.StringArray) -> str:
    """Return a reason if `numerals` all have the same number of digits, as postcodes do, or else ""."""
    if len(numerals) < _MIN_CODE_COUNT or not match_cells(numerals, rf"\d{{{_MIN_CODE_DIGITS},}}").all():
        return ""
    lengths = np.asarray(pc.binary_length(numerals))
    is_round = 2 * match_cells(numerals, r"\d+00").sum() > len(numerals)
    return "" if is_round or np.ptp(lengths) else f"each value has {lengths[0]} digits, as codes do"
