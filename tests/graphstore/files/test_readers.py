"""Real-world variants of a file give the same graph as a clean one, or an error that names the cause."""

import csv
import gzip
import io
import random

import pyarrow as pa
import pytest
from pyarrow import parquet

import abduce
from abduce.errors import UserError
from abduce.graphstore.files.export import export_graph
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.language.tree import Entity, Project
from abduce.graphstore.render.english import to_english
from abduce.graphstore.store.directory import GraphStore
from tests.support import generate_random_facts, read_stored_facts, write_tsv

FACTS = [
    ("NA", "is", "null"),
    ("None", "is", "NA"),
    ("00260881", "part_of_inverse", "260881"),
    ("260881", "part_of", "1.50"),
    ('The "Best", ever', "is", "Zoë 🙂"),
    ('5" disk', "is", "a;b"),
    ('"Weird Al', "is", "1e3"),
]
HEADER = ("head", "relation", "tail")


def join_rows(rows, delimiter="\t"):
    return "".join(delimiter.join(row) + "\n" for row in rows)


def format_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def encode_parquet(**columns):
    parquet.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def read_facts(tmp_path):
    def ingest_and_read(name, content, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        ingest_sources([tmp_path / name], tmp_path / "out/g", **options, force=True)
        return [fact[:3] for fact in read_stored_facts(tmp_path / "out/g")]

    return ingest_and_read


HEADS, RELATIONS, TAILS = zip(*FACTS, strict=True)
WIDE_ROWS = [(str(n), t, h, "", r) for n, (h, r, t) in enumerate(FACTS)]
FILE_VARIANTS = {
    "clean.tsv": join_rows(FACTS),
    "gzipped.TSV.GZ": gzip.compress(join_rows(FACTS).encode()),
    "windows.tsv": join_rows(FACTS).replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.txt": join_rows(FACTS).replace("\n", "\r"),
    "joined.tsv": join_rows([HEADER, *FACTS]).encode("utf-8-sig") * 2,
    "padded.tsv": join_rows(FACTS).replace("\t", " \t\xa0").replace("\n", "\t\n\n\t\t\n"),
    "pasted.csv": format_csv(FACTS).replace(" ", "\xa0"),
    "all-quoted.tsv": format_csv([HEADER, *FACTS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "spreadsheet.tsv": format_csv(FACTS, delimiter="\t"),
    "titled.tsv": join_rows(
        [("My graph",), (), ("Exported", "2026"), ("Subject", "Predicate", "Object"), *FACTS]
    ).rstrip(),
    "title-alone.tsv": join_rows([("My own facts",), *FACTS]),
    "really-csv.tsv": format_csv(FACTS),
    "really-tsv.csv": join_rows(FACTS),
    "clean.csv": format_csv(FACTS),
    "gzipped.csv.gz": gzip.compress(format_csv([HEADER, *FACTS]).encode()),
    "semicolons.csv": ("sep=;\r\n;;\r\n" + format_csv([HEADER, *FACTS], delimiter=";")).encode("utf-8-sig"),
    "pipes.txt": format_csv(FACTS, delimiter="|"),
    "padded.csv": "".join(" , ".join(format_csv([[cell]]).strip() for cell in row) + " \n" for row in FACTS),
    "titled.csv": format_csv([("Facts, all of them", "", ""), ("", "", ""), HEADER, *FACTS]),
    "reordered.csv": format_csv([(":START_ID", ":END_ID", ":TYPE"), *((h, t, r) for h, r, t in FACTS)]),
    "wide.csv": format_csv([("", "target", "source", "note", "relation"), *WIDE_ROWS]),
    "clean.parquet": encode_parquet(a=HEADS, b=RELATIONS, c=TAILS, __index_level_0__=range(len(FACTS))),
    "wide.parquet.gz": gzip.compress(encode_parquet(object=TAILS, weight=HEADS, subject=HEADS, predicate=RELATIONS)),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_gives_the_same_facts(read_facts, name):
    assert read_facts(name, FILE_VARIANTS[name]) == sorted(FACTS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (format_csv(WIDE_ROWS), {"columns": ["3", "5", "2"]}),
        (format_csv((*fact, "note" * n) for n, fact in enumerate(FACTS)), {"columns": ["1", "2", "3"]}),
        (format_csv([("Title",), ("n", "What", "Who", "", "How"), *WIDE_ROWS]), {"columns": ["who", "how", "what"]}),
        (format_csv([("Who", "How", "What"), *FACTS]), {"header": True}),
        (format_csv([("a", "b", "c"), HEADER, *FACTS]), {"skip_lines": 1}),
        (format_csv(FACTS, delimiter=" "), {"delimiter": "space"}),
        (join_rows(FACTS, "~"), {"delimiter": "~", "quoting": "none"}),
        (format_csv(FACTS).encode("utf-16"), {"encoding": "utf-16"}),
        (FILE_VARIANTS["clean.parquet"], {"format": "parquet"}),
    ],
    ids=range(9),
)
def test_options_override_detection(read_facts, content, options):
    assert read_facts("f.csv", content, **options) == sorted(FACTS)


RANDOM_TSV = join_rows(generate_random_facts(0, 10, 2, 30))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.tsv", "a\tr\tb\na,r,b\n", r"f.tsv, line 2: expected 3 tab-separated cells, but found 1"),
        ("f.tsv", "a r b\nc\tr\td\n", "line 1: expected 3"),
        ("f.tsv", "a r b\nc r d\n", "line 1: .* delimiter='space'"),
        ("f.tsv", "a\tr\tb\tc\n", "line 1: there are 4 columns.* columns="),
        ("f.tsv", "\n\tr\tb\n", "line 2: the head is empty"),
        ("f.tsv", "Who\tHow\tWhat\n" + RANDOM_TSV, "line 1: .* header=True .* header=False"),
        ("f.tsv", "Person\tRelation\tThing\na\tr\tb\nb\tr\tc\n", "line 1: .* header=True"),
        ("f.tsv", "a\tr\tb\nhead\trelation\ttail\n", "line 2: it reads like a header"),
        ("f.csv", "a,r,b\nWashington, D.C.,r,b\n", "line 2: expected 3 comma-separated cells, but found 4"),
        ("f.csv", 'a,r,b\na,r,"b\nc,r,d\n', "line 2: a quoted cell is not closed"),
        ("f.csv", 'a,r,"b\nc,r,d"\ne,r,f\n', "line 1: .* runs on over"),
        ("f.csv", '"Weird Al" Yankovic,r,b\n', "line 1: .* quoting='none'"),
        ("f.csv", "a,1;r;b,2\nc,3;r;d,4\n", "comma or by semicolon"),
        ("f.csv", "head_id,head_name,relation,tail\n1,a,r,b\n", r"4 columns \(head_id, head_name"),
        ("f.tsv", "a\tr\tb\né\tr\tb\n".encode("latin-1"), "line 2: it is not UTF-8"),
        ("f.tsv", RANDOM_TSV.encode("utf-16-le"), "line 1: it has a NUL"),
        ("f.tsv", gzip.compress(RANDOM_TSV.encode()), "ends in .gz"),
        ("f.tsv.gz", gzip.compress(RANDOM_TSV.encode())[:-6], "truncated or is not a gzip file"),
        ("f.tsv", "\n", "no facts"),
        ("f.tsv", None, "Cannot read"),
        ("f.zip", "", "Save it as TSV"),
        ("f.parquet", FILE_VARIANTS["clean.parquet"][:-20], "not a whole Parquet file"),
        ("f.parquet", encode_parquet(a=["x", "y"], b=["r", "r"], c=["z", None]), "row 2: the tail is empty"),
        ("f.parquet", encode_parquet(a=["x"], b=["r"], c=[["z"]]), "the column 'c' holds list"),
        ("f.nt", "<a> <r> <b> .\n<a> <r> .\n", "f.nt, line 2: "),
        ("f.ttl", ":a :r :b .", "line 1: .*prefix"),
        ("f.nt", '<a> <r> "é" .'.encode("latin-1"), "line 1: it is not UTF-8"),
    ],
    ids=range(27),
)
def test_malformed_file_is_reported_and_leaves_no_output(read_facts, tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_facts(name, content)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["1", "2"]},
        {"columns": ["1", "1", "2"]},
        {"columns": ["0", "2", "9"]},
        {"columns": ["x", "y", "z"]},
        {"delimiter": "ab"},
        {"encoding": "zlib"},
    ],
)
def test_invalid_option_is_rejected_by_name(read_facts, options):
    with pytest.raises(UserError, match=r"columns=|`delimiter`|encoding="):
        read_facts("f.tsv", RANDOM_TSV, **options)


