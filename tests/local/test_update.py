import gc
import random
import shutil
import sqlite3
import tarfile
import weakref

import pytest

import abduce
from abduce.graphstore.render.cypher import to_cypher
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.erasure import make_tombstone
from abduce.graphstore.store.graph_data import GraphData
from abduce.graphstore.store.snapshot import build_snapshot_arrays
from benchmarks.baseline import SetBaseline
from tests.support import FIXTURE_DIRECTORY, generate_random_facts, generate_random_tree, read_stored_facts, write_tsv

PEOPLE = [("Ada", "born in", "London"), ("Alan", "born in", "London"), ("Grace", "born in", "New York")]


def conclude_ids(graph, hypothesis, **fields):
    return [entity.id for entity in graph.conclusions(hypothesis, **fields).entities]


def run_cypher(graph, query):
    return sorted(graph.reasoner.store.database.query(query)[0].to_pylist())


@pytest.mark.parametrize("seed", range(2))
def test_kuzu_the_index_and_a_new_ingest_agree_after_random_updates(tmp_path, seed):
    rng, facts, labels = random.Random(seed), set(generate_random_facts(seed, 40, 3, 60)), {}
    with abduce.ingest(sorted(facts), tmp_path / "graph") as graph:
        splits, keys = {fact[:3]: fact[3] for fact in read_stored_facts(graph.directory)}, []
        for iteration in range(14):
            remove = [*rng.sample(sorted(facts), len(facts) // rng.choice([2, 5])), ("e1", "r0", "nobody")]
            add = rng.sample(sorted(splits), 6) + generate_random_facts(
                100 + iteration, 45 + iteration, 5, rng.choice([3, 12, 12, 250])
            )
            facts = facts.difference(remove).union(add)
            new_labels = {head: f"The {head} of {iteration}" for head, _, _ in rng.sample(sorted(facts), 3)}
            reply, labels = graph.update(add, remove, labels=new_labels), labels | new_labels
            used_ids = {id_ for head, _, tail in facts for id_ in (head, tail)}
            labels = {id_: label for id_, label in labels.items() if id_ in used_ids}
            splits = dict.fromkeys(add, "train") | splits

            store = graph.reasoner.store
            assert read_stored_facts(graph.directory) == sorted((*fact, splits[fact]) for fact in facts)
            assert list(map(make_tombstone, store.graph_data.entity_ids[: len(keys)])) == list(
                map(make_tombstone, keys)
            )
            keys = store.graph_data.entity_ids
            stored = store.snapshot.cache.get_or_build("graph", dict)
            rebuilt = build_snapshot_arrays(GraphData.from_database(store.database))
            assert {name: array.tolist() for name, array in stored.items()} == {
                name: array.tolist() for name, array in rebuilt.items()
            }
            for split in ("train", "all"):
                trees = [
                    generate_random_tree(rng, range(len(keys)), len(store.vocabulary.relations), 2) for _ in range(8)
                ]
                baseline, retired_keys = SetBaseline(store, split), set(store.snapshot.retired_entities.tolist())
                for tree, conclusion in zip(trees, store.conclude(trees, split), strict=True):
                    assert set(conclusion.tolist()) == baseline.compute_conclusion(tree) - retired_keys
                    assert run_cypher(graph, to_cypher(tree, store.vocabulary, split, 0)) == sorted(
                        keys[key] for key in conclusion
                    )
        with abduce.ingest(sorted(facts), labels=labels, seed=7) as reingested:
            assert graph.graph().version == reingested.graph().version == reply.version
            assert (reply.entities, reply.relations) == (reingested.graph().entities, reingested.graph().relations)
            assert graph.conclusions({"op": "any"}) == reingested.conclusions({"op": "any"})
            assert graph.entities("", limit=100) == reingested.entities("", limit=100)


def test_version_depends_only_on_the_facts_and_labels():
    with abduce.ingest(PEOPLE) as graph:
        initial_version = graph.graph().version
        versions = [
            graph.update([("Ada", "knows", "Alan")]).version,
            graph.update([("Alan", "knows", "Ada")], [("Ada", "knows", "Alan")]).version,
            graph.update(labels={"Ada": "Ada Lovelace"}).version,
            graph.update(relation_labels={"knows": "has met"}).version,
        ]
        assert len({initial_version, *versions}) == 5 and conclude_ids(graph, '"has met"(Alan)') == ["Ada"]
        assert graph.update(remove=[("Alan", "knows", "Ada")], labels={"Ada": "Ada"}).version == initial_version
        no_op_reply = graph.update(PEOPLE[:1], [*PEOPLE[:1], ("Ada", "born in", "Paris")])
        assert (no_op_reply.version, no_op_reply.added, no_op_reply.removed) == (
            initial_version,
            0,
            0,
        ) and "Paris" in no_op_reply.notes[-1]


def test_entity_without_facts_is_retired_and_keeps_its_key_when_added_again():
    with abduce.ingest([*PEOPLE, ("Grace", "rank", "admiral")], labels={"Grace": "Grace Hopper"}) as graph:
        key_query = "MATCH (n:Entity) WHERE n.id = 'Grace' RETURN n.key"
        key = run_cypher(graph, key_query)
        graph.update(remove=[PEOPLE[2], ("Grace Hopper", "rank", "admiral")])
        assert conclude_ids(graph, "not Ada") == ["Alan", "London"] and not graph.entities("Grace").entities
        assert [relation.id for relation in graph.relations().relations] == ["born in"] and not run_cypher(
            graph, key_query
        )
        with pytest.raises(abduce.ServiceError, match="Unknown entity 'Grace'"):
            graph.hypotheses(["Grace"])
        shutil.rmtree(graph.directory / "index")
        graph.update([("Aaron", "born in", "London"), ("Grace", "born in", "London")])
        assert run_cypher(graph, key_query) == key and graph.entities("Grace").entities[0].label == "Grace"


def test_saved_cypher_stays_valid_after_updates_and_a_new_ingest():
    unusual_name = "it's \\' }) DELETE n // $x"
    facts = [*PEOPLE, (unusual_name, unusual_name, "London"), ("London", "is_a", "city"), ("city", "is_a", "place")]
    added_facts = [
        ("Aaron", "born in", "Bath"),
        ("Bath", "is_a", "city"),
        ("Aaron", "age", "3"),
        ("Aaron", unusual_name, "London"),
    ]
    tree = {"op": "project", "relation": unusual_name, "of": {"op": "entity", "id": unusual_name}}
    hypotheses = ['^"born in"(below(place, is_a))', 'count(^"born in"()) >= 1 and not Ada', tree]
    with abduce.ingest(facts) as graph, abduce.ingest(facts + added_facts) as reingested:
        saved = [graph.score(hypothesis, ["Ada"]).cypher for hypothesis in hypotheses]
        graph.update(added_facts)
        for hypothesis, query in zip(hypotheses, saved, strict=True):
            assert (
                run_cypher(graph, query) == run_cypher(reingested, query) == conclude_ids(reingested, hypothesis) != []
            )
        graph.update([("Bath", "part_of", "Somerset")], hierarchy="part_of")
        query = graph.score("below(Somerset, part_of)", ["Bath"]).cypher
        assert run_cypher(graph, query) == ["Bath", "Somerset"]
        assert "'part_of'" in query


def test_added_values_are_parsed_with_the_formats_of_the_ingest():
    facts = [
        ("a", "price", "1.234,5"),
        ("b", "price", "2,5"),
        ("a", "born", "01/02/1990"),
        ("b", "born", "03/04/1985"),
        ("a", "rooms", "4"),
    ]
    with abduce.ingest(facts, day_first=True) as graph:
        reply = graph.update(
            [
                ("c", "price", "1.100"),
                ("c", "born", "05/06/2001"),
                ("d", "price", "dear"),
                ("c", "age", 25.5),
                ("d", "age", 2),
            ]
        )
        assert conclude_ids(graph, "price > 1000") == ["a", "c"] and conclude_ids(graph, "born = 2001-06") == ["c"]
        assert conclude_ids(graph, "age < 3") == ["d"] and "'dear'" in " ".join(reply.notes)
        assert run_cypher(graph, graph.score("price > 1000", ["a"]).cypher) == ["a", "c"]
        with pytest.raises(abduce.ServiceError, match="two ways"):
            graph.update([("e", "rooms", "1,234")], [("a", "price", "1.234,5")])
        assert graph.graph().version == reply.version


def test_values_can_be_added_to_a_graph_without_values():
    with abduce.ingest([*PEOPLE, ("Ada", "code", "x"), ("Alan", "code", "36")]) as graph:
        graph.update([("Ada", "age", "36"), ("Alan", "age", "41")])
        assert conclude_ids(graph, "age < 40") == run_cypher(graph, graph.score("age < 40", ["Ada"]).cypher) == ["Ada"]


def test_rdf_update_adds_terms_labels_and_distinct_blank_nodes(tmp_path):
    def write_turtle(name, text):
        (tmp_path / name).write_text(
            f"@prefix : <http://e.org/> . @prefix s: <http://www.w3.org/2000/01/rdf-schema#> .\n{text}"
        )
        return tmp_path / name

    old_source = write_turtle("old.ttl", ':a s:label "Ada"; :knows :b; :age 36; :home [ :in :London ] .')
    new_source = write_turtle("new.ttl", ':c s:label "Cy"; :knows :a; :age 20; :home [ :in :Paris ] .')
    with abduce.ingest(old_source) as graph, abduce.ingest([old_source, new_source]) as reingested:
        assert graph.update(new_source).version == reingested.graph().version
        graph.update([("http://e.org/d", "knows", "Ada"), ("http://e.org/d", "age", 19)])
        assert [entity.label for entity in graph.conclusions("^knows(Ada) and age < 30").entities] == ["Cy", "d"]
        assert graph.score("^knows(Ada)", ["d"]).sparql
        graph.update(remove=write_turtle("label.ttl", ':c s:label "Cy" .'))
        assert graph.entities("http://e.org/c").entities[0].label == "c"
        with pytest.raises(abduce.ServiceError, match="blank nodes"):
            graph.update(remove=new_source)
        graph.update([("no IRI", "knows", "Ada")])
        assert graph.score("^knows(Ada)", ["d"]).sparql is None


def test_sqlite_graph_is_updated_from_a_database_or_a_single_table(tmp_path):
    def create_shop_database(name, script=""):
        with sqlite3.connect(tmp_path / name) as database:
            database.executescript(f"""
                CREATE TABLE Customer (id INTEGER PRIMARY KEY, name TEXT, country TEXT, spent REAL);
                CREATE TABLE Sale (id INTEGER PRIMARY KEY, buyer INTEGER REFERENCES Customer, total REAL);
                INSERT INTO Customer VALUES (1, 'Ada', 'UK', 10), (2, 'Alan', 'UK', 20), (3, 'Grace', 'NULL', 30);
                INSERT INTO Sale VALUES (1, 1, 5), (2, 2, 6); {script}""")
        return tmp_path / name

    old_source = create_shop_database("old.db")
    new_source = create_shop_database(
        "new.db", "UPDATE Customer SET country = 'Peru', name = 'Augusta' WHERE id = 1; DELETE FROM Sale WHERE id = 2"
    )
    with abduce.ingest(old_source) as graph, abduce.ingest(new_source) as reingested:
        assert conclude_ids(graph, "^country(NULL)") == ["Customer:3"]
        assert graph.update(new_source, old_source).version == reingested.graph().version
        (tmp_path / "Sale.csv").write_text("id,buyer,total\n7,3,99\n8,3,1\n")
        graph.update(tmp_path / "Sale.csv", table=True)
        graph.update([("Sale:9", "buyer", 2), ("Sale:9", "total", 100), ("Alan", "country", "Chile")])
        assert conclude_ids(graph, "buyer(total > 50)") == ["Customer:2", "Customer:3"]
        assert conclude_ids(graph, "country(Alan)") == ['"Chile"', '"UK"']


def test_table_without_a_key_can_be_replaced_but_not_appended_to(tmp_path):
    for directory_name, rows in (("a", "red,1,x,u\nred,1,x,u"), ("b", "blue,2,y,v\nblue,2,y,v")):
        (tmp_path / directory_name).mkdir()
        (tmp_path / directory_name / "cars.csv").write_text(f"colour,doors,make,trim\n{rows}\n")
    with abduce.ingest(tmp_path / "a") as graph:
        with pytest.raises(abduce.ServiceError, match="no key"):
            graph.update(tmp_path / "b")
        graph.update(tmp_path / "b", tmp_path / "a")
        assert len(conclude_ids(graph, "^colour(blue)")) == 2 and not graph.entities("red").entities


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"add": [("a", "r")]}, "add.0"),
        ({"add": [("a", "r", "b"), ("a", " ", "b")]}, "is empty"),
        ({"add": [("a", "r", None)]}, "add.0"),
        ({"add": [("a", "r", "\ud800")]}, "Unicode"),
        ({"add": [("Twin", "r", "b")]}, "several entities"),
        ({"remove": PEOPLE}, "no facts"),
        ({"add": "missing.tsv"}, "Cannot read"),
        ({"add": PEOPLE, "hierarchy": "born in"}, "Only `ingest`"),
        ({"add": PEOPLE, "sed": 1}, "Invalid option"),
    ],
)
def test_invalid_update_leaves_the_graph_unchanged(change, message):
    with abduce.ingest(PEOPLE, labels={"Ada": "Twin", "Alan": "Twin"}) as graph:
        before = graph.graph()
        with pytest.raises(abduce.ServiceError, match=message):
            graph.update(**change)
        assert graph.graph() == before


