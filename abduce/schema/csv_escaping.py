"""Escaping CSV cells that a spreadsheet would otherwise run as formulas."""

import re

# A negative number is not a formula. Spreadsheets strip opening quotes before they interpret a cell.
_FORMULA_START = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)[\s\"]*[-=+@\uff1d\uff0b\uff0d\uff20]")

# The first line of an escaped file that abduce can read back. It tells the reader that a leading apostrophe is an
# escape, not part of a name, and that the names need no normalization.
ESCAPE_NOTICE = "# abduce: an apostrophe at the start of a cell marks it as text"


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if it starts like a formula."""
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def escape_cell(cell: str) -> str:
    """Escape `cell` reversibly, for a file that starts with `ESCAPE_NOTICE`: a leading apostrophe is escaped too."""
    return f"'{cell}" if cell.startswith("'") else escape_formula(cell)


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `escape_cell` added to `cell`, if any."""
    return cell.removeprefix("'")


def is_escape_notice(line: str) -> bool:
    """Return whether `line` is `ESCAPE_NOTICE`, ignoring the delimiters and quotes that a spreadsheet adds."""
    return line.strip().strip('",;') == ESCAPE_NOTICE
