"""Titles, headers, units, footers and fences are told apart from rows, and facts from entities."""

import io
import itertools
import random

import pandas
import pyarrow as pa
import pytest

from abduce.errors import UserError
from abduce.graphstore.files.column_roles import FACTS
from abduce.graphstore.files.columnar import read_columnar
from abduce.graphstore.files.delimited import read_delimited
from abduce.graphstore.files.inputs import InMemorySource
from abduce.graphstore.files.name_cleaning import clean_column, clean_name
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport

ROWS = [(f"P{n}", ["Oslo", "Lima"][n % 2], str(20 + n), str(100 * n)) for n in range(1, 13)]  # sums: 318 and 7800
NAMES = ["id", "city", "age", "spend"]
HEADER = "id,city,age,spend\n"
BODY = "".join(",".join(row) + "\n" for row in ROWS)
LINKS = [(f"g{n}", ["binds", "blocks"][n % 2], f"t{n % 3}") for n in range(12)]


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="people.csv", **options):
        (tmp_path / name).write_text(text)
        report = IngestReport()
        return list(read_delimited(tmp_path / name, FACTS, ReadOptions(**options), report)), "\n".join(report.notes)

    return write_and_read


def read_frame(frame, **options):
    return list(read_columnar(InMemorySource(frame, "frame"), FACTS, ReadOptions(**options), IngestReport()))


def get_rows(table):
    return [tuple(row.values()) for row in table.data.to_pylist()]


@pytest.mark.parametrize(
    ("text", "expected_names", "expected_note"),
    [
        ("Report,,,2024-01-31\n,,,Draft\n\n" + HEADER + BODY, NAMES, "as a title: 'Draft'"),
        ("Customer,,Details,Sales\n" + HEADER + BODY, NAMES, "as a title: 'Customer Details Sales'"),
        ("Who,Who,Facts,Facts\n" + HEADER + BODY, NAMES, "as a title"),
        ("id,city,Spend,\n,,web,shop\n" + BODY, ["id", "city", "Spend web", "Spend shop"], "part of the header"),
        ("id,city,Spend,\n,,2023,2024\n" + BODY, ["id", "city", "Spend 2023", "Spend 2024"], "part of the header"),
        ("id,city,age,\n" + BODY, ["id", "city", "age", "column 4"], ""),
        (HEADER + ",,years,EUR\n" + BODY, NAMES, "as units or a rule: 'years EUR'"),
        (HEADER + "Unit,-,[a],kg/m2\n" + BODY, NAMES, "as units"),
        (HEADER + ",,-,-\n" + BODY, NAMES, "as units"),
        (HEADER + "(text),(name),(years),(EUR)\n" + BODY, NAMES, "as units"),
        (",,Spend,Spend\n,city,web,shop\nid,,,\n" + BODY, ["id", "city", "Spend web", "Spend shop"], "header"),
        (HEADER + "text,text,years,EUR\n" + BODY, NAMES, "as units"),
        (",,Spend,\nid,city,2023,2024\n" + BODY, ["id", "city", "2023", "2024"], "as a title"),
        (",,Spend,Spend\n,city,web,shop\nwho,,,\n" + BODY, ["who", "city", "Spend web", "Spend shop"], "header"),
        (HEADER + BODY + "Razem,,318,7800\n", NAMES, "'Razem 318 7800'"),
        (HEADER + BODY + "Total,,,7800\nMax,,32,1200\nMedian,,26.5,650\n", NAMES, "'Max 32 1200'"),
        (HEADER + BODY.replace("P3", "A,Total,,300\nP3") + "B,Total,,7500\n", NAMES, "other rows: 2"),
        (HEADER + BODY + ",,318,7800\n", NAMES, "'318 7800'"),
        (HEADER + "Total,,318,7800\n" + BODY, NAMES, "add up other rows: 1"),
        (HEADER + BODY.replace("P3", "A total,,,300\nP3") + "B total,,,7500\nTotal,,,7800\n", NAMES, "other rows: 2"),
        (HEADER + "---,----,---,-----\n" + BODY, NAMES, "a rule"),
        (HEADER + BODY + "Total,,318,7800\n", NAMES, "'Total 318 7800'"),
        (HEADER + BODY + 'Summe,,,"7.800,00"\n', NAMES, "as a total"),
        (HEADER + BODY + ",Total spend,26.5,7800\nAverage,,26.5,650\n", NAMES, "'Average 26.5 650'"),
        (HEADER + BODY + "Grand Total: 12,,,1\nPage 1 of 1,,,\n", NAMES, "'Page 1 of 1'"),
        (HEADER + BODY + "\n(12 rows)\n", NAMES, "'(12 rows)'"),
        (HEADER + BODY + "All amounts are in euros\n", NAMES, "footer"),
        ("```csv\n" + HEADER + BODY + "```\n", NAMES, "code fence on line 1"),
        ("Here it is:\n```\n" + HEADER + BODY + "```\nAsk, if, you, need, more.\n", NAMES, "closing code fence: 1"),
        (HEADER + BODY.replace("P7", "\ufeff" + HEADER + "P7"), NAMES, "repeat the header: 1"),
        ("city,age,spend\n" + BODY, NAMES, ""),
        ("city\tage\tspend\n" + BODY.replace(",", "\t"), NAMES, ""),
        (HEADER + BODY.replace("\n", ",\n"), NAMES, ""),
        (HEADER + BODY.replace("Oslo", ' "Oslo" '), NAMES, ""),
    ],
    ids=itertools.count(),
)
@pytest.mark.parametrize("table", [None, True])
def test_table_is_found_among_other_lines(read_text, text, expected_names, expected_note, table):
    [source_table], notes = read_text(text, table=table)
    assert (source_table.data.column_names, get_rows(source_table)) == (expected_names, ROWS)
    assert source_table.untyped_columns == set(expected_names)
    assert expected_note in notes and bool(notes) == bool(expected_note)