def test_data_that_resembles_a_header_or_quoting_can_be_preserved(read_facts):
    assert ("Who", "How", "What") in read_facts("f.tsv", "Who\tHow\tWhat\n" + RANDOM_TSV, header=False)
    assert read_facts("f.tsv", 'a\tsang\t"Heroes"\n') == [("a", "sang", '"Heroes"')]
    assert read_facts("f.tsv", '"a"\t"age"\t42\n') == [("a", "age", "42")]
    assert read_facts("f.tsv", 'a\tsaid\t"Hi, you"\n', quoting="none") == [("a", "said", '"Hi, you"')]
    assert read_facts("f.csv", 'a,r,"two\r\nlines"\n') == [("a", "r", "two lines")]
    assert read_facts("f.parquet", encode_parquet(a=[2**60 + 1, None], b=["r", None], c=[42, None])) == [
        (str(2**60 + 1), "r", "42")
    ]


TURTLE = """@prefix : <http://example.org/v1.0/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:ada rdfs:label "Ada (de)"@de, "Ada Lovelace"@en, "Ada" ; :age 36 ;
    :says "36", "a\\tb\\n🙂"@en ; :bornIn :St._Jo%C3%A3o .
:bornIn rdfs:label "born in" . :ada :knows [ :age 36 ] . :unused rdfs:label "Nobody" .
"""


