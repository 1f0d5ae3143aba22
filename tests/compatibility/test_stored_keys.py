"""The names in the files that this version writes."""

import json
import re
import shutil
from contextlib import closing, contextmanager

import kuzu
import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import abduce
from tests.compatibility.support import (
    FUZZQE_SETTINGS,
    GENERATOR_SETTINGS,
    RANKER_SETTINGS,
    UNIKER_SETTINGS,
    assert_matches_snapshot,
    describe_keys,
    flatten_keys,
    record_checkpoints,
    run_command,
)

FACTS = [("a", "knows", "b"), ("b", "knows", "c"), ("c", "owns", "d"), ("d", "knows", "a"), ("e", "owns", "a")]


@pytest.fixture
def directory(town_directory, tmp_path):
    return shutil.copytree(town_directory, tmp_path / "graph")


def list_files(directory):
    """The files in index/ are a cache, and their names are free."""
    paths = (path.relative_to(directory) for path in directory.rglob("*"))
    return sorted(path.as_posix() for path in paths if path.parent.name != "index")


@contextmanager
def mark_parameters():
    """Write a unique marker into the first element of each parameter after every optimizer step.

    Optimizer state is stored by parameter position. The markers show which stored tensor is at each position. Yields
    a dict from each optimizer, in the order of first use, to its parameters' markers.
    """
    markers = {}

    def write_markers(optimizer, *_):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        start = 1 + sum(map(len, markers.values()))
        markers.setdefault(optimizer, [(start + index) / 4096 for index in range(len(parameters))])
        for parameter, marker in zip(parameters, markers[optimizer], strict=True):
            parameter.data.view(-1)[0] = marker

    with register_optimizer_step_post_hook(write_markers):
        yield markers


def get_parameter_names(markers, tensors):
    weights = {name: array for name, array in tensors.items() if not name.startswith(("optimiser", "notes."))}
    name_by_marker = {float(array.flat[0]): name for name, array in weights.items()}
    return [name_by_marker[marker] for marker in markers]


def describe_tensors(checkpoints, *, exclude=()):
    """Return the name and dtype of each tensor in any of `checkpoints`, but for the names in `exclude`."""
    return {
        re.sub(r"^optimiser/\d+/", "optimiser/N/", name): str(array.dtype)
        for checkpoint in checkpoints
        for name, array in sorted(checkpoint.tensors.items())
        if name not in exclude
    }


def describe_checkpoints(checkpoints_by_path):
    return {
        path: {"metadata": describe_keys(checkpoints[-1].metadata), "tensors": describe_tensors(checkpoints)}
        for path, checkpoints in sorted(checkpoints_by_path.items())
    }


def assert_settings_are_stored(settings, metadata):
    assert settings.items() <= flatten_keys(metadata["settings"]).items()


def test_graph_directory_matches_snapshot_after_ingest_and_update(tmp_path):
    def describe_graph():
        manifest = json.loads((directory / "manifest.json").read_text())
        for key in ("checksum", "edition", "manifest_checksum"):  # these differ between two builds
            manifest[key] = type(manifest[key]).__name__
        return {"manifest": manifest, "version": graph.graph().version, "files": list_files(directory)}

    with abduce.ingest(FACTS, directory := tmp_path / "graph", seed=7, labels=[("a", "Ada")]) as graph:
        ingested = describe_graph()
        graph.update(add=[("a", "likes", "f")], remove=FACTS[-1:])
        updated = describe_graph()
    run_command("export", directory, "--out", tmp_path / "export")
    exported = list_files(tmp_path / "export")
    assert_matches_snapshot("graph_directory", {"ingested": ingested, "updated": updated, "exported": exported})


def test_schema_mapping_matches_snapshot(tmp_path):
    tables = {"a": [{"id": 1, "name": "Ada", "pay": "$1,200.50", "b_id": 7, "ssn": "x"}], "b": [{"id": 7}]}
    abduce.ingest(tables, directory := tmp_path / "graph", types={"ssn": "skip"}).close()
    mapping = json.loads((directory / "manifest.json").read_text())["schema_mapping"]
    assert_matches_snapshot("schema_mapping", {"mapping": mapping, "files": list_files(directory)})


