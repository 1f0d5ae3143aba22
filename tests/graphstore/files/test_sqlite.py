"""The types, keys and journal modes of SQLite databases."""

import gzip
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from abduce.errors import UserError
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables import sqlite
from abduce.graphstore.store.schema_mapping import ForeignKey

MOMENT = datetime(2024, 3, 20, 1, 2, 5)
WAL_SCRIPT = "PRAGMA journal_mode = wal; CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (2);"


@pytest.fixture
def read_script(tmp_path):
    """A function that runs a script in a new database, and returns its tables by name and the report's notes."""

    def read(script):
        with closing(sqlite3.connect(tmp_path / "d.sqlite")) as database:
            database.create_function("custom", 1, abs, deterministic=True)
            database.executescript(f"PRAGMA synchronous = off; {script}")
        tables = sqlite.read_sqlite(tmp_path / "d.sqlite", report := IngestReport())
        return {table.name: table for table in tables}, report.notes

    return read


def read_ids(path):
    return sqlite.read_sqlite(path, IngestReport())[0].data["id"].to_pylist()


@pytest.mark.parametrize(
    ("declared_type", "literals", "expected", "is_untyped"),
    [
        ("TEXT", "'3.1'|'3.10'|'a '|NULL", ["3.1", "3.10", "a ", None], False),
        ("", "'007'", ["007"], False),
        ("INTEGER", "-9007199254740993|''|NULL", [-9007199254740993, None, None], False),
        ("NUMERIC", "1|2|2.5", [1.0, 2.0, 2.5], False),
        ("NUMERIC", "9007199254740993|0.1", [Decimal(9007199254740993), Decimal("0.1")], False),
        ("REAL", "1.5|2|' NA'", ["1.5", "2", "NA"], True),
        ("REAL", "'$5'", ["$5"], True),
        ("BOOLEAN", "1|0|NULL", [True, False, None], False),
        ("BOOLEAN", "1|2", [1, 2], False),
        ("BLOB", "x'00ff'", [b"\0\xff"], False),
        ("DATE", "'2024-03-20'|''", [date(2024, 3, 20), None], False),
        ("DATE", "'31/03/2024'", ["31/03/2024"], True),
        ("DATE", "20240320", [datetime(2024, 3, 20)], False),
        ("DATE", "julianday('2024-03-20')|2460390", [datetime(2024, 3, 20), datetime(2024, 3, 20, 12)], False),
        ("DATE", "1999|2005", [1999, 2005], False),
        ("DATETIME", "'2024-03-20T10:02:05+09:00'", [MOMENT.replace(tzinfo=UTC)], False),
        ("TIMESTAMP", "1710896525|253402300799|NULL", [MOMENT, datetime(9999, 12, 31, 23, 59, 59), None], False),
        ("TIMESTAMP", "-86400000|2592000", [datetime(1967, 4, 7), datetime(1970, 1, 31)], False),
        ("TIMESTAMP", "1710896525000|8640000000", [MOMENT, datetime(1970, 4, 11)], False),
        ("TIMESTAMP", "1710896525000000", [MOMENT], False),
        (
            "DATETIME",
            "'2024-03-20 01:02:05'|1710896525|1710896525000|julianday('2024-03-20 01:02:05')",
            [MOMENT] * 4,
            False,
        ),
    ],
    ids=range(21),
)
def test_type_follows_from_the_values_and_the_declaration(
    read_script, monkeypatch, declared_type, literals, expected, is_untyped
):
    monkeypatch.setattr(sqlite, "_BATCH_CELL_COUNT", 4)  # two rows, so that storage classes differ between batches
    rows = "), (".join(literals.split("|"))
    table = read_script(f"CREATE TABLE t (x {declared_type}); INSERT INTO t VALUES ({rows})")[0]["t"]
    values = table.data["x"].to_pylist()
    assert (values, type(values[0]), bool(table.untyped_columns)) == (expected, type(expected[0]), is_untyped)


def test_declared_keys_rowids_and_generated_columns_are_read(read_script):
    tables, notes = read_script(
        """
        CREATE TABLE "k:1" (code TEXT COLLATE NOCASE PRIMARY KEY, exact TEXT UNIQUE);
        CREATE TABLE r (a REFERENCES "k:1", b REFERENCES "k:1" (exact), rowid,
            twice AS (rowid * 2), c AS (custom(rowid)));
        INSERT INTO r (oid, a, b, rowid) VALUES (5, 'us', 'x', 1), (9, 'US', 'y', 4);
        """
    )
    assert (tables["k_1"].primary_key, tables["k_1"].row_numbers, len(tables["k_1"])) == (["code"], None, 0)
    assert set(tables["r"].foreign_keys) == {
        ForeignKey(columns=("a",), target_table="k_1", ignores_case=True),
        ForeignKey(columns=("b",), target_table="k_1", target_columns=("exact",)),
    }
    assert (tables["r"].row_numbers.tolist(), tables["r"].data["twice"].to_pylist()) == ([5, 9], [2, 8])
    assert len(notes) == 1 and "r.c, which cannot be computed" in notes[0]


def test_reference_is_converted_like_its_target(read_script):
    tables, _ = read_script(
        """
        CREATE TABLE k (start TIMESTAMP PRIMARY KEY, day TEXT UNIQUE);
        CREATE TABLE r (start INTEGER REFERENCES k, day DATE REFERENCES K (DAY));
        INSERT INTO k VALUES (1710896525, '2024-03-20 00:00'); INSERT INTO r SELECT * FROM k;
        """
    )
    assert (
        tables["r"].data.to_pylist() == tables["k"].data.to_pylist() == [{"start": MOMENT, "day": "2024-03-20 00:00"}]
    )


def test_blobs_among_other_values_are_skipped_except_in_a_key(read_script):
    tables, notes = read_script("CREATE TABLE t (k PRIMARY KEY, x); INSERT INTO t VALUES (x'ff', x'ff'), ('a', 2)")
    assert tables["t"].data.to_pydict() == {"k": ["ff", "a"], "x": [None, 2]}
    assert notes == ["Binary values of t.x were skipped: 1."]


def test_invalid_utf8_error_names_the_column(read_script):
    with pytest.raises(UserError, match="the column 'city' of the table 't' has text that is not UTF-8"):
        read_script("CREATE TABLE t (city TEXT); INSERT INTO t VALUES (CAST(x'4d616c6df6' AS TEXT))")


def test_wal_database_is_read_without_changing_its_directory(tmp_path):
    (live := tmp_path / "live").mkdir()
    with closing(sqlite3.connect(live / "d.sqlite")) as writer:
        writer.executescript(WAL_SCRIPT)
        writer.execute("INSERT INTO t VALUES (3)")  # not committed
        assert read_ids(live / "d.sqlite") == [1, 2]
        shutil.copytree(live, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    (tmp_path / "d.sqlite.gz").write_bytes(gzip.compress((live / "d.sqlite").read_bytes()))
    contents = {path: path.read_bytes() for path in tmp_path.rglob("d.*")}
    assert len(contents) == 4
    for name in ("live/d.sqlite", "copy/d.sqlite", "d.sqlite.gz"):
        assert read_ids(tmp_path / name) == [1, 2]
    assert {path: path.read_bytes() for path in tmp_path.rglob("d.*")} == contents
