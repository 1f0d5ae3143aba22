import csv
import json
import random
import shutil
import tarfile

import pandas as pd
import pytest

import abduce
from abduce.errors import CorruptFileError, IncompatibleFileError, OutputExistsError, UserError
from abduce.graphstore.files.export import export_graph
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.language.tree import Entity, Project
from abduce.graphstore.store.database import Database
from abduce.graphstore.store.directory import GraphStore
from tests.support import FIXTURE_DIRECTORY, build_store, generate_random_facts, read_stored_facts, write_tsv

FIVE_FACTS = [("a", "r", "b"), ("b", "r", "c"), ("c", "s", "a"), ("a", "s", "a"), ("d", "r", "a")]
UNUSUAL_NAMES = ["NA", "null", "007", "7", '"quoted"', "it's", "a\\b", "}) DELETE n //", "Zoë 🙂", "a\u2028b", "#x"]


def assign_to_train(facts):
    return sorted((*fact, "train") for fact in facts)


@pytest.mark.parametrize("facts", [FIVE_FACTS, FIVE_FACTS[:1]])
def test_tiny_graph_has_only_a_train_split(tmp_path, facts):
    ingest_sources([write_tsv(tmp_path / "f.tsv", facts)], tmp_path / "g")
    assert read_stored_facts(tmp_path / "g") == assign_to_train(facts)
    assert sorted(path.name for path in (tmp_path / "g").iterdir()) == ["graph.kuzu", "index", "manifest.json"]


def test_random_split_depends_only_on_the_facts_and_the_seed(tmp_path):
    facts = sorted(set(generate_random_facts(0, 100, 4, 700)))[:500]
    shuffled = random.Random(0).sample(facts * 2, 1000)
    from_single_file = ingest_sources([write_tsv(tmp_path / "all.tsv", facts)], tmp_path / "single")
    shards = [write_tsv(tmp_path / "a.tsv", shuffled[:300]), write_tsv(tmp_path / "b.tsv", shuffled[300:])]
    from_shards = ingest_sources(shards, tmp_path / "sharded")
    ingest_sources(shards, tmp_path / "reseeded", seed=1)
    single, sharded, reseeded = (read_stored_facts(tmp_path / name) for name in ("single", "sharded", "reseeded"))

    assert from_single_file.manifest.fact_counts == {"train": 400, "valid": 50, "test": 50}
    assert [fact[:3] for fact in single] == facts
    assert single == sharded != reseeded
    assert from_shards.notes == ["Duplicate facts skipped: 500."]


def test_supplied_splits_are_kept_and_a_duplicate_fact_stays_in_the_earliest(tmp_path):
    a, b, c, d, e = FIVE_FACTS
    build_store(tmp_path, [a, b, a], valid=[b, c], test=[a, c, d, e]).close()
    expected = [(*a, "train"), (*b, "train"), (*c, "valid"), (*d, "test"), (*e, "test")]
    assert read_stored_facts(tmp_path / "graph") == sorted(expected)


def test_known_only_drops_facts_with_terms_absent_from_the_first_file(tmp_path):
    other_facts = [("b", "r", "a"), ("a", "r", "new"), ("a", "new", "b")]
    files = [write_tsv(tmp_path / "a.tsv", FIVE_FACTS[:1]), write_tsv(tmp_path / "b.tsv", other_facts)]
    ingest_sources(files, tmp_path / "g", known_only=True)
    assert read_stored_facts(tmp_path / "g") == assign_to_train([FIVE_FACTS[0], other_facts[0]])


