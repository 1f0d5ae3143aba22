"""Entity tables from databases, workbooks, directories and DataFrames."""

import gzip
import sqlite3
from contextlib import closing
from datetime import date

import openpyxl
import pandas as pd
import pytest

import abduce
from abduce.errors import UserError
from abduce.graphstore.files.export import export_graph

SHOP = {
    "customers": pd.DataFrame(
        {"id": [1, 2, 3], "name": ["Ann", "Bo", "Cy"], "zip": ["01234", "90210", None], "age": [30, None, 45.5]}
    ),
    "products": pd.DataFrame({"sku": ["A-1", "B-2", "C-3"], "title": ["Tea", "Jam", "Ann"]}),
    "orders": pd.DataFrame(
        {"order_id": [7, 8, 9], "customer_id": [1, 1, None], "placed": [date(2023, 5, 1), date(2024, 1, 2), None]}
    ),
    "order_products": pd.DataFrame({"order_id": [7, 7, 8], "sku": ["A-1", "B-2", "A-1"]}),
}


def conclude_ids(graph, hypothesis):
    return [item.id for item in graph.conclusions(hypothesis).entities]


def create_database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def save_shop(source_format, directory):
    if source_format == "dict":
        return SHOP
    if source_format == "workbook":
        book = openpyxl.Workbook()
        for name, frame in SHOP.items():
            sheet = book.create_sheet(name)
            for row in (
                ["Our shop"],
                [],
                list(frame),
                *frame.astype(object).where(frame.notna(), None).to_numpy().tolist(),
            ):
                sheet.append(row)
        book.save(directory / "shop.xlsx")
        return directory / "shop.xlsx"
    with closing(sqlite3.connect(directory / "shop.db")) as connection:
        for name, frame in SHOP.items():
            frame.map(lambda cell: str(cell) if isinstance(cell, date) else cell).to_sql(name, connection, index=False)
            frame.to_parquet(directory / f"{name}.parquet") if source_format == "parquet" else frame.to_csv(
                directory / f"{name}.csv", index=False
            )
    return directory / "shop.db" if source_format == "sqlite" else directory


@pytest.mark.parametrize("source_format", ["dict", "workbook", "csv", "parquet", "sqlite"])
def test_tables_without_declared_keys_give_the_same_graph_in_every_format(source_format, tmp_path):
    with abduce.ingest(save_shop(source_format, tmp_path)) as graph, abduce.ingest(SHOP) as expected:
        actual_data, expected_data = graph.reasoner.store.graph_data, expected.reasoner.store.graph_data
        assert (
            actual_data.compute_fingerprint(),
            actual_data.compute_values_fingerprint(),
            actual_data.entity_labels,
        ) == (
            expected_data.compute_fingerprint(),
            expected_data.compute_values_fingerprint(),
            expected_data.entity_labels,
        )
        assert conclude_ids(graph, "customer(^order_products(Jam) and placed = 2023)") == ["customers:1"]
        assert conclude_ids(graph, "age < 100") == ["customers:1", "customers:3"]
        assert conclude_ids(graph, "^zip(01234)") == ["customers:1"]
        assert "Table orders: 3 rows; key order_id; links customer_id → customers; dates placed" in graph.notes
        with pytest.raises(abduce.ServiceError, match="no numbers or dates"):
            conclude_ids(graph, "zip > 5")