@pytest.mark.parametrize(
    "line",
    [
        "Total,Lima,30,500",
        "Total,,30,5000",
        "Total,,,",
        "Total Recall,,,12",
        "Sum,Oslo,12,1",
        "Total Recall,Oslo,40,7800",
        "Suma,Oslo,318,5",
        "Max,,32,1200",
        "Colgate Total,,0,0",
        "P99,,,",
        ",,30,500",
        "Average,Lima,26.5,650",
    ],
)
def test_last_row_that_does_not_summarize_the_others_is_kept(read_text, line):
    [table], notes = read_text(f"{HEADER}{BODY}{line}\n")
    assert len(table) == 13 and ("Kept the row 'Total'" in notes) == line.startswith("Total,")


@pytest.mark.parametrize(
    "line", ["P0,,unknown,pending", ",,n/a,unknown", ",Lima,years,EUR", ",,30,EUR", "P0,,,", "Total,,30,500"]
)
def test_first_row_that_is_not_units_is_kept(read_text, line):
    [table], notes = read_text(f"{HEADER}{line}\n{BODY}")
    assert (len(table), notes) == (13, "")


def test_cells_are_cleaned_and_otherwise_unchanged(read_text):
    cells = ["007", "7.0", "TRUE", "NA", " a\xa0b ", '"x, ""y""\nz"', "NULL", "\\N", "#N/A", "", "x" * 200_000]
    expected = ["007", "7.0", "TRUE", "NA", "a b", 'x, "y" z', None, None, None, None, "x" * 200_000]
    text = "id,kind,size,note\n" + "".join(f"{n},a,1,{cell}\n" for n, cell in enumerate(cells))
    assert read_text(text)[0][0].data["note"].to_pylist() == expected
    assert read_text(text + "99,b\n")[0][0].data["note"].to_pylist() == [*expected, None]


def test_clean_column_equals_clean_name():
    rng = random.Random(0)
    texts = ["".join(rng.choices("ao \t\n\0\x1c\xa0\ufeff\u0308\u3000", k=rng.randrange(4))) for _ in range(500)]
    assert clean_column(pa.chunked_array([texts, [None]], pa.string())).to_pylist() == [*map(clean_name, texts), None]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("Q1,Lima,1,2,3\n", "line 1202: it has 5 cells, and the header 4"),
        ('Q1,"Lima"x,1,2\n', "line 1202: a quoted cell is not closed"),
        ('Q1,"Lima,1,2\n', "line 1202: a quoted cell is not closed"),
        ('Q1,"Lima,1,2\nQ2,Oslo",1,2\n', "line 1202: .* runs on over"),
    ],
)
def test_malformed_row_after_the_sample_is_reported_by_line(read_text, lines, message):
    with pytest.raises(UserError, match=message):
        read_text(HEADER + "".join(f"P{n},Lima,1,2\n" for n in range(1200)) + lines)


