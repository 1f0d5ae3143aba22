"""Updates from tables, under the stored or recovered schema mapping."""

import itertools
import random
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import abduce
from abduce.graphstore.store.manifest import Manifest
from abduce.graphstore.store.schema_mapping import SchemaMapping
from tests.graphstore.files.test_tables import conclude_ids, create_database

STAFF = "id,name,age,ssn\n1,Ann,30,111-22-3333\n2,Bo,50,222-33-4444\n"
BADGES = "id,badge,nick,city\n1,B7,Ann,Oslo\n2,B8,Bo,Lima\n"


@pytest.fixture
def write_tables(tmp_path):
    """Return a function that writes CSV texts, by table name, to a new directory."""
    numbers = itertools.count()

    def write(**texts):
        (directory := tmp_path / f"source{next(numbers)}").mkdir()
        for name, text in texts.items():
            (directory / f"{name}.csv").write_text(text)
        return directory

    return write


@pytest.fixture(params=["stored", "recovered"])
def ingest_graph(request, tmp_path):
    """Return a function that ingests a source, and keeps or drops its mapping as formats 1 to 3 would."""

    def ingest(source, **options):
        abduce.ingest(source, directory := tmp_path / "graph", **options).close()
        if request.param == "recovered":
            Manifest.read(directory).model_copy(update={"schema_mapping": SchemaMapping()}).write(directory)
        return abduce.open_graph(directory)

    return ingest


def get_labels(graph, hypothesis):
    return [entity.label for entity in graph.conclusions(hypothesis).entities]


def contains_text(graph, text):
    return any(text.encode() in path.read_bytes() for path in graph.directory.rglob("*") if path.is_file())


def test_skipped_column_stays_skipped_until_it_is_requested(ingest_graph, write_tables):
    with ingest_graph(write_tables(staff=STAFF), types={"ssn": "skip"}) as graph:
        graph.update(write_tables(staff="ID,Name,age,SSN\n3,Cy,40,333-44-5555\n"))
        graph.update(write_tables(staff="id,name,age,ssn\n4,Di,20,444-55-6666\n"))
        assert get_labels(graph, "age < 45") == ["Ann", "Cy", "Di"]
        assert not contains_text(graph, "333-44") and not contains_text(graph, "444-55")
        graph.update(write_tables(staff="id,ssn\n4,444-55-6666\n"), types={"staff.ssn": "text"})
        graph.update(write_tables(staff="id,ssn\n3,333-44-5555\n"))
        assert get_labels(graph, "ssn()") == ["333-44-5555", "444-55-6666"]


def test_skip_applies_to_a_later_table_and_a_new_column_is_stored(write_tables):
    with abduce.ingest(write_tables(staff=STAFF), types={"ssn": "skip"}) as graph:
        graph.update(write_tables(guests="id,name,ssn\n1,Ed,555-66-7777\n", staff="id,city\n1,Oslo\n"))
        assert get_labels(graph, "^city(Oslo)") == ["Ann"] and not contains_text(graph, "555-66")


def test_renamed_file_of_a_stored_table_is_rejected_and_never_leaks_a_skipped_column(write_tables):
    with abduce.ingest(write_tables(staff=STAFF), types={"staff.ssn": "skip"}) as graph:
        path = write_tables(changes="id,name,age,ssn\n3,Cy,40,333-44-5555\n4,Di,9,\n") / "changes.csv"
        with pytest.raises(abduce.ServiceError, match=r"name the file staff\.csv.*table=True"):
            graph.update(path)
        graph.update(path, table=True)
        assert get_labels(graph, "^row_of(changes)") == ["Cy", "Di"] and not contains_text(graph, "333-44")


def test_table_that_had_no_rows_is_mapped_when_it_gets_some(write_tables):
    with abduce.ingest(
        write_tables(staff=STAFF, clubs="id,name\n1,Chess\n", staff_clubs="staff_id,club_id\n")
    ) as graph:
        graph.update(write_tables(staff_clubs="staff_id,club_id\n2,1\n"))
        assert get_labels(graph, "^staff_clubs(Chess)") == ["Bo"]


