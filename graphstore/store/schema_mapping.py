"""The schema mapping: how each source table becomes facts. The manifest stores it, and the field names are its keys."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from abduce.graphstore.store.column_format import ColumnFormat

KeyType: TypeAlias = Literal["integer", "float", "decimal", "date", "timestamp", "utc_timestamp", "uuid", "text"]


class ForeignKey(BaseModel, frozen=True):
    """A reference from `columns` to the `target_columns` of `target_table`."""

    columns: tuple[str, ...]
    target_table: str
    target_columns: tuple[str, ...] = ()
    ignores_case: bool = False  # as under SQLite's NOCASE collation


class TableMapping(BaseModel):
    """The roles and formats of one table's columns."""

    columns: list[str] = []  # all that have been seen, including the skipped ones
    primary_key: list[str] = []  # empty if rows are identified by number
    key_types: list[KeyType] = []  # in the source, for each column of the key, since ids do not tell 7 from "7"
    is_key_index: bool = False  # the key, or else the row numbers, came from a DataFrame's index
    saved_index_column: str = ""  # holds index labels too, if pandas reads the source file with `index_col=0`
    label_columns: list[str] = []
    foreign_keys: list[ForeignKey] = []
    formats: dict[str, ColumnFormat] = {}  # by column, once it has had a value
    skipped_columns: list[str] = []
    is_junction: bool = False  # each row is one fact, from the first foreign key's target to the second's
    is_recovered: bool = False  # derived from the facts, so an unknown column may be one that the user skipped
    has_row_index: bool = False  # whether the row index file still describes this table


class SchemaMapping(BaseModel):
    """The mapping of each table, and the user's options that also apply to tables and columns that come later."""

    tables: dict[str, TableMapping] = {}
    types: dict[str, str] = {}
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: list[str] = []
