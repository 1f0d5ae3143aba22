"""`abduce batch`, against the real server and a proxy that injects faults."""

import json
import random
import shutil
import statistics
import threading
import time
from itertools import count

import pytest

from abduce.graphstore.language.patterns import PATTERNS
from abduce.schema.json_conversion import to_json_value
from abduce.service.batch.lines import parse_lines
from tests.support import build_store, get_ids, make_projection, start_proxy

SCORE_ITEM = {"hypothesis": make_projection("borders", "Latvia"), "observation": ["Estonia", "Lithuania"]}


@pytest.fixture
def run_batch_command(run_abduce, demo_client, tmp_path):
    def run_batch(*options, url=demo_client.base_url, fails=False):
        return run_abduce("batch", "in.jsonl", "--url", url, "--out", "out.jsonl", *options, fails=fails)

    def write_input(rows):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    run_batch.write_input, run_batch.output_path = write_input, tmp_path / "out.jsonl"

    def read_output():
        rows = list(map(json.loads, run_batch.output_path.read_bytes().splitlines()))
        run_batch.versions = [row.pop("graph_version") for row in rows]
        return rows

    run_batch.read_output = read_output
    return run_batch


def test_null_in_a_mask_keeps_its_position():
    [line] = parse_lines([b'{"observation": [null, true, false]}'], {})
    assert line.request == {"observation": {"mask": [False, True, False]}}


def test_invalid_name_is_not_converted_to_a_mask():
    [line] = parse_lines([b'{"negatives": [1.5]}'], {})
    assert isinstance(to_json_value(line.request)["negatives"], list)


def test_sampled_pairs_are_explained_and_summarized_by_pattern(run_batch_command, run_abduce, demo_client, demo_store):
    run_abduce("sample", demo_store.directory, "--per-pattern", 2, "--out", "in.jsonl")
    table = [
        line.split()
        for line in run_batch_command(
            "--graph", "train", "--top-k", 1, "--chunk", 7, "--objective", "support"
        ).stdout.splitlines()
    ]
    rows = run_batch_command.read_output()
    assert [(row["pattern"], row["graph"]) for row in rows[::2]] == [(pattern, "train") for pattern in PATTERNS]
    request = {name: rows[0][name] for name in ("observation", "reference", "graph", "top_k", "objective")}
    assert rows[0]["result"] == demo_client.post("/v1/hypotheses", json=request).json()

    top_hypotheses = [row["result"]["hypotheses"][0] for row in rows]
    assert [line[0] for line in table] == ["pattern", *PATTERNS, "all"]
    assert table[-1][1:] == [
        "26",
        *(f"{statistics.fmean(top[metric] for top in top_hypotheses):.3f}" for metric in ("jaccard", "smatch")),
    ]


def test_invalid_line_fails_in_isolation_and_custom_fields_are_preserved(run_batch_command, tmp_path):
    custom_fields = {
        "id": 2**70,
        "note": "Zoë\u2028\ud800",
        "result": "mine",
        "input_result": "older",
        "top_k": "not a score option",
    }
    lines = [
        b"\xef\xbb\xbf" + json.dumps(SCORE_ITEM | custom_fields).encode(),
        b"",
        b"{broken",
        b"[1]",
        b'{"observation": ["\xe9"]}',
        b'{"a":' + b"[" * 900 + b"]" * 900 + b"}",
        b"{}",
        b'{"observation": ["Narnia"], "id": 7}',
        json.dumps(SCORE_ITEM | {"observation": ["x" * (17 << 20)]}).encode(),
        b'{"observation": ["Peru", "Peru", "Narnia"], "on_unknown": "drop", "hypothesis": null}',
        json.dumps(SCORE_ITEM).encode(),
    ]
    (tmp_path / "in.jsonl").write_bytes(b"\r\n".join(lines))
    for _ in range(2):  # a rerun reports the same errors and appends nothing
        assert "out.jsonl: 7. The first is line 3" in run_batch_command(fails=True).stderr
        first, *failed_rows, dropped, last = run_batch_command.read_output()
        assert [row["error"]["status"] for row in failed_rows] == [422] * 6 + [413]
    assert (failed_rows[0]["line"], failed_rows[0]["text"], failed_rows[5]["id"]) == (3, "{broken", 7)
    assert first == SCORE_ITEM | custom_fields | {
        "result": last["result"],
        "input_result": "mine",
        "input_input_result": "older",
    }
    assert dropped["result"]["hypotheses"][0]["jaccard"] == 1


def test_order_is_preserved_and_concurrency_is_bounded_when_requests_are_slow_or_fail(run_batch_command, demo_client):
    rng, lock, in_flight_counts = random.Random(0), threading.Lock(), [0]

    def inject_faults(_):
        with lock:
            in_flight_counts.append(in_flight_counts[-1] + 1)
        time.sleep(rng.random() / 20)
        with lock:
            in_flight_counts.append(in_flight_counts[-1] - 1)
        return rng.choice([None] * 8 + [503, "drop"])

    run_batch_command.write_input(SCORE_ITEM | {"id": index} for index in range(150))
    with start_proxy(demo_client, inject_faults) as url:
        run_batch_command("--chunk", 5, "--concurrency", 3, url=url)
    assert [row["id"] for row in run_batch_command.read_output()] == list(range(150)) and max(in_flight_counts) <= 3