def test_kuzu_schema_matches_snapshot(directory):
    database = kuzu.Database(directory / "graph.kuzu", read_only=True, buffer_pool_size=1 << 26, max_db_size=1 << 28)
    with closing(database), kuzu.Connection(database) as connection:

        def fetch_rows(cypher):
            with connection.execute(cypher) as result:
                return result.get_all()

        schema = {
            f"{table_type} {name}": [
                " ".join(row) for row in fetch_rows(f"CALL table_info('{name}') RETURN name, type")
            ]
            for name, table_type in sorted(fetch_rows("CALL show_tables() RETURN name, type"))
        }
        [[relation_key]] = fetch_rows("MATCH (r:Relation) WHERE r.id = 'knows' RETURN r.key")
        assert fetch_rows("RETURN relation_key('knows')") == [[relation_key]]
    assert_matches_snapshot("kuzu_schema", schema)


@pytest.mark.parametrize(
    ("backbone", "has_tied_embeddings"), [("direct", False), ("encoder-decoder", True), ("decoder-only", False)]
)
def test_generator_files_match_snapshot(directory, backbone, has_tied_embeddings):
    settings = GENERATOR_SETTINGS | {"network.backbone": backbone, "network.one_table": has_tied_embeddings}
    settings |= {"sft.steps": 1, "ppo.steps": 1}
    with record_checkpoints(directory) as checkpoints, mark_parameters() as markers:
        for stage in ("sft", "ppo"):
            run_command("train", directory, "--stage", stage, settings=settings)

    tensors = {"network": describe_tensors(checkpoints["generator/sft.safetensors"])}
    assert describe_tensors(checkpoints["generator/ppo.safetensors"]) == tensors["network"]
    network_names = {f"weights/network.{name}" for name in tensors["network"]}
    for stage, stage_markers in zip(("sft", "ppo"), markers.values(), strict=True):
        resume_file = checkpoints[f"generator/{stage}.resume.safetensors"][-1]
        assert_settings_are_stored(settings, resume_file.metadata)
        assert network_names <= resume_file.tensors.keys()
        tensors[f"{stage} resume file, besides the network"] = describe_tensors([resume_file], exclude=network_names)
        parameter_names = get_parameter_names(stage_markers, resume_file.tensors)
        tensors[f"{stage} parameter order"] = [name.removeprefix("weights/network.") for name in parameter_names]
    assert_matches_snapshot(f"generator_{backbone.replace('-', '_')}", tensors)

    log_entries = map(json.loads, (directory / "generator/log.jsonl").read_text().splitlines())
    common = {
        "files": list_files(directory / "generator"),
        "log.jsonl": sorted({f"{entry['stage']}: {describe_keys(entry)}" for entry in log_entries}),
        "metadata": {path: describe_keys(versions[-1].metadata) for path, versions in sorted(checkpoints.items())},
    }
    assert_matches_snapshot("generator", common)


def test_ranker_files_match_snapshot(directory):
    with record_checkpoints(directory) as checkpoints:
        run_command("train", directory, "--stage", "ranker", settings=RANKER_SETTINGS | {"device": "cpu"})
    first_files = {path: checkpoints[path] for path in ("ranker/ranker.safetensors", "ranker/examples/0.safetensors")}
    assert_matches_snapshot("ranker", {"files": list_files(directory / "ranker"), **describe_checkpoints(first_files)})


@pytest.mark.parametrize(
    ("command", "settings", "subdirectory", "model_name"),
    [("complete", UNIKER_SETTINGS, "completion", "uniker"), ("embed", FUZZQE_SETTINGS, "embedding", "fuzzqe")],
    ids=["uniker", "fuzzqe"],
)
def test_link_prediction_files_and_json_output_match_snapshot(directory, command, settings, subdirectory, model_name):
    with record_checkpoints(directory) as checkpoints, mark_parameters() as markers:
        output = json.loads(run_command(command, directory, "--json", settings=settings))
    for versions in checkpoints.values():
        assert_settings_are_stored(settings, versions[-1].metadata)
    resume_file = checkpoints[f"{subdirectory}/{model_name}.resume.safetensors"][-1]
    description = {
        "files": list_files(directory / subdirectory),
        **describe_checkpoints(checkpoints),
        "parameter order": [get_parameter_names(values, resume_file.tensors) for values in markers.values()],
        "--json": describe_keys(output, mappings=["types"]),
    }
    assert_matches_snapshot(model_name, description)
