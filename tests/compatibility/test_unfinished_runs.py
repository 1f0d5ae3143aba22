"""Runs that version 0.5.0 left unfinished load with their settings and resume from the saved step.

unfinished-1.tar.gz has one graph directory, and the files of each run, which were written with the settings in
support.py and stopped by SIGINT. Never regenerate it.
"""

import json
import shutil
import tarfile

import numpy as np
import pytest

import abduce
from tests.compatibility.support import (
    FUZZQE_SETTINGS,
    GENERATOR_SETTINGS,
    RANKER_SETTINGS,
    UNIKER_SETTINGS,
    flatten_keys,
    read_checkpoint_file,
    record_checkpoints,
    run_command,
    show_settings,
)
from tests.support import FIXTURE_DIRECTORY


@pytest.fixture
def extract_run(tmp_path):
    """Return a function that extracts the graph directory with the files of one run."""

    def extract_files(run_name):
        with tarfile.open(FIXTURE_DIRECTORY / "unfinished-1.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        return shutil.copytree(tmp_path / run_name, tmp_path / "graph", dirs_exist_ok=True)

    return extract_files


def assert_tensors_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name, strict=True)


def select_tensors(checkpoint, prefix):
    return {name: array for name, array in checkpoint.tensors.items() if name.startswith(prefix)}


def assert_resumed_to_completion(saved, versions, step_count):
    """Check that the resume files `versions` cover the steps after `saved`, with its settings and optimizer state."""
    steps = sorted({checkpoint.metadata["step"] for checkpoint in versions} - {saved.metadata["step"]})
    assert 0 < saved.metadata["step"] < step_count
    assert steps == list(range(saved.metadata["step"] + 1, step_count + 1))
    assert versions[-1].metadata["settings"] == saved.metadata["settings"]
    assert versions[-1].metadata["seconds"] > saved.metadata["seconds"]
    step_counters = [name for name in saved.tensors if name.startswith("optimiser") and name.endswith("step")]
    assert step_counters
    for name in step_counters:
        assert versions[-1].tensors[name] == saved.tensors[name] + len(steps), name


@pytest.mark.parametrize(("stage", "backbone"), [("sft", "decoder-only"), ("ppo", "encoder-decoder")])
def test_generator_stage_resumes_with_its_settings(extract_run, stage, backbone):
    directory, resume_path = extract_run(stage), f"generator/{stage}.resume.safetensors"
    saved = read_checkpoint_file(directory / resume_path)
    settings = show_settings("train", directory)
    assert settings == flatten_keys(saved.metadata["settings"])
    assert (GENERATOR_SETTINGS | {"network.backbone": backbone}).items() <= settings.items()

    with record_checkpoints(directory) as checkpoints:
        run_command("train", directory, "--stage", stage)
    versions = checkpoints[resume_path]
    assert_tensors_equal(versions[0].tensors, saved.tensors)  # a stage saves its state before its first step
    assert_resumed_to_completion(saved, versions, settings[f"{stage}.steps"])
    assert versions[-1].metadata["finished"] and versions[-1].metadata["grown_from"] == saved.metadata["grown_from"]
    log_entries = map(json.loads, (directory / "generator/log.jsonl").read_text().splitlines())
    assert [entry["step"] for entry in log_entries if entry["stage"] == stage and "loss" in entry] == [1, 2, 3, 4]
    with abduce.open_graph(directory) as graph:
        assert graph.hypotheses(["person0", "person20"], strategy="model").hypotheses


def test_ranker_resumes_with_its_settings_and_examples(extract_run):
    directory = extract_run("ranker")
    saved = read_checkpoint_file(directory / "ranker/examples/0.safetensors")
    assert RANKER_SETTINGS.items() <= show_settings("train", directory).items()

    with record_checkpoints(directory) as checkpoints:
        run_command("train", directory, "--stage", "ranker", settings={"device": "cpu"})
    [ranker] = checkpoints.pop("ranker/ranker.safetensors")
    assert "ranker/examples/0.safetensors" not in checkpoints and not (directory / "ranker/examples").exists()
    shards = [saved, *(shard for [shard] in checkpoints.values())]
    example_count = sum(len(shard.tensors["jaccards"]) for shard in shards)
    assert example_count <= shards[-1].metadata["observations"] == RANKER_SETTINGS["ranker.observations"]
    assert ranker.metadata["observations"] == example_count - example_count // 3  # a third is held out
    assert all(shards[-1].metadata[key] == saved.metadata[key] for key in ("settings", "seed"))


@pytest.mark.parametrize(("run_name", "is_checked"), [("complete", True), ("complete-unchecked", False)])
def test_uniker_resumes_within_an_iteration_with_its_settings(extract_run, run_name, is_checked):
    directory, resume_path = extract_run(run_name), "completion/uniker.resume.safetensors"
    saved = read_checkpoint_file(directory / resume_path)
    settings = show_settings("complete", directory)
    assert settings == saved.metadata["settings"]
    assert (UNIKER_SETTINGS | {"checked": is_checked}).items() <= settings.items()

    with record_checkpoints(directory) as checkpoints:
        report = json.loads(run_command("complete", directory, "--json"))
    assert saved.tensors["notes.under_way"] == 2 and ("notes.earlier.mrr" in saved.tensors) == is_checked
    assert_tensors_equal(select_tensors(checkpoints[resume_path][0], "notes."), select_tensors(saved, "notes."))
    assert_resumed_to_completion(saved, checkpoints[resume_path], settings["steps"])
    assert report["steps"] == settings["steps"]
    assert checkpoints["completion/uniker.safetensors"][-1].metadata["settings"] == settings


def test_fuzzqe_resumes_with_its_settings(extract_run):
    directory, resume_path = extract_run("embed"), "embedding/fuzzqe.resume.safetensors"
    saved = read_checkpoint_file(directory / resume_path)
    settings = show_settings("embed", directory)
    assert settings == saved.metadata["settings"] and FUZZQE_SETTINGS.items() <= settings.items()

    with record_checkpoints(directory) as checkpoints:
        run_command("embed", directory)
    assert_resumed_to_completion(saved, checkpoints[resume_path], settings["steps"])
    assert checkpoints["embedding/fuzzqe.safetensors"][-1].metadata["settings"] == settings
    evaluation = json.loads(run_command("evaluate-answers", directory, "--per-type", 1, "--json"))
    assert evaluation.keys() == {"split", "types", "positive_mrr", "negation_mrr"}