def test_unrecognized_header_row_is_rejected(tmp_path):
    rows = [("Von", "Beziehung", "Nach"), *((f"p{n}", "born in", "London") for n in range(12))]
    with abduce.ingest(PEOPLE) as graph, pytest.raises(abduce.ServiceError, match="header=True"):
        graph.update(write_tsv(tmp_path / "more.tsv", rows))


@pytest.mark.parametrize("name", ["format-1", "format-2", "models-1", "generator-1"])
def test_update_of_a_released_format_preserves_keys_and_models(tmp_path, name):
    with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    [directory] = {path.parent for path in tmp_path.rglob("graph.kuzu")}
    key_query = (
        "MATCH (a:Entity)-[f:Fact]->(b:Entity) "
        "WHERE (a.key < 4 OR b.key < 4) AND f.relation < 9 AND a.id > '9' RETURN a.id"
    )
    with abduce.open_graph(directory) as graph:
        before, facts, saved = graph.graph(), read_stored_facts(directory), run_cypher(graph, key_query)
        graph.update([("0 first", "0 relation", facts[0][0])])
        graph.update([("1 second", "0 relation", facts[0][0])])
    with abduce.open_graph(directory) as graph:
        after = graph.graph()
        assert read_stored_facts(directory)[2:] == facts and run_cypher(graph, key_query) == saved != []
        assert (after.strategies, after.has_inferred, after.has_embedding) == (
            before.strategies,
            before.has_inferred,
            before.has_embedding,
        )
        for strategy in after.strategies:
            for name in ("train", "all"):
                reply = graph.hypotheses(
                    ["0 first", "1 second"],
                    strategy=strategy,
                    graph=name,
                    evidence=True,
                    include_inferred=after.has_inferred,
                )
                assert strategy.startswith("model") or reply.hypotheses[0].jaccard == 1
        if after.has_embedding:
            assert graph.answers(f'^"0 relation"("{facts[0][0]}")', limit=10_000).answers[-1].stated