@pytest.mark.parametrize("separator", ["", "\n", ",,,\n", "  \n,,,\n", HEADER])
def test_index_labels_are_those_of_pandas(read_text, separator):
    text = HEADER + BODY.replace("P5", separator + "P5") + "Total,,318,7800\n"
    [table], _ = read_text(text)
    ids = pandas.read_csv(io.StringIO(text)).loc[table.index_labels, "id"]
    assert list(ids) == table.data["id"].to_pylist() == [row[0] for row in ROWS]


def test_index_labels_are_unknown_after_units_or_with_row_names(read_text):
    for header in (HEADER + ",,years,EUR\n", "city,age,spend\n"):
        assert read_text(header + BODY)[0][0].index_labels is None


def test_row_names_of_a_single_column_are_recognized(read_text):
    [table], _ = read_text("score\n" + "".join(f"g{n}\t{n}.5\n" for n in range(3)), "scores.tsv")
    assert (table.data.column_names, len(table)) == (["id", "score"], 3)


def test_semicolons_suggest_a_decimal_comma(read_text):
    assert read_text((HEADER + BODY).replace(",", ";"))[0][0].prefers_decimal_comma
    assert not read_text(HEADER + BODY)[0][0].prefers_decimal_comma


@pytest.mark.parametrize(
    ("name", "text", "expected_rows"),
    [
        ("a.csv", "id\n1\n2\n", [("1",), ("2",)]),
        ("a.csv", "name\nAnn\na;b\nBo\n", [("Ann",), ("a;b",), ("Bo",)]),
        ("a.tsv", "name\nAnn\nLee, Bo\nCy\n", [("Ann",), ("Lee, Bo",), ("Cy",)]),
        ("a.csv", "id,name,age\n1,Ann,31\n", [("1", "Ann", "31")]),
        ("a.csv", "id,name,age\n1,,\n", [("1", None, None)]),
        ("a.csv", "name,price\nTotal,3\n", [("Total", "3")]),
        ("a.csv", HEADER, []),
    ],
)
def test_small_file_is_a_table_on_request(read_text, name, text, expected_rows):
    [table], _ = read_text(text, name, table=True)
    assert (table.data.column_names, get_rows(table)) == (text.split("\n")[0].split(","), expected_rows)


@pytest.mark.parametrize("header", [HEADER, "id,name,age\n", "city,age,spend,plan\n"])
def test_header_alone_is_rejected(read_text, header):
    with pytest.raises(UserError, match="no rows"):
        read_text(header)


def test_single_letter_codes_are_not_a_header_of_facts(read_text):
    [table], _ = read_text(
        "class,cap,stalk,ring,gill,veil\n" + "p,s,t,x,k,w\ne,x,f,o,n,w\n" * 6 + "e,x,f,o,n,3\n", header=True
    )
    assert len(table) == 13


def test_three_columns_with_two_of_numbers_are_entities(read_text):
    text = "plan,age,spend\n" + "".join(",".join(row[1:]) + "\n" for row in ROWS)
    assert len(read_text(text)[0][0]) == len(read_frame(pandas.read_csv(io.StringIO(text)))[0]) == 12


@pytest.mark.parametrize(
    "columns",
    [
        {"plan": ["a", "b"] * 6, "age": range(12), "city": ["x", "y", "z"] * 4},
        {"plan": ["a", "b"] * 6, "city": ["x", "y", "z"] * 4, "region": ["n", "s"] * 6},
        {"room": ["a", "b"] * 6, "start": range(12), "end": range(1, 13), "type": ["x", "y", "z"] * 4},
    ],
)
def test_ambiguous_dataframe_requires_the_table_option(columns):
    with pytest.raises(UserError, match=r"table=True .* table=False"):
        read_frame(frame := pandas.DataFrame(columns))
    assert len(read_frame(frame, table=True)[0]) == len(read_frame(frame, table=False)) == 12


