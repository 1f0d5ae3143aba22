"""Reads a Parquet file or dataset, or an in-memory table, as facts or as one table of entities."""

from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from pathlib import Path
from uuid import UUID

import pyarrow as pa

from abduce.errors import UserError
from abduce.graphstore.files.column_roles import LABELS, RowSchema
from abduce.graphstore.files.inputs import InMemorySource, Source
from abduce.graphstore.files.layout import SAMPLE_ROW_COUNT, ColumnSample, Layout, detect_layout
from abduce.graphstore.files.name_cleaning import clean_column, clean_name
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.row_selection import RowSelector
from abduce.graphstore.files.tables.arrow_types import to_plain_column
from abduce.graphstore.files.tables.footers import drop_footer
from abduce.graphstore.files.tables.frames import Frame, RawColumn, build_table, load_frame
from abduce.graphstore.files.tables.parquet import is_parquet_dataset, read_parquet
from abduce.graphstore.files.tables.source_table import SourceTable
from abduce.graphstore.files.values.columns import to_text

__all__ = ["get_column_names", "is_parquet_dataset", "read_columnar"]

_BATCH_ROW_COUNT = 1 << 16


def read_columnar(
    source: Source, schema: RowSchema, options: ReadOptions, report: IngestReport
) -> Iterator[list[str] | SourceTable]:
    """Yield the rows of `source` in `schema`, or one table if its rows are entities. A directory is one dataset."""
    try:
        frame = read_parquet(source) if isinstance(source, Path) else load_frame(source.table)
        if not frame.columns and not (frame.index and options.table):
            return
        names = [column.name for column in frame.fact_columns]
        layout = detect_layout(ColumnSample(str(source), names, _iter_sample_rows(frame)), schema, options)
        if layout.row_kind == "entities":
            name = source.table_name if isinstance(source, InMemorySource) else _get_table_name(source)
            table = build_table(name, frame, report.notes, is_in_memory=isinstance(source, InMemorySource))
            yield drop_footer(table, report)
        else:
            yield from _iter_rows(frame, source, layout, options, report)
    except pa.ArrowException as error:
        raise UserError(f"{source} cannot be read: {error}") from error


def get_column_names(source: InMemorySource) -> list[str]:
    """Return the names of the columns that `source` has as a table of entities. An Arrow stream is not consumed."""
    table = source.table
    if hasattr(table, "__arrow_c_stream__") and not hasattr(table, "items"):
        table = pa.Table.from_batches([], pa.RecordBatchReader.from_stream(table).schema)
    return list(_build_sample(load_frame(table)).column_names)


def _get_table_name(path: Path) -> str:
    return (path.resolve() if path.name in ("", "..") else path).name.partition(".")[0]


def _build_sample(frame: Frame) -> pa.Table:
    """Return the first rows of `frame` as a typed table, with its index."""
    return build_table("", frame.slice_rows(SAMPLE_ROW_COUNT), [], is_in_memory=False).data


def _iter_sample_rows(frame: Frame) -> Iterator[Sequence[str]]:
    """Yield the header and the first rows of `frame` as text, with its index."""
    sample = _build_sample(frame)
    columns = [
        [""] * len(sample) if texts is None else clean_column(texts).fill_null("").to_pylist()
        for texts in map(to_text, sample.columns)
    ]
    yield from (sample.column_names, *zip(*columns, strict=True))


def _iter_rows(
    frame: Frame, source: Source, layout: Layout, options: ReadOptions, report: IngestReport
) -> Iterator[list[str]]:
    """Yield the cells of `layout` from each row of `frame`."""
    names = layout.header
    header = [] if all(map(str.isdecimal, names)) else names
    selector = RowSelector(layout, options, report, str(source))
    if not header and isinstance(source, InMemorySource) and str(source) in report.headerless_sources:
        report.headerless_sources.remove(str(source))  # rows are in the documented order
    report.notes.append(f"Columns read from {source}: {', '.join(names[index] for index in selector.role_columns)}.")
    columns = [
        _iter_names(column, source) if index in selector.required_columns else repeat("")
        for index, column in enumerate(frame.fact_columns)
    ]
    for row_number, cells in enumerate(zip(*columns, strict=False), 1):
        if (row := selector.select_cells(cells)) and all(row):
            yield row
        elif row and not (layout.schema is LABELS and row[0]):
            raise UserError(f"{source}, row {row_number}: the {layout.schema.roles[row.index('')]} is empty.")
    selector.report_skipped_rows()


def _iter_names(column: RawColumn, source: Source) -> Iterator[str]:
    """Yield each cell of `column` as a name, or "" if it is missing."""
    location = f"{source}: the column {column.name!r}"
    if not column.has_objects:
        yield from _iter_arrow_names(column.to_arrow(), location)
        return
    for type_, values in groupby(column.values, type):  # an Arrow array has only one type
        if issubclass(type_, str | UUID) or type_ is int:
            yield from (clean_name(str(value)) for value in values)
        else:
            yield from _iter_arrow_names(to_plain_column(pa.array(list(values), from_pandas=True)), location)


def _iter_arrow_names(cells: pa.ChunkedArray, location: str) -> Iterator[str]:
    """Yield `cells` as names. A whole float becomes its digits, since a gap turns a column of integers into floats."""
    for start in range(0, len(cells), _BATCH_ROW_COUNT):
        batch = cells.slice(start, _BATCH_ROW_COUNT)
        try:
            texts = clean_column(batch.cast(pa.string())).fill_null("").to_pylist()
        except pa.ArrowException as error:
            raise UserError(f"{location} holds {cells.type}, which cannot be read as text.") from error
        if pa.types.is_floating(batch.type):
            numbers = zip(batch.to_pylist(), texts, strict=True)
            texts = [str(int(number)) if number and number % 1 == 0 else text for number, text in numbers]
        yield from texts
