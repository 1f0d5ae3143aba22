"""Files written by other tools give the expected facts, or an error whose hint works."""

import unicodedata

import pandas
import pytest

import abduce
from abduce.errors import UserError
from tests.support import read_stored_facts

RESIDENCE_FACTS = [("Ada", "lives in", "Bath"), ("Bo", "lives in", "Bath")]
DRUG_FACTS = [(f"drug{n}", "inhibits", f"gene{n % 3}") for n in range(4)]
RING_PAIRS = [(f"n{n}", f"n{(n + 5) % 12}") for n in range(12)]
NFD_NAME = unicodedata.normalize("NFD", "Malmö")


def format_rows(rows, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def ingest_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_ingest(files, **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return abduce.ingest([name for name in files if name != options.get("labels")], **options)

    return write_and_ingest


@pytest.fixture
def read_facts(ingest_files):
    def ingest_and_read(files, **options):
        with ingest_files(files, **options) as graph:
            return [fact[:3] for fact in read_stored_facts(graph.directory)]

    return ingest_and_read


@pytest.mark.parametrize(
    ("name", "text", "expected_facts"),
    [
        (
            "r.tsv",
            '"head"\t"relation"\t"tail"\t"ok"\t"on"\n'
            '"Ada"\t"lives in"\t"Bath"\tNA\t2020-01-02\n"Bo"\t"lives in"\t"Bath"\tTRUE\tNA\n',
            RESIDENCE_FACTS,
        ),
        (
            "r-escapes.tsv",
            '"Ada"\t"has"\t"5\\" disk"\n"Ada"\t"has"\t"pen"\n',
            [("Ada", "has", '5" disk'), ("Ada", "has", "pen")],
        ),
        (
            "r-names.tsv",
            '"V1"\t"V2"\t"V3"\n"7"\t"Ada"\t"lives in"\t"Bath"\n"9"\t"Bo"\t"lives in"\t"Bath"\n',
            RESIDENCE_FACTS,
        ),
        (
            "pandas.csv",
            ",0,1,2\n" + format_rows([(n, *fact) for n, fact in enumerate(RESIDENCE_FACTS)], ","),
            RESIDENCE_FACTS,
        ),
        ("pandas.tsv", "0\t1\t2\n" + format_rows(RESIDENCE_FACTS), RESIDENCE_FACTS),
        ("numbers.tsv", "0\t1\t2\n2\t1\t3\n", [("0", "1", "2"), ("2", "1", "3")]),
        (
            "single.csv",
            "'Ada','lives in','Bath, Avon'\n'O''Neil','age',3\n",
            [("Ada", "lives in", "Bath, Avon"), ("O'Neil", "age", "3")],
        ),
        (
            "apostrophes.tsv",
            "'s-Hertogenbosch\tin\tNL\n'Allo'\tin\tUK\n",
            [("'Allo'", "in", "UK"), ("'s-Hertogenbosch", "in", "NL")],
        ),
        ("dots.tsv", format_rows(RESIDENCE_FACTS).replace("\n", " .\n"), RESIDENCE_FACTS),
        ("dot-cells.tsv", format_rows(RESIDENCE_FACTS).replace("\n", "\t.\n"), RESIDENCE_FACTS),
        ("some-dots.tsv", "<a>\t<r>\t<b>.\n<b>\t<r>\t<c>\n", [("<a>", "<r>", "<b>"), ("<b>", "<r>", "<c>")]),
        ("own-dots.tsv", "a\tr\tApple Inc.\nb\tr\tD.C.\n", [("a", "r", "Apple Inc."), ("b", "r", "D.C.")]),
        ("accents.csv", f"a,in,Malmö\nb,in,{NFD_NAME}\n", [("a", "in", "Malmö"), ("b", "in", "Malmö")]),
        (
            "comments.csv",
            "# made by me, today, at home\n" + "#\n" * 50 + format_rows(RESIDENCE_FACTS, ","),
            RESIDENCE_FACTS,
        ),
        ("hashtag.tsv", "#art\tused by\tAda\nx\tused by\tAda\n", [("#art", "used by", "Ada"), ("x", "used by", "Ada")]),
        (
            "family.tsv",
            "source\tsubject\tpredicate\tobject\trelation\n"
            + format_rows(("db", *fact, "RO:1") for fact in RESIDENCE_FACTS),
            RESIDENCE_FACTS,
        ),
        ("kind.csv", "source,target,kind\nAda,Bath,lives in\nBo,Bath,lives in\n", RESIDENCE_FACTS),
        (
            "negated.csv",
            "subject,predicate,object,negated\nAda,lives in,Bath,false\nBo,lives in,Bath,\nCy,lives in,Bath,TRUE\n",
            RESIDENCE_FACTS,
        ),
        (
            "qualifier.tsv",
            "head\tqualifier\trelation\ttail\nAda\t\tlives in\tBath\nBo\t\tlives in\tBath\nCy\tNOT\tlives in\tBath\n",
            RESIDENCE_FACTS,
        ),
        ("spaces.csv", "who:START_ID(Person),:TYPE,:END_ID(Town)\n1,IN,1\n", [("Person:1", "IN", "Town:1")]),
        ("nodes-too.csv", "_id,name,_start,_end,_type\n0,Ada,,,\n,,0,1,KNOWS\n", [("0", "KNOWS", "1")]),
        ("tabbed.ntriples", "<a:x>\t<a:r>\t<a:y> .\n", [("a:x", "a:r", "a:y")]),
    ],
)
def test_dialect_is_detected_without_options(read_facts, name, text, expected_facts):
    assert read_facts({name: text}) == expected_facts


GAF = "!gaf-version: 2.1\n" + "! note\n" * 40 + format_rows(("DB", h, r, t, "", "") for h, r, t in DRUG_FACTS)


@pytest.mark.parametrize(
    ("name", "text", "message", "options", "expected_facts"),
    [
        (
            "a.csv",
            "drug,relation,target,source\n" + format_rows([(*f, "db") for f in DRUG_FACTS], ","),
            "'source' or 'drug'",
            {"columns": "drug,relation,target"},
            DRUG_FACTS,
        ),
        (
            "b.csv",
            "source,drug,relation,target\n" + format_rows([("db", *f) for f in DRUG_FACTS], ","),
            "'source' or 'drug'",
            {"columns": "2,3,4"},
            DRUG_FACTS,
        ),
        (
            "c.csv",
            "head,relation,gene,value\n" + format_rows([(*f, 1) for f in DRUG_FACTS], ","),
            "'value' or 'gene'",
            {"columns": "1,2,3"},
            DRUG_FACTS,
        ),
        (
            "d.csv",
            "Source,Target,Weight\n" + format_rows([(*pair, 0.5) for pair in RING_PAIRS], ","),
            "relation='NAME'",
            {"relation": "r"},
            sorted((a, "r", b) for a, b in RING_PAIRS),
        ),
        (
            "e.tsv",
            format_rows((*pair, 0.5) for pair in RING_PAIRS),
            r"columns=\[1, 2\] and relation=",
            {"relation": "r", "columns": "1,2"},
            sorted((a, "r", b) for a, b in RING_PAIRS),
        ),
        (
            "f.tsv",
            format_rows(RING_PAIRS),
            "2 in .* relation='NAME'",
            {"relation": "r"},
            sorted((a, "r", b) for a, b in RING_PAIRS),
        ),
        (
            "g.tsv",
            format_rows((*pair, "r") for pair in RING_PAIRS),
            r"columns=\[1, 3, 2\]",
            {"columns": "1,3,2"},
            sorted((a, "r", b) for a, b in RING_PAIRS),
        ),
        (
            "train2id.txt",
            "2\n0 5 0\n1 5 0\n",
            r"delimiter='space' and columns=\[1, 3, 2\]",
            {"columns": "1,3,2", "delimiter": "space"},
            [("0", "0", "5"), ("1", "0", "5")],
        ),
        (
            "h.gaf",
            GAF + "DB\tdrug9\tinhibits\tgene0\tNOT\t\n",
            "there are 6 columns|no two rows",
            {"columns": "2,3,4"},
            DRUG_FACTS,
        ),
        (
            "origin.csv",
            "food,relation,source\nmilk,from,cow\nwool,from,cow\n",
            "header=True",
            {"header": True},
            [("milk", "from", "cow"), ("wool", "from", "cow")],
        ),
        ("i.tsv", 'a\tnote\t"two\nlines"\n', "quoting='csv'", {"quoting": "csv"}, [("a", "note", "two lines")]),
        (
            "j.nt",
            "<a:x> <a:r> true .\n",
            "format='turtle'",
            {"format": "turtle"},
            [("a:x", "a:r", '"true"^^<http://www.w3.org/2001/XMLSchema#boolean>')],
        ),
        ("k.nt", "<a:x> <a:r> <a:y> <a:g> .\n", "format='nquads'", {"format": "nquads"}, [("a:x", "a:r", "a:y")]),
        ("l.txt", "<a:x> <a:r> <a:y> .\n", "format='turtle'", {"format": "turtle"}, [("a:x", "a:r", "a:y")]),
    ],
)
def test_ambiguous_file_is_rejected_until_the_suggested_option_is_passed(
    read_facts, name, text, message, options, expected_facts
):
    with pytest.raises(UserError, match=message):
        read_facts({name: text})
    assert read_facts({name: text}, **options) == expected_facts


def test_error_identifies_an_empty_cell_or_a_list_in_a_cell(read_facts):
    with pytest.raises(UserError, match="line 42: the tail is empty"):
        read_facts({"a.gaf": GAF}, columns="2,3,6")
    with pytest.raises(UserError, match=r"3 tab-separated cells, but found 2 .* its own row"):
        read_facts({"b.tsv": format_rows((f"g{n}", "GO:1;GO:2;GO:3") for n in range(12))})


def test_dataframe_is_read_with_the_same_rules_as_a_file():
    table = pandas.DataFrame(
        [(12345678901.0, "r", NFD_NAME, False), (2.0, "r", "Oslo", True)],
        columns=["subject", "predicate", "object", "negated"],
    )
    with abduce.ingest(table) as graph:
        assert read_stored_facts(graph.directory) == [("12345678901", "r", "Malmö", "train")]
    edges = pandas.DataFrame([(*pair, 1.5) for pair in RING_PAIRS], columns=["source", "target", "weight"])
    with pytest.raises(UserError, match="relation='NAME'"):
        abduce.ingest(edges)
    with abduce.ingest(edges, relation="next") as graph:
        assert graph.conclusions("next(n0)").entities[0].id == "n5"


def test_neo4j_node_and_relationship_files_are_joined(ingest_files):
    files = {
        "people.csv": "id:ID(Person),name,born:int,:LABEL\n1,Ada,1815,Person;Poet\n2,Bo,1990,Person\n",
        "films.csv": "id:ID(Film),title,:LABEL\n1,Tide,Film\n",
        "roles.csv": ":START_ID(Person),role,:END_ID(Film),:TYPE\n1,lead,1,ACTED_IN\n2,extra,1,ACTED_IN\n",
    }
    with ingest_files(files) as graph:
        assert [
            entity.label for entity in graph.conclusions("^ACTED_IN(Tide) and born < 1900 and ^type(Poet)").entities
        ] == ["Ada"]


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (
            "node1\tlabel\tnode2\nQ1\tdescription\t'a poet'@en\nQ1\tlabel\t'Adèle'@fr\nQ1\tlabel\t'Ada O\\'Neil'@en\n",
            {},
        ),
        ("2\nAda O'Neil\tQ1\nother\tQ9\n", {"label_columns": "2,1"}),
        ('Q1\t"Ada O\'Neil"@en\n', {}),
    ],
)
def test_kgtk_openke_and_tagged_label_files_are_read(ingest_files, labels, options):
    with ingest_files(
        {"f.tsv": "Q1\tP1\tQ2\nQ2\tlabel\t'Bath'@en\n", "l.tsv": labels}, labels="l.tsv", **options
    ) as graph:
        assert [entity.label for entity in graph.conclusions({"op": "any"}).entities] == ["Ada O'Neil", "Bath"]


