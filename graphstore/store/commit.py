"""Atomic, serialized and durable updates of a graph directory.

The database is never modified in place. A new database is built next to it, and the rename is the commit point. The new
manifest is written first, under another name, and a reader uses the manifest whose checksum matches the database.
After the commit point, every file that can still contain removed data is deleted or rewritten.
"""

import secrets
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from abduce.errors import GraphChangedError, StorageError, UserError
from abduce.graphstore.engine.deadline import get_remaining_seconds
from abduce.graphstore.engine.splits import SPLITS
from abduce.graphstore.store.atomic_write import sync_to_disk
from abduce.graphstore.store.change_set import ChangeSet
from abduce.graphstore.store.database import DatabaseError, create_database
from abduce.graphstore.store.directory import GraphStore, compute_keys_digest, create_index_cache
from abduce.graphstore.store.graph_data import SPLIT
from abduce.graphstore.store.incremental_update import write_updated_copy
from abduce.graphstore.store.manifest import (
    DATABASE_FILE,
    FORMAT_VERSION,
    MANIFEST_FILE,
    NEXT_MANIFEST_FILE,
    UPDATE_DIRECTORY,
    UPDATE_LOCK_FILE,
    Manifest,
    compute_file_checksum,
)
from abduce.graphstore.store.row_erasure import erase_row_labels
from abduce.graphstore.store.schema_mapping import SchemaMapping
from abduce.graphstore.store.snapshot import GRAPH_ARRAYS, Snapshot

# The cost model that chooses between editing a copy of the database and bulk-loading a new database.
_BULK_LOADED_FACTS_PER_EDIT = 1_000
_BULK_LOAD_OVERHEAD_IN_EDITS = 200
_LOCK_POLL_SECONDS = 0.005


@contextmanager
def acquire_write_lock(directory: Path) -> Iterator[None]:
    """Hold the update lock of `directory` for the block, waiting for it until the deadline.

    The operating system releases the lock however the process ends.
    """
    lock = FileLock(directory / UPDATE_LOCK_FILE)
    with _translate_storage_errors(directory):
        # `cancel_check` never returns true: it raises on a timeout or a cancellation.
        lock.acquire(poll_interval=_LOCK_POLL_SECONDS, cancel_check=lambda: not get_remaining_seconds())
    try:
        yield
    finally:
        lock.release()


def commit_change_set(
    store: GraphStore,
    change_set: ChangeSet,
    prepare: Callable[[Snapshot], object],
    *,
    is_rdf: bool,
    schema_mapping: SchemaMapping | None = None,
) -> Manifest:
    """Apply `change_set` to the directory of `store`, and return the new manifest. The caller must hold the write lock.

    `prepare` is called with the new snapshot while Kùzu is writing, so that it can precompute what readers will need.
    `is_rdf` says whether the added ids are RDF terms. `schema_mapping` replaces the stored one, unless it is None.
    If nothing changes, this only deletes the files that a killed update left behind.
    """
    directory, manifest = store.database_path.parent, _build_next_manifest(store.manifest, change_set, is_rdf)
    if schema_mapping is not None:
        manifest.schema_mapping = schema_mapping
    store.check_no_log_files()
    with _translate_storage_errors(directory):
        _check_is_current(store)
        _clean_up_directory(directory, store.manifest, store.snapshot)
        is_same_mapping = manifest.schema_mapping == store.manifest.schema_mapping
        if not change_set.size and is_same_mapping and store.manifest.format_version == FORMAT_VERSION:
            store.snapshot.cache.verify_mapped_files()  # the change set may be empty only because of corruption
            return store.manifest
        if not manifest.fact_counts["train"]:
            raise UserError(
                "The update would leave no facts in the train split. To replace the whole graph, use `ingest`."
            )
        staging_directory = directory / UPDATE_DIRECTORY
        try:
            staging_directory.mkdir()
            snapshot = _write_next_version(store, change_set, manifest, prepare)
            (staging_directory / NEXT_MANIFEST_FILE).write_bytes(manifest.to_bytes())
            sync_to_disk(staging_directory / NEXT_MANIFEST_FILE)
            _check_is_current(store)
            (staging_directory / NEXT_MANIFEST_FILE).replace(directory / NEXT_MANIFEST_FILE)
            sync_to_disk(directory)
            (staging_directory / DATABASE_FILE).replace(directory / DATABASE_FILE)
        except BaseException:
            shutil.rmtree(staging_directory, ignore_errors=True)
            if store.is_current():
                with suppress(OSError):
                    _clean_up_directory(directory, store.manifest, store.snapshot)
            raise
    sync_to_disk(directory)
    with suppress(OSError):  # the change is committed, and the next update repeats the cleanup
        _clean_up_directory(directory, manifest, snapshot)
    return manifest


def _check_is_current(store: GraphStore) -> None:
    """Raise `GraphChangedError` if the database of `store` has been replaced, as by `ingest --force`."""
    if not store.is_current():
        directory = store.database_path.parent
        raise GraphChangedError(f"{directory} was replaced during the update, so the update was not applied.")


