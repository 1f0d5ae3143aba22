"""Ranges, aggregates and hierarchies have the same semantics in every engine and every rendering."""

import math
import random

import kuzu
import numpy as np
import pyoxigraph
import pytest

import abduce
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.splits import GRAPHS
from abduce.graphstore.language import dates
from abduce.graphstore.language.programs import to_program, to_tree
from abduce.graphstore.language.tree import Aggregate, canonicalize, walk_tree
from abduce.graphstore.render.cypher import to_cypher
from abduce.graphstore.render.json_form import from_json, to_json
from abduce.graphstore.render.sparql import to_sparql
from abduce.graphstore.render.syntax import to_syntax
from abduce.schema.syntax import parse_hypothesis
from benchmarks.baseline import SetBaseline
from tests.value_graph import BASE_IRI, generate_ntriples, generate_random_value_tree


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    (path := tmp_path_factory.mktemp("valued") / "graph.nt").write_text(generate_ntriples())
    with abduce.ingest(path, hierarchy="within") as local_graph:
        yield local_graph


@pytest.fixture(scope="module")
def store(graph):
    return graph.reasoner.store


def generate_trees(store, seed, count):
    rng = random.Random(seed)
    return [generate_random_value_tree(rng, store, rng.randint(1, 4)) for _ in range(count)]


@pytest.mark.parametrize("split", GRAPHS)
def test_index_and_kuzu_match_the_oracle(store, split):
    oracle, trees, index = SetBaseline(store, split), generate_trees(store, split, 400), store.get_index(split)
    expected = [sorted(oracle.compute_conclusion(tree)) for tree in trees]
    assert sum(0 < len(keys) < store.manifest.entity_count for keys in expected) > 200
    for actual in (
        index.conclude_all(trees),
        map(index.create_conclusion_cache().__getitem__, trees),
        store.conclude(trees, split),
    ):
        assert [keys.tolist() for keys in actual] == expected


@pytest.mark.parametrize("split", ["train", "all"])
def test_rendered_cypher_matches_the_oracle(store, split):
    oracle, ids = SetBaseline(store, split), store.vocabulary.entities.ids
    for tree in generate_trees(store, f"cypher {split}", 250):
        actual = store.database.query(
            query := to_cypher(tree, store.vocabulary, split, store.manifest.macro_relation_count)
        )[0].to_pylist()
        assert sorted(actual) == sorted(ids[key] for key in oracle.compute_conclusion(tree)), query


def test_sparql_in_oxigraph_matches_the_oracle(store):
    (oxigraph := pyoxigraph.Store()).load(generate_ntriples(), pyoxigraph.RdfFormat.N_TRIPLES)
    oracle, ids = SetBaseline(store, "all"), store.vocabulary.entities.ids
    for tree in generate_trees(store, "sparql", 400):
        rows = oxigraph.query(query := to_sparql(tree, store.vocabulary))
        # Oxigraph normalizes literals, so only IRIs are compared.
        actual = [row["x"].value for row in rows if isinstance(row["x"], pyoxigraph.NamedNode)]
        assert sorted(actual) == sorted(
            ids[key] for key in oracle.compute_conclusion(tree) if ids[key].startswith(BASE_IRI)
        ), query


def test_json_syntax_and_program_round_trip(store):
    for tree in generate_trees(store, "forms", 500):
        with store.create_resolver() as resolver:
            assert from_json(to_json(tree, store.vocabulary), resolver) == tree
            assert from_json(parse_hypothesis(text := to_syntax(tree, store.vocabulary)), resolver) == tree, text
        assert (
            store.get_index("all").conclude(to_tree(to_program(tree))).tolist()
            == store.get_index("all").conclude(canonicalize(tree)).tolist()
        )