def test_replaced_version_is_freed_without_garbage_collection():
    with abduce.ingest(generate_random_facts(0, 40, 3, 200)) as graph:
        for name in ("train", "all"):  # compiling a kernel creates reference cycles that include its callers' frames
            graph.hypotheses(["e1", "e2", "e3"], graph=name, evidence=True)
        graph.update([("c", "r0", "d")])
        gc.collect()
        gc.disable()
        try:
            for name in ("train", "all"):
                graph.hypotheses(["e1", "e2", "e3"], graph=name, evidence=True)
            store = graph.reasoner.store
            weak_references = list(map(weakref.ref, (store, store.database, store.snapshot, store.get_index("all"))))
            del store
            graph.update([("a", "r0", "b")])
            graph.graph()
            assert [reference() for reference in weak_references] == [None] * 4
        finally:
            gc.enable()


def test_open_graph_reloads_after_a_new_ingest_while_a_store_keeps_its_version(tmp_path):
    with abduce.ingest(PEOPLE, tmp_path / "g") as graph, GraphStore(tmp_path / "g") as store:
        graph.update([("Ada", "knows", "Alan")])
        abduce.ingest([("x", "r", "y")], tmp_path / "g", force=True).close()
        assert conclude_ids(graph, {"op": "any"}) == ["x", "y"]
        assert store.database.query("MATCH ()-[f:Fact]->() RETURN count(f)")[0].to_pylist() == [3]
        (tmp_path / "g/graph.kuzu").write_bytes(b"corrupt")
        with pytest.raises(abduce.ServiceError, match=r"503.*is corrupt"):
            graph.conclusions({"op": "any"})
