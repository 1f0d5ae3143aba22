"""The Kùzu database: its schema, bulk loading, and queries that return Arrow tables."""

import importlib.util  # noqa: F401  Kùzu's Arrow parameters use it without importing it
import math
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import kuzu
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from abduce.graphstore.engine.deadline import check_deadline, get_remaining_seconds
from abduce.graphstore.render.cypher import format_string_list
from abduce.graphstore.store.allocator import zero_allocations

_ENTITY_COLUMNS = "key INT64 PRIMARY KEY, id STRING, label STRING, number DOUBLE, date TIMESTAMP"
_SCHEMA = (
    f"CREATE NODE TABLE Entity({_ENTITY_COLUMNS})",
    "CREATE NODE TABLE Relation(key INT64 PRIMARY KEY, id STRING, label STRING, type STRING)",
    "CREATE REL TABLE Fact(FROM Entity TO Entity, relation INT32, split INT8)",
    f"CREATE NODE TABLE RetiredEntity({_ENTITY_COLUMNS})",
    "CREATE NODE TABLE WithdrawnFact(digest INT64 PRIMARY KEY, split INT64)",
)

# By default Kùzu reserves most of the host's memory and an 8 TB mapping. Even unused, both count against `ulimit -v`.
_MIN_BUFFER_POOL_BYTES = 512 << 20
_BUFFER_BYTES_PER_FACT, _BULK_LOAD_BUFFER_BYTES_PER_FACT = 160, 192
_SIZE_MARGIN_BYTES = 128 << 20
_MAX_WRITE_AMPLIFICATION = 4  # bytes on disk per byte of rows written
_MAX_TIMEOUT_SECONDS = 86_400
_TIMEOUT_MARGIN_MS = 10  # so that a query is interrupted only after the deadline has passed


class DatabaseError(Exception):
    """An error from Kùzu. Kùzu has no error classes, so the properties classify it by its message."""

    @property
    def is_locked(self) -> bool:
        return str(self).startswith("IO exception: Could not set lock")

    @property
    def is_out_of_memory(self) -> bool:
        return str(self).startswith(("Buffer manager exception", "std::bad_alloc", "Resource temporarily unavailable"))


class Database:
    """A thread-safe handle on the database at `path`, which closes when it is garbage-collected.

    Its memory limits are derived from `fact_count` and `load_bytes`, the size of the rows that will be written.
    """

    def __init__(self, path: Path, fact_count: int, *, writable: bool = False, load_bytes: int = 0) -> None:
        file_bytes, growth_bytes = path.stat().st_size if path.exists() else 0, _MAX_WRITE_AMPLIFICATION * load_bytes
        max_file_bytes = file_bytes * (1 + writable) + growth_bytes + _SIZE_MARGIN_BYTES
        bytes_per_fact = _BUFFER_BYTES_PER_FACT if path.exists() else _BULK_LOAD_BUFFER_BYTES_PER_FACT
        is_editing = writable and path.exists()  # an edit has no large query results
        buffer_pool_bytes = max(_MIN_BUFFER_POOL_BYTES, bytes_per_fact * fact_count) // (1 + is_editing) + growth_bytes
        self._idle_connections: list[kuzu.Connection] = []  # connecting costs half as much as a small query
        try:
            self._database = kuzu.Database(
                str(path.absolute()),
                read_only=not writable,
                buffer_pool_size=buffer_pool_bytes,
                max_db_size=1 << max_file_bytes.bit_length(),
                max_num_threads=1,  # parallelism comes from concurrent requests
            )
        except (RuntimeError, MemoryError, IndexError, ValueError) as error:  # the last three mean a corrupt file
            raise DatabaseError(str(error)) from error

    def query(self, cypher: str) -> pa.Table:
        """Run the query `cypher` on a pooled connection, within the current time limit, and return all its rows."""
        remaining_seconds = get_remaining_seconds()
        with _translate_kuzu_errors():
            try:
                connection = self._idle_connections.pop()
            except IndexError:
                connection = kuzu.Connection(self._database)
            try:
                has_timeout = remaining_seconds < _MAX_TIMEOUT_SECONDS
                connection.set_query_timeout(
                    math.ceil(1000 * remaining_seconds) + _TIMEOUT_MARGIN_MS if has_timeout else 0
                )
                with cast(kuzu.QueryResult, connection.execute(cypher)) as result:
                    return result.get_as_arrow(-1)
            finally:
                self._idle_connections.append(connection)

    def write(self, statements: Iterable[str], rows: pa.Table | None = None) -> None:
        """Run `statements`, which can refer to `rows` as `$rows`.

        A connection retains its parameters until it closes, so this does not use the pool.
        """
        with _translate_kuzu_errors(), kuzu.Connection(self._database) as connection:
            # A single call, because each return to Python waits for the GIL.
            connection.execute(";".join(statements), {} if rows is None else {"rows": rows})

    def append_tables(self, tables: Mapping[str, pa.Table]) -> None:
        """Bulk-load `tables` by name. Their columns are in schema order, with head and tail first for `Fact`."""
        for name, rows in tables.items():
            if len(rows):
                self.write([f"COPY {name} FROM $rows"], rows)

    def close(self) -> None:
        """Close the pooled connections and the database."""
        while self._idle_connections:
            self._idle_connections.pop().close()
        self._database.close()


@contextmanager
def _translate_kuzu_errors() -> Iterator[None]:
    """Convert Kùzu's errors to `DatabaseError`, or to the deadline's error if the query was interrupted."""
    try:
        yield
    except RuntimeError as error:
        # Kùzu's frames hold query results, whose destructors crash the process if they run after the database closes.
        traceback.clear_frames(error.__traceback__)
        check_deadline()
        raise DatabaseError(str(error)) from error


def to_integer_array(column: pa.ChunkedArray) -> NDArray[Any]:
    """Convert an integer `column` without nulls to NumPy. `to_numpy` would import pandas, which takes 0.1 seconds."""
    chunks = [
        np.frombuffer(chunk.buffers()[1], f"i{chunk.type.byte_width}", len(chunk))
        for chunk in column.chunks
        if len(chunk)
    ]
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.zeros(0, np.int64), *chunks])


@contextmanager
def open_for_writing(path: Path, fact_count: int, load_bytes: int) -> Iterator[Database]:
    """Yield the database at `path`, writable, and close it afterwards. The other arguments are as for `Database`.

    Kùzu pads its header, catalog and metadata pages with uninitialized heap memory, about 12 KB in all. That memory
    can hold any text that the process has handled, including erased names, so it is zeroed.
    """
    with zero_allocations(), closing(Database(path, fact_count, writable=True, load_bytes=load_bytes)) as database:
        yield database


def create_database(path: Path, tables: Mapping[str, pa.Table]) -> None:
    """Create a database at `path` with the current schema, and bulk-load `tables` into it."""
    load_bytes = sum(rows.nbytes for rows in tables.values())
    with open_for_writing(path, len(tables["Fact"]), load_bytes) as database:
        # A variable-length path's filter cannot query the Relation table, so a macro maps ids to keys.
        ids = format_string_list(tables["Relation"]["id"].to_pylist())
        database.write([*_SCHEMA, f"CREATE MACRO relation_key(id) AS list_position({ids}, id) - 1"])
        database.append_tables(tables)
        database.write(["CHECKPOINT"])
