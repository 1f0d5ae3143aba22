"""DataFrames, Arrow tables and lists of rows as typed tables, with their pandas index as key or row labels."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from abduce.errors import UserError
from abduce.graphstore.files.name_cleaning import clean_name
from abduce.graphstore.files.tables.arrow_types import to_plain_column
from abduce.graphstore.files.tables.object_columns import Column, convert_objects, format_cells, to_untyped_column
from abduce.graphstore.files.tables.source_table import SourceTable

_INDEX_FIELD = re.compile(r"__index_level_\d+__")
_UNNAMED_LEVEL = re.compile(r"Unnamed: \d+_level_\d+")


class RawColumn(NamedTuple):
    """A column or index level as its source holds it. It is converted only if it is needed."""

    name: str  # empty for an unnamed index level
    values: Any  # an Arrow array, a pandas Series or Index, or a sequence of Python values
    metadata: Mapping[bytes, bytes] | None = None  # of its Arrow field
    is_categorical: bool = False  # in pandas
    is_untyped: bool = False  # text whose type has to be inferred
    is_uuid: bool = False  # in Arrow
    is_named_field: bool = False  # an Arrow field under its own name

    @property
    def has_objects(self) -> bool:
        """Whether `values` are Python objects, which can be of several types."""
        return not isinstance(self.values, pa.ChunkedArray) and getattr(self.values, "dtype", "object") == "object"

    def to_arrow(self) -> pa.ChunkedArray:
        """Return `values`, which must have a dtype or an Arrow type, as a plain Arrow column."""
        values = self.values
        if not isinstance(values, pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
        return to_plain_column(values, self.metadata)

    def convert(self) -> Column:
        """Return the typed column. Raise `pa.ArrowException` if no Arrow type can hold it."""
        if self.has_objects:
            return convert_objects(self.values if isinstance(self.values, Sequence) else self.values.tolist())
        if self.is_categorical and not isinstance(self.values, pa.ChunkedArray):
            categorical = self.values.array
            labels = format_cells(RawColumn(self.name, categorical.categories).convert().cells)
            return Column(labels.take(pa.array(categorical.codes, mask=categorical.codes < 0)))
        cells = self.to_arrow()
        if self.is_untyped:
            return to_untyped_column(cells)
        return Column(format_cells(cells) if self.is_categorical else cells, is_uuid=self.is_uuid)


@dataclass
class Frame:
    """The columns of a source, and the levels of its pandas index if it has one."""

    columns: list[RawColumn]
    index: list[RawColumn] = field(default_factory=list)

    @property
    def fact_columns(self) -> list[RawColumn]:
        """The columns that facts or labels are selected from, which include the named fields of a stored index."""
        return [*self.columns, *(level for level in self.index if level.is_named_field)]

    def slice_rows(self, row_count: int) -> "Frame":
        """Return the first `row_count` rows."""
        columns, index = (
            [raw._replace(values=getattr(raw.values, "iloc", raw.values)[:row_count]) for raw in raw_columns]
            for raw_columns in (self.columns, self.index)
        )
        return Frame(columns, index)


def load_frame(table: Any) -> Frame:
    """Return the columns of `table`: a DataFrame, an Arrow table or stream, a dict, or a list of dicts or rows."""
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        return Frame(
            [_wrap_pandas_values(label, values) for label, values in table.items()],
            [
                _wrap_pandas_values("" if label is None else label, table.index.get_level_values(level))
                for level, label in enumerate(table.index.names)
            ],
        )
    if hasattr(table, "items"):  # a dict or a Series, from ids to labels
        return load_frame(list(table.items()))
    if hasattr(table, "__arrow_c_stream__"):
        return _load_arrow_table(table if isinstance(table, pa.Table) else pa.table(table))
    row_by_type = {type(row): row for row in table}
    if table and all(issubclass(type_, Mapping) for type_ in row_by_type):
        keys = dict.fromkeys(key for row in table for key in row)
        return Frame([RawColumn(_format_label(key), [row.get(key) for row in table]) for key in keys])
    for row in row_by_type.values():
        if isinstance(row, str | bytes | Mapping) or not hasattr(row, "__iter__"):
            raise UserError(f"A row is a tuple or a list of names, and {row!r:.80} is not.")
    return Frame([RawColumn(str(number), values) for number, values in enumerate(zip_longest(*table), 1)])


def _get_pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    """Return what pandas stored in `schema` about the DataFrame that it wrote, or an empty dict."""
    with suppress(ValueError):
        return dict(json.loads((schema.metadata or {}).get(b"pandas", b"{}")))
    return {}


def build_table(name: str, frame: Frame, notes: list[str], *, is_in_memory: bool) -> SourceTable:
    """Convert `frame` to the table `name`, and append to `notes` for each column that had to be skipped."""
    header, columns = _convert_columns(name, frame.columns, notes)
    level_names, levels = _convert_columns(name, frame.index, notes)
    labels = _get_integer_labels(levels[0].cells) if level_names == [""] else None
    if labels is None:
        for position, (level_name, level) in enumerate(zip(level_names, levels, strict=True)):
            default_names = ["id", "index"] if len(levels) == 1 else [f"level_{position}"]
            _insert_level(header, columns, position, [level_name] if level_name else default_names, level)
    table = SourceTable.from_columns(
        name, header, [column.cells for column in columns], [column.is_untyped for column in columns]
    )
    table.uuid_columns = frozenset(
        clean_name(heading) for heading, column in zip(header, columns, strict=True) if column.is_uuid
    )
    table.index_labels = np.arange(len(table)) if labels is None else labels
    if labels is None and levels and _is_key(table.data.select(range(len(levels)))):
        table.primary_key, table.is_key_index = table.data.column_names[: len(levels)], True
    elif labels is None and len(levels) == 1:
        table.index_labels = _get_repeated_labels(levels[0].cells)
    elif labels is not None and is_in_memory:
        is_unique = (np.diff(np.sort(labels)) != 0).all()
        table.row_numbers = labels if is_unique else np.arange(len(table))
    return table


def _wrap_pandas_values(label: Any, values: Any) -> RawColumn:
    """Wrap the Series or Index `values`, which has the column label or level name `label`."""
    if str(values.dtype).startswith("Sparse"):
        values = values.array.to_dense()
    elif isinstance(values.dtype, np.dtype) and not values.dtype.isnative:  # Arrow rejects the other byte order
        values = values.astype(values.dtype.newbyteorder())
    is_uuid = isinstance(getattr(values.dtype, "pyarrow_dtype", None), pa.UuidType)
    return RawColumn(_format_label(label), values, is_categorical=values.dtype.name == "category", is_uuid=is_uuid)


def _format_label(label: Any) -> str:
    """Return the column label `label` as text. That of a MultiIndex column is its non-empty levels."""
    if not isinstance(label, tuple):
        return str(label)
    return " ".join(level for level in map(str, label) if level and not _UNNAMED_LEVEL.fullmatch(level))


def _load_arrow_table(table: pa.Table) -> Frame:
    """Return the columns of `table`, and the index that pandas would restore from its metadata."""
    metadata, frame = _get_pandas_metadata(table.schema), Frame([])
    descriptions = {column.get("field_name"): column for column in metadata.get("columns", ())}
    stored_levels = metadata.get("index_columns", ())
    for field_, values in zip(table.schema, table.columns, strict=True):
        name, description = field_.name, descriptions.get(field_.name, {})
        is_level = name in stored_levels or bool(_INDEX_FIELD.fullmatch(name))
        if _INDEX_FIELD.fullmatch(name):
            name = "" if description.get("name") in (None, name) else str(description["name"])
        elif len(metadata.get("column_indexes", ())) > 1:
            with suppress(ValueError, SyntaxError):
                name = _format_label(ast.literal_eval(name) if name.startswith("(") else name)
        is_categorical = description.get("pandas_type") == "categorical"
        is_uuid = isinstance(field_.type, pa.UuidType)
        column = RawColumn(
            name, values, field_.metadata, is_categorical, is_uuid=is_uuid, is_named_field=name == field_.name
        )
        (frame.index if is_level else frame.columns).append(column)
    for level in stored_levels:
        if isinstance(level, dict) and level.get("kind") == "range":
            labels = np.arange(level["start"], level["stop"], level["step"])
            if len(table) in (0, len(labels)):  # otherwise rows were added or removed after pandas wrote the metadata
                name = "" if level.get("name") is None else str(level["name"])
                frame.index.append(RawColumn(name, pa.chunked_array([labels[: len(table)]])))
    return frame


def _convert_columns(
    table_name: str, raw_columns: Sequence[RawColumn], notes: list[str]
) -> tuple[list[str], list[Column]]:
    """Return the names and typed columns of `raw_columns`, without those that no Arrow type can hold."""
    names, columns = [], []
    for raw in raw_columns:
        try:
            columns.append(raw.convert())
            names.append(raw.name)
        except (pa.ArrowException, OverflowError) as error:
            notes.append(f"Skipped the column {table_name}.{raw.name}, whose type is not supported: {error}.")
        except UnicodeError as error:
            raise UserError(f"The column {table_name}.{raw.name} has text that is not valid Unicode.") from error
    return names, columns


def _get_integer_labels(cells: pa.ChunkedArray) -> NDArray[np.int64] | None:
    """Return `cells` as the labels of an integer index, or None if some are not 64-bit integers."""
    if (pa.types.is_integer(cells.type) and not cells.null_count) or not len(cells):
        with suppress(pa.ArrowException):
            return np.asarray(cells.cast(pa.int64()))
    return None


def _get_repeated_labels(cells: pa.ChunkedArray) -> NDArray[np.int64]:
    """Return the row labels of an index that has repeats or gaps: its integers, or else the positions of its rows."""
    if not pa.types.is_temporal(cells.type):
        with suppress(pa.ArrowException):
            return np.asarray(cells.cast(pa.int64()).fill_null(np.iinfo(np.int64).min))
    return np.arange(len(cells))


def _insert_level(header: list[str], columns: list[Column], position: int, names: list[str], level: Column) -> None:
    """Insert the index `level` at `position`, under the first of `names` that no different column has."""
    lowered = [clean_name(heading).lower() for heading in header]
    for name in (*names, f"{names[0]} index"):
        if clean_name(name).lower() not in lowered:
            break
        if (duplicate := lowered.index(clean_name(name).lower())) >= position and columns[duplicate].cells.equals(
            level.cells
        ):
            name, level = header.pop(duplicate), columns.pop(duplicate)
            break
    header.insert(position, name)
    columns.insert(position, level)


def _is_key(levels: pa.Table) -> bool:
    """Return whether the rows of `levels` are distinct and have no nulls."""
    if any(level.null_count or pa.types.is_nested(level.type) for level in levels.columns):
        return False
    return len(levels.group_by(levels.column_names).aggregate([])) == len(levels)
