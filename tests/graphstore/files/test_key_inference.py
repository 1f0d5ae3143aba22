"""The primary keys, foreign keys and junction tables that are inferred or declared."""

import random
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pytest

from abduce.graphstore.files.inputs import to_sources
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.reader import SourceReader
from tests.graphstore.files.test_tables import create_database

SHUFFLED = random.Random(0).sample(range(1, 31), 30)


def read_tables(source, **options):
    """Return the mappings, the facts and the notes of `source`, without building a graph."""
    reader = SourceReader(ReadOptions.from_keywords(**options), ())
    for item in to_sources(source, "the table"):
        assert not list(reader.read_facts(item))
    converted = reader.convert_tables()
    return converted.mapping.tables, set(converted.facts.list_facts()), " ".join(reader.report.notes)


@pytest.fixture
def read_csv_tables(tmp_path):
    def read(options=None, **texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return read_tables(tmp_path, **options or {})

    return read


def get_pairs(facts, relation_id):
    return {(head, tail) for head, relation, tail in facts if relation == relation_id}


@pytest.mark.parametrize(
    ("heading", "cells", "expected_key", "expected_note"),
    [
        ("customer", SHUFFLED, ["customer"], ""),
        ("customer", [n * 7 for n in SHUFFLED], [], "keys={'s': 'customer'}"),
        ("id", ["", *SHUFFLED[1:]], ["id"], "missing or repeated: 1"),
        ("id", ["NA", *(f"{n}.0" for n in SHUFFLED[1:])], ["id"], "missing or repeated: 1"),
        ("id", [SHUFFLED[1], *SHUFFLED[1:]], ["id"], "missing or repeated: 1"),
        ("id", [n % 3 for n in SHUFFLED], [], ""),
        ("weight", [n + 0.5 for n in SHUFFLED], [], ""),
    ],
)
def test_first_column_is_the_key_or_the_report_says_why_not(
    read_csv_tables, heading, cells, expected_key, expected_note
):
    mappings, facts, notes = read_csv_tables(s=f"{heading},city\n" + "".join(f"{cell},Oslo\n" for cell in cells))
    assert mappings["s"].primary_key == expected_key and expected_note in notes
    rows = {row for row, _ in get_pairs(facts, "row_of")}
    assert len(rows) == 30 and f"s:{SHUFFLED[2]}" in rows


@pytest.mark.parametrize("cell", ["NA", "many"])
def test_small_numbers_with_a_gap_are_not_a_foreign_key(read_csv_tables, cell):
    mappings, _, _ = read_csv_tables(
        staff="id,name,children\n" + "".join(f"{n},P{n},{n}\n" for n in range(1, 20)) + f"20,P20,{cell}\n"
    )
    assert not mappings["staff"].foreign_keys and mappings["staff"].formats["children"].type == "number"


def test_reference_to_a_missing_row_is_kept_and_a_gap_is_not(read_csv_tables):
    _, facts, notes = read_csv_tables(
        depts="id,name\n1,Sales\n2,Legal\n", staff="id,name,dept_id\n1,Ann,1\n2,Bo,2\n3,Cy,9\n4,Di,\n5,Ed,NA\n"
    )
    assert get_pairs(facts, "staff.dept_id") == {("staff:1", "depts:1"), ("staff:2", "depts:2"), ("staff:3", "depts:9")}
    assert ("depts:9", "row_of", "depts") not in facts and "rows that depts lacks: 1" in notes


@pytest.mark.parametrize(
    ("text", "is_junction"),
    [
        ("customer_id,product_id\n1,1\n2,2\n", True),
        ("id,customer_id,product_id\n1,1,1\n2,2,2\n", True),
        ("id,customer_id,product_id\n1,1,1\n2,1,1\n", False),
        ("customer_id,product_id\n1,1\n1,1\n", False),
        ("id,customer_id,product_id,created_at\n1,1,1,2024-01-05\n2,2,2,2024-03-05\n", False),
    ],
)
def test_table_is_a_junction_only_if_no_count_or_date_would_be_lost(read_csv_tables, text, is_junction):
    mappings, facts, _ = read_csv_tables(
        customers="id,name\n1,Ann\n2,Bo\n", products="id,name\n1,Pen\n2,Ink\n", product_views=text
    )
    assert mappings["product_views"].is_junction == is_junction
    assert len(get_pairs(facts, "product_views" if is_junction else "product_views.customer_id")) == 2


def test_numbered_columns_refer_to_the_table_that_they_name(read_csv_tables):
    _, facts, _ = read_csv_tables(
        atoms="id,element\n1,C\n2,O\n3,H\n", bonds="id,atom1_id,atom2_id,kind\n1,1,2,double\n2,1,3,single\n"
    )
    assert {("bonds:2", "bonds.atom1_id", "atoms:1"), ("bonds:2", "bonds.atom2_id", "atoms:3")} <= facts


@pytest.mark.parametrize(
    ("table", "column", "cell", "is_linked"),
    [
        ("ports", "port_id_from", 1, True),
        ("ports", "port_a_id", 1, True),
        ("ports", "homeportid", 1, True),
        ("ports", "to_port", 1, True),
        ("ports", "home_port", "Oslo", True),
        ("statuses", "status_id", 1, True),
        ("ports", "report_id", 1, False),
        ("ports", "port_type_id", 1, False),
        ("floors", "top_floor", 1, False),
    ],
)
def test_column_refers_to_the_table_that_its_whole_words_name(read_csv_tables, table, column, cell, is_linked):
    mappings, _, _ = read_csv_tables(**{table: "id,name\n1,Oslo\n2,Lima\n"}, ships=f"id,{column}\n1,{cell}\n")
    assert bool(mappings["ships"].foreign_keys) == is_linked


def test_shared_composite_key_is_suggested_and_then_linked(read_csv_tables):
    texts = {"rooms": "wing,number,seats\nA,1,9\nA,2,9\nB,1,9\n", "talks": "id,wing,number\n1,A,2\n2,B,1\n"}
    assert "keys={'rooms': 'wing,number'}" in read_csv_tables(**texts)[2]
    assert ("talks:1", "talks.wing,number", "rooms:A,2") in read_csv_tables(
        {"keys": {"rooms": "wing,number"}}, **texts
    )[1]


@pytest.mark.parametrize("options", [{}, {"keys": {"teams": ["yearID", "teamID"]}}])
def test_composite_key_is_linked_and_its_columns_stay_values(read_csv_tables, options):
    mappings, facts, _ = read_csv_tables(
        options,
        teams="yearID,teamID,wins\n2000,BOS,85\n2001,BOS,82\n2000,NYA,87\n",
        batting="playerID,yearID,teamID,HR\nann,2000,BOS,3\nann,2001,BOS,9\nbo,2000,NYA,5\n",
    )
    assert ("batting:2", "batting.yearID,teamID", "teams:2001,BOS") in facts
    assert mappings["batting"].formats["yearID"].type == "number"


@pytest.mark.parametrize(
    ("collation", "keys", "references", "expected_rows"),
    [
        ("", "('a', 1), ('a ', 2)", "(1, 'a'), (2, 'a ')", ["k:a", "k:a#2"]),
        ("collate nocase", "('US', 1)", "(1, 'US'), (2, 'us')", ["k:US", "k:US"]),
        ("", "('US', 1)", "(1, 'US'), (2, 'us')", ["k:US", "k:us"]),
    ],
)
def test_declared_references_match_as_in_sqlite(tmp_path, collation, keys, references, expected_rows):
    script = f"""create table k(code text {collation} primary key, n real); insert into k values {keys};
        create table r(id integer primary key, code references k); insert into r values {references}"""
    _, facts, _ = read_tables(create_database(tmp_path / "d.db", script))
    assert get_pairs(facts, "r.code") == set(zip(["r:1", "r:2"], expected_rows, strict=True))


@pytest.mark.parametrize(
    ("keys", "references", "expected_id"),
    [
        ([Decimal("1.00"), Decimal("2.00")], [1, 2], "shops:1"),
        ([1, 2], [1.0, None], "shops:1"),
        ([UUID(int=1), UUID(int=2)], [str(UUID(int=1)), None], f"shops:{UUID(int=1)}"),
    ],
)
def test_keys_of_different_types_match_by_value(keys, references, expected_id):
    shops, sales = pd.DataFrame({"id": keys, "name": ["A", "B"]}), pd.DataFrame({"id": [1, 2], "shop_id": references})
    assert ("sales:1", "sales.shop_id", expected_id) in read_tables({"shops": shops, "sales": sales})[1]


def test_rows_of_a_dataframe_without_a_key_are_numbered_by_its_index():
    frame = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "age": 1, "visits": 2, "spend": 3}, index=[7, 0, 4])
    assert ("row:0", "row.city", '"Lima"') in read_tables(frame)[1]
