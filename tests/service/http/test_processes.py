"""Real processes: logs, metrics, shutdown, and recovery from SIGKILL or a full disk."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from abduce import Client, ServiceError
from abduce.model.generator.checkpoints import find_checkpoints
from tests.conftest import ABDUCE_EXECUTABLE
from tests.support import (
    FIXTURE_DIRECTORY,
    TINY_TRAINING_SETTINGS,
    generate_random_facts,
    read_stored_facts,
    run_training,
    wait_until,
    write_tsv,
)


def test_requests_are_logged_and_counted_and_sigterm_finishes_those_in_flight(start_server, random_store):
    with start_server(random_store.directory) as client, ThreadPoolExecutor(1) as pool:
        client.post("/v1/hypotheses", json={"observation": ["a secret"]}, headers={"X-Request-ID": "mine-1"})
        generated_id = client.get("/a-secret", headers={"X-Request-ID": 'a"b'}).headers["X-Request-ID"]
        families = text_string_to_metric_families(client.get("/metrics").text)
        counts = {
            tuple(sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
            if sample.name == "abduce_requests_total"
        }
        assert counts == {("/v1/hypotheses", "422"): 1, ("other", "404"): 1}

        items = [{"observation": [f"e{index}", f"e{index + 1}"]} for index in range(100)]
        future = pool.submit(client.post, "/v1/hypotheses/batch", json={"items": items})

        def is_batch_in_flight():
            assert not future.done()
            return 'lane="batch"} 1.0' in client.get("/metrics").text

        wait_until(is_batch_in_flight, timeout=120, interval=0.005)
        client.process.terminate()
        assert all(result["hypotheses"] for result in future.result().json()["results"])
        assert client.process.wait(60) == 0

    _, *lines = client.log.read_text().splitlines()
    entries = [(entry["request_id"], entry["route"], entry["status"]) for entry in map(json.loads, lines)]
    batch_id = future.result().headers["X-Request-ID"]
    assert entries == [
        ("mine-1", "/v1/hypotheses", 422),
        (generated_id, "other", 404),
        (batch_id, "/v1/hypotheses/batch", 200),
    ]
    assert generated_id.isalnum() and "secret" not in client.log.read_text()


def test_full_log_pipe_blocks_neither_requests_nor_shutdown(random_store, environment):
    command = [ABDUCE_EXECUTABLE, "serve", random_store.directory, "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment | {"ABDUCE_API_KEY": "k"}
    ) as server:
        try:
            url = next(word for word in server.stderr.readline().split() if word.startswith("http://"))
            with Client(url, api_key="k", timeout=60, retries=0) as client:
                assert all(client.graph().relations == 5 for _ in range(600))  # more lines than a pipe holds
            with Client(url, api_key="") as client, pytest.raises(ServiceError, match="401"):
                client.graph()
            server.terminate()
            assert server.wait(100) == 0
        finally:
            server.kill()


def test_allow_anonymous_still_enforces_allowed_hosts(start_server, random_store):
    with start_server(
        random_store.directory, ABDUCE_ALLOW_ANONYMOUS="true", ABDUCE_ALLOWED_HOSTS="abduce a.b"
    ) as client:
        hosts = ("localhost", "abduce:8000", "a.b", "axb", "abduce.example")
        assert [client.get("/v1/graph", headers={"host": host}).status_code for host in hosts] == [200] * 3 + [403] * 2


@pytest.fixture
def writable_server(start_server, demo_store, tmp_path):
    with start_server(shutil.copytree(demo_store.directory, tmp_path / "copy"), "--writable") as client:
        yield client


def test_fuzzed_requests_never_return_500(writable_server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", writable_server.base_url.join("/openapi.json")]
    options = "--phases examples,fuzzing --mode all --max-examples 25 --seed 0 --suppress-health-check all"
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    process = subprocess.run(
        [*map(str, command), *options.split(), "--checks", checks], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0 and "Tested: 13" in process.stdout, process.stdout


KILL_AT_STAGE_SCRIPT = """
import os, pathlib, signal, sys
from abduce.graphstore.store import database
from abduce.service.cli import main

kill_points = {"load": (database.Database, "write", 3), "swap": (pathlib.Path, "rename", 2)}
owner, name, fatal_call = kill_points[sys.argv.pop(1)]
original, countdown = getattr(owner, name), iter(range(fatal_call - 1, -1, -1))
setattr(owner, name, lambda *args: original(*args) if next(countdown) else os.kill(os.getpid(), signal.SIGKILL))
main()
"""


@pytest.mark.parametrize("stage", ["load", "swap"])
def test_killed_ingest_leaves_the_old_graph_intact(run_abduce, tmp_path, stage):
    write_tsv(tmp_path / "old.tsv", [("a", "r", "b")])
    write_tsv(tmp_path / "new.tsv", [("c", "r", "d")])
    run_abduce("ingest", "old.tsv", "--out", "g")
    command = [sys.executable, "-c", KILL_AT_STAGE_SCRIPT, stage, "ingest", "new.tsv", "--out", "g", "--force"]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGKILL
    assert read_stored_facts(tmp_path / "g") == [("a", "r", "b", "train")]
    run_abduce("ingest", "new.tsv", "--out", "g", "--force")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g", "new.tsv", "old.tsv"]


def test_full_disk_reports_an_error_and_modifies_no_file(small_store, tmp_path, environment):
    """RLIMIT_FSIZE makes a write fail as a full disk does, and requires no privileges."""
    run_training(small_store, *TINY_TRAINING_SETTINGS, "sft.steps=2", stages=["sft"])
    write_tsv(tmp_path / "more.tsv", generate_random_facts(0, 1000, 5, 9000))
    subprocess.run([ABDUCE_EXECUTABLE, "ingest", "more.tsv", "--out", "g"], cwd=tmp_path, check=True)
    original_files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments in (
        ["ingest", "more.tsv", "--out", "g", "--force", "--seed", "1"],
        ["export", "g", "--out", "files"],
        ["train", small_store.directory, "--set", "sft.steps=4"],
    ):
        process = subprocess.run(
            [ABDUCE_EXECUTABLE, *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        )
        assert process.returncode == 1 and process.stderr.splitlines()[-1].startswith("Error: Could not write"), (
            process.stderr
        )
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == original_files
    assert find_checkpoints(small_store)["sft"].metadata.step == 2


@pytest.mark.parametrize("worker_count", [1, 2])
def test_server_exits_with_the_error_when_warm_up_fails(run_abduce, tmp_path, worker_count):
    with tarfile.open(FIXTURE_DIRECTORY / "models-1.tar.gz") as archive:  # its files have no checksums
        archive.extractall(tmp_path / "old", filter="data")
    path = tmp_path / "old/completion/uniker.safetensors"
    path.write_bytes(path.read_bytes().replace(b"entities.weight", b"entities.weigit"))
    process = run_abduce("serve", "old", "--port", 0, "--workers", worker_count, fails=True)
    assert process.returncode == 1 and "uniker.safetensors is corrupt" in process.stderr