@pytest.mark.parametrize("text", ["id,name,age\n1,Ann,31\n", "id,label,score\n1,a,5\n2,a,6\n"])
def test_three_columns_that_start_with_id_are_entities(read_text, text):
    for [table] in (read_text(text)[0], read_frame(pandas.read_csv(io.StringIO(text)))):
        assert table.data.column_names == text.split()[0].split(",")


def test_total_is_dropped_from_a_dataframe():
    [table] = read_frame(pandas.read_csv(io.StringIO(HEADER + BODY + "Total,,318,7800\n")))
    assert list(table.index_labels) == list(range(len(table))) == list(range(12))


def test_fenced_facts_are_read(read_text):
    text = "```tsv\n" + "".join("\t".join(fact) + "\n" for fact in LINKS) + "```\n"
    assert read_text(text, "links.txt")[0] == list(map(list, LINKS))
    with pytest.raises(UserError, match="several fenced blocks"):
        read_text(text * 2, "links.txt")


def test_column_between_head_and_tail_competes_with_a_type_column(read_text):
    text = "subject,action,object,type\n" + "".join(",".join(fact) + ",curated\n" for fact in LINKS)
    with pytest.raises(UserError, match=r"the relation could be 'type' or 'action'.* columns="):
        read_text(text)
    assert read_text(text, columns="subject,action,object")[0] == list(map(list, LINKS))


def test_negated_gaf_qualifier_is_skipped_when_it_is_the_relation(read_text):
    text = "!gaf-version: 2.2\nDB\tP1\ta\tenables\tGO:1\nDB\tP2\tb\tNOT|enables\tGO:1\n"
    facts, notes = read_text(text, "a.gaf", columns="2,4,5")
    assert facts == [["P1", "enables", "GO:1"]] and "negated" in notes
    assert read_text("a\tNOT\tb\n", "gates.tsv")[0] == [["a", "NOT", "b"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sets.txt", "repair\t\tA\tB\tC\ngrowth\t\tD\tE\tF\n"),
        ("sets.txt", "repair\thttp://example.org/1\t11\t12\ngrowth\thttp://example.org/2\t13\t14\n"),
        ("sets.txt", "repair\tof DNA\tA\tB\ngrowth\tof cells\tC\tD\tE\ndeath\tof cells\tF\n"),
        ("sets.gmt.txt", "repair\tof DNA\tA\tB\ngrowth\tof cells\tC\tD\n"),
    ],
)
def test_gene_sets_under_another_suffix_are_rejected(read_text, name, text):
    with pytest.raises(UserError, match="format='gmt'"):
        read_text(text, name)


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("name;price\nA;1,5\nB;2,5\nC;3,25\n", ["name", "price"]),
        ("name;price;size;note\nA;1,5;2;\nB;2,5;3;x\nC;3,25;4;\n", ["name", "price", "size", "note"]),
        ("name;price;size;note\nA;1,5\nB;2,5;3;x\nC;3,25;4\n", ["name", "price", "size", "note"]),
        ("country,2019,2020,2021\nNO,1,2,3\nSE,4,5,6\nDK,7,8,9\n", ["country", "2019", "2020", "2021"]),
        ("id,mark,mark,city\nA,absent,absent,Rome\nB,1,2,Oslo\nC,3,4,Oslo\n", ["id", "mark", "mark 3", "city"]),
        ("name,city,age\nA,,1\nB,,2\nC,Oslo,3\n", ["name", "city", "age"]),
        ('id,review,age\nA,"Good, cheap, fast.\nOK",1\nB,x,2\nC,y,3\n', ["id", "review", "age"]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"table": True}])
def test_ordinary_table_keeps_its_header_and_rows(read_text, text, expected_names, options):
    [table], notes = read_text(text, **options)
    assert (table.data.column_names, len(table), notes) == (expected_names, 3, "")


def test_table_with_a_constant_second_column_is_not_taken_for_facts(read_text):
    with pytest.raises(UserError, match="the second column has only 'oil'"):
        read_text("name,sector,revenue\nShell,oil,10\nBP,oil,20\n")


def test_second_table_below_an_empty_row_is_reported(read_text):
    assert "Line 15 of" in read_text(f"{HEADER}{BODY}\nproduct,price\nPen,3\n")[1]


def test_very_wide_frame_holds_entities():
    [table] = read_frame(pandas.DataFrame({f"gene{number}": [1.5, 2.5] for number in range(101)}))
    assert table.data.shape == (2, 101)
