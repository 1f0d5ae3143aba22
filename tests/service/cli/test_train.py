"""`abduce train` in real subprocesses, and the server that serves its checkpoints."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from abduce.graphstore.language.patterns import PATTERNS
from abduce.model.generator.training.run_directory import RunDirectory
from tests.conftest import ABDUCE_EXECUTABLE
from tests.support import TINY_TRAINING_SETTINGS, read_training_log, run_training, wait_until

PROGRESS_TIMEOUT_SECONDS = 300  # includes JIT compilation


def build_set_options(*assignments):
    return [part for assignment in (*TINY_TRAINING_SETTINGS, *assignments) for part in ("--set", assignment)]


def wait_while_running(process, condition):
    """Wait until `condition()` is true. Fail if `process` exits first, and stop `process` after a timeout."""
    try:
        wait_until(lambda: process.poll() is not None or condition(), PROGRESS_TIMEOUT_SECONDS, interval=0.05)
    except TimeoutError:
        process.terminate()
        raise
    assert process.poll() is None, process.stderr.read()


@pytest.mark.parametrize(("signal_number", "worker_count"), [(signal.SIGINT, 1), (signal.SIGKILL, 0)])
def test_run_resumes_after_a_signal_to_its_process_group(small_store, environment, signal_number, worker_count):
    command = [
        ABDUCE_EXECUTABLE,
        "train",
        small_store.directory,
        *build_set_options("sft.steps=99999", "save_seconds=0.2", f"workers={worker_count}"),
    ]
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        wait_while_running(process, lambda: (state := RunDirectory(small_store).find_state("sft")) and state.step >= 5)
        os.killpg(process.pid, signal_number)
        stderr = process.stderr.read()
    assert "Traceback" not in stderr
    assert (process.returncode, "Stopped, and saved" in stderr) == (
        (130, True) if signal_number == signal.SIGINT else (-9, False)
    )

    step = RunDirectory(small_store).find_state("sft").step
    with (small_store.directory / "generator/log.jsonl").open("a") as log:
        log.write('{"stage": "sft", "st')
    assert f"resuming at step {step}" in run_training(
        small_store, f"sft.steps={step + 20}", "workers=0", stages=["sft"]
    )
    assert [entry["step"] for entry in read_training_log(small_store, "sft", "loss")] == list(range(1, step + 21))
    assert not list(small_store.directory.glob("generator/.*building*/new"))


TORCHRUN = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
LOOPBACK_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def test_sigterm_to_torchrun_saves_the_last_step(small_store, environment):
    command = [
        *TORCHRUN,
        ABDUCE_EXECUTABLE,
        "train",
        small_store.directory,
        *build_set_options("sft.steps=99999", "save_seconds=999", "workers=1"),
    ]
    with subprocess.Popen(
        command, env=environment | LOOPBACK_ENVIRONMENT, stderr=subprocess.PIPE, text=True
    ) as process:
        log_path = small_store.directory / "generator/log.jsonl"
        wait_while_running(process, lambda: log_path.exists() and log_path.read_text().count("\n") >= 5)
        process.terminate()
        assert "Stopped, and saved" in process.stderr.read()
    assert (
        RunDirectory(small_store).find_state("sft").step
        == read_training_log(small_store, "sft", "loss")[-1]["step"]
        >= 5
    )


def test_check_device_runs_every_trainer_without_modifying_the_graph(small_store, run_abduce):
    original_paths = sorted(small_store.directory.iterdir())
    report = json.loads(
        run_abduce("check-device", small_store.directory, "--device=cpu", "--seconds=1", "--json").stdout
    )
    assert [row["trainer"] for row in report["trainers"]] == ["sft", "ppo", "ranker", "complete", "embed"]
    assert all(row["from_cpu"] < 1e-4 > row["after_resuming"] and not row["problem"] for row in report["trainers"])
    assert (
        any(row["examples_a_second"] for row in report["trainers"])
        and sorted(small_store.directory.iterdir()) == original_paths
    )


def test_two_processes_keep_identical_weights_in_both_stages(small_store, environment, tmp_path):
    """Each process records its loss and the sum of its weights after every step. Without DDP the sums would differ."""
    script = tmp_path / "record_steps.py"
    script.write_text("""
