"""The ways in which other programs alter the names of a list."""

import re
from collections.abc import Collection

from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import format_bound
from abduce.graphstore.names.lookup import fold_name
from abduce.graphstore.names.vocabulary import Names

_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")
_VERSIONED_ACCESSION = re.compile(r"([A-Z][A-Z_]*\d{5,})\.\d+")  # such as ENSG00000141510.18 and NM_000546.6
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?")

# By month, the gene families whose symbols spreadsheets convert to dates, with their later names.
_GENE_PREFIXES = {
    "feb": ("FEB",),
    "mar": ("MARCH", "MARCHF", "MARC", "MTARC"),
    "apr": ("APR",),
    "sep": ("SEPT", "SEPTIN", "SEP"),
    "oct": ("OCT",),
    "nov": ("NOV",),
    "dec": ("DEC", "DELEC"),
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = f"(?P<month>{'|'.join(_MONTHS)})"
_SPREADSHEET_DATES = (
    re.compile(rf"(?P<number>\d\d?)[-. ]+{_MONTH_NAME}t?(-\d+)?", re.IGNORECASE),
    re.compile(rf"{_MONTH_NAME}t?-(?P<number>\d\d?)", re.IGNORECASE),
    re.compile(r"\d{4}-(?P<month>0[1-9]|1[0-2])-(?P<number>\d\d)"),
    re.compile(r"(?P<month>0?[1-9]|1[0-2])/(?P<number>\d\d?)/\d+"),
)
_DELIMITERS = re.compile(r"[,;|\t]")
_MAX_INSPECTED_LENGTH = 200
_COMMON_HEADINGS = frozenset({"id", "key", "name", "label", "entity", "gene", "symbol", "genesymbol", "geneid"})


def list_alternative_spellings(name: str) -> list[str]:
    """Return the spellings that mean the same as `name`, to be tried if it matches nothing."""
    if match := _WHOLE_FLOAT.fullmatch(name) or _VERSIONED_ACCESSION.fullmatch(name):
        return [match[1]]
    if (match := _TIMESTAMP.fullmatch(name)) and (parsed := dates.parse_iso(name)):
        fraction = (match[1] or "").rstrip("0").rstrip(".")
        stored = dates.format_iso(parsed[0]) + fraction if fraction else format_bound(parsed[0], is_date=True)
        return [stored, name.replace("T", " ")]
    return []


def is_common_heading(name: str) -> bool:
    """Return whether `name` is a usual heading of a column of names."""
    return fold_name(name) in _COMMON_HEADINGS


def has_several_cells(name: str, entities: Names) -> bool:
    """Return whether the unknown `name` has delimiters, and one of its first two cells is known."""
    cells = _DELIMITERS.split(name[:_MAX_INSPECTED_LENGTH], 2)
    return len(cells) > 1 and any(entities.find_matching_keys(cell.strip(' "')) for cell in cells[:2])


def diagnose_unknown_name(name: str, entities: Names, column_names: Collection[str]) -> tuple[str | None, list[int]]:
    """Return the likely reason why `name` in a list is unknown, and the entities that it may have been.

    `column_names` has the folded names of the columns of all tables.
    """
    if is_common_heading(name) or fold_name(name) in column_names:
        return "It looks like the heading of a column. Remove it from the list.", []
    if match := next(filter(None, (pattern.fullmatch(name) for pattern in _SPREADSHEET_DATES)), None):
        month = _MONTHS[int(match["month"]) - 1] if match["month"].isdecimal() else match["month"].lower()
        symbols = (f"{prefix}{int(match['number'])}" for prefix in _GENE_PREFIXES.get(month, ()))
        keys = [key for symbol in symbols for key in entities.find_matching_keys(symbol)]
        if keys or not match["month"].isdecimal():
            return "A spreadsheet may have converted this name to a date. Format its column as text.", keys
    if has_several_cells(name, entities):
        return "It seems to have several columns or several names: give one name a line, or one name an item.", []
    return None, []