def test_rerun_resumes_without_losing_or_duplicating_rows(run_batch_command, demo_client):
    run_batch_command.write_input(SCORE_ITEM | {"id": index} for index in range(40))
    summary, full_output = run_batch_command().stdout, run_batch_command.output_path.read_bytes()
    run_batch_command.output_path.unlink()

    calls = count()
    with start_proxy(demo_client, lambda _: 503 if next(calls) > 3 else None) as url:
        assert (
            "again" in run_batch_command("--chunk", 5, "--concurrency", 1, "--retries", 1, url=url, fails=True).stderr
        )
    assert len(run_batch_command.read_output()) == 15
    completed_size = len(run_batch_command.output_path.read_bytes())
    # Sizes that a killed run could leave, each with the number of lines to send again.
    cases = ((completed_size, 25), (completed_size + 3, 25), (completed_size - 1, 26), (len(full_output), 0))
    for size, remaining_count in cases:
        run_batch_command.output_path.write_bytes(full_output[:size])
        with start_proxy(demo_client, (request_bodies := []).append) as url:
            assert run_batch_command(url=url).stdout == summary
        assert (
            run_batch_command.output_path.read_bytes() == full_output
            and b"".join(request_bodies).count(b'"observation"') == remaining_count
        )


def test_unrelated_output_is_overwritten_only_with_force(run_batch_command, run_abduce, demo_client):
    run_batch_command.write_input([SCORE_ITEM])
    run_batch_command()
    assert "--force" in run_batch_command("--graph", "train", fails=True).stderr
    for existing_content in ("my notes", json.dumps(SCORE_ITEM) + "\n"):
        run_batch_command.output_path.write_text(existing_content)
        assert (
            "--force" in run_batch_command(fails=True).stderr
            and run_batch_command.output_path.read_text() == existing_content
        )
    run_batch_command("--force")
    assert len(run_batch_command.read_output()) == 1
    process = run_abduce("batch", "in.jsonl", "--url", demo_client.base_url, "--out", "in.jsonl", "--force", fails=True)
    assert "is the input" in process.stderr


def test_misspelled_option_fails_its_line_and_custom_fields_are_accepted(run_batch_command):
    misspellings = [
        "counterexample",
        "counter_examples",
        "topk",
        "Top-K",
        "top_n",
        "negative",
        "stratgy",
        "max_projections",
        "hypotheses",
    ]
    custom_fields = [
        "id",
        "name",
        "pattern",
        "change",
        "preference",
        "observation_id",
        "graph2",
        "topic",
        "version",
        "source",
    ]
    run_batch_command.write_input(
        [{"observation": ["Spain"], name: ["France"]} for name in misspellings + custom_fields]
    )
    assert "Write 'counterexamples'" in run_batch_command(fails=True).stderr
    assert [row.get("error", {}).get("errors") for row in run_batch_command.read_output()] == [
        *([{"field": name, "message": "unknown field"}] for name in misspellings),
        *[None] * len(custom_fields),
    ]


def test_output_never_mixes_two_graph_versions(run_batch_command, start_server, demo_store, tmp_path):
    with start_server(shutil.copytree(demo_store.directory, tmp_path / "copy"), "--writable") as server:
        requests = count()

        def update_graph_on_third_batch(body):
            if body and next(requests) == 2:
                server.post("/v1/facts", json={"add": [["Latvia", "borders", "Spain"]]}).raise_for_status()

        run_batch_command.write_input([SCORE_ITEM] * 4)
        old_version = server.get("/v1/graph").json()["version"]
        with start_proxy(server, update_graph_on_third_batch) as url:
            assert (
                "The graph has changed"
                in run_batch_command("--chunk", 1, "--concurrency", 1, url=url, fails=True).stderr
            )
        assert "another version" in run_batch_command(url=server.base_url, fails=True).stderr
        assert run_batch_command.read_output() and run_batch_command.versions == [old_version] * 2
        run_batch_command("--force", url=server.base_url)
        assert (
            run_batch_command.read_output()
            and run_batch_command.versions == [server.get("/v1/graph").json()["version"]] * 4
        )


def test_nulls_and_integral_floats_from_a_dataframe_are_normalized(run_batch_command, start_server, tmp_path):
    with (
        build_store(tmp_path, [(str(index), "r", "x") for index in (1999, 2000)]) as store,
        start_server(store.directory) as server,
    ):
        nulls = {"top_k": None, "counterexamples": None, "hypothesis": float("nan"), "controls": {"patterns": None}}
        run_batch_command.write_input(
            [{"observation": [1999, 2000.0, None]} | nulls, {"observation": [1999], "top_k": 1.0}]
        )
        run_batch_command("--top-k", 1, url=server.base_url)
    assert [get_ids(row["result"]["observation"]) for row in run_batch_command.read_output()] == [
        ["1999", "2000"],
        ["1999"],
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected_labels"),
    [
        ("list.txt", "\ufeffBogota\r\n\r\nsao paulo\r\n", [["Bogotá", "São Paulo"]]),
        ("sets.gmt", "A\tna\tPeru\tChile\t\nB\t\tSpain\n", [["Chile", "Peru"], ["Spain"]]),
        ("array.json", '[\n{"observation": ["Peru"]}\n]', None),
        ("table.tsv", "Peru\tLima\n", None),
    ],
)
def test_name_lists_and_gmt_are_accepted_and_other_formats_are_rejected(
    run_batch_command, run_abduce, demo_client, tmp_path, name, content, expected_labels
):
    (tmp_path / name).write_bytes(content.encode())
    process = run_abduce("batch", name, "--url", demo_client.base_url, "--out", "out.jsonl", fails=not expected_labels)
    if expected_labels:
        assert [
            [entity["label"] for entity in row["result"]["observation"]] for row in run_batch_command.read_output()
        ] == expected_labels
    else:
        assert "a JSON object on each line" in process.stderr and not run_batch_command.output_path.exists()