import os
from abduce.model.generator.training.learner import Learner
from abduce.service.cli import main

run_optimizer_step = Learner.run_optimizer_step
def run_and_record_step(self, loss, **options):
    has_diverged = run_optimizer_step(self, loss, **options)
    total = sum(parameter.double().sum().item() for parameter in self.network.parameters())
    with open(f"rank{os.environ['RANK']}", "a") as file:
        print(type(self).__name__, loss.item(), total, file=file)
    return has_diverged
Learner.run_optimizer_step = run_and_record_step
main()
""")
    command = [*TORCHRUN, script, "train", small_store.directory, *build_set_options("sft.steps=30", "ppo.steps=3")]
    completed = subprocess.run(
        command, env=environment | LOOPBACK_ENVIRONMENT, cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert completed.returncode == 0, completed.stderr
    assert completed.stderr.count("starting on 2 × cpu") == 2 and len(completed.stdout.splitlines()) == 3

    first, second = ([line.split() for line in (tmp_path / f"rank{rank}").read_text().splitlines()] for rank in (0, 1))
    assert {class_name for class_name, _, _ in first} == {"SftLearner", "PpoLearner"}
    assert all(a[1] != b[1] and a[2] == b[2] for a, b in zip(first, second, strict=True))
    assert [entry["step"] for entry in read_training_log(small_store, "ppo", "reward")] == [1, 2, 3]


def test_server_replies_are_unchanged_while_its_generator_is_retrained(
    trained_store, start_server, run_abduce, tmp_path
):
    directory = shutil.copytree(trained_store.directory, tmp_path / "graph")
    names = trained_store.vocabulary.entities.ids
    items = [
        {"observation": names[start : start + size], "strategy": strategy}
        for start, size in [(0, 1), (3, 2), (5, 4), (9, 7), (0, 50)]
        for strategy in ("model", "model-raw", "search", "auto")
    ]
    with start_server(directory) as client:
        assert set(client.get("/v1/graph").json()["strategies"]) == {"auto", "search", "one-hop", "model", "model-raw"}
        results = client.post("/v1/hypotheses/batch", json={"items": items}).json()["results"]
        completed = run_abduce(
            "train", directory, "--restart", "--seed", 5, *build_set_options("sft.steps=3", "ppo.steps=1")
        )
        assert "ppo.safetensors: step 1" in completed.stdout
        reversed_items = [item | {"observation": item["observation"][::-1]} for item in reversed(items)]
        assert client.post("/v1/hypotheses/batch", json={"items": reversed_items}).json()["results"] == results[::-1]

    for start in range(0, len(results), 4):
        model, raw, search, auto = (result["hypotheses"] for result in results[start : start + 4])
        assert model and all(
            hypothesis["source"] == "model" and hypothesis["pattern"] in PATTERNS for hypothesis in model
        )
        assert [hypothesis["source"] for hypothesis in raw] in ([], ["model-raw"])
        assert search and auto and {hypothesis["source"] for hypothesis in auto} <= {"search", "model"}


def test_demo_graph_includes_a_trained_generator(demo_client):
    body = {"observation": ["Estonia", "Latvia", "Lithuania"], "strategy": "model"}
    assert demo_client.post("/v1/hypotheses", json=body).json()["hypotheses"][0]["jaccard"] >= 0.75


def test_search_does_not_import_torch_and_training_does_not_import_the_service(trained_store):
    code = f"""
import sys
from pathlib import Path
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.store.directory import GraphStore
from abduce.model.reasoner import Reasoner
assert Reasoner(GraphStore(Path({str(trained_store.directory)!r}))).find_best_fits(to_keys([1]), "all", "search", 1)
assert "torch" not in sys.modules
import abduce.model.generator.training.trainer
assert not {{"abduce.service", "fastapi"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
