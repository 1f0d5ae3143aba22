"""The text syntax, and SPARQL."""

import random

import pyoxigraph
import pytest

from abduce import ScoreRequest
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.language.tree import collect_anchors
from abduce.graphstore.render.json_form import from_json
from abduce.graphstore.render.sparql import to_sparql
from abduce.graphstore.render.syntax import to_syntax
from abduce.graphstore.store.directory import GraphStore
from abduce.local.graph import LocalGraph
from abduce.model.reasoner import Reasoner
from abduce.schema.syntax import parse_hypothesis
from benchmarks.baseline import SetBaseline
from tests.support import (
    build_store,
    generate_random_facts,
    generate_random_tree,
    make_and,
    make_entity,
    make_not,
    make_or,
    make_projection,
)

AWKWARD_NAMES = [
    "and",
    "NOT",
    "a b",
    "x(y)",
    'say "hi"',
    "back\\slash",
    "^up",
    "a&b|c",
    "São Paulo",
    "1,5",
    "!",
    "twin",
]


def test_syntax_round_trips_awkward_names(tmp_path):
    facts = [(f"e{n}", name, f"e{n + 1}") for n, name in enumerate(AWKWARD_NAMES)]
    labels = [(f"e{n}", name) for n, name in enumerate([*AWKWARD_NAMES[:-1], "e0", "and"])]
    with build_store(tmp_path, facts, labels=labels) as store:
        rng = random.Random(0)
        for _ in range(500):
            tree = generate_random_tree(rng, range(13), 12, depth=3)
            with store.create_resolver() as resolver:
                assert from_json(parse_hypothesis(to_syntax(tree, store.vocabulary)), resolver) == tree


def test_keyword_and_symbol_operators_have_standard_precedence():
    expected = make_or(
        make_projection("r", "a"), make_and(make_not(make_projection("s", "b c", inverse=True)), make_entity("d"))
    )
    assert parse_hypothesis('r(a) OR not ^s("b c") and d') == parse_hypothesis('r(a)|!^s("b c")&d') == expected
    assert parse_hypothesis(' r( a ) or\n(d except ^s("b c")) ') == expected


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("", 0, "expected a name, but found the end"),
        ("borders(Spain", 13, "or `)`, but found the end: borders(Spain▶"),
        ("borders(United States)", 15, "in double quotes"),
        ('borders("Spain)', 8, "never closed"),
        ("borders(Spain) and or x", 19, "expected a name, but found `or`"),
        ("borders(Spain))", 14, "found `)`"),
        ("^borders", 8, "expected `(`"),
        ('r("a\\q")', 2, "backslash"),
        ("(" * 100_000, 65, "at most 32 deep"),
        ("a or " * 100_000, 502, "at most 100 nodes"),
    ],
    ids=range(10),
)
def test_syntax_error_reports_its_position(demo_client, text, position, message):
    problem = demo_client.post("/v1/conclusions", json={"hypothesis": text}).json()
    assert (problem["status"], problem["errors"][0]["position"]) == (422, position)
    assert message in problem["detail"] and len(problem["detail"]) < 250


def test_text_syntax_is_accepted_in_every_hypothesis_field(demo_client):
    proposed = demo_client.post("/v1/hypotheses", json={"observation": ["Estonia", "Latvia", "Lithuania"]}).json()[
        "hypotheses"
    ][0]
    item = {"hypothesis": proposed["syntax"], "reference": proposed["syntax"], "observation": ["Estonia"]}
    scored, failed = demo_client.post("/v1/score/batch", json={"items": [item, item | {"reference": "x("}]}).json()[
        "results"
    ]
    assert (scored["hypothesis"], scored["smatch"], scored["sparql"]) == (proposed["hypothesis"], 1, None)
    assert failed["error"]["errors"][0]["field"] == "reference"
    assert demo_client.post("/v1/conclusions", json={"hypothesis": '"\\ud800"'}).status_code == 422


def test_sparql_in_oxigraph_matches_the_oracle(tmp_path):
    unusual_terms = {
        "e1": '"a \\"} quote\\n"@en',
        "e2": '"42"^^<http://www.w3.org/2001/XMLSchema#integer>',
        "e3": '"42"',
    }
    unusual_terms |= {
        "e4": "_:blank",
        "e5": "<http://x.org/with space>",
        "e6": "<relative>",
        "r2": "<http://x.org/r 2>",
    }
    rows = [
        [unusual_terms.get(name, f"<http://x.org/{name}>") for name in fact]
        for fact in generate_random_facts(0, 25, 3, 150)
    ]
    lines = [f"{' '.join(row)} ." for row in rows if not row[0].startswith('"')]
    lines.append('<http://x.org/e0> <http://www.w3.org/2000/01/rdf-schema#label> "Zero" .')
    (path := tmp_path / "facts.nt").write_text("\n".join(lines) + "\n")
    ingest_sources([path], tmp_path / "graph")
    oxigraph = pyoxigraph.Store()
    oxigraph.extend(pyoxigraph.parse(path=path, lenient=True))

    def get_term_id(term):
        return {pyoxigraph.BlankNode: "_:b1", pyoxigraph.NamedNode: term.value}.get(type(term), str(term))

    with GraphStore(tmp_path / "graph") as store:
        rng, oracle, ids = random.Random(0), SetBaseline(store, "all"), store.vocabulary.entities.ids
        for _ in range(300):
            tree = generate_random_tree(rng, range(len(ids)), 3, depth=3)
            if (query := to_sparql(tree, store.vocabulary)) is None:
                assert ids.index("_:b1") in collect_anchors(tree)
            else:
                assert sorted(get_term_id(row["x"]) for row in oxigraph.query(query)) == sorted(
                    ids[key] for key in oracle.compute_conclusion(tree)
                )
        reply = LocalGraph(Reasoner(store)).handle_request(ScoreRequest(hypothesis="^r0(Zero)", observation=["Zero"]))
    assert reply.sparql == "SELECT DISTINCT ?x WHERE { ?x <http://x.org/r0> <http://x.org/e0> . }"
