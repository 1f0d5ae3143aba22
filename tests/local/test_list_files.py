"""Files of names, as other programs write them."""

import json

import openpyxl
import pandas as pd
import pytest

import abduce
from abduce.errors import UserError
from abduce.local.list_files import read_entity_list
from abduce.service.batch.sources import iter_json_lines

SONGS = pd.DataFrame({"id": [101, 102, 103], "name": ["#1 Zero", "Hey, Jo", "Outro"], "plays": [103, 101, 102]})
GENES = [(gene, "in", "repair") for gene in ("ENSG00000000001", "NM_000546", "SEPTIN2", "MARCH1")]


@pytest.fixture(scope="module")
def songs():
    with abduce.ingest({"songs": SONGS, "albums": pd.DataFrame({"id": [101, 7], "year": [1990, 1991]})}) as graph:
        yield graph


@pytest.fixture(scope="module")
def genes():
    with abduce.ingest(GENES) as graph:
        yield graph


def explain_file(graph, path):
    entities = read_entity_list(path, "utf-8", graph.get_current_handler().catalog)
    return [entity.id for entity in graph.hypotheses(entities, strategy="one-hop").observation]


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "101.0\n102.00\n",
        "id\n101\n102\n",
        '"Name"\n#1 Zero\n"Hey, Jo"\n',
        "plays\n103\n101\n",
        "songs\n101\nHey, Jo\n",
        "# Exported:\t2024\n#id\n\n#1 Zero\nHey, Jo\n",
    ],
)
def test_headings_comments_and_floats_are_understood(songs, text, tmp_path):
    (path := tmp_path / "list.txt").write_text(text)
    assert explain_file(songs, path) == ["songs:101", "songs:102"]


@pytest.mark.parametrize("text", ["101,5\n102,6\n", "id;plays\n101;5\n", ",id\n0,101\n", "101, 102, 103", "101\t5\n"])
def test_several_cells_on_a_line_are_rejected(songs, text, tmp_path):
    (path := tmp_path / "list.csv").write_text(text)
    with pytest.raises(UserError, match="several columns"):
        explain_file(songs, path)


def test_workbook_of_one_column_is_a_list(songs, tmp_path):
    path = write_workbook(tmp_path / "list.xlsx", [[], [None, 101], [], [None, "Outro"]])
    assert explain_file(songs, path) == ["songs:101", "songs:103"]
    assert list(map(json.loads, iter_json_lines(path, "utf-8"))) == [{"observation": ["101", "Outro"]}]
    with pytest.raises(UserError, match=r"workbook .* has several columns"):
        explain_file(songs, write_workbook(path, [[101, 5]]))


def test_batch_file_skips_comments_but_not_names(tmp_path):
    (path := tmp_path / "list.txt").write_text("# Exported\n#source: x\n#1 Zero\nOutro\n")
    assert list(map(json.loads, iter_json_lines(path, "utf-8"))) == [{"observation": ["#1 Zero", "Outro"]}]


def test_accession_versions_are_ignored(genes, tmp_path):
    (path := tmp_path / "list.txt").write_text("gene\nENSG00000000001.12\nNM_000546.6\n")
    assert explain_file(genes, path) == ["ENSG00000000001", "NM_000546"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("2-Sep", "try 'SEPTIN2'. A spreadsheet"),
        ("Mar-01", "try 'MARCH1'. A spreadsheet"),
        ("2024-03-01", "try 'MARCH1'. A spreadsheet"),
        ("4-Oct", "A spreadsheet"),
        ("MARCH1,0.5", "one name a line"),
        ("symbol", "heading"),
    ],
)
def test_unknown_name_error_has_the_likely_cause(genes, name, message):
    with pytest.raises(abduce.ServiceError, match=message):
        genes.hypotheses([name])