def _clean_up_directory(directory: Path, manifest: Manifest, snapshot: Snapshot) -> None:
    """Leave in `directory` only the files of its committed version, which has `manifest` and `snapshot`."""
    snapshot.cache.delete_stale_files()
    if (next_manifest := Manifest.read_next(directory)) and next_manifest.database_id == manifest.database_id:
        (directory / NEXT_MANIFEST_FILE).replace(directory / MANIFEST_FILE)
        sync_to_disk(directory)
    (directory / NEXT_MANIFEST_FILE).unlink(missing_ok=True)  # from an update that did not reach the commit point
    erase_row_labels(directory, snapshot.retired_entities)
    shutil.rmtree(directory / UPDATE_DIRECTORY, ignore_errors=True)


def _write_next_version(
    store: GraphStore, change_set: ChangeSet, manifest: Manifest, prepare: Callable[[Snapshot], object]
) -> Snapshot:
    """Write the new database and index files, set the fields of `manifest` that describe them, and return the index."""
    old_path, new_path = store.database_path, store.database_path.parent / UPDATE_DIRECTORY / DATABASE_FILE
    cache = create_index_cache(store.database_path.parent, manifest.database_id)

    def write_database(write: Callable[[], None]) -> str:
        """Call `write`, make the new database durable, and return its checksum."""
        write()
        shutil.copymode(old_path, new_path)
        sync_to_disk(new_path)
        return compute_file_checksum(new_path)

    with ThreadPoolExecutor(1, "update") as pool:
        try:
            if is_bulk_load := _needs_bulk_load(store.manifest, change_set):
                graph_data = change_set.build_graph_data()
                checksum_future = pool.submit(write_database, lambda: create_database(new_path, graph_data.to_tables()))
            else:
                checksum_future = pool.submit(
                    write_database, lambda: write_updated_copy(old_path, new_path, change_set)
                )
            arrays = change_set.build_snapshot_arrays()
        finally:  # corruption since the store was opened must not be copied and get a valid checksum
            store.snapshot.cache.verify_mapped_files()
        if not is_bulk_load:
            store.check_database_checksum(compute_file_checksum(old_path))
        snapshot = Snapshot(cache.get_or_build(GRAPH_ARRAYS, lambda: arrays), cache)
        prepare(snapshot)
        manifest.database_checksum = checksum_future.result()
    if is_bulk_load:
        manifest.macro_relation_count = len(change_set.terms.relation_ids)
    return snapshot


def _needs_bulk_load(manifest: Manifest, change_set: ChangeSet) -> bool:
    """Return whether `change_set` should be applied by loading a new database instead of editing a copy.

    That is faster for a large change. It is the only way to erase data, which Kùzu would keep in freed pages, to
    upgrade the schema, and to add a hierarchy or a restored relation to `relation_key`.
    """
    old_relation_ids = change_set.old_snapshot.terms.relation_ids
    return (
        manifest.format_version < FORMAT_VERSION
        or change_set.erases_data
        or change_set.terms.relation_ids[: len(old_relation_ids)] != old_relation_ids
        or "hierarchy" in change_set.terms.relation_types[manifest.macro_relation_count :]
        or change_set.size
        > _BULK_LOAD_OVERHEAD_IN_EDITS + sum(manifest.fact_counts.values()) // _BULK_LOADED_FACTS_PER_EDIT
    )


def _build_next_manifest(manifest: Manifest, change_set: ChangeSet, is_rdf: bool) -> Manifest:
    """Return a copy of `manifest` with the counts and revision after `change_set`, and a new database id."""
    added_counts, removed_counts = (
        np.bincount(facts[:, SPLIT], minlength=len(SPLITS))
        for facts in (change_set.added_facts, change_set.removed_facts)
    )
    was_used, is_used = change_set.usage_masks
    terms, revision = change_set.terms, manifest.revision
    if len(change_set.added_facts) or len(change_set.removed_facts):
        keys_digest = compute_keys_digest(terms, len(terms.entity_ids), len(terms.relation_ids))
        revision = f"{keys_digest} {change_set.version.facts_hash:016x}"
    fields = {
        "format_version": FORMAT_VERSION,
        "entity_count": manifest.entity_count + int(is_used.sum()) - int(was_used.sum()),
        "relation_count": int(np.count_nonzero(change_set.relation_sizes)),
        "fact_counts": {
            split: manifest.fact_counts[split] + int(added_counts[index] - removed_counts[index])
            for index, split in enumerate(SPLITS)
        },
        "is_rdf": manifest.is_rdf and is_rdf,
        "database_id": generate_database_id(),
        "update_count": manifest.update_count + 1,
        "revision": revision,
    }
    return manifest.model_copy(update=fields)


def generate_database_id() -> str:
    """Return a random id for a new database, which names its index files."""
    return secrets.token_hex(8)


@contextmanager
def _translate_storage_errors(directory: Path) -> Iterator[None]:
    """Convert an I/O or database error before the commit point in `directory` to a `StorageError`."""
    try:
        yield
    except (OSError, DatabaseError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise StorageError(f"Could not update {directory}: {reason}. It is unchanged.") from error