def test_random_trees_are_scored_with_evidence_and_smatch(graph, store):
    oracle, vocabulary, observation = SetBaseline(store, "all"), store.vocabulary, [f"e{n}" for n in range(0, 40, 3)]
    for tree in generate_trees(store, "score", 150):
        hypothesis = to_json(tree, vocabulary)
        reply = graph.score(hypothesis, observation, evidence=True, reference=hypothesis)
        concluded = {vocabulary.entities.ids[key] for key in oracle.compute_conclusion(tree)}
        assert [evidence.holds for evidence in reply.evidence] == [
            evidence.entity.id in concluded for evidence in reply.evidence
        ]
        assert (reply.smatch, reply.conclusion.size) == (1, len(concluded)) and 0 < reply.p_value <= 1
        assert reply.text and reply.logic.count("(") == reply.logic.count(")")
        if isinstance(tree, Aggregate) and not tree.range.is_date:
            for evidence in reply.evidence:
                value = evidence.measurements[0].value
                assert evidence.holds == (bool(value) or (value == 0 and tree.function != "count")) * (
                    value is not None and tree.range.low <= value <= tree.range.high
                )
        assert len(list(walk_tree(tree))) > 1 or reply.pattern is None


def test_smatch_counts_each_field(graph):
    def score_smatch(text):
        return graph.score("sum(size, ^knows()) > 5", ["e0"], reference=text).smatch

    assert score_smatch("sum(size, ^knows()) > 5") == 1
    assert score_smatch("sum(size, ^knows()) > 7") == score_smatch("max(size, ^knows()) > 5") == pytest.approx(6 / 7)
    assert score_smatch("max(cost, ^owns()) > 7") == pytest.approx(3 / 7)


@pytest.mark.parametrize(
    ("text", "syntax", "english", "logic"),
    [
        ("size>5", "size > 5", "whose size is over 5", "∃y1 (size(x, y1) ∧ y1 > 5)"),
        ("size >=1e4 <2e4", "size >= 10000 < 20000", "at least 10,000 and under 20,000", "10000 ≤ y1 < 20000"),
        ("size = 0.1", "size = 0.1", "whose size is 0.1", "y1 = 0.1"),
        ("made = 2024", "made = 2024", "is in 2024", "2024-01-01 ≤ y1 < 2025-01-01"),
        ("made >= 2024-02 <= 2024-02-29", "made = 2024-02", "is in February 2024", "y1 < 2024-03-01"),
        ("made > 2023-12-31", "made >= 2024-01-01", "is in or after 2024", "y1 ≥ 2024-01-01"),
        ("count(^knows()) > 3", "count(^knows()) > 3", "that knows more than 3 things", "count{y1 | knows(x, y1)} > 3"),
        ("count(^knows()) < 2", "not count(^knows()) >= 2", "that knows fewer than 2 things", "¬(count{"),
        ("min(cost) > 0", "min(cost) > 0", "whose lowest cost is over 0", "min{y1 | cost(x, y1)} > 0"),
        (
            "sum(cost, ^owns(), size < 5) > 1",
            "sum(cost, ^owns(), size < 5) > 1",
            "summed cost across the things that are owned by it (counting only something whose size is under 5) is",
            "sum{y2 for each y1 | owns(x, y1) ∧ cost(y1, y2) ∧ ∃y3 (size(y1, y3) ∧ y3 < 5)} > 1",
        ),
        ("^owns(below(e1, subClassOf))", "^owns(below(e1, subClassOf))", "owns any kind of e1", "subClassOf*(y1, e1)"),
    ],
)
def test_condition_renders_as_syntax_english_and_logic(graph, text, syntax, english, logic):
    reply = graph.score(text, ["e0"])
    assert reply.syntax == syntax and english in reply.text
    assert logic.replace("subClassOf", "sub_class_of") in reply.logic


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("knows > 3", "has no numbers or dates"),
        ("size > big", "'big' is not a number"),
        ("made > 2024-02-30", "is not a date"),
        ("size > 1e999", "finite"),
        ("size >", "expected a number or a date"),
        ("size > 1 > 2", "given twice"),
        ("^size() > 3", "a comparison follows a relation's name"),
        ("count(^knows(e1)) > 3", r"The path ends in `\(\)`"),
        ("count(^knows(), e1)", "write it as"),
        ("sum(made) > 2024", "Dates cannot be added"),
        ("below(e1, ^within())", "write it as"),
        ("sum(sise) > 1", "Unknown relation 'sise'"),
        ({"op": "range", "gt": 1}, "operand of an inverse projection"),
        ({"op": "count", "path": [{"relation": "knows"}]}, "at least one of gt"),
        ({"op": "count", "path": [{"relation": "knows"}], "gt": True}, "hypothesis.gt: "),
    ],
)
def test_invalid_condition_is_rejected_with_its_cause(graph, hypothesis, message):
    with pytest.raises(abduce.ServiceError, match=f"422.*{message}"):
        graph.conclusions(hypothesis)


