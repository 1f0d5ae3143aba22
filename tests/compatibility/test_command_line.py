"""The names that shell scripts depend on: commands, options, `--set` names and the keys of JSON output."""

import json
from typing import Literal, get_args, get_origin

import pytest
import typer

from abduce import AbduceError
from abduce.model.device_check import DeviceReport
from abduce.service.cli import app
from tests.compatibility.support import assert_matches_snapshot, describe_keys, run_command, show_settings


def format_type(annotation):
    if get_origin(annotation) is Literal:
        return "|".join(get_args(annotation))
    return f"{format_type(*get_args(annotation))}..." if get_origin(annotation) is list else annotation.__name__


def describe_parameter(parameter):
    """Return how `parameter` is spelled on the command line and what it accepts, without its Python name."""
    is_option = parameter.param_type_name == "option"
    spelling = " ".join(parameter.opts + parameter.secondary_opts) if is_option else parameter.metavar
    properties = {
        "type": format_type(parameter.type_descriptor.annotation),
        "min": parameter.min,
        "max": parameter.max,
        "default": parameter.default,
        "envvar": parameter.envvar,
        "required": parameter.required or None,
    }
    return spelling, {name: value for name, value in properties.items() if value is not None}


def test_commands_and_options_match_snapshot():
    commands = typer.main.get_command(app).commands
    description = {name: dict(map(describe_parameter, command.params)) for name, command in commands.items()}
    assert_matches_snapshot("commands", description)


@pytest.mark.parametrize("command", ["train", "complete", "embed"])
def test_settings_match_snapshot_and_each_is_accepted_by_set(town_directory, command):
    settings = show_settings(command, town_directory, settings={"device": "cpu"})
    assert_matches_snapshot(f"settings_{command}", settings)
    assert show_settings(command, town_directory, settings=settings) == settings


def test_json_output_keys_match_snapshot(town_directory, demo_client, tmp_path):
    """Replies are in the OpenAPI document, and the output of `complete` and `embed` is pinned with their files."""
    evaluation = run_command("evaluate", town_directory, "--strategy", "one-hop", "--per-pattern", 1, "--json")
    explanation = run_command("explain", "--graph-dir", town_directory, "person0", "person20", "--json")
    run_command("sample", town_directory, "--per-pattern", 1, "--out", tmp_path / "pairs.jsonl")
    (tmp_path / "in.jsonl").write_text('{"observation": ["Spain"]}\n{"observation": ["no such entity"]}\n')
    with pytest.raises(AbduceError, match=r"out\.jsonl"):  # the second line fails
        run_command("batch", tmp_path / "in.jsonl", "--url", demo_client.base_url, "--out", tmp_path / "out.jsonl")
    device_schema = DeviceReport.model_json_schema(mode="serialization")  # the command takes too long to run here
    description = {
        "evaluate": describe_keys(json.loads(evaluation), mappings=["patterns", "emitted"]),
        "explain": " ".join(json.loads(explanation)),
        "sample": " ".join(json.loads((tmp_path / "pairs.jsonl").read_text().splitlines()[0])),
        "batch": [" ".join(json.loads(line)) for line in (tmp_path / "out.jsonl").read_text().splitlines()],
        "check-device": [" ".join(model["properties"]) for model in (device_schema, *device_schema["$defs"].values())],
    }
    assert_matches_snapshot("json_output", description)
