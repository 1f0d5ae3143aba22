"""The names that Python programs depend on."""

import inspect

from pydantic import BaseModel

import abduce
from tests.compatibility.support import assert_matches_snapshot

FACTS = [("a", "knows", "b"), ("b", "knows", "c"), ("c", "owns", "d")]
READ_OPTIONS = {
    **{"labels": None, "relation_labels": None, "label_columns": (), "hierarchy": [], "types": {}, "table": None},
    **{"keys": {}, "links": {}, "names": {}, "decimal": None, "day_first": None, "columns": [], "relation": None},
    **{"header": None, "skip_lines": 0, "format": None, "delimiter": None, "quoting": "auto", "encoding": "utf-8"},
    "language": "en",
}
INGEST_OPTIONS = {"valid": None, "test": None, "seed": 0, "relation_types": None, "known_only": False, "force": False}


def format_signature(function):
    """Return the parameter names, kinds and defaults of `function`, without its annotations."""
    parameters = inspect.signature(function).parameters.values()
    signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    return f"{'async ' if inspect.iscoroutinefunction(function) else ''}{signature}"


def describe_methods(instance, names):
    return {name: format_signature(getattr(instance, name)) for name in names}


def list_public_names(value):
    return [name for name in dir(value) if not name.startswith("_")]


def describe_export(value):
    if inspect.isfunction(value):
        return format_signature(value)
    if not inspect.isclass(value):
        return "type alias"
    if issubclass(value, BaseModel):
        converters = (name + format_signature(getattr(value, name)) for name in dir(value) if name.startswith("to_"))
        return " ".join([*value.model_fields, *converters])
    if issubclass(value, Exception):
        return "AbduceError" if issubclass(value, abduce.AbduceError) else "Exception"
    return format_signature(value)


def test_exports_and_method_signatures_match_snapshot():
    exports = {name: getattr(abduce, name) for name in list_public_names(abduce)}
    async_client = abduce.AsyncClient()
    with abduce.Client() as client, abduce.ingest(FACTS) as graph:
        description = {
            "exports": {name: describe_export(value) for name, value in exports.items() if not inspect.ismodule(value)},
            "Client": describe_methods(client, list_public_names(client)),
            "AsyncClient": describe_methods(async_client, list_public_names(async_client)),
            "in-process graph": describe_methods(graph, list_public_names(client)),
        }
    assert_matches_snapshot("python_api", description)


def test_ingest_and_update_accept_every_documented_option(tmp_path):
    with abduce.ingest(source=FACTS, out=tmp_path / "graph", **READ_OPTIONS, **INGEST_OPTIONS) as graph:
        assert graph.directory == tmp_path / "graph" and graph.notes
        assert graph.update(add=[("d", "owns", "a")], remove=FACTS[:1], **READ_OPTIONS).added == 1
