"""Reads the sheets of an Excel or OpenDocument workbook as typed tables. Formulas give their saved results."""

import html
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine

from abduce.errors import UserError
from abduce.graphstore.files.column_roles import FACTS
from abduce.graphstore.files.dialects import Row
from abduce.graphstore.files.inputs import open_input
from abduce.graphstore.files.layout import SheetSample, detect_layout
from abduce.graphstore.files.name_cleaning import clean_column, clean_name
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.footers import drop_footer
from abduce.graphstore.files.tables.source_table import NULL_MARKERS, SourceTable
from abduce.graphstore.language.ranges import format_number

_CellRange: TypeAlias = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column), from 0

_NOTES_SHEET_NAME = re.compile(r"read[ _]?me|notes?|about|info|instructions|cover", re.IGNORECASE)
_FORMAT_SAMPLE_ROW_COUNT = 1000
_PADDING_FORMAT = re.compile(r"[A-Z-]*00[0 -]*")  # such as 00000 or 000-00-0000, without quotes and backslashes
_FORMAT_CURRENCY = re.compile(r"\[\$([^-\]]+)|(?<!\[)([$£¥€₹₩₽])")  # as in [$€-407] and "$"#,##0
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# Byte patterns in the XML of an .xlsx file. They only decide whether openpyxl, which is slow, has to read it.
_PADDING_FORMAT_XML = re.compile(rb'formatCode="(?:[A-Z\\-]|&quot;)*00(?:[0 \\-]|&quot;)*[";]')
_FORMAT_CODE_XML = re.compile(r'formatCode="([^"]*)"')
_UNSAVED_FORMULA_XML = re.compile(rb"<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>|</c>)")
_PLACEHOLDER_RESULT_XML = re.compile(rb"</f><v>0</v>")
_SAVED_RESULT_XML = re.compile(rb"(?:</f>|/>)<v>(?!0?</v>)")


class _XmlFeatures(NamedTuple):
    """What an .xlsx file may have that calamine does not report."""

    has_padding: bool = False  # number formats that pad with zeros
    has_currencies: bool = False  # number formats in several currencies
    has_unsaved_formulas: bool = False
    has_placeholders: bool = False  # whether every formula has 0 in place of a result


@dataclass
class _Sheet:
    """The non-empty rows of a sheet, which all have the same width and start at column A."""

    name: str
    rows: dict[int, list[Any]] = field(default_factory=dict)  # by row index, from 0
    merged_ranges: list[_CellRange] = field(default_factory=list)


def read_workbook(path: Path, options: ReadOptions, report: IngestReport) -> list[SourceTable]:
    """Return a table for each visible sheet that has cells in the workbook at `path`."""
    with open_input(path, None) as file:
        content = file.read()
    sheets = []
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.visible != calamine.SheetVisibleEnum.Visible:
                    report.notes.append(f"Skipped the hidden sheet {metadata.name} of {path}. Unhide it to read it.")
                elif metadata.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheets.append(_load_sheet(workbook, metadata.name))
    except calamine.CalamineError as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}.") from error
    try:
        _apply_cell_metadata(content, sheets, report)
        _load_ods_merged_ranges(content, sheets)
    except (zipfile.BadZipFile, LookupError, OSError, SyntaxError, TypeError, ValueError) as error:
        # openpyxl validates parts of a workbook that calamine and spreadsheets ignore.
        report.notes.append(f"The number formats and formulas of {path} could not be checked: {error}")
    tables = []
    for sheet in sheets:
        has_only_text_lines = all(len(cells) - cells.count(None) == 1 for cells in sheet.rows.values())
        if len(sheets) > 1 and has_only_text_lines and _NOTES_SHEET_NAME.fullmatch(sheet.name):
            report.notes.append(f"Skipped the sheet {sheet.name} of {path} as notes. Rename it if it is a table.")
        elif (table := _convert_sheet(sheet, options, report)).data.num_columns:
            tables.append(table)
    if tables and not any(map(len, tables)) and not options.table:
        raise UserError(f"{path} has a header ({', '.join(tables[0].data.column_names)[:80]}), but no rows.")
    return tables


def _load_sheet(workbook: calamine.CalamineWorkbook, name: str) -> _Sheet:
    sheet = _Sheet(name)
    try:
        source = workbook.get_sheet_by_name(name, load_merged_cells=True)
        sheet.merged_ranges = source.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # as in .ods files
        source = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if source.start is not None:
        margin = [None] * source.start[1]
        for index, cells in enumerate(source.iter_rows(preserve_errors=True, empty_as_none=True)):
            if cells.count(None) < len(cells):
                sheet.rows[index] = margin + cells
    return sheet


