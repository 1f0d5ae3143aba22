"""Reads the tables of a SQLite database, with their declared keys. No file is changed or left behind."""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from types import NoneType

import numpy as np
import pyarrow as pa

from abduce.errors import UserError
from abduce.graphstore.files.inputs import open_input
from abduce.graphstore.files.name_cleaning import clean_name
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.source_table import SourceTable, clean_table_name
from abduce.graphstore.files.tables.sqlite_types import resolve_column
from abduce.graphstore.store.schema_mapping import ForeignKey

# Excludes SQLite's internal tables, virtual tables, and the shadow tables of those.
_TABLE_NAMES_QUERY = """
    SELECT name FROM sqlite_master AS own WHERE type = 'table' AND rootpage AND name NOT GLOB 'sqlite_*'
    AND NOT EXISTS (
        SELECT 1 FROM sqlite_master WHERE type = 'table' AND NOT rootpage AND own.name IN (
            name || '_content', name || '_data', name || '_idx', name || '_docsize', name || '_config', name || '_stat',
            name || '_segments', name || '_segdir', name || '_node', name || '_parent', name || '_rowid'))
"""
_TARGET_TYPES_QUERY = """
    SELECT reference."from", target.type
    FROM pragma_foreign_key_list(?) AS reference, pragma_table_xinfo(reference."table") AS target
    WHERE coalesce(target.name = reference."to" COLLATE NOCASE, target.pk = reference.seq + 1)
"""
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}  # by storage class
_BATCH_CELL_COUNT = 1 << 16
_FORMAT_VERSIONS = slice(18, 20)  # the bytes of the file's header that select the journal mode
_ROLLBACK_VERSIONS, _WAL_VERSIONS = b"\1\1", b"\2\2"