def test_existing_names_take_precedence_over_condition_syntax():
    with abduce.ingest([("<a>", "count", "age>30"), ("=", "below", "<a>"), ("<a>", "age", "31")]) as graph:
        for text, expected_id in {
            "count(<a>)": "age>30",
            "^count(age>30)": "<a>",
            "below(=)": "<a>",
            "age>20": "<a>",
        }.items():
            assert [entity.id for entity in graph.conclusions(text).entities] == [expected_id]


def test_cyclic_hierarchy_deeper_than_the_kuzu_path_limit_is_concluded():
    chain = [(f"c{n}", "is_a", f"c{n + 1}") for n in range(80)] + [("c80", "is_a", "c70"), ("other", "is_a", "top")]
    with abduce.ingest(chain) as graph:
        reply = graph.score("below(c75, is_a)", ["c0"], evidence=True)
        with kuzu.Connection(
            kuzu.Database(graph.directory / "graph.kuzu", read_only=True, max_db_size=1 << 30)
        ) as connection:
            assert len(connection.execute(reply.cypher).get_all()) == reply.conclusion.size == 81
        assert len(reply.evidence[0].facts) == 75 and graph.graph().facts.train + 16 == len(chain)


def test_dates_round_trip_timestamps_and_carry_overflow():
    texts = ["-0044-03-15", "0001-01-01", "1969-12-31T23:59:59", "2024-02-29T01:02:03", "9999-12-31"]
    numbers = np.array([*(dates.parse_iso(text)[0] for text in texts), math.nan])
    assert list(map(str, dates.to_timestamps(numbers)[2:4])) == texts[2:4]
    assert np.array_equal(dates.from_timestamps(dates.to_timestamps(numbers)), numbers, equal_nan=True)
    assert dates.format_iso(dates.normalize_overflow(sum(dates.parse_iso("2023-12-31")))) == "2024-01-01T00:00:00"
    assert [dates.parse_iso(text) for text in ("2023-02-29", "2020-21", "12345")] == [None] * 3


@pytest.mark.parametrize("bound", [1e300, -1e300, 1e-12, -1e-300, 123456789012345.6, 1e15, -0.0, 0.5])
def test_extreme_bounds_render_as_valid_cypher_syntax_and_sparql(graph, store, bound):
    for text in (
        f"size > {bound}",
        f"size = {bound}",
        f"sum(size) <= {bound}",
        f"count(^size()) > 1 < {bound}",
        f"count(^size()) < {bound}",
    ):
        reply = graph.score(text, ["e0"], evidence=True)
        assert len(store.database.query(reply.cypher)) == reply.conclusion.size
        assert (
            graph.score(reply.syntax, ["e0"]).hypothesis == reply.hypothesis
            and pyoxigraph.Store().query(reply.sparql) is not None
        )


def test_conclusions_include_inferred_facts_for_every_node_type(store):
    held_out, trees = store.graph_data.facts[store.graph_data.facts[:, 3] > 0], generate_trees(store, "inferred", 100)
    actual = store.conclude(trees, "train", Index.from_triples(held_out, store.manifest.entity_count))
    assert [keys.tolist() for keys in actual] == [keys.tolist() for keys in store.conclude(trees, "all")]