def test_rdf_terms_get_ids_and_labels(tmp_path, read_facts):
    base, age = "http://example.org/v1.0/", '"36"^^<http://www.w3.org/2001/XMLSchema#integer>'
    facts = read_facts("f.ttl.gz", gzip.compress(TURTLE.replace("\n", "\r\n").encode("utf-8-sig")))
    with GraphStore(tmp_path / "out/g") as store:
        assert dict(zip(store.graph_data.entity_ids, store.graph_data.entity_labels, strict=True)) == {
            f"{base}ada": "Ada Lovelace",
            f"{base}St._Jo%C3%A3o": "St._João",
            age: "36",
            '"36"': "36",
            '"a\\tb\\n🙂"@en': "a b 🙂",
            "_:b1": "_:b1",
        }
        assert store.graph_data.relation_labels == ["age", "born in", "knows", "says"]

    def format_term(id_):
        return id_ if id_[0] in '"_' else f"<{id_}>"

    lines = "".join(" ".join(map(format_term, fact)) + " .\n" for fact in facts)
    assert len(facts) == 6 and read_facts("f.nt", lines * 500) == facts
    read_facts("f.ttl", TURTLE, language="de")
    with GraphStore(tmp_path / "out/g") as store:
        assert "Ada (de)" in store.graph_data.entity_labels
    combined = ingest_sources([tmp_path / "f.ttl", tmp_path / "f.nt"], tmp_path / "both")
    assert combined.manifest.entity_count == 7  # blank nodes are scoped to their file


