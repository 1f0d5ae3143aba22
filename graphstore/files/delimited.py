"""Reads a TSV or CSV file as facts or as a table of entities, in the layout that `detect_layout` finds."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, tee, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from abduce.errors import UserError
from abduce.graphstore.files.column_roles import LABELS, RowSchema
from abduce.graphstore.files.dialects import DELIMITER_NAMES, Dialect, Row, split_rows, stop_at_fence
from abduce.graphstore.files.inputs import open_input
from abduce.graphstore.files.layout import Layout, TextSample, detect_layout
from abduce.graphstore.files.name_cleaning import clean_column, normalize_unicode
from abduce.graphstore.files.neo4j import iter_node_facts
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import HeaderCandidate, IngestReport
from abduce.graphstore.files.row_selection import RowSelector
from abduce.graphstore.files.tables.footers import drop_footer
from abduce.graphstore.files.tables.source_table import NULL_MARKERS, SourceTable
from abduce.option_names import format_option


def read_delimited(
    path: Path, schema: RowSchema, options: ReadOptions, report: IngestReport
) -> Iterator[list[str] | SourceTable]:
    """Yield the rows of the text file at `path` in `schema`, or one table if they are entities."""
    with open_input(path, options.encoding) as file:
        lines, sample_lines = tee(_reject_nuls(file, path))
        layout = detect_layout(TextSample(path, sample_lines), schema, options)
        del sample_lines  # or `tee` would buffer the whole file for it
        report.notes += layout.notes
        if layout.dialect.is_escaped:
            report.verbatim_sources.add(str(path))
        dialect = replace(layout.dialect, first_line_number=layout.body_line_number)
        lines = islice(lines, layout.body_line_number - 1, None)
        lines = stop_at_fence(lines, path, report.notes) if dialect.is_fenced else lines
        if layout.row_kind == "entities":
            yield _read_table("".join(lines), layout, replace(dialect, final_dots="none"), path, report)
            return
        rows = split_rows(lines, dialect, path, report.notes)
        if layout.row_kind == "nodes":
            id_column = layout.role_columns[0]
            yield from iter_node_facts(layout.header, id_column, _require_ids(rows, id_column, path), report)
        elif layout.role_columns:
            yield from _read_facts(rows, layout, path, options, report)


def _reject_nuls(lines: Iterable[str], path: Path) -> Iterator[str]:
    for line_number, line in enumerate(lines, 1):
        if "\0" in line:
            options = f"{format_option('encoding')} or {format_option('format')}"
            raise UserError(f"{path}, line {line_number}: it has a NUL. Save it as UTF-8, or pass {options}.")
        yield line


def _read_table(body: str, layout: Layout, dialect: Dialect, path: Path, report: IngestReport) -> SourceTable:
    """Parse `body` into untyped columns, without empty rows, repeated headers and footers."""
    columns = _parse_with_arrow(body, dialect, len(layout.header)) or _parse_by_row(body, layout, dialect, path, report)
    row_count = len(columns[0]) if columns else 0
    columns += [pa.repeat("", row_count)] * (len(layout.header) - len(columns))
    header = [*layout.header, *[""] * (len(columns) - len(layout.header))]
    is_skipped = _match_rows(columns, [""] * len(columns))
    if layout.header and (is_header := _match_rows(columns, header)).true_count:
        report.notes.append(f"Rows of {path} skipped because they repeat the header: {is_header.true_count:,}.")
        is_skipped = pc.or_(is_skipped, is_header)
    if is_skipped.true_count:
        columns = [column.filter(pc.invert(is_skipped)) for column in columns]
    null_markers, null = pa.array(NULL_MARKERS), pa.scalar(None, pa.string())
    columns = [pc.if_else(pc.is_in(column, null_markers), null, column) for column in columns]
    table = SourceTable.from_columns(path.name.partition(".")[0], header, columns, [True] * len(columns))
    table.is_text_file, table.prefers_decimal_comma = True, dialect.delimiter == ";"
    if layout.matches_pandas_index:  # pandas numbers the skipped rows too
        table.index_labels = np.flatnonzero(~is_skipped.to_numpy(zero_copy_only=False))
    return drop_footer(table, report)


def _match_rows(columns: Sequence[pa.Array], cells: Sequence[str]) -> pa.BooleanArray:
    """Return a mask of the rows of `columns` that equal `cells`."""
    is_match = pc.equal(columns[0], cells[0])
    for column, cell in zip(columns[1:], cells[1:], strict=True):
        if not is_match.true_count:
            break
        is_match = pc.and_(is_match, pc.equal(column, cell))
    return is_match


def _parse_with_arrow(body: str, dialect: Dialect, heading_count: int) -> list[pa.Array]:
    """Return the cleaned columns of `body`, or an empty list unless it is rectangular and quoted as in RFC 4180.

    Arrow accepts stray quotes and reports no line numbers, so `_parse_by_row` reads or rejects everything else.
    """
    if dialect.is_escaped or not dialect.delimiter.isascii() or (dialect.quote and dialect.delimiter == " "):
        return []
    delimiter, quote = f"\\x{ord(dialect.delimiter):02x}", dialect.quote
    text = pa.array([normalize_unicode(body)], pa.large_string())
    if quote and quote in body:
        cell = rf"(?:{quote}(?:[^{quote}]|{quote}{quote})*{quote}| *(?:[^{quote} \n{delimiter}][^\n{delimiter}]*)?)"
        if not pc.match_substring_regex(text, rf"\A{cell}(?:[\n{delimiter}]{cell})*\z").true_count:
            return []
    elif not quote and dialect.is_quoting_inferred and '"' in body:
        return []
    try:
        table = csv.read_csv(
            pa.BufferReader(text[0].as_buffer()),
            csv.ReadOptions(autogenerate_column_names=True),
            csv.ParseOptions(delimiter=dialect.delimiter, quote_char=quote or False, newlines_in_values=bool(quote)),
            csv.ConvertOptions(default_column_type=pa.string()),
        )
    except pa.ArrowInvalid:
        return []
    if quote and quote in body and dialect.is_quoting_inferred:
        for column in table.columns:  # two stray quotes enclose the rows between them
            multiline_cells = column.filter(pc.match_substring(column, "\n"))
            delimiter_count = pc.max(pc.count_substring(multiline_cells, dialect.delimiter)).as_py() or 0
            if delimiter_count >= max(1, table.num_columns - 1):
                return []
    columns = list(map(clean_column, table.columns))
    has_extra_cells = heading_count and any(pc.not_equal(column, "").true_count for column in columns[heading_count:])
    return [] if has_extra_cells else columns


def _parse_by_row(body: str, layout: Layout, dialect: Dialect, path: Path, report: IngestReport) -> list[pa.Array]:
    """Return the cleaned columns of `body`. Short rows are padded, and a row wider than the header is an error."""
    rows = []
    for row in split_rows(re.findall(r".*\n|.+", body), dialect, path, report.notes):
        if layout.header and len(row.cells) > len(layout.header):
            raise UserError(
                f"{path}, line {row.line_number}: it has {len(row.cells)} cells, and the header {len(layout.header)}."
            )
        rows.append(row.cells)
    return [pa.array(cells, pa.string()) for cells in zip_longest(*rows, fillvalue="")]


def _require_ids(rows: Iterable[Row], id_column: int, path: Path) -> Iterator[list[str]]:
    """Yield the cells of the non-empty `rows`, raising `UserError` if one has none at `id_column`."""
    for row in rows:
        if any(row.cells[id_column : id_column + 1]):
            yield row.cells
        elif row.cells:
            raise UserError(f"{path}, line {row.line_number}: the id is empty.")


def _read_facts(
    rows: Iterable[Row], layout: Layout, path: Path, options: ReadOptions, report: IngestReport
) -> Iterator[list[str]]:
    """Yield the cells of each of `rows` that have a role in `layout`, raising `UserError` for a malformed row."""
    selector, header, column_count = RowSelector(layout, options, report, str(path)), layout.header, layout.column_count
    may_be_header = not header and options.header is None and layout.schema is not LABELS
    previous_cells: list[str] = []
    report.prefers_decimal_comma |= layout.schema is not LABELS and layout.dialect.delimiter == ";"
    for row in rows:
        if not (cells := row.cells):
            continue
        if cells == header:  # concatenated files
            report.notes.append(f"Skipped the header again on line {row.line_number:,} of {path}.")
            continue
        selected = selector.select_cells(cells)
        is_incomplete = row.width <= max(layout.role_columns) if selected is None else "" in selected
        if len(cells) > column_count or is_incomplete:
            has_id = layout.schema is LABELS and selected and selected[0]
            if has_id and len(cells) <= column_count and row.width > layout.role_columns[1]:
                continue  # an id with an empty label
            raise UserError(f"{path}, line {row.line_number}: {_describe_malformed_row(row, previous_cells, layout)}")
        if selected:
            if may_be_header:
                report.header_candidates.append(HeaderCandidate(f"{path}, line {row.line_number}", selected))
                may_be_header = False
            yield selected
        previous_cells = cells
    selector.report_skipped_rows()


def _describe_malformed_row(row: Row, previous_cells: Sequence[str], layout: Layout) -> str:
    """Describe how `row` departs from `layout`, with a hint at the likely cause."""
    cells, delimiter, column_count = row.cells, layout.dialect.delimiter, layout.column_count
    if len(cells) <= column_count and row.width > max(layout.role_columns):
        roles = zip(layout.schema.roles, layout.role_columns, strict=True)
        return f"the {next(role for role, index in roles if not any(cells[index : index + 1]))} is empty."
    hint = ""
    if delimiter == "\t" and any(cell.count('"') % 2 and cell[0] == '"' for cell in (*previous_cells, *cells)):
        hint = f" If a quoted cell runs over several lines, pass {format_option('quoting', 'csv')}."
    elif len(cells) == 1:
        if cells[0].endswith(".") and cells[0].startswith(("<", "_:", "@")):
            option = format_option("format", "turtle")
        elif len(cells[0].split()) == column_count:
            option = format_option("delimiter", "space")
        else:
            option = f"{format_option('delimiter')} or {format_option('format')}"
        hint = f" Another kind of file needs {option}."
    elif len(cells) == 2:
        has_list = any(separator in cells[-1] for separator in ";|")
        hint = " A cell holds one name, so give each its own row." * has_list + layout.schema.format_hint()
    found_count = row.width if len(cells) > 1 and row.width < column_count else len(cells)
    expected = f"{column_count} {DELIMITER_NAMES.get(delimiter, repr(delimiter))}-separated cells"
    return f"expected {expected}, but found {found_count} in {delimiter.join(cells)[:80]!r}.{hint}"