def _load_ods_merged_ranges(content: bytes, sheets: Sequence[_Sheet]) -> None:
    """Set the merged ranges of `sheets` if `content` is an .ods file. Calamine does not report them for that format."""
    if b"opendocument.spreadsheet" not in content[:200]:
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if b'-spanned="' not in (xml := archive.read("content.xml")):
            return

    def get_count(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{name}", 1))

    tables = {table.get(f"{_ODS_TABLE}name"): table for table in ElementTree.fromstring(xml).iter(f"{_ODS_TABLE}table")}
    for sheet in sheets:
        top = 0
        for row in tables[sheet.name].iter(f"{_ODS_TABLE}table-row"):
            left = 0
            for cell in row:
                last = top + get_count(cell, "rows-spanned") - 1, left + get_count(cell, "columns-spanned") - 1
                sheet.merged_ranges += [((top, left), last)] * (last != (top, left))
                left += get_count(cell, "columns-repeated")
            top += get_count(row, "rows-repeated")


def _apply_cell_metadata(content: bytes, sheets: Sequence[_Sheet], report: IngestReport) -> None:
    """Apply the number formats that change a value's meaning to `sheets`, and report formulas with no saved result."""
    has_padding, has_currencies, has_unsaved_formulas, has_placeholders = features = _scan_xml(content)
    if not any(features):
        return
    import openpyxl  # deferred: few workbooks need it

    with (
        warnings.catch_warnings(action="ignore"),  # on features that openpyxl would lose if it saved the workbook
        closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)) as workbook,
    ):
        for sheet in sheets:
            source, unsaved_cells, reads_all_rows = workbook[sheet.name], [], has_unsaved_formulas or has_placeholders
            currencies = defaultdict[int, dict[int, str]](dict)  # by column index and row index
            source.reset_dimensions()  # some programs declare wrong ones
            for row_index, source_cells in enumerate(source.iter_rows()):
                if row_index >= _FORMAT_SAMPLE_ROW_COUNT and not reads_all_rows:
                    break
                cells = sheet.rows.get(row_index, [])
                for index, source_cell in enumerate(source_cells):
                    value = cells[index] if index < len(cells) else None
                    if source_cell.data_type == "f" and (value is None or has_placeholders):
                        unsaved_cells.append(source_cell.coordinate)
                        if value is not None:
                            cells[index] = None
                    elif (
                        has_padding
                        and type(value) in (int, float)
                        and (text := _pad_number(value, source_cell.number_format))
                    ):
                        cells[index], reads_all_rows = text, True
                    elif (
                        has_currencies
                        and type(value) in (int, float)
                        and (currency := _find_currency(source_cell.number_format or ""))
                    ):
                        currencies[index][row_index] = currency
                        reads_all_rows |= currency != next(iter(currencies[index].values()))
            for index, currency_by_row in currencies.items():
                if len(set(currency_by_row.values())) > 1:  # as text, so that $5 never equals €5
                    for row_index, currency in currency_by_row.items():
                        sheet.rows[row_index][index] = currency + _format_cell(sheet.rows[row_index][index])
            if unsaved_cells:
                report.notes.append(
                    f"Formulas on the sheet {sheet.name} that have no saved result, such as {unsaved_cells[0]}, were "
                    f"read as empty cells: {len(unsaved_cells):,}. Recalculate and save the workbook in a spreadsheet."
                )


def _find_currency(number_format: str) -> str:
    """Return the currency symbol that `number_format` displays, or "" if it has none."""
    return match[1] or match[2] if (match := _FORMAT_CURRENCY.search(number_format)) else ""


def _scan_xml(content: bytes) -> _XmlFeatures:
    """Return the features that the workbook `content` may have, from a quick search of its XML."""
    if not content.startswith(b"PK"):
        return _XmlFeatures()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" not in names:
            return _XmlFeatures()
        styles = archive.read("xl/styles.xml") if "xl/styles.xml" in names else b""
        formats = map(html.unescape, _FORMAT_CODE_XML.findall(styles.decode(errors="replace")))
        has_padding, currencies = bool(_PADDING_FORMAT_XML.search(styles)), set(map(_find_currency, formats)) - {""}
        has_unsaved = has_zeros = has_results = False
        for xml in (archive.read(name) for name in names if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)):
            if b"</f>" not in xml:
                continue
            # The type "str" marks a formula whose saved result is text, which may be empty.
            tag_ends = (xml[max(0, match.start() - 8) : match.start()] for match in _UNSAVED_FORMULA_XML.finditer(xml))
            has_unsaved |= any(tag_end != b't="str">' for tag_end in tag_ends)
            has_zeros |= bool(_PLACEHOLDER_RESULT_XML.search(xml))
            has_results |= bool(_SAVED_RESULT_XML.search(xml))
        # XlsxWriter saves 0 for every formula, and asks the spreadsheet to recalculate.
        has_placeholders = has_zeros and not has_results and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    return _XmlFeatures(has_padding, len(currencies) > 1, has_unsaved, has_placeholders)


def _pad_number(number: Any, number_format: str | None) -> str:
    """Return `number` as `number_format` displays it, or "" unless that pads a whole number with zeros."""
    pattern = re.sub(r'["\\]', "", (number_format or "").partition(";")[0])
    if not _PADDING_FORMAT.fullmatch(pattern) or number < 0 or number % 1:
        return ""
    digits, width = str(int(number)).zfill(pattern.count("0")), pattern.count("0")
    extra_count = len(digits) - width
    return pattern.replace("0", "{}").format(digits[: extra_count + 1], *digits[extra_count + 1 :])