def test_key_and_label_options_apply_to_updates(ingest_graph, write_tables):
    with ingest_graph(write_tables(staff=BADGES), keys={"staff": ["badge"]}, names={"staff": ["nick"]}) as graph:
        graph.update(write_tables(staff=BADGES + "3,B9,Cy,Oslo\n") / "staff.csv")
        assert conclude_ids(graph, "^row_of(staff)") == ["staff:B7", "staff:B8", "staff:B9"]
        assert get_labels(graph, "^row_of(staff)") == ["Ann", "Bo", "Cy"]
        graph.update(write_tables(staff="id,badge,nick\n4,B1,Di\n"), keys={"staff": ["badge"]})
        with pytest.raises(abduce.ServiceError, match="has the key badge"):
            graph.update(write_tables(staff=BADGES), keys={"staff": ["id"]})
        with pytest.raises(abduce.ServiceError, match="no column badge"):
            graph.update(write_tables(staff="id,city\n1,Rome\n"))


def test_recovery_asks_for_the_key_instead_of_guessing_a_skipped_column(write_tables, tmp_path):
    header = "ssn,email,age\n"
    abduce.ingest(write_tables(staff=header + "1-1,a@x,3\n2-2,b@x,4\n"), tmp_path / "g", types={"ssn": "skip"}).close()
    Manifest.read(tmp_path / "g").model_copy(update={"schema_mapping": SchemaMapping()}).write(tmp_path / "g")
    with abduce.open_graph(tmp_path / "g") as graph:
        with pytest.raises(abduce.ServiceError, match=r"keys=.'staff': 'COLUMN'"):
            graph.update(source := write_tables(staff=header + "333-44,c@x,5\n"))
        graph.update(source, keys={"staff": "email"})
        assert conclude_ids(graph, "age = 5") == ["staff:c@x"] and not contains_text(graph, "333-44")


def test_changed_row_replaces_only_the_columns_of_the_update(ingest_graph, write_tables):
    with ingest_graph(write_tables(staff="id,name,age,city\n1,Ann,30,Oslo\n2,Bo,50,Lima\n")) as graph:
        graph.update(write_tables(staff="id,name,age\n1,Anna,31\n2,Bo,\n") / "staff.csv")
        assert get_labels(graph, "age()") == ["31"] and get_labels(graph, "^city(Oslo)") == ["Anna"]
        graph.update(pd.DataFrame({"id": [1], "city": ["Rome"]}))
        assert get_labels(graph, "city()") == ["Lima", "Rome"] and get_labels(graph, "age = 31") == ["Anna"]


def test_new_rows_refer_to_stored_rows(ingest_graph, write_tables):
    tables = write_tables(
        staff="id,name,manager_id,dept\n1,Ann,,Sales\n2,Bo,1,Legal\n",
        depts="id,name\n1,Sales\n2,Legal\n",
        staff_depts="staff_id,dept_id\n1,2\n",
    )
    with ingest_graph(tables) as graph:
        graph.update(write_tables(staff="id,name,manager_id,dept\n3,Cy,1,Legal\n4,Di,3,Art\n"))
        graph.update(write_tables(staff_depts="staff_id,dept_id\n3,1\n"))
        graph.update(write_tables(depts="id,name\n3,Art\n"))
        assert get_labels(graph, "manager_id(Cy)") == ["Ann"] and conclude_ids(graph, "staff.dept(Cy)") == ["depts:2"]
        assert conclude_ids(graph, "staff_depts(Cy)") == ["depts:1"]
        assert conclude_ids(graph, "staff.dept(Di)") == ["depts:3"]


def test_composite_key_identifies_the_row_to_replace(ingest_graph, write_tables):
    with ingest_graph(write_tables(teams="yearID,teamID,wins\n2000,BOS,85\n2001,BOS,82\n2000,NYA,87\n")) as graph:
        graph.update(write_tables(teams="teamID,yearID,wins\nBOS,2001,99\n"))
        assert conclude_ids(graph, "wins > 90") == ["teams:2001,BOS"] and get_labels(graph, "wins()") == [
            "85",
            "87",
            "99",
        ]


