"""RDF serializations other than N-Triples and Turtle, OBO and GMT."""

import json
from http.server import BaseHTTPRequestHandler

import pyoxigraph
import pytest

import abduce
from abduce.errors import UserError
from abduce.graphstore.files.biology import read_gmt, read_obo
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from tests.support import read_stored_facts, start_http_server
from tests.value_graph import generate_ntriples

XML_TEMPLATE = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="http://e/">{}</rdf:RDF>'
SINGLE_FACT_XML = XML_TEMPLATE.format('<rdf:Description rdf:about="http://e/a"><e:p>Malmö</e:p></rdf:Description>')
ENTITY_BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
OBO = """format-version: 1.2
[Term]
id: X:1
name: heart
[Term]
id: X:2
name: valve
relationship: part_of X:1 ! heart

[Term]
id: X:3
name: mitral valve
is_a: X:2 {source="a"} ! valve
relationship: regulates X:4

[Term]
id: X:4
is_obsolete: true
is_a: X:1

[Typedef]
id: part_of
name: part of
"""


@pytest.mark.parametrize("suffix", ["owl", "rdf", "nq", "trig", "jsonld"])
def test_each_rdf_serialization_gives_the_same_graph(suffix, tmp_path):
    rdf_format = pyoxigraph.RdfFormat.from_extension(suffix.replace("owl", "rdf"))
    graph_name = (
        pyoxigraph.NamedNode("http://x.org/graph") if rdf_format.supports_datasets else pyoxigraph.DefaultGraph()
    )
    quads = [
        pyoxigraph.Quad(*quad.triple, graph_name)
        for quad in pyoxigraph.parse(generate_ntriples(), pyoxigraph.RdfFormat.N_TRIPLES)
    ]
    pyoxigraph.serialize(quads, tmp_path / f"graph.{suffix}", rdf_format)
    (tmp_path / "graph.nt").write_text(generate_ntriples())
    for extension in (suffix, "nt"):
        abduce.ingest(tmp_path / f"graph.{extension}", tmp_path / extension).close()
    assert read_stored_facts(tmp_path / suffix) == read_stored_facts(tmp_path / "nt")


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "UTF-16"])
def test_xml_is_decoded_with_its_declared_encoding(encoding, tmp_path):
    (path := tmp_path / "a.rdf").write_text(
        f'<?xml version="1.0" encoding="{encoding}"?>\n{SINGLE_FACT_XML}', encoding=encoding
    )
    with abduce.ingest(path) as graph:
        assert [entity.label for entity in graph.conclusions("p(a)").entities] == ["Malmö"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cut.owl", SINGLE_FACT_XML[:-10], "not well-formed XML"),
        ("turtle.owl", "<a> <b> <c> .", "format='turtle'"),
        ("owlxml.owl", '<Ontology xmlns="http://www.w3.org/2002/07/owl#" ontologyIRI="x"/>', "OWL/XML"),
        (
            "bomb.rdf",
            f'<!DOCTYPE r [<!ENTITY e0 "aaaaaaaaaa">{ENTITY_BOMB}]>{SINGLE_FACT_XML.replace("Malmö", "&e9;")}',
            "amplification",
        ),
        ("a.obo", "[Term]\nid: a\nno tag here\n", "no tag here"),
        ("a.obo", "[Term]\nname: a\n", "no id"),
        ("a.gmt", "a,b,c\n", "line 1: GMT"),
    ],
    ids=range(7),
)
def test_malformed_file_is_rejected(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        abduce.ingest(tmp_path / name)


def test_remote_jsonld_context_is_never_fetched(tmp_path):
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)

    with start_http_server(Handler) as url, pytest.raises(UserError, match="never fetched"):
        (path := tmp_path / "a.jsonld").write_text(json.dumps({"@context": url, "@id": "http://e/a", "name": "A"}))
        abduce.ingest(path)
    assert not requested_paths


def test_gmt_sets_join_obo_hierarchies(tmp_path):
    (tmp_path / "body.obo").write_text(OBO)
    (tmp_path / "sets.gmt").write_text("X:3\t\tG1\tG2\t\n\nX:1\tabout\tG3\nX:9\tempty\nX:4\tna\tG4\n")
    with abduce.ingest([tmp_path / "body.obo", tmp_path / "sets.gmt"]) as graph:
        reply = graph.score("^member_of(below(heart, is_a, part_of))", ["G1", "G2", "G3"], evidence=True)
        assert (reply.jaccard, reply.text) == (1, "Anything that is a member of any kind or part of heart")
        assert [fact.tail.label for fact in reply.evidence[0].facts] == ["mitral valve", "valve", "heart"]
        assert [relation.id for relation in graph.relations().relations if relation.type == "hierarchy"] == [
            "is_a",
            "part_of",
        ]