def _convert_sheet(sheet: _Sheet, options: ReadOptions, report: IngestReport) -> SourceTable:
    """Return the table on `sheet`, without its titles, empty rows and footer."""
    rows = {
        index: cells
        for index, cells in sheet.rows.items()
        if index >= options.skip_lines and any(map(_format_cell, cells))
    }
    location = f"the sheet {sheet.name}"
    sample = (Row.from_cells(index + 1, list(map(_format_cell, cells))) for index, cells in rows.items())
    layout = detect_layout(SheetSample(location, sample), FACTS, options)
    report.notes += layout.notes
    body = {index: cells for index, cells in rows.items() if index + 1 >= layout.body_line_number}
    width = len(next(iter(rows.values()), ()))
    for (top, left), (bottom, right) in sheet.merged_ranges:
        is_lone_cell = top in body and left < width and body[top].count(None) == width - 1 and body[top][left]
        if (
            is_lone_cell
            and top == bottom
            and right + 1 >= len(layout.header) > left + 1
            and not any(layout.header[:left])
        ):
            text = _format_cell(body.pop(top)[left])[:80]
            report.notes.append(f"Skipped row {top + 1} of {location}, which is one merged cell: {text!r}.")
    if merged_count := _fill_merged_cells(body, sheet.merged_ranges):
        report.notes.append(
            f"Merged cells on {location} whose value was given to each cell they cover: {merged_count:,}."
        )
    header = [*layout.header, *[""] * width][:width]
    columns: Sequence[Sequence[Any]] = list(zip(*body.values(), strict=True)) or [()] * width
    table = _build_table(sheet.name, header, columns)
    kept_rows = drop_footer(replace(table, row_numbers=np.arange(len(table))), report).row_numbers
    assert kept_rows is not None
    if len(kept_rows) < len(table):  # a footer's text must not decide a column's type
        columns = [list(map(cells.__getitem__, kept_rows.tolist())) for cells in columns]
        table = _build_table(sheet.name, header, columns)
    if error_count := sum(list(map(type, cells)).count(calamine.CellError) for cells in columns):
        report.notes.append(
            f"Cells on {location} that hold an error, such as #N/A, were read as empty: {error_count:,}."
        )
    if layout.matches_pandas_index and body:  # pandas numbers the empty rows too
        first_index = max((index + 1 for index in rows if layout.header and index < min(body)), default=min(body))
        table.index_labels = np.fromiter(body, np.int64)[kept_rows] - first_index
    return table


def _fill_merged_cells(rows: dict[int, list[Any]], merged_ranges: Sequence[_CellRange]) -> int:
    """Copy the value of each of `merged_ranges` to the cells of `rows` that it covers. Return how many were copied."""
    filled_count = 0
    for (top, left), (bottom, right) in merged_ranges:
        if top not in rows or left >= len(rows[top]) or (value := rows[top][left]) is None:
            continue
        if all(cell is None for cell in rows[top][:left]):
            right = left  # a label or a note that spans the table is not a value of the other columns
        covered_rows = [rows[index] for index in range(top, bottom + 1) if index in rows]
        for cells in covered_rows:
            cells[left : right + 1] = [value] * len(cells[left : right + 1])
        filled_count += len(covered_rows) > 1 or right > left
    return filled_count


def _build_table(name: str, header: Sequence[str], columns: Sequence[Sequence[Any]]) -> SourceTable:
    converted = list(map(_convert_column, columns))
    return SourceTable.from_columns(
        name, header, [column for column, _ in converted], [mixed for _, mixed in converted]
    )


def _convert_column(cells: Sequence[Any]) -> tuple[pa.Array, bool]:
    """Return `cells` as an Arrow column, and whether they have mixed types and so became untyped text."""
    types = set(map(type, cells)) - {type(None)}
    if calamine.CellError in types or (str in types and len(types) > 1):
        cells = [None if _format_cell(cell) in NULL_MARKERS else cell for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    if types == {str}:
        column = clean_column(pa.array(cells, pa.string()))
        return pc.if_else(pc.is_in(column, pa.array(NULL_MARKERS)), None, column), False
    if types and types <= {int, float}:
        column = pa.array(cells, pa.float64())
        with suppress(pa.ArrowInvalid):  # a workbook stores integers as floats
            column = column.cast(pa.int64())
        return column, False
    if types == {date, datetime}:  # calamine gives a date for midnight
        return pa.array([datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]), False
    if len(types) == 1 and types <= {bool, date, datetime, time, timedelta}:
        return pa.array(cells), False
    return pa.array([_format_cell(cell) or None for cell in cells], pa.string()), True


def _format_cell(cell: object) -> str:
    """Return `cell` as cleaned text, which is empty for an empty cell or an error."""
    if cell is None or isinstance(cell, calamine.CellError):
        return ""
    if isinstance(cell, float):
        return format_number(cell)
    return str(cell).lower() if isinstance(cell, bool) else clean_name(str(cell))