def test_export_and_ingest_round_trip(tmp_path):
    facts = [(name, name, "#x") for name in UNUSUAL_NAMES]
    labels = [(name, f"The {name}") for name in UNUSUAL_NAMES[:6]]
    # The first row is read as a header.
    header_like_facts = [("subject", "predicate", "object"), ("head", "relation", "tail")]
    with build_store(tmp_path, facts, test=header_like_facts, labels=labels, relation_labels=labels[:2]) as store:
        export_graph(store.graph_data, tmp_path / "out")
        files = {name: tmp_path / "out" / f"{name}.tsv" for name in ("valid", "test", "labels", "relation_labels")}
        ingest_sources([tmp_path / "out" / "train.tsv"], tmp_path / "again", **files)
        with GraphStore(tmp_path / "again") as reingested:
            assert reingested.manifest.fingerprint == store.manifest.fingerprint
            assert reingested.snapshot.version == store.snapshot.version
            assert reingested.graph_data.entity_labels == store.graph_data.entity_labels
            assert reingested.graph_data.relation_labels == store.graph_data.relation_labels
        assert dict(zip(store.graph_data.entity_ids, store.graph_data.entity_labels, strict=True))["007"] == "The 007"
    assert read_stored_facts(tmp_path / "again") == sorted([*assign_to_train(facts), (*header_like_facts[1], "test")])


def test_export_escapes_formulas_and_round_trips_through_a_spreadsheet(tmp_path):
    names = ["=1+1", "+x", "-x", "@SUM(1)", '"=2+2"', "'=3", "'tis", "''", "-5", "a=b"]
    facts = [(name, name, other) for name in names for other in names[:2]]
    with build_store(tmp_path, facts, labels=[("a=b", "=cmd|x"), ("-5", "'")]) as store:
        export_graph(store.graph_data, output_directory := tmp_path / "out")
        for should_resave in (False, True):
            for path in output_directory.iterdir():
                rows = list(csv.reader(path.read_text().splitlines(), delimiter="\t"))
                assert not [cell for row in rows for cell in row if cell[:1] in tuple("=+-@") and cell != "-5"]
                if should_resave:
                    with path.open("w", newline="", encoding="utf-8-sig") as file:
                        csv.writer(file, delimiter="\t").writerows(
                            row + [""] * (len(rows[-1]) - len(row)) for row in rows
                        )
            files = {
                name: output_directory / f"{name}.tsv"
                for name in ("valid", "test", "labels", "relation_labels", "relation_types")
            }
            with abduce.ingest(output_directory / "train.tsv", **files) as reingested:
                assert reingested.graph().version == str(store.snapshot.version)
                assert read_stored_facts(reingested.directory) == assign_to_train(facts)


def test_replacing_a_directory_requires_force_and_never_deletes_other_files(tmp_path):
    large_file = write_tsv(tmp_path / "five.tsv", FIVE_FACTS)
    small_file = write_tsv(tmp_path / "one.tsv", FIVE_FACTS[:1])
    output_directory = tmp_path / "g"
    output_directory.mkdir()
    ingest_sources([large_file], output_directory)
    with pytest.raises(
        OutputExistsError, match=r"open_graph\(.*\)\.update\(add=.* force=True would destroy the whole graph"
    ):
        ingest_sources([small_file], output_directory)
    (output_directory / "generator").mkdir()
    with pytest.raises(OutputExistsError, match=r"\.update\(add=.*models \(generator/\)"):
        ingest_sources([small_file], output_directory, force=True)
    (output_directory / "generator").rmdir()
    assert len(read_stored_facts(output_directory)) == 5
    ingest_sources([small_file], output_directory, force=True)
    assert len(read_stored_facts(output_directory)) == 1

    (output_directory / "notes.txt").write_text("user data")
    with pytest.raises(OutputExistsError, match=r"notes\.txt"):
        ingest_sources([large_file], output_directory, force=True)
    with pytest.raises(OutputExistsError, match="is a file"):
        ingest_sources([large_file], small_file, force=True)
    assert (output_directory / "notes.txt").read_text() == "user data"