def read_obo_text(text, path, report):
    """Write `text` to `path`, and return its facts as strings, and its labels."""
    path.write_text(text)
    labels = {}
    return [" ".join(fact) for fact in read_obo(path, ReadOptions(), report, labels)], labels


@pytest.mark.parametrize(
    ("clauses", "expected_facts", "skipped_count"),
    [
        ('is_a: X:1{source="b"}\nis_a: X:3!comment', ["X:2 is_a X:1", "X:2 is_a X:3"], 0),
        ('relationship: has_part X:1 {cardinality="0"}\nrelationship: r X:1{a="}", maxCardinality=0}', [], 2),
        ('relationship: r X:1 {minCardinality="0"}\nis_a: X:1 {gci_relation="part_of", gci_filler="X:5"}', [], 2),
        ('relationship: has_part X:1 {cardinality="10"} ! {cardinality="0"}', ["X:2 has_part X:1"], 0),
        ("is_a: X:1\nintersection_of: X:1\nintersection_of: part_of X:3", ["X:2 is_a X:1", "X:2 part_of X:3"], 0),
        ("union_of: X:3\nunion_of: X\\:4", ["X:3 is_a X:2", "X:4 is_a X:2"], 0),
    ],
    ids=range(6),
)
def test_obo_clause_gives_a_fact_only_if_it_asserts_one(clauses, expected_facts, skipped_count, tmp_path):
    text = f"[Term]\nid: X:2\nname: 5\\, left\\W\\{{a\\}} ! comment\n{clauses}"
    assert read_obo_text(text, tmp_path / "a.obo", report := IngestReport()) == (expected_facts, {"X:2": "5, left {a}"})
    assert [note.rpartition(" ")[2] for note in report.notes] == [f"{skipped_count}."] * bool(skipped_count)


def test_alt_id_is_an_alias_unless_it_is_ambiguous(tmp_path):
    report = IngestReport()
    text = "[Term]\nid: A\nalt_id: old\nalt_id: shared\nalt_id: B\n[Term]\nid: B\nalt_id: shared"
    read_obo_text(text, tmp_path / "a.obo", report)
    assert report.aliases == {"old": "A"}
    assert report.notes[0].endswith("they also identify another term: 2.")
    read_obo_text("[Term]\nid: new\nalt_id: A", tmp_path / "b.obo", report)
    read_obo_text("[Term]\nid: old\nalt_id: new", tmp_path / "c.obo", report)
    assert report.aliases == {"old": "new", "A": "new"}


@pytest.mark.parametrize(
    ("text", "expected_members", "expected_note"),
    [
        ("a G1 G2\nb G2 G3", "G1 G2 G2 G3", "was read as members"),
        ("a G1 G2\nb G3 G4", "G2 G4", "look like members"),
        ("a  G1 G2\nb  G3 G4", "G1 G2 G3 G4", ""),
        ("G1_targets G1 G2\nG2_targets G2 G1", "G2 G1", ""),
        ("a NA G1 NA\nb NA G2", "G1 NA G2", ""),
        ("a GO:1 G1\nb GO:2 G2", "G1 G2", ""),
    ],
    ids=range(6),
)
def test_gmt_without_descriptions_is_detected(text, expected_members, expected_note, tmp_path):
    (path := tmp_path / "a.gmt").write_text(text.replace(" ", "\t"))
    facts = read_gmt(path, ReadOptions(), report := IngestReport())
    assert " ".join(fact[0] for fact in facts) == expected_members
    assert [expected_note in note for note in report.notes] == [True] * bool(expected_note)


@pytest.mark.parametrize("names", [("a.obo", "a.gmt"), ("a.gmt", "a.obo")])
def test_alt_id_means_its_term_in_any_order_of_files(names, tmp_path):
    obsolete_term = "[Term]\nid: X:9\nname: former\nis_obsolete: true"
    (tmp_path / "a.obo").write_text(f"[Term]\nid: X:3\nname: repair\nalt_id: X:9\nis_a: X:1\n{obsolete_term}")
    (tmp_path / "a.gmt").write_text("X:9\tna\tG1\tG2\nX:3\tna\tG2\tG3\n")
    with abduce.ingest([tmp_path / name for name in names]) as graph:
        assert [(term.id, term.label) for term in graph.conclusions("member_of(G1)").entities] == [("X:3", "repair")]
        assert [gene.id for gene in graph.conclusions("^member_of(repair)").entities] == ["G1", "G2", "G3"]