@pytest.mark.parametrize(
    ("old_text", "options", "new_text", "expected"),
    [
        ("id;name;weight\n1;Nut;1,5\n2;Bolt;2,25\n", {"decimal": ","}, "id;name;weight\n3;Beam;1.200\n", "1200"),
        ('id,name,weight\n1,Nut,"1,250.5"\n2,Bolt,3.5\n', {}, 'id,name,weight\n3,Beam,"2,500"\n', "2500"),
        ("id,name,weight\n1,Nut,25/03/2024\n2,Bolt,\n", {}, "id,name,weight\n3,Beam,03/04/2024\n", "2024-04-03"),
        ("id,name,weight\n1,Nut,007\n2,Bolt,12\n", {}, "id,name,weight\n3,Beam,3.10\n", "3.10"),
    ],
)
def test_new_cells_are_read_in_the_stored_format(write_tables, old_text, options, new_text, expected):
    with abduce.ingest(write_tables(parts=old_text), **options) as graph:
        graph.update(write_tables(parts=new_text))
        assert get_labels(graph, "weight(Beam)") == [expected]


def test_removal_deletes_rows_by_key_or_only_the_listed_values(write_tables):
    source = write_tables(staff="id,name,age,city,manager_id\n1,Zephyrine,30,Oslo,\n2,Bo,50,Lima,1\n3,Cy,40,Rome,2\n")
    with abduce.ingest(source) as graph:
        graph.update(remove=write_tables(staff="id,city\n3,Rome\n"))
        assert get_labels(graph, "age = 40") == ["Cy"] and get_labels(graph, "city()") == ["Lima", "Oslo"]
        graph.update(remove=write_tables(staff="id\n1\n"))
        assert get_labels(graph, "^row_of(staff)") == ["Bo", "Cy"] and get_labels(graph, "city()") == ["Lima"]
        assert get_labels(graph, "manager_id(Bo)") == ["Staff 1"] and not contains_text(graph, "Zephyrine")


def test_rows_without_a_key_are_never_merged_by_position(write_tables, tmp_path):
    def create_log(name, rows):
        return create_database(
            tmp_path / name, f"create table log(city text, amount real); insert into log values {rows}"
        )

    old_rows = "('Oslo', 1.5), ('Oslo', 2.5)"
    with abduce.ingest(create_log("a.db", old_rows)) as graph:
        other = create_log("b.db", "('Lima', 7.5), ('Lima', 8.5)")
        for change in ({"add": other}, {"remove": other}):
            with pytest.raises(abduce.ServiceError, match="have no key"):
                graph.update(**change)
        graph.update(create_log("c.db", f"{old_rows}, ('Rome', 9)"))
        assert get_labels(graph, "amount()") == ["1.5", "2.5", "9"]


def test_dataframe_index_identifies_rows_unless_it_is_the_default_of_a_new_frame():
    frame = pd.DataFrame({"city": list("aabb"), "age": [5, 5, 6, 7], "visits": 1, "spend": [1, 2, 3, 4]})
    with abduce.ingest(frame) as graph:
        graph.update(frame.loc[[2]].assign(spend=30))
        assert conclude_ids(graph, "spend > 10") == ["row:2"]
        with pytest.raises(abduce.ServiceError, match="have no key"):
            graph.update(frame.head(2).assign(spend=99))


@pytest.mark.parametrize(
    ("rows", "message"), [("1,31\n1,32\n", "key '1' in several rows"), (",31\n", "row with no id")]
)
def test_update_with_a_repeated_or_missing_key_is_rejected(write_tables, rows, message):
    with abduce.ingest(write_tables(staff=STAFF)) as graph, pytest.raises(abduce.ServiceError, match=message):
        graph.update(write_tables(staff="id,age\n" + rows))


def test_source_with_another_name_and_some_columns_of_a_table_is_rejected(ingest_graph, write_tables):
    source = write_tables(staff="id,name,age,city,ssn\n1,Ann,30,Oslo,1-1\n2,Bo,50,Lima,2-2\n")
    with ingest_graph(source, types={"staff.ssn": "skip"}) as graph:
        directory = write_tables(staff_2024="id,name,age,ssn\n3,Cy,40,333-44\n")
        frame = pd.DataFrame({"id": [3], "name": "Cy", "age": 40, "ssn": "333-44", "floor": 2})
        for rows in (directory, directory / "staff_2024.csv", frame):
            with pytest.raises(abduce.ServiceError, match="may hold rows of staff"):
                graph.update(rows)
        graph.update({"staff": frame})
        graph.update(write_tables(guests="id,name,age\n1,Di,9\n"))
        assert get_labels(graph, "staff.age = 40") == ["Cy"] and not contains_text(graph, "333-44")


