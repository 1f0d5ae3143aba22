"""The installed `abduce` command, run as a subprocess."""

import csv
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from abduce.graphstore.demo import FACTS_PATH, LABELS_PATH
from abduce.graphstore.language.patterns import PATTERNS
from scripts.derive_demo import write_demo_files
from tests.conftest import ABDUCE_EXECUTABLE
from tests.support import write_tsv


def test_explain_builds_the_demo_in_the_cache_and_matches_the_server(run_abduce, demo_client, environment):
    assert "1. Anything that borders Russia" in run_abduce("explain", "Estonia", "latvia", "Lithuania").stdout
    reply = json.loads(run_abduce("explain", "Peru", "Chile", "--json").stdout)
    assert reply == demo_client.post("/v1/hypotheses", json={"observation": ["Chile", "Peru"]}).json()
    assert Path(run_abduce("demo").stdout.strip(), "graph.kuzu").is_relative_to(environment["HOME"])


def test_ingest_explain_export_and_sample_on_a_five_fact_graph(run_abduce, tmp_path):
    facts = [(name, "born in", "Q1") for name in ("Ada", "Bo", "Cy")] + [("Ada", "knows", "Bo"), ("Di", "knows", "Bo")]
    write_tsv(tmp_path / "facts.tsv", facts)
    write_tsv(tmp_path / "labels.tsv", [("Q1", "[bold]Oslo\x1b[2J")])
    assert "5 train" in run_abduce("ingest", "facts.tsv", "--out", "g", "--labels", "labels.tsv").stdout
    stdout = run_abduce("explain", "--graph-dir", "g", "ada", "bo", "cy").stdout
    assert "1. Anything that was born in [bold]Oslo\\x1b[2J" in stdout

    untrained = run_abduce("explain", "--graph-dir", "g", "ada", "--strategy", "model", fails=True)
    assert "needs a trained generator" in untrained.stderr

    run_abduce("export", "g", "--out", "files")
    assert sorted((tmp_path / "files/train.tsv").read_text().splitlines()) == sorted(map("\t".join, facts))
    assert "26 pairs" in run_abduce("sample", "g", "--split", "train", "--per-pattern", 2, "--out", "p.jsonl").stdout
    assert "already exists" in run_abduce("sample", "g", "--out", "p.jsonl", fails=True).stderr
    assert "has 0 facts" in run_abduce("sample", "g", "--out", "none.jsonl", fails=True).stderr
    assert "has 0 facts" in run_abduce("evaluate", "g", fails=True).stderr
    assert not (tmp_path / "none.jsonl").exists()


def test_sample_and_evaluate_report_patterns_that_the_graph_cannot_yield(run_abduce, tmp_path):
    write_tsv(tmp_path / "stars.tsv", [(f"leaf{index}", "of", f"centre{index % 10}") for index in range(100)])
    run_abduce("ingest", "stars.tsv", "--out", "g")
    assert "2p (0)" in run_abduce("sample", "g", "--per-pattern", 2, "--out", "p.jsonl").stderr
    assert "cannot yield 2p" in run_abduce("evaluate", "g", "--per-pattern", 2).stdout


def test_sampled_pairs_score_1_against_their_references(run_abduce, demo_client, demo_store, tmp_path):
    run_abduce("sample", demo_store.directory, "--split", "test", "--per-pattern", 3, "--out", "pairs.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]
    assert [line["pattern"] for line in lines[::3]] == list(PATTERNS)
    items = [{"hypothesis": line["reference"], "observation": line["observation"]} for line in lines]
    results = demo_client.post("/v1/score/batch", json={"items": items}).json()["results"]
    assert [(result["jaccard"], result["pattern"]) for result in results] == [(1, line["pattern"]) for line in lines]


def test_evaluate_table_matches_json_output(run_abduce, random_store):
    command = ("evaluate", random_store.directory, "--strategy", "one-hop", "--per-pattern", 4)
    table, result = run_abduce(*command).stdout, json.loads(run_abduce(*command, "--json").stdout)
    _, rows, notes = table.split("\n\n")
    assert [line.split()[0] for line in rows.splitlines()[1:]] == [*PATTERNS, "mean"]
    assert f"{result['mean']['jaccard']:.3f} ± {result['mean']['jaccard_se']:.3f}" in rows.splitlines()[-1]
    assert "1p 100%" in notes and result["emitted"] == {"1p": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("explain", "Estonai"), "try 'Estonia'"),
        (("explain", "Estonia", "--top-k", 0), "top_k"),
        (("serve", "nowhere"), "nowhere is not a graph directory"),
        (("serve", "--host", "0.0.0.0"), "ABDUCE_API_KEY"),
        (("serve", "--time-limit", 0), "--time-limit is 0"),
        (("serve", "--allowed-network", "office"), "--allowed-network is 'office'"),
        (("ingest", "absent.tsv", "--out", "g"), "Cannot read absent.tsv"),
        (("ingest", FACTS_PATH, "--out", FACTS_PATH / "g"), "facts.tsv"),
    ],
    ids=range(8),
)
def test_user_error_prints_a_single_line(run_abduce, arguments, message):
    process = run_abduce(*arguments, fails=True)
    assert process.stdout == "" and message in process.stderr and len(process.stderr.splitlines()) == 1


def test_serve_reports_a_port_in_use(run_abduce):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Cannot listen" in run_abduce("serve", "--port", listener.getsockname()[1], fails=True).stderr


def test_cli_module_imports_no_heavy_dependencies():
    code = "import sys, abduce.service.cli; print(sorted({'torch', 'kuzu', 'numba', 'fastapi'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_shipped_demo_files_match_the_output_of_their_script(tmp_path):
    write_demo_files(tmp_path)
    for path in (FACTS_PATH, LABELS_PATH):
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_explain_reads_name_lists_and_writes_csv_with_formulas_escaped(run_abduce, environment, tmp_path):
    special_names = ["=1+1", "@SUM(A1)", "-5", "Zoë, Jr."]
    facts = [(name, "team", "red") for name in [*special_names, *"abcdefgh"]] + [
        (f"p{index}", "team", f"t{index % 9}") for index in range(99)
    ]
    write_tsv(tmp_path / "facts.tsv", facts)
    run_abduce("ingest", "facts.tsv", "--out", "g")
    (tmp_path / "list.csv").write_bytes('a\r\n b ,\r\n\r\n"Zoë, Jr."\r\nc\r\nd\r\ne'.encode("utf-8-sig"))
    explain = ("explain", "--graph-dir", "g", "--from", "list.csv")
    assert run_abduce(*explain, "f", "--csv", "out.csv", "--unlisted").stdout.startswith(
        "The list stands out among the 111"
    )
    rows = list(csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig")))
    assert [row["id"] for row in rows] == [row["label"] for row in rows] == ["-5", "'=1+1", "'@SUM(A1)", "g", "h"]
    assert "already exists" in run_abduce(*explain, "--csv", "out.csv", fails=True).stderr
    assert len(run_abduce(*explain, "--csv", "-").stdout.splitlines()) == 13

    for option in ("--among", "--negatives"):
        command = [ABDUCE_EXECUTABLE, *explain, option, "-", "--json"]
        process = subprocess.run(
            command, input="p1\np2\n", capture_output=True, text=True, cwd=tmp_path, env=environment
        )
        assert json.loads(process.stdout)["population"]["size"] == 8
    (tmp_path / "empty").touch()
    assert "no names in empty" in run_abduce(*explain, "--among", "empty", fails=True).stderr
    assert "several columns" in run_abduce(*explain, "--among", "facts.tsv", fails=True).stderr