PREFIXES = """@prefix : <http://e.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> . @prefix schema: <https://schema.org/> .
@prefix wd: <http://www.wikidata.org/entity/> . @prefix wdt: <http://www.wikidata.org/prop/direct/> .
"""


def test_rdf_name_predicates_give_labels_and_aliases(ingest_files):
    text = """wd:Q42 rdfs:label "Douglas"@mul, "Duglas"@eu ; wdt:P19 wd:Q350 .
    wd:P19 rdfs:label "place of birth"@en .
    wd:Q350 schema:name "Cambridge" ; skos:altLabel "Grantabridge"@en ;
        :near <http://purl.obolibrary.org/obo/GO_0008150> .
    :t1 skos:prefLabel "Larch"@en-GB, "Lariks"@nl ; :near wd:Q42 ; <http://xmlns.com/foaf/0.1/name> "Larix" ."""
    with ingest_files({"a.ttl": PREFIXES + text}) as graph:
        names = {
            "Douglas": ["Q42", "q42", "wd:Q42", "<http://www.wikidata.org/entity/Q42>"],
            "Cambridge": ["cambridge", "Grantabridge"],
        }
        names |= {
            "Larch": ["Larch", "ex:t1", ":t1", "Larix"],
            "GO_0008150": ["GO:0008150", "obo:GO_0008150"],
            None: ["wdt:Q42", "HP:0008150", "Duglas"],
        }
        for label, spellings in names.items():
            assert [entity and entity.label for entity in graph.resolve(spellings).entities] == [label] * len(spellings)
        for relation in ("P19", "wdt:P19", "<http://www.wikidata.org/prop/direct/P19>"):
            assert graph.score(f"^{relation}(wd:Q350)", ["Q42"]).text == "Anything whose place of birth is Cambridge"
        assert graph.conclusions("^altLabel(Grantabridge)").entities[0].label == "Cambridge"