@pytest.mark.parametrize(
    ("header", "old_rows", "new_rows", "options", "expected_labels"),
    [
        ("ssn,age", "7770001,3\n7770002,3", "7770001,3\n7770002,3\n7770003,5", {}, ["Staff 1", "Staff 2", "Staff 3"]),
        ("id,name,ssn,age", "1,A,2,3\n2,B,2,3", "3,C,1,5", {}, ["A", "B", "C"]),
        (
            "id,a,b,ssn,age",
            "1,A,X,s,3\n2,B,Y,s,3",
            "3,C,Z,777000,5",
            {"names": {"staff": "b,a"}},
            ["X A", "Y B", "Z C"],
        ),
        (
            "a,b,ssn,age",
            '"x,y",1,s,3\nz,1,s,3',
            "z,1,777000,5",
            {"keys": {"staff": "a,b"}},
            ["Staff x%2Cy,1", "Staff z,1"],
        ),
    ],
)
def test_skipped_column_never_becomes_the_key_or_the_label(
    ingest_graph, write_tables, header, old_rows, new_rows, options, expected_labels
):
    with ingest_graph(write_tables(staff=f"{header}\n{old_rows}\n"), types={"ssn": "skip"}, **options) as graph:
        graph.update(write_tables(staff=f"{header}\n{new_rows}\n"))
        assert get_labels(graph, "^row_of(staff)") == expected_labels and not contains_text(graph, "777000")


@pytest.mark.parametrize("ingest_graph", ["recovered"], indirect=True)
def test_recovery_asks_for_the_label_instead_of_guessing_a_skipped_column(ingest_graph, write_tables):
    source = write_tables(staff="id,name,username,age\n1,Ann,a1,3\n2,Bo,b2,4\n")
    with ingest_graph(source, types={"name": "skip"}) as graph:
        graph.update(write_tables(staff="id,age\n1,9\n"))
        with pytest.raises(abduce.ServiceError, match=r"names=.'staff': 'COLUMN'"):
            graph.update(source := write_tables(staff="id,name,username,age\n3,Zephyrine,c3,5\n"))
        graph.update(source, names={"staff": "username"})
        assert get_labels(graph, "age > 4") == ["a1", "c3"] and not contains_text(graph, "Zephyrine")


def test_removing_the_only_value_column_keeps_the_row_and_its_label(ingest_graph, write_tables):
    with ingest_graph(write_tables(patients="id,name,diagnosis\n1,Ann,flu\n2,Bo,hepatitis\n")) as graph:
        graph.update(remove=write_tables(patients="id,diagnosis\n2,hepatitis\n"))
        assert get_labels(graph, "^row_of(patients)") == ["Ann", "Bo"] and not contains_text(graph, "hepatitis")


def test_values_of_a_column_that_is_now_skipped_can_be_removed(write_tables):
    with abduce.ingest(write_tables(staff=STAFF)) as graph:
        graph.update(write_tables(staff=STAFF), types={"ssn": "skip"})
        graph.update(remove=write_tables(staff="id,ssn\n1,111-22-3333\n"))
        assert get_labels(graph, "age = 30") == ["Ann"] and not contains_text(graph, "111-22")
        graph.update(remove=write_tables(staff="id,name,age,ssn\n2,Bo,50,222-33-4444\n"))
        assert get_labels(graph, "^row_of(staff)") == ["Ann"] and not contains_text(graph, "222-33")


@pytest.mark.parametrize(
    ("old_keys", "new_key"),
    [
        (["2024-01-05 10:00:00", "2024-01-06 00:00:00"], pd.Timestamp("2024-01-05 10:00")),
        (["2024-01-05 00:00:00", "2024-01-06 00:00:00"], pd.Timestamp("2024-01-05")),
        (["007", "012"], 7),
        (["1.0", "1.5"], 1.0),
    ],
)
def test_row_keeps_its_id_when_another_format_spells_its_key_differently(write_tables, old_keys, new_key):
    source = write_tables(
        runs="id,n\n" + "".join(f"{key},1\n" for key in old_keys), logs=f"id,run_id\n1,{old_keys[1]}\n"
    )
    with abduce.ingest(source) as graph:
        graph.update({"runs": [{"id": new_key, "n": 9}], "logs": [{"id": 2, "run_id": new_key}]})
        assert conclude_ids(graph, "n = 9") == conclude_ids(graph, 'run_id("logs:2")') == [f"runs:{old_keys[0]}"]


