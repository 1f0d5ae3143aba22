"""Updating a graph directory. This module imports no model code, so that `abduce update` starts quickly."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from abduce.errors import GraphChangedError
from abduce.graphstore.files.statements import Statements
from abduce.graphstore.files.update import plan_update
from abduce.graphstore.store.commit import acquire_write_lock, commit_change_set
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.snapshot import Snapshot
from abduce.schema.json_conversion import to_json_value
from abduce.schema.replies import FactCounts, UpdateReply
from abduce.schema.requests import FactsRequest

_StoreGetter = Callable[[], GraphStore]  # returns the latest version; called under the write lock
_CacheWarmer = Callable[[Snapshot], object]  # called on the new version before it becomes visible
_StatementReader = Callable[[GraphStore], tuple[Statements, Statements]]  # returns the additions and the removals

_LABEL_OPTIONS = ("labels", "relation_labels")


def update_graph(
    directory: Path,
    add: Any,
    remove: Any,
    options: Mapping[str, Any],
    get_store: _StoreGetter,
    warm_caches: _CacheWarmer = lambda _: None,
) -> UpdateReply:
    """Add the facts of `add` to the graph in `directory`, and remove those of `remove`.

    Plain rows are validated as a `FactsRequest`, as on a server. Other sources are read as by `ingest`, with `options`.
    """
    add, remove = (list(source) if isinstance(source, Iterator) else source for source in (add, remove))
    has_only_labels = all(name in _LABEL_OPTIONS and isinstance(options[name], Mapping | None) for name in options)
    if _is_plain_rows(add) and _is_plain_rows(remove) and has_only_labels:
        fields = {name: value for name, value in {"add": add, "remove": remove, **options}.items() if value is not None}
        request = FactsRequest.model_validate(to_json_value(fields))
        return apply_facts_request(directory, request, get_store, warm_caches)

    def read_statements(store: GraphStore) -> tuple[Statements, Statements]:
        removal_options = {name: value for name, value in options.items() if name not in (*_LABEL_OPTIONS, "hierarchy")}
        removals = (
            Statements.from_source(remove, store, is_removal=True, **removal_options)
            if remove is not None
            else Statements()
        )
        return Statements.from_source(add, store, **options), removals

    return _commit_update(directory, read_statements, get_store, warm_caches)


def apply_facts_request(
    directory: Path, request: FactsRequest, get_store: _StoreGetter, warm_caches: _CacheWarmer
) -> UpdateReply:
    """Apply the additions, removals and labels of `request` to the graph in `directory`."""
    additions = Statements.from_rows(request.add, request.labels, request.relation_labels)
    removals = Statements.from_rows(request.remove, {}, {})
    return _commit_update(directory, lambda _: (additions, removals), get_store, warm_caches)


def _commit_update(
    directory: Path, read_statements: _StatementReader, get_store: _StoreGetter, warm_caches: _CacheWarmer
) -> UpdateReply:
    """Plan the changes from `read_statements` and commit them, all under the write lock of `directory`."""
    if not directory.is_dir():  # acquiring the lock would create it
        raise GraphChangedError(f"The graph directory {directory} no longer exists, so there is no graph to update.")
    with acquire_write_lock(directory):
        store = get_store()
        changes, is_rdf, mapping, notes = plan_update(store, *read_statements(store))
        manifest = commit_change_set(store, changes, warm_caches, is_rdf=is_rdf, schema_mapping=mapping)
    return UpdateReply(
        version=str(changes.version),
        added=len(changes.added_facts),
        removed=len(changes.removed_facts),
        entities=manifest.entity_count,
        relations=manifest.relation_count,
        facts=FactCounts.model_validate(manifest.fact_counts),
        notes=notes,
    )


def _is_plain_rows(source: Any) -> bool:
    """Return whether `source` is None, or a built-in collection of lists or tuples."""
    return source is None or (
        isinstance(source, list | tuple | set) and all(isinstance(row, list | tuple) for row in source)
    )