def test_sqlite_composite_null_and_dangling_keys_are_read(tmp_path):
    path = create_database(
        tmp_path / "odd #1?.sqlite",
        '''
        CREATE TABLE "Room ""A""" (building TEXT, number INT, seats INT, photo BLOB,
            PRIMARY KEY (building, number)) WITHOUT ROWID;
        INSERT INTO "Room ""A""" VALUES ('a,1', 2, 10, x'00'), ('a', 1, 20, NULL);
        CREATE TABLE Person (id INTEGER PRIMARY KEY, name, mail UNIQUE, boss REFERENCES person, town);
        INSERT INTO Person VALUES (1, 'Paris', 'p@x', NULL, 'Rome'), (2, 'Bo', 'b@x', 1, 'Paris'),
            (3, NULL, NULL, 99, 'Person:1');
        CREATE TABLE Booking (who REFERENCES Person(mail), b, n, hours, gone REFERENCES Nowhere,
            FOREIGN KEY (b, n) REFERENCES "Room ""A""");
        INSERT INTO Booking VALUES ('x', 'a', 1, 1, 1), ('b@x', 'a', 1, 2, 1), ('b@x', 'a', 1, 2, 1),
            ('p@x', 'a', NULL, NULL, 1);
        DELETE FROM Booking WHERE who = 'x';
        CREATE TABLE follows (a REFERENCES Person, b REFERENCES Person); INSERT INTO follows VALUES (2, 1), (2, NULL);
        CREATE TABLE Tag (code TEXT PRIMARY KEY); INSERT INTO Tag VALUES (NULL), (NULL), ('x');
        CREATE TABLE Empty (id INTEGER PRIMARY KEY); CREATE VIEW Seen AS SELECT * FROM Person;
        CREATE VIRTUAL TABLE Seen2 USING fts5(body); INSERT INTO Seen2 VALUES ('words');
        ''',
    )
    before = path.read_bytes()
    (zipped := tmp_path / "odd.db.gz").write_bytes(gzip.compress(before))
    for source in (path, zipped):
        with abduce.ingest(source) as graph:
            assert conclude_ids(graph, "seats > 0") == ["Room _A_:a%2C1,2", "Room _A_:a,1"]
            assert conclude_ids(graph, '^"Booking.b,n"(seats = 20) and ^who(Bo)') == ["Booking:2", "Booking:3"]
            assert (
                conclude_ids(graph, "sum(hours, who()) = 4")
                == conclude_ids(graph, "^boss(Paris)")
                == conclude_ids(graph, "^follows(Paris)")
                == ["Person:2"]
            )
            assert conclude_ids(graph, "^town(Paris)") == ["Person:2"] and conclude_ids(graph, "town(Person:3)") == [
                '"Person:1"'
            ]
            assert len(conclude_ids(graph, "^row_of(Tag)")) == 3 and graph.entities("Seen").entities == []
            notes = " ".join(graph.notes)
            assert "Person.boss to rows that Person lacks: 1" in notes and "Nowhere" in notes and "photo" in notes
    assert path.read_bytes() == before


def test_uncertain_foreign_key_is_reported_and_options_override_inference():
    tables = {
        "staff": pd.DataFrame(
            {"id": [1, 2, 3], "badge": ["x", "y", "z"], "manager_id": [None, 1, 1], "pin": [5, 6, 7], "pay": [1, 2, 3]}
        ),
        "sales": pd.DataFrame({"rep_id": [2, 2, 3], "quantity": [1, 2, 3]}),
    }
    with abduce.ingest(tables) as graph:
        assert (
            conclude_ids(graph, "^manager(staff:1)") == ["staff:2", "staff:3"]
            and conclude_ids(graph, "^rep_id(staff:2)") == []
        )
        assert any("links={'sales.rep_id': 'TABLE'}" in note for note in graph.notes)
    options = {"keys": {"staff": "badge"}, "names": ["staff=id,badge"], "types": {"pin": "number", "staff.pay": "skip"}}
    with abduce.ingest(tables, links={"sales.rep_id": "staff.id", "staff.manager_id": ""}, **options) as graph:
        assert conclude_ids(graph, '^rep("2 y")') == ["sales:0", "sales:1"] and conclude_ids(graph, "pin > 6") == [
            "staff:z"
        ]
        assert conclude_ids(graph, "^manager_id(staff:x)") == [] and "staff.pay" not in [
            item.id for item in graph.relations().relations
        ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": "orders=customer_id"}, "does not tell all rows"),
        ({"keys": "order=id"}, "there is no table 'order'"),
        ({"links": "orders.buyer=customers"}, "has no column 'buyer'"),
        ({"links": "orders=customers"}, "'Table.column': 'Other'"),
        ({"types": "title=number"}, "cannot be read as numbers"),
        ({"types": "ages=number"}, "no relation 'ages'"),
        ({"types": "age=money"}, "Invalid option"),
        ({"names": "customers"}, "NAME=VALUE"),
        ({"hierarchy": "parent"}, "no relation 'parent'"),
        ({"valid": SHOP}, "take facts"),
    ],
)
def test_invalid_table_option_is_rejected(options, message):
    with pytest.raises(UserError, match=message):
        abduce.ingest(SHOP, **options)


MOVIES = [(f"Film {n}", 1990 + n, ["Drama", "Comedy"][n % 2]) for n in range(12)]