def test_table_without_a_key_keeps_its_numbering_in_another_format(ingest_graph, write_tables):
    text = "city,amount\nOslo,1\nOslo,2\n"
    with ingest_graph(write_tables(log=text)) as graph:
        graph.update({"log": pd.DataFrame({"city": "Oslo", "amount": [1, 2, 3]})})
        assert conclude_ids(graph, "amount > 1") == ["log:2", "log:3"]


def test_reference_by_name_outlives_its_row_and_finds_the_next_one(write_tables):
    source = write_tables(depts="id,name\n1,Sales\n2,Legal\n", staff="id,name,dept\n1,Ann,Sales\n2,Bo,Legal\n")
    with abduce.ingest(source) as graph:
        graph.update(remove=write_tables(depts="id\n1\n"), add=write_tables(staff="id,name,dept\n3,Cy,Sales\n"))
        assert get_labels(graph, '^dept("depts:name=Sales")') == ["Ann", "Cy"]
        graph.update(write_tables(depts="id,name\n1,Art\n7,Sales\n"))
        assert get_labels(graph, '^dept("depts:7")') == ["Ann", "Cy"]


def test_junction_keeps_its_direction_and_reports_what_it_cannot_store(ingest_graph, write_tables):
    source = write_tables(staff=STAFF, clubs="id,name\n1,Chess\n2,Go\n", members="staff_id,club_id\n1,1\n")
    with ingest_graph(source) as graph:
        notes = graph.update(write_tables(members="club_id,staff_id,since\n1,2,2020\n")).notes
        assert get_labels(graph, "^members(Chess)") == ["Ann", "Bo"] and "members.since was skipped" in notes[1]
        with pytest.raises(abduce.ServiceError, match="needs the column club_id"):
            graph.update(remove=write_tables(members="staff_id\n1\n"))


def test_empty_table_keeps_its_declared_key(write_tables, tmp_path):
    script = """create table a(id integer primary key); insert into a values (1);
        create table t(x text, y integer, title text, primary key (x, y))"""
    with abduce.ingest(create_database(tmp_path / "d.db", script)) as graph:
        graph.update(write_tables(t="x,y,title\nq,1,Emma\n"))
        assert conclude_ids(graph, "y = 1") == ["t:q,1"] and get_labels(graph, "y = 1") == ["Emma"]


def test_foreign_key_to_a_unique_column_keeps_its_target(ingest_graph, write_tables, tmp_path):
    schema = """create table staff(id integer primary key, badge integer unique, name text unique);
        create table keys(id integer primary key, badge references staff(badge), owner references staff(name), n);"""
    rows = "insert into staff values (1, 2, 'Ann'), (2, 1, 'Bo'); insert into keys values (1, 1, 'Bo', 0)"
    with ingest_graph(create_database(tmp_path / "a.db", schema + rows)) as graph:
        graph.update(write_tables(keys="id,n\n1,5\n", staff="id,badge\n1,2\n"))
        graph.update(create_database(tmp_path / "b.db", schema + "insert into keys values (2, 2, 'Ann', 0)"))
        assert get_labels(graph, 'keys.badge("keys:2")') == get_labels(graph, 'owner("keys:2")') == ["Ann"]


def test_index_labels_are_dropped_when_the_table_is_added_in_another_order():
    frame = pd.DataFrame({"id": [7, 8, 9], "age": [30, 20, 10]})
    with abduce.ingest({"staff": frame}) as graph:
        for rows, has_row_index in ((frame, True), (frame.tail(1), True), (frame[::-1], False)):
            graph.update({"staff": rows.reset_index(drop=True)})
            assert Manifest.read(graph.directory).schema_mapping.tables["staff"].has_row_index == has_row_index


