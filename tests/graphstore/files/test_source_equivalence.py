"""The same typed table gives the same graph from SQLite, Parquet, a DataFrame and a workbook."""

import random
import sqlite3
from collections.abc import Callable
from contextlib import closing
from datetime import date, datetime, timedelta
from typing import NamedTuple

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import abduce
from abduce.graphstore.store.directory import GraphStore

NUMERIC_TEXTS = ["3.1", "3.10", "007", "7", "7.0", "1e3", "-5", "12"]
# In a workbook, the texts NULL, \N and #N/A are documented to be missing values, so they are not among these.
AWKWARD_TEXTS = [
    *("NA", "null", "True", "=1+1", "t:1", "2024-03-20", 'say "hi"', "back\\slash", "a,b;c", "two\nlines", " padded "),
    *("Malmö", "Malmo\u0308", "東京", "🙂", "no\xa0break", "#1", "O'Neil"),
]
COLUMN_NAMES = [
    *("distance_to", "red_blood_cell", "yearID", "zip", "price", "created_at", "select", "Größe (cm)", "a.b", "a, b"),
    *('say "hi"', " padded ", "50%", "index", "名前", "name"),
]


class ColumnType(NamedTuple):
    sql_type: str
    arrow_type: pa.DataType
    relation_type: str | None  # None for text
    sample_value: Callable[[random.Random], object]


COLUMN_TYPES = [
    ColumnType("INTEGER", pa.int64(), "number", lambda rng: rng.randint(-(10 ** rng.randint(0, 14)), 10**5)),
    ColumnType("REAL", pa.float64(), "number", lambda rng: float(f"{rng.randint(-9999, 9999)}e{rng.randint(-9, 9)}")),
    ColumnType("REAL", pa.float64(), "number", lambda rng: float(rng.randint(0, 5))),
    ColumnType("TEXT", pa.string(), None, lambda rng: rng.choice(NUMERIC_TEXTS)),
    ColumnType("TEXT", pa.string(), None, lambda rng: rng.choice(AWKWARD_TEXTS)),
    ColumnType("BOOLEAN", pa.bool_(), None, lambda rng: rng.random() < 0.5),
    ColumnType("DATE", pa.date32(), "date", lambda rng: date(1950, 1, 1) + timedelta(rng.randrange(30_000))),
    ColumnType(
        "TIMESTAMP",
        pa.timestamp("us"),
        "date",
        lambda rng: datetime(1965, 1, 1) + timedelta(rng.randrange(25_000), rng.choice([0, rng.randrange(86_400)])),
    ),
]


def generate_table(rng):
    """Return a table with a key and a column of each type, in random order and with gaps, and its types by name."""
    row_count = rng.randint(5, 30)
    keys = rng.sample(range(1000), row_count)
    key_type = rng.choice([COLUMN_TYPES[0], COLUMN_TYPES[3]])
    columns = {"id": pa.array(keys if key_type.sql_type == "INTEGER" else [f"{key:04}" for key in keys])}
    types = dict(
        zip(rng.sample(COLUMN_NAMES, len(COLUMN_TYPES)), rng.sample(COLUMN_TYPES, len(COLUMN_TYPES)), strict=True)
    )
    for name, type_ in types.items():
        gaps = rng.sample(range(row_count), rng.choice([0, 1, row_count // 2]))
        values = [None if row in gaps else type_.sample_value(rng) for row in range(row_count)]
        columns[name] = pa.array(values, type_.arrow_type)
    return pa.table(columns), {"id": key_type} | types


def write_sqlite(table, types, path):
    definitions = ", ".join('"{}" {}'.format(name.replace('"', '""'), type_.sql_type) for name, type_ in types.items())
    rows = [[str(cell) if isinstance(cell, date) else cell for cell in row.values()] for row in table.to_pylist()]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE t ({definitions})")
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(types))})", rows)
    return path


def write_workbook(table, path):
    workbook = openpyxl.Workbook()
    workbook.active.title = "t"
    for row_number, row in enumerate([table.column_names, *map(dict.values, table.to_pylist())], 1):
        for column_number, value in enumerate(row, 1):
            cell = workbook.active.cell(row_number, column_number, value)
            if isinstance(value, str):
                cell.data_type = "s"  # openpyxl would write "=1+1" as a formula
    workbook.save(path)
    return path


def ingest_and_describe(source, directory):
    """Return the labelled facts, the relation types and the schema mapping of the graph of `source`."""
    with abduce.ingest(source, directory) as graph:
        relations = {relation.id: (relation.label, relation.type) for relation in graph.relations().relations}
    with GraphStore(directory) as store:
        data = store.graph_data
        entities = list(zip(data.entity_ids, data.entity_labels, strict=True))
        facts = {
            (entities[head], data.relation_ids[relation], entities[tail])
            for head, relation, tail, _ in data.facts.tolist()
        }
        return facts, relations, store.manifest.schema_mapping


@pytest.mark.parametrize("seed", range(4))
def test_same_typed_table_gives_the_same_graph_from_each_source(seed, tmp_path):
    table, types = generate_table(random.Random(seed))
    parquet.write_table(table, tmp_path / "t.parquet")
    facts, relations, mapping = ingest_and_describe(tmp_path / "t.parquet", tmp_path / "parquet")
    for name, type_ in types.items():
        if name not in ("id", "name"):
            relation = f"t.{name.strip()}"
            assert relations[relation][1] == type_.relation_type, name
            assert sum(fact[1] == relation for fact in facts) == len(table) - table[name].null_count, name

    # By default, pandas makes floats of integers with gaps, and objects of booleans with gaps.
    frame = table.to_pandas(types_mapper=pd.ArrowDtype if seed % 2 else None)
    sources = {
        "sqlite": write_sqlite(table, types, tmp_path / "t.sqlite"),
        "dataframe": {"t": frame},
        "workbook": write_workbook(table, tmp_path / "t.xlsx"),
    }
    for name, source in sources.items():
        assert ingest_and_describe(source, tmp_path / name) == (facts, relations, mapping), name
