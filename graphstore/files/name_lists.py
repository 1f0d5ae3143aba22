"""Reads lists with one name per line, or in one column of a workbook."""

import io
import re
from collections.abc import Callable, Iterable
from itertools import dropwhile
from pathlib import Path

from abduce.errors import UserError
from abduce.graphstore.files.dialects import unquote_cells
from abduce.graphstore.files.inputs import get_format_suffix, open_input
from abduce.graphstore.files.name_cleaning import normalize_unicode
from abduce.option_names import format_option
from abduce.schema.name_conversion import to_name

STANDARD_STREAM = Path("-")  # denotes standard input or standard output
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_HASHTAG = re.compile(r"#\w[^:=]*")


def _resembles_name(line: str) -> bool:
    """Return whether `line`, which starts with "#", is more likely a name such as "#9 Dream" than a comment."""
    return bool(_HASHTAG.fullmatch(line))


def read_names(path: Path, encoding: str, is_name: Callable[[str], bool] = _resembles_name) -> list[str]:
    """Read the names in `path`, or in standard input if it is "-". `is_name` is as for `parse_names`."""
    location = "standard input" if path == STANDARD_STREAM else str(path)
    if get_format_suffix(path) in WORKBOOK_SUFFIXES:
        return parse_names(_read_workbook_column(path), location, is_name)
    if get_format_suffix(path) in (".parquet", ".pq", ".sqlite", ".sqlite3"):
        raise UserError(f"{path} is not a text file. Save its names as text with one name per line, or as a workbook.")
    with open_input(Path("/dev/stdin") if path == STANDARD_STREAM else path, encoding) as file:
        return parse_names(file, location, is_name)


def parse_names(lines: Iterable[str], location: str, is_name: Callable[[str], bool] = _resembles_name) -> list[str]:
    """Return the names in `lines`, without blank lines, padding or enclosing quotes. Errors name `location`.

    An opening line that starts with "#" is a comment, unless `is_name` accepts it.
    """
    numbered_lines = []
    for line_number, line in enumerate(lines, 1):
        if "\0" in line:
            option = format_option("encoding")
            raise UserError(f"{location}, line {line_number}: it has a NUL. Save it as UTF-8, or pass {option}.")
        if text := normalize_unicode(line).strip().rstrip(",;").strip():
            numbered_lines.append((line_number, text))
    body = list(dropwhile(lambda line: line[1].startswith("#") and not is_name(line[1]), numbered_lines))
    if all(_resembles_name(text) for _, text in numbered_lines):  # in a list of hashtags, the first can be unknown too
        body = numbered_lines
    names: list[str] = []
    for line_number, text in body:
        if "\t" in text:
            raise UserError(f"{location}, line {line_number}: it has several columns. Expected one name per line.")
        names += filter(None, unquote_cells([text]))
    if not names:
        raise UserError(f"There are no names in {location}.")
    return names


def _read_workbook_column(path: Path) -> list[str]:
    """Return the cells of the workbook `path` as text. They have to be in one column of one visible sheet."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with open_input(path, None) as file, CalamineWorkbook.from_filelike(io.BytesIO(file.read())) as workbook:
            sheets = {
                sheet.name: rows
                for sheet in workbook.sheets_metadata
                if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
                and (rows := workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python())
            }
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}.") from error
    rows = next(iter(sheets.values()), [])
    if len(sheets) > 1 or (rows and len(rows[0]) > 1):
        problem = f"several sheets: {', '.join(sheets)}" if len(sheets) > 1 else "several columns"
        raise UserError(f"The workbook {path} has {problem}. Expected one sheet, with the names in one column.")
    return [name if isinstance(name := to_name(cell, allow_fraction=True), str) else str(cell) for [cell] in rows]