class RandomDatabase:
    """Rows by table and key, with random changes. The first rows of each table fix every inferred role and type."""

    def __init__(self, rng):
        self.rng = rng
        self.tables = {"depts": {}, "staff": {}, "staff_depts": {}}
        for name in self.tables:
            for _ in range(8):
                self.add_row(name)

    def draw_cell(self, column, allows_null=True):
        rng = self.rng
        value = {
            "name": rng.choice(["Sales", "Légal", "R&D", 'The "A" team']) + str(rng.randrange(99)),
            "first_name": rng.choice(["Ann", "Bo", "Cy"]),
            "last_name": rng.choice(["Lee", "O'Neil", "de Vries"]),
            "budget": rng.choice([0.5, 1250.25, -3.0, 7.0]),
            "age": rng.randrange(20, 26),
            "hired": f"202{rng.randrange(3)}-0{rng.randrange(1, 9)}-15",
            "city": rng.choice(["Oslo", "Lima", "a, b"]),
            "ssn": f"secret-{rng.randrange(999)}",
            "dept_id": rng.randrange(1, 13 if allows_null else 9),
            "manager_id": rng.randrange(1, 13 if allows_null else 9),
        }[column]
        return None if allows_null and rng.random() < 0.2 else value

    def add_row(self, name):
        rows = self.tables[name]
        if name == "staff_depts":
            key = (self.rng.randrange(1, 9), self.rng.randrange(1, 9))
            rows[key] = {"staff_id": key[0], "dept_id": key[1]}
            return rows[key]
        key = max(rows, default=0) + 1
        staff_columns = "first_name last_name age hired city ssn dept_id manager_id"
        columns = (staff_columns if name == "staff" else "name budget").split()
        rows[key] = {"id": key, **{column: self.draw_cell(column, key > 8) for column in columns}}
        return rows[key]

    def apply_random_change(self):
        """Change one table, and return the arguments of the matching update, as rows by table."""
        rng, name = self.rng, self.rng.choice(list(self.tables))
        rows, action = self.tables[name], rng.choice(["add", "edit", "delete"])
        if action == "delete":
            row = rows.pop(rng.choice(list(rows)))
            return {"remove": {name: [{"id": row["id"]} if "id" in row and rng.random() < 0.5 else row]}}
        if action == "add" or name == "staff_depts":
            return {"add": {name: [self.add_row(name) for _ in range(rng.randrange(1, 4))]}}
        columns = list(next(iter(rows.values())))[1:]
        columns, edits = rng.sample(columns, rng.randrange(1, len(columns) + 1)), []
        for key in rng.sample(list(rows), 2):
            edits.append({"id": key, **{column: self.draw_cell(column) for column in columns}})
            rows[key] |= edits[-1]
        return {"add": {name: edits}}


def save_tables(rows_by_table, source_format, path):
    frames = {name: pd.DataFrame(list(rows)) for name, rows in rows_by_table.items()}
    if source_format == "frames":
        return frames
    if source_format == "sqlite":
        with closing(sqlite3.connect(path := path.with_suffix(".db"))) as connection:
            for name, frame in frames.items():
                frame.to_sql(name, connection, index=False)
        return path
    path.mkdir()
    for name, frame in frames.items():
        frame.to_csv(path / f"{name}.csv", index=False) if source_format == "csv" else frame.to_parquet(
            path / f"{name}.parquet"
        )
    return path


def describe_graph(graph):
    """Return the facts, the labels and values of their entities, and the relations, all by id."""
    data = graph.reasoner.store.graph_data
    entities = list(zip(data.entity_ids, data.entity_labels, map(str, data.values.T), strict=True))
    facts = {(entities[head], data.relation_ids[relation], entities[tail]) for head, relation, tail, _ in data.facts}
    return facts | {tuple(relation.model_dump().values()) for relation in graph.relations().relations}


@pytest.mark.parametrize("seed", range(6))
def test_ingest_and_updates_equal_a_fresh_ingest_of_the_result(seed, tmp_path):
    database = RandomDatabase(rng := random.Random(seed))
    options = rng.choice([{}, {"names": {"staff": "last_name"}}, {"links": {"staff.manager_id": ""}}])
    options |= {"types": {"ssn": "skip"}}
    paths = (tmp_path / str(number) for number in itertools.count())

    formats = ["frames", "sqlite", "csv", "parquet"]

    def ingest_database():
        tables = {name: rows.values() for name, rows in database.tables.items()}
        return abduce.ingest(save_tables(tables, formats[seed % len(formats)], next(paths)), **options)

    with ingest_database() as graph:
        for _ in range(6):
            [(side, tables)] = database.apply_random_change().items()
            graph.update(**{side: save_tables(tables, rng.choice(formats), next(paths))})
        with ingest_database() as expected:
            assert describe_graph(graph) == describe_graph(expected)
            assert graph.graph().version == expected.graph().version
        assert not contains_text(graph, "secret-")