def test_valid_turtle_terms_are_preserved(read_facts):
    text = f'@prefix : <#> . :a :r """x\r\ny""", """x\ny""", "Malmö", "{NFD_NAME}", "\ufeffx",'
    text += ' "1"^^:unit, <../up>, </root>, <>, <//host/x> .'
    tails = [
        '"x\\r\\ny"',
        '"x\\ny"',
        '"Malmö"',
        f'"{NFD_NAME}"',
        '"\\uFEFFx"',
        '"1"^^<#unit>',
        "../up",
        "/root",
        "<>",
        "//host/x",
    ]
    assert read_facts({"a.ttl": text}) == sorted(("#a", "#r", tail) for tail in tails)


def test_relative_iri_resolves_against_its_file_or_directory(read_facts):
    files = {"a.ttl": "<#me> <a:r> <x> .", "b.ttl": "<#me> <a:r> <x>, <a.ttl#me> .", "sub/c.nt": "<x> <a:r> <../x> .\n"}
    assert read_facts(files) == [
        ("a.ttl#me", "a:r", "x"),
        ("b.ttl#me", "a:r", "a.ttl#me"),
        ("b.ttl#me", "a:r", "x"),
        ("sub/x", "a:r", "x"),
    ]


def test_reified_statements_are_skipped_in_any_order(read_facts):
    text = (
        PREFIXES
        + """_:r :since 1 . _:r <http://www.w3.org/1999/02/22-rdf-syntax-ns#reifies> <<( :a :knows :b )>> .
    :c :knows :d {| :since 2 |} . :e :doubts << :a :knows :c >> . :c :has [] ."""
    )
    assert [fact[1].rpartition("/")[2] for fact in read_facts({"a.ttl": text})] == ["has", "knows"]


def test_stored_nfd_id_is_preserved_and_matches_both_unicode_forms(ingest_files):
    with ingest_files({"a.nt": f"<{NFD_NAME}> <in> <Sweden> .\n"}) as graph:
        graph.update([("Ada", "in", "Malmö")])
        assert [entity.id for entity in graph.resolve(["Malmö", NFD_NAME, "malmo"]).entities] == [NFD_NAME] * 3
        assert graph.graph().entities == 3