def test_label_file_dialect_is_detected_and_skipped_rows_are_reported(tmp_path):
    (tmp_path / "l.csv").write_text('Names\nname;id;note\n"First; really";NA;x\nSecond;NA\n;null\nUnused;z\n')
    (tmp_path / "f.csv").write_text(FILE_VARIANTS["titled.csv"])
    result = ingest_sources([tmp_path / "f.csv"], tmp_path / "g", labels=tmp_path / "l.csv")
    assert result.source_summaries[0].endswith("f.csv: 7, starting with NA | is | null")
    for part in ("as a title: 'Facts, all", "the header", "the id already had one: 1.", "no fact has the id: 1 of 2."):
        assert part in "\n".join(result.notes)
    with GraphStore(tmp_path / "g") as store:
        labels = dict(zip(store.graph_data.entity_ids, store.graph_data.entity_labels, strict=True))
        assert (labels["NA"], labels["null"]) == ("First; really", "null")


def test_relation_with_inverse_suffix_is_an_ordinary_relation(tmp_path, read_facts):
    read_facts("f.tsv", join_rows(FACTS))
    with GraphStore(tmp_path / "out/g") as store, store.create_resolver() as resolver:
        forward = Project(
            resolver.resolve_relation("part_of_inverse"), False, Entity(resolver.resolve_entity("00260881"))
        )
        inverse = Project(resolver.resolve_relation("part_of"), True, forward.of)
        assert [keys.tolist() for keys in store.conclude([forward, inverse], "all")] == [
            [resolver.resolve_entity("260881")],
            [],
        ]
        assert to_english(forward, store.vocabulary) != to_english(inverse, store.vocabulary)


def test_200_facts_over_205_entities_split_8_1_1(tmp_path):
    facts = [(f"e{n}", f"r{n % 3}", f"hub{n % 5}") for n in range(200)]
    manifest = ingest_sources([write_tsv(tmp_path / "f.tsv", facts)], tmp_path / "g").manifest
    assert (manifest.entity_count, manifest.fact_counts) == (205, {"train": 160, "valid": 20, "test": 20})


@pytest.mark.parametrize("seed", range(40))
def test_export_round_trips_awkward_names(tmp_path, seed):
    rng = random.Random(seed)
    awkward_names = [
        '"',
        '""',
        '"a"',
        '"a, b"',
        '"a ""b"""',
        "a,b;c|d",
        "#",
        "7",
        "sep=;",
        "\\",
        "a\u2028b",
        "id",
        "name",
        *(
            "'a'",
            "'tis",
            "<a>",
            "<a> .",
            ".",
            "label",
            "'a'@en",
            "Malmo\u0308",
            "0",
            "1",
            "2",
            "NA",
            "source",
            "target",
            "=1",
            ":ID",
            '"a\\"b"',
        ),
        *HEADER,
    ]
    rows = [[rng.choice(awkward_names) for _ in range(3)] for _ in range(rng.choice([1, 3, 40]))]
    rows += [HEADER] * (seed % 2) + [("!who", "!how", "!what")] * (seed % 3)
    (tmp_path / "f").write_bytes(encode_parquet(**dict(zip("abc", zip(*rows, strict=True), strict=True))))
    (tmp_path / "l.parquet").write_bytes(
        encode_parquet(a=awkward_names, b=rng.sample(awkward_names, len(awkward_names)))
    )
    ingest_sources([tmp_path / "f"], tmp_path / "g", format="parquet", labels=tmp_path / "l.parquet", columns="1,2,3")
    with abduce.open_graph(tmp_path / "g") as graph:  # rows can add names that no file reader produces
        graph.update(rows, labels=dict(zip(awkward_names, rng.sample(awkward_names, len(awkward_names)), strict=True)))
    with GraphStore(tmp_path / "g") as store:
        export_graph(store.graph_data, tmp_path / "out")
        files = {name: tmp_path / "out" / f"{name}.tsv" for name in ("valid", "test", "labels", "relation_labels")}
        ingest_sources([tmp_path / "out/train.tsv"], tmp_path / "again", **files)
        with GraphStore(tmp_path / "again") as reimported:
            assert reimported.snapshot.version == store.snapshot.version
    assert read_stored_facts(tmp_path / "again") == read_stored_facts(tmp_path / "g")