def test_interrupted_ingest_keeps_the_old_graph_and_leaves_no_temporary_files(tmp_path, monkeypatch):
    files = [write_tsv(tmp_path / "f.tsv", FIVE_FACTS)]
    ingest_sources(files, tmp_path / "g")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("abduce.graphstore.store.manifest.Manifest.write", interrupt)
    for name in ("g", "new"):
        with pytest.raises(KeyboardInterrupt):
            ingest_sources(files, tmp_path / name, force=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.tsv", "g"]
    assert read_stored_facts(tmp_path / "g") == assign_to_train(FIVE_FACTS)


def test_invalid_directory_raises_the_error_for_its_cause(tmp_path, random_store):
    build_store(tmp_path, FIVE_FACTS).close()
    directory = tmp_path / "graph"
    database, manifest = directory / "graph.kuzu", directory / "manifest.json"

    def assert_rejected(error_class, message):
        with pytest.raises(error_class, match=message):
            GraphStore(directory)

    original_bytes = database.read_bytes()
    for size in (0, 100, len(original_bytes) // 2):
        database.write_bytes(original_bytes[:size])
        assert_rejected(CorruptFileError, "is corrupt")
    shutil.copy(random_store.directory / "graph.kuzu", database)
    assert_rejected(CorruptFileError, "changed by another program")
    database.unlink()
    assert_rejected(CorruptFileError, "is missing")
    manifest.write_text(json.dumps({"format_version": 99}))
    assert_rejected(IncompatibleFileError, "Upgrade abduce")
    manifest.write_text("[")
    assert_rejected(CorruptFileError, "is corrupt")
    manifest.unlink()
    assert_rejected(UserError, "not a graph directory")


def test_format_version_1_directory_opens_with_all_its_data(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "format-1.tar.gz") as archive:
        for name in ("graph.kuzu", "manifest.json"):
            (tmp_path / name).write_bytes(archive.extractfile(name).read())
    assert read_stored_facts(tmp_path) == [("a", "r", "b", "train"), ("a", "r", "c", "valid"), ("a", "s", "d", "test")]
    with GraphStore(tmp_path) as store:
        assert store.graph_data.entity_labels == ["Ada", "b", "c", "d"]
        assert store.graph_data.relation_labels == ["knows", "s"]
        assert store.conclude([Project(0, False, Entity(0))], "valid")[0].tolist() == [1, 2]
    with abduce.open_graph(tmp_path) as graph:
        reply = graph.score("count(^knows()) > 1 and below(b, knows)", ["Ada"])
        assert reply.jaccard == len(graph.reasoner.store.database.query(reply.cypher)) == 1
        with pytest.raises(abduce.ServiceError, match="ingest the graph again"):
            graph.conclusions("knows > 1")


def test_externally_edited_value_is_detected(tmp_path):
    abduce.ingest([("a", "age", "30"), ("b", "age", "45")], tmp_path / "graph").close()
    database = Database(tmp_path / "graph/graph.kuzu", 0, writable=True)
    assert database.query("MATCH (n:Entity) WHERE n.number > 40 SET n.number = 46 RETURN n.id")[0].to_pylist() == ["45"]
    database.close()
    with pytest.raises(CorruptFileError, match="changed by another program"):
        GraphStore(tmp_path / "graph")


def test_format_version_4_directory_opens_with_its_mapping_and_row_index(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "format-4.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with abduce.open_graph(tmp_path) as graph:
        assert graph.graph().version == (tmp_path / "version.txt").read_text()
        assert graph.score("pay > 1000", {"staff": pd.Index([30])}).jaccard == 1
        new_row = {"badge": 5, "nick": "Di", "pay": "2.500", "dept_id": 2, "ssn": "d-4"}
        graph.update({"staff": [new_row]})
        assert graph.score("pay = 2500 and ^dept(Legal)", ["Di"]).jaccard == 1 and not graph.entities("d-4").entities
        graph.update([("staff:7", "knows", "gone")])
        assert ("staff:7", "knows", "gone", "valid") in read_stored_facts(tmp_path)


def test_format_version_3_directory_opens_with_all_its_data(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "format-3.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with abduce.open_graph(tmp_path) as graph:
        assert graph.graph().version == (tmp_path / "version.txt").read_text() and graph.graph().has_embedding
        assert graph.score("age > 40 and below(top, is_a)", ["b"]).jaccard == 1
        graph.update([("gone", "knows", "a")])
        assert ("gone", "knows", "a", "test") in read_stored_facts(tmp_path)
        assert graph.entities("gone").entities[0].label == "gone"  # its old label was erased


def test_format_version_2_directory_opens_with_all_its_data(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "format-2.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with abduce.open_graph(tmp_path) as graph:
        assert [relation.type for relation in graph.relations().relations] == ["number", "date", "hierarchy"]
        assert graph.score("born = 1994-03 and ^under(age = 45.5)", ["a"]).jaccard == 1
