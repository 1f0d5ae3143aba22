"""A table as its source gives it: typed Arrow columns, and the keys that the source declares."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from abduce.graphstore.files.name_cleaning import clean_name
from abduce.graphstore.store.schema_mapping import ForeignKey

NULL_MARKERS = ("", "NULL", "\\N", "#N/A")  # the cells of a text file or a workbook that are read as nulls
_UNNAMED_INDEX_HEADINGS = ("", "Unnamed: 0")  # as R and pandas write row names, and as pandas reads them back


@dataclass
class SourceTable:
    """A table in which each row is an entity. A missing cell is a null."""

    name: str
    data: pa.Table
    # String columns for which the source has no type, so that it is inferred. Their cells have passed `clean_name`.
    untyped_columns: frozenset[str] = frozenset()
    uuid_columns: frozenset[str] = frozenset()  # string columns that the source holds as UUIDs
    primary_key: Sequence[str] = ()  # as declared
    is_key_index: bool = False  # whether `primary_key` is a DataFrame's index
    foreign_keys: list[ForeignKey] = field(default_factory=list)  # as declared; no `target_columns` means the key
    # What identifies a row if there is no key: SQLite's rowid, or a DataFrame's integer index. None counts from 1.
    row_numbers: NDArray[np.int64] | None = None
    # Each row's label in the integer index that pandas has, or would give it on reading the source. None if unknown.
    index_labels: NDArray[np.int64] | None = None
    unnamed_first_column: str = ""  # the name that the first column was given, if it has no heading
    is_text_file: bool = False  # in any other source, an untyped column mixes text with the text of typed cells
    prefers_decimal_comma: bool = False  # as a file with semicolons does, so that 1.490 may be 1490

    def __post_init__(self) -> None:
        self.name = clean_table_name(self.name)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def is_numbered_by_index(self) -> bool:
        """Whether `row_numbers` are the labels of a DataFrame's index."""
        return self.row_numbers is not None and np.array_equal(self.row_numbers, self.index_labels)  # type: ignore[arg-type]

    def find_saved_index_column(self) -> str:
        """Return the column in which a file has an integer index that differs from `index_labels`, or ""."""
        if self.unnamed_first_column in self.data.column_names and self.row_numbers is None:
            with suppress(pa.ArrowException):
                labels = np.asarray(self.data[self.unnamed_first_column].cast(pa.int64()))
                if self.index_labels is not None and not np.array_equal(labels, self.index_labels):
                    return self.unnamed_first_column
        return ""

    @classmethod
    def from_columns(
        cls, name: str, header: Sequence[str], columns: Iterable[pa.Array | pa.ChunkedArray], is_untyped: Iterable[bool]
    ) -> "SourceTable":
        """Build a table with a distinct name for each of `columns`, omitting those with no heading and no values."""
        named_columns, untyped_columns = dict[str, pa.Array | pa.ChunkedArray](), set[str]()
        unnamed_column = ""
        for number, (heading, column, needs_inference) in enumerate(zip(header, columns, is_untyped, strict=True), 1):
            heading = clean_name(heading)
            if not heading and column.null_count == len(column):
                continue
            if number == 1 and heading in _UNNAMED_INDEX_HEADINGS and "id" not in header:
                heading = "id"
            while not heading or heading in named_columns:
                heading = f"{heading or 'column'} {number}"
            named_columns[heading] = column
            if number == 1 and clean_name(header[0]) in _UNNAMED_INDEX_HEADINGS:
                unnamed_column = heading
            if needs_inference:
                untyped_columns.add(heading)
        return cls(name, pa.table(named_columns), frozenset(untyped_columns), unnamed_first_column=unnamed_column)


def clean_table_name(name: str) -> str:
    """Return `name` in a form that can prefix a row's id, in which a colon ends the table's name."""
    return clean_name(re.sub('[:"]', "_", name)) or "row"