@pytest.mark.parametrize(
    "text",
    [
        "title,year,genre\n" + "".join(f"{a},{b},{c}\n" for a, b, c in MOVIES),
        "film,year,genre\n" + "".join(f"{a},{b},{c}\n" for a, b, c in MOVIES[:3]),
        "My films\n\ngenre;title;year;cost\n" + "".join(f"{c};{a};{b};1.234,5\n" for a, b, c in MOVIES),
        ",title,genre,year\n"
        + "".join(f"{n},{a},{c},{b}.0\n" for n, (a, b, c) in enumerate(MOVIES))
        + "12,Lost,Drama,NA\n",
        "title,year,genre\n" + "".join(f"{a},{b},{c}\n" for a, b, c in MOVIES) + "Total,12,\n",
    ],
    ids=range(5),
)
def test_single_entity_table_is_detected(text, tmp_path):
    (path := tmp_path / "movies.csv").write_text(text)
    for source in [path, pd.read_csv(path)] if ";" not in text else [path]:
        with abduce.ingest(source) as graph:
            assert graph.score("^genre(Drama) and year < 1993", ["Film 0", "Film 2"]).jaccard == 1
            assert conclude_ids(graph, "year < 1990") == []


@pytest.mark.parametrize(
    "rows", [MOVIES, [("animal", "class", "home"), *((f"a{n}", f"c{n % 3}", "sea") for n in range(12))]]
)
def test_ambiguous_layout_requires_the_table_option(rows, tmp_path):
    (path := tmp_path / "rows.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    with pytest.raises(UserError, match="table=True"):
        abduce.ingest(path)
    with abduce.ingest(path, table=True) as as_entities, abduce.ingest(path, table=False, header=False) as as_facts:
        assert "row_of" in [item.id for item in as_entities.relations().relations]
        assert sum(as_facts.graph().facts.model_dump().values()) == len(rows)


def test_dataframe_index_is_the_key_and_a_bare_key_resolves_to_its_row():
    frame = pd.DataFrame(
        {"length": [5, 7], "kind": ["a", "b"], "tags": [[1], [2]]}, index=pd.Index(["TP53", "MYC"], name="symbol")
    )
    with abduce.ingest({"genes": frame, "runs": [{"id": 5, "gene": "MYC"}]}) as graph:
        assert graph.score("^gene(length > 5)", ["5"]).jaccard == graph.score("length = 5", ["tp53"]).jaccard == 1
        assert conclude_ids(graph, "tags = 2") == ["genes:MYC"]


@pytest.mark.parametrize(
    ("name", "message"), [("a.sqlite", "SQLite database"), ("a.xlsx", "as a workbook"), ("", "contains no CSV")]
)
def test_content_that_does_not_match_the_suffix_is_rejected(name, message, tmp_path):
    (tmp_path / (name or "notes.md")).write_text("not that\n" * 100)
    with pytest.raises(UserError, match=message):
        abduce.ingest(tmp_path / name)


def test_export_preserves_values_and_types(tmp_path):
    with abduce.ingest(SHOP, hierarchy="orders.customer_id", types={"zip": "number"}) as graph:
        export_graph(original_data := graph.reasoner.store.graph_data, tmp_path / "out")
    files = {
        name: tmp_path / f"out/{name}.tsv" for name in ("valid", "test", "labels", "relation_labels", "relation_types")
    }
    with abduce.ingest(tmp_path / "out/train.tsv", **files) as copy:
        copied_data = copy.reasoner.store.graph_data
        assert (original_data.compute_fingerprint(), original_data.compute_values_fingerprint()) == (
            copied_data.compute_fingerprint(),
            copied_data.compute_values_fingerprint(),
        )
        assert copy.score("zip > 5", ["Bo"]).text == "Any customer whose zip is over 5"


def test_name_in_two_tables_resolves_to_the_dominant_table_of_the_list():
    with abduce.ingest(SHOP) as graph:
        for names, row in ((["Ann", "Bo"], "customers:1"), (["Ann", "Jam"], "products:C-3")):
            assert row in [item.id for item in graph.hypotheses(names).observation]
        for names in (["Ann"], ["Ann", "Bo", "Jam"]):
            with pytest.raises(abduce.ServiceError, match="Ambiguous entity 'Ann'"):
                graph.hypotheses(names)
