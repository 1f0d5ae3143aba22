"""Snapshot comparison, in-process commands, and observation of the checkpoints that a command writes."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from safetensors import safe_open
from typer.testing import CliRunner

from abduce.service.cli import app

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
LINE_LENGTH = 120

# `--set` values for runs of a few steps. unfinished-1.tar.gz was written with them, so they must not change.
# Settings that no other fixture covers have values that are neither the field's default nor the preset's.
GENERATOR_SETTINGS = {
    **{"device": "cpu", "bf16": False, "seed": 3, "raw_validation": 1, "guided_validation": 1, "save_seconds": 0},
    **{"network.width": 8, "network.heads": 2, "network.layers": 1, "network.feed_forward": 8},
    **{"sft.steps": 4, "sft.minutes": None, "sft.batch": 16, "sft.guided_pairs": 4, "sft.negatives": 16},
    **{"sft.validations": 1, "sft.log_every": 1, "sft.imagined": 0.25, "sft.rivals": 2, "sft.hold": 0.4},
    **{"ppo.steps": 4, "ppo.minutes": None, "ppo.batch": 16, "ppo.minibatch": 16, "ppo.samples": 2},
    **{"ppo.validations": 1, "ppo.imagined": 0.75, "ppo.hold": 0.2, "ppo.stop_kl": 1000},
}
RANKER_SETTINGS = {
    "seed": 3,
    **{"ranker.observations": 120, "ranker.minutes": None, "ranker.epochs": 2, "ranker.learning_rate": 0.002},
}
_LINK_SETTINGS = {
    **{"device": "cpu", "bf16": False, "seed": 3, "minutes": None, "save_seconds": 0},
    **{"dimension": 4, "batch": 32, "negatives": 16},
}
UNIKER_SETTINGS = _LINK_SETTINGS | {
    **{"model": "rotate", "steps": 24, "iterations": 2, "damp_hubs": False, "entity_optimiser": "adagrad"},
    **{"growth": 3, "add_above": 0.25, "drop_stated": 0.05, "drop_inferred": 0.1},
}
FUZZQE_SETTINGS = _LINK_SETTINGS | {
    **{"steps": 4, "bases": 2, "block": 2, "group": 4, "damp_hubs": False, "entity_optimiser": "adam"},
}


class Checkpoint(NamedTuple):
    metadata: dict
    tensors: dict


def assert_matches_snapshot(name, actual):
    """Compare `actual` with snapshots/`name`.json, which is rewritten first if UPDATE_SNAPSHOTS is set."""
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    actual = json.loads(json.dumps(actual))
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(_format_json(actual) + "\n", encoding="utf-8")
    expected = json.loads(path.read_text(encoding="utf-8"))
    actual_lines, expected_lines = set(_iter_leaves(actual)), set(_iter_leaves(expected))
    differences = [f"- {line}" for line in sorted(expected_lines - actual_lines)]
    differences += [f"+ {line}" for line in sorted(actual_lines - expected_lines)]
    assert actual == expected, "\n".join([f"{path.name} differs:", *(differences or ["list order"])])


def _iter_leaves(value, path=""):
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_leaves(child, f"{path}/{key}")
    elif isinstance(value, list):
        for child in value:
            yield from _iter_leaves(child, path)
    else:
        yield f"{path}: {value!r}"


def _format_json(value, indent="", column=0):
    """Format `value` on one line if it fits after `column`, and otherwise with one child per line."""
    text = json.dumps(value, ensure_ascii=False)
    if column + len(text) < LINE_LENGTH or not isinstance(value, dict | list):
        return text
    child_indent, is_dict = indent + "  ", isinstance(value, dict)
    prefixes = [f"{child_indent}{json.dumps(key)}: " for key in value] if is_dict else [child_indent] * len(value)
    children = zip(prefixes, value.values() if is_dict else value, strict=True)
    body = ",\n".join(prefix + _format_json(child, child_indent, len(prefix)) for prefix, child in children)
    return f"{text[0]}\n{body}\n{indent}{text[-1]}"


def flatten_keys(value, prefix=""):
    """Return the nested dict `value` as one dict with dotted keys."""
    flat = {}
    for key, child in value.items():
        flat |= flatten_keys(child, f"{prefix}{key}.") if isinstance(child, dict) else {prefix + key: child}
    return flat


def describe_keys(value, mappings=()):
    """Return the key structure of the JSON `value`, with the children of each object in `mappings` merged as `*`.

    A scalar is "", and an object that holds only scalars is its keys, separated by spaces.
    """
    if isinstance(value, list):
        return [describe_keys(value[0], mappings)] if value else []
    if not isinstance(value, dict):
        return ""
    children = {
        key: describe_keys({"*": next(iter(child.values()))} if key in mappings else child, mappings)
        for key, child in sorted(value.items())
    }
    scalar_keys = " ".join(key for key, child in children.items() if not child or child == [""])
    nested = {key: child for key, child in children.items() if child and child != [""]}
    return ({"": scalar_keys} if scalar_keys else {}) | nested if nested else scalar_keys


def run_command(*arguments, settings=None):
    """Run `abduce` in this process, with a `--set` for each of `settings`, and return its standard output."""
    for name, value in (settings or {}).items():
        arguments += ("--set", f"{name}={value if isinstance(value, str) else json.dumps(value)}")
    # Commands set environment variables, and rendering curves.png takes longer than a run of a few steps.
    with mock.patch.dict(os.environ), mock.patch("matplotlib.figure.Figure.savefig"):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def show_settings(*arguments, settings=None):
    """Return the names and values that the command `arguments` prints with --show-settings."""
    lines = run_command(*arguments, "--show-settings", settings=settings).splitlines()
    assignments = (line.split()[0].split("=") for line in lines)
    return {name: _parse_setting(text) for name, text in assignments}


def _parse_setting(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def read_checkpoint_file(path):
    with safe_open(path, "numpy") as file:
        names = file.keys()
        return Checkpoint(json.loads(file.metadata()["abduce"]), {name: file.get_tensor(name) for name in names})


@contextmanager
def record_checkpoints(directory):
    """Yield a dict from each path under `directory` to the successive checkpoints that are renamed onto it.

    It includes those that a run overwrites or deletes before it ends.
    """
    checkpoints, replace = {}, os.replace

    def replace_and_record(source, destination, **options):
        replace(source, destination, **options)
        if (path := Path(destination)).suffix == ".safetensors":
            checkpoints.setdefault(path.relative_to(directory).as_posix(), []).append(read_checkpoint_file(path))

    with mock.patch("os.replace", replace_and_record):
        yield checkpoints