def read_sqlite(path: Path, report: IngestReport) -> list[SourceTable]:
    """Return the tables of the database at `path`, in order of name."""
    try:
        with _open_database(path) as database:
            database.execute("BEGIN")  # so that all tables are read from one snapshot
            names = sorted(name for (name,) in database.execute(_TABLE_NAMES_QUERY))
            return [_read_table(database, name, report) for name in names]
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be read as a SQLite database: {error}.") from error
    except UnicodeError as error:
        raise UserError(f"{path}: {error}. Convert the database's text to UTF-8.") from error


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Connect to the database at `path` without creating the -wal and -shm files that a reader in WAL mode would."""
    if path.suffix.lower() == ".gz":
        with open_input(path, None) as file, closing(sqlite3.connect(":memory:")) as database:
            if content := bytearray(file.read()):
                content[_FORMAT_VERSIONS] = _ROLLBACK_VERSIONS  # an in-memory database cannot be in WAL mode
                database.deserialize(content)
            del content
            yield database
        return
    target = path.resolve()
    log, shared_memory = Path(f"{target}-wal"), Path(f"{target}-shm")
    # Closing a file releases all of this process's locks on it, so one that may have a live connection is not opened.
    if (log.exists() and shared_memory.exists()) or not _is_in_wal_mode(path):
        with closing(sqlite3.connect(f"{target.as_uri()}?mode=ro", uri=True)) as database:
            yield database
        return
    modification_time = target.stat().st_mtime_ns
    if log.exists():
        with _connect_to_copy(target, log) as database:
            yield database
    else:
        with closing(sqlite3.connect(f"{target.as_uri()}?immutable=1", uri=True)) as database:
            yield database
    if target.stat().st_mtime_ns != modification_time:  # neither connection holds a lock on it
        raise UserError(f"{path} was modified while it was being read. Try again.")


def _is_in_wal_mode(path: Path) -> bool:
    with open_input(path, None) as file:
        return bool(file.read(_FORMAT_VERSIONS.stop)[_FORMAT_VERSIONS] == _WAL_VERSIONS)


@contextmanager
def _connect_to_copy(path: Path, log: Path) -> Iterator[sqlite3.Connection]:
    """Connect to a temporary copy of the database at `path` and of its write-ahead `log`."""
    with TemporaryDirectory() as directory:
        try:
            for source in (path, log):
                shutil.copyfile(source, Path(directory, source.name))
        except OSError as error:
            raise UserError(f"Cannot copy {source} to {directory} to read it: {error.strerror or error}.") from error
        with closing(sqlite3.connect(Path(directory, path.name))) as database:
            yield database


def _read_table(database: sqlite3.Connection, name: str, report: IngestReport) -> SourceTable:
    """Read the table `name`, including its generated columns."""
    declared_types = {}
    for column, declared_type in database.execute("SELECT name, type FROM pragma_table_xinfo(?)", [name]).fetchall():
        try:
            database.execute(f"SELECT {_quote(column)} FROM {_quote(name)} LIMIT 0")
            declared_types[column] = declared_type
        except sqlite3.OperationalError as error:  # it is generated by a function that an application defines
            report.notes.append(f"Skipped the column {name}.{column}, which cannot be computed: {error}.")
    primary_key, foreign_keys = _get_primary_key(database, name), _get_foreign_keys(database, name)
    # SQLite compares a reference under the type of its target, so both have to be converted alike.
    declared_types |= {
        column: type_ for column, type_ in database.execute(_TARGET_TYPES_QUERY, [name]) if column in declared_types
    }
    lowered_names = {column.lower() for column in declared_types}
    rowid = [] if primary_key else [alias for alias in ("rowid", "_rowid_", "oid") if alias not in lowered_names][:1]
    stored_columns = _fetch_columns(database, name, [*declared_types, *rowid])

    key_columns = {*map(clean_name, primary_key), *(column for key in foreign_keys for column in key.columns)}
    columns = []
    for (column, declared_type), parts in zip(declared_types.items(), stored_columns, strict=False):
        if len(parts) > 1 and pa.types.is_binary(parts[-1].type) and clean_name(column) not in key_columns:
            blobs = parts.pop()
            report.notes.append(f"Binary values of {name}.{column} were skipped: {len(blobs) - blobs.null_count:,}.")
        columns.append(resolve_column(f"{name}.{column}", declared_type, parts, report.notes))
    table = SourceTable.from_columns(
        name, list(declared_types), [column.cells for column in columns], [column.is_untyped for column in columns]
    )
    table.primary_key, table.foreign_keys = list(map(clean_name, primary_key)), foreign_keys
    table.index_labels = np.arange(len(table))
    if rowid:
        table.row_numbers = stored_columns[-1][0].cast(pa.int64()).to_numpy()
    return table


def _fetch_columns(database: sqlite3.Connection, table: str, columns: Sequence[str]) -> list[list[pa.ChunkedArray]]:
    """Return, for each of `columns`, an array for each storage class in it, with nulls in the rows of the others."""
    batches: list[list[dict[type, pa.Array]]] = [[] for _ in columns]
    batch_sizes = []
    try:
        cursor = database.execute(f"SELECT {', '.join(map(_quote, columns))} FROM {_quote(table)}")
        while rows := cursor.fetchmany(_BATCH_CELL_COUNT // len(columns)):
            batch_sizes.append(len(rows))
            for column_batches, cells in zip(batches, zip(*rows, strict=True), strict=True):
                column_batches.append(_split_by_storage_class(cells))
    except sqlite3.OperationalError as error:
        if (message := str(error)).startswith("Could not decode to UTF-8 column"):
            column = message.partition(" column ")[2].partition(" with text ")[0]
            raise UnicodeError(f"the column {column} of the table {table!r} has text that is not UTF-8") from error
        raise
    return [_join_batches(column_batches, batch_sizes) for column_batches in batches]


def _split_by_storage_class(cells: Sequence[object]) -> dict[type, pa.Array]:
    classes = set(map(type, cells)) - {NoneType}
    return {
        class_: pa.array(
            cells if len(classes) == 1 else [cell if type(cell) is class_ else None for cell in cells],
            _ARROW_TYPES[class_],
        )
        for class_ in classes
    }


def _join_batches(batches: list[dict[type, pa.Array]], batch_sizes: list[int]) -> list[pa.ChunkedArray]:
    """Join the arrays of each storage class in `batches`. A column without values has one array of nulls."""
    parts = [
        pa.chunked_array(
            [
                batch[class_] if class_ in batch else pa.nulls(size, type_)
                for batch, size in zip(batches, batch_sizes, strict=True)
            ]
        )
        for class_, type_ in _ARROW_TYPES.items()
        if any(class_ in batch for batch in batches)
    ]
    return parts or [pa.chunked_array([pa.nulls(sum(batch_sizes))])]


def _get_primary_key(database: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table])]


def _get_foreign_keys(database: sqlite3.Connection, table: str) -> list[ForeignKey]:
    query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
    foreign_keys = []
    for (_, target_table), rows in groupby(database.execute(query, [table]).fetchall(), lambda row: row[:2]):
        _, _, columns, targets = zip(*rows, strict=True)
        target_columns = list(filter(None, targets))
        compared_columns = target_columns or _get_primary_key(database, target_table)
        foreign_keys.append(
            ForeignKey(
                columns=tuple(map(clean_name, columns)),
                target_table=clean_table_name(target_table),
                target_columns=tuple(map(clean_name, target_columns)),
                ignores_case=any(_ignores_case(database, target_table, column) for column in compared_columns),
            )
        )
    return foreign_keys


def _ignores_case(database: sqlite3.Connection, table: str, column: str) -> bool:
    """Return whether the collation of `column` equates 'a' and 'A'. A UNION uses that of its first operand."""
    query = f"SELECT {_quote(column)} FROM {_quote(table)} WHERE 0 UNION SELECT 'a' UNION SELECT 'A'"
    try:
        return len(database.execute(query).fetchall()) == 1
    except sqlite3.OperationalError:  # the table is missing, or an application defines the collation
        return False


def _quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
