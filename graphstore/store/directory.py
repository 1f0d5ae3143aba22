"""Opening a graph directory, verifying it, and evaluating hypotheses on it."""

import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from abduce.errors import CorruptFileError, GraphChangedError, LockedError, UserError
from abduce.graphstore.engine.cache import ArrayCache
from abduce.graphstore.engine.file_version import FileIdentity, FileVersion
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.lazy import KeyedCache
from abduce.graphstore.engine.sets import Keys, subtract
from abduce.graphstore.engine.splits import Graph
from abduce.graphstore.language.tree import Hypothesis
from abduce.graphstore.names.resolver import Resolver
from abduce.graphstore.store.batch import BatchEvaluator, fetch_keys_by_offset
from abduce.graphstore.store.database import Database, DatabaseError
from abduce.graphstore.store.disambiguation import describe_distinguishing_facts
from abduce.graphstore.store.erasure import compute_ids_checksum
from abduce.graphstore.store.graph_data import GraphData, Terms
from abduce.graphstore.store.manifest import DATABASE_FILE, INDEX_DIRECTORY, Manifest, compute_file_checksum
from abduce.graphstore.store.snapshot import GRAPH_ARRAYS, Snapshot, build_snapshot_arrays

_RECOVERY_HINT = "Restore the directory from a backup, or ingest the graph again."
_LOG_SUFFIXES = (".wal", ".shadow")  # Kùzu replays these files when it opens the database next to them


class GraphStore:
    """The version of the graph that `directory` had when it was opened. Later updates do not affect it.

    It is read-only and thread-safe. Any number of processes can open the same directory.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self.database_path = directory, directory.absolute() / DATABASE_FILE
        while True:  # retry if an update was committed while the files were being read
            self._database_version = FileVersion(self.database_path)
            try:
                with ExitStack() as on_failure:
                    self._open(on_failure)
                    if self.is_current():
                        on_failure.pop_all()
                        break
            except (UserError, OSError):
                if self.is_current():
                    raise
        self.vocabulary, self.entity_count = self.snapshot.vocabulary, len(self.snapshot.terms.entity_ids)

    def _open(self, on_failure: ExitStack) -> None:
        """Read the manifest, verify the database, connect, and load the snapshot. Register cleanup in `on_failure`."""
        path, next_manifest = self.directory / DATABASE_FILE, Manifest.read_next(self.directory)
        manifest = Manifest.read(self.directory)
        if not path.is_file():
            raise CorruptFileError(f"{path} is missing. {_RECOVERY_HINT}")
        checksum = compute_file_checksum(path)
        self.manifest = manifest = (
            next_manifest if next_manifest and next_manifest.database_checksum == checksum else manifest
        )
        self.check_database_checksum(checksum)
        try:
            self.connect()
            on_failure.callback(self.close)
            database_id = manifest.database_id or manifest.fingerprint[:8] + checksum
            cache = create_index_cache(self.directory, database_id, self._database_version)
            arrays = cache.get_or_build(GRAPH_ARRAYS, lambda: build_snapshot_arrays(self._read_graph_data()))
            self.snapshot = Snapshot(arrays, cache)
            self._keys_by_offset = fetch_keys_by_offset(self.database)
        except DatabaseError as error:
            if error.is_locked:
                raise LockedError(
                    f"Another program has {path} open for writing. Close it, or open it read-only."
                ) from error
            if error.is_out_of_memory and manifest.database_checksum:
                raise UserError(f"Not enough memory to open {path} ({error}). Check `ulimit -v`.") from error
            raise CorruptFileError(f"{path} cannot be read ({error}). {_RECOVERY_HINT}") from error

    def check_database_checksum(self, checksum: str) -> None:
        """Raise `CorruptFileError` if `checksum` differs from the manifest's. Formats 1 and 2 record no checksum."""
        if (expected := self.manifest.database_checksum) not in ("", checksum):
            path = self.directory / DATABASE_FILE
            raise CorruptFileError(
                f"{path} is corrupt, or was changed by another program: its checksum is {checksum}, "
                f"but the manifest records {expected}. {_RECOVERY_HINT}"
            )

    def check_no_log_files(self) -> None:
        """Raise `CorruptFileError` if another program has left changes, which no checksum covers, in a log file."""
        for path in (self.database_path.with_name(DATABASE_FILE + suffix) for suffix in _LOG_SUFFIXES):
            with suppress(FileNotFoundError):
                if path.stat().st_size:
                    raise CorruptFileError(
                        f"{path} holds changes by another program, and abduce refuses a database that was edited. "
                        "Close that program if it is running, and delete the file to discard the changes."
                    )

    def _read_graph_data(self) -> GraphData:
        """Read the whole database, and verify it against the manifest's fingerprints if it was never updated."""
        manifest, graph_data = self.manifest, GraphData.from_database(self.database, self.manifest.format_version)
        if not self.is_current():  # the facts must not be cached under the id of another database
            raise GraphChangedError(f"{self.directory} changed while it was being read.")
        if not manifest.update_count and (
            graph_data.compute_fingerprint() != manifest.fingerprint
            or (manifest.values_fingerprint and graph_data.compute_values_fingerprint() != manifest.values_fingerprint)
        ):
            path = self.directory / DATABASE_FILE
            raise CorruptFileError(f"{path} does not match the fingerprints in its manifest. {_RECOVERY_HINT}")
        return graph_data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database, but keep the snapshot. A forked process cannot use its parent's: see `connect`."""
        self.database.close()

    def connect(self) -> None:
        """Open the database, for example in a process that was forked after `close`."""
        self.check_no_log_files()
        self.database = Database(self.database_path, sum(self.manifest.fact_counts.values()))
        self._evaluators = KeyedCache[BatchEvaluator]()

    @property
    def file_identity(self) -> FileIdentity:
        """The identity of the database file that this store opened."""
        return self._database_version.identity

    def read_file_identity(self) -> FileIdentity:
        """Return the identity of the directory's current database file, or None if it is missing."""
        return self._database_version.read_identity()

    def is_current(self) -> bool:
        """Return whether the database file is still the file that this store opened."""
        return self._database_version.is_current()

    @property
    def graph_data(self) -> GraphData:
        return self.snapshot.graph_data

    @property
    def fingerprint(self) -> str:
        """The identifier of the keys and facts, which a checkpoint records for the graph that it was trained on."""
        return " ".join(filter(None, (self.manifest.fingerprint, self.manifest.revision)))

    def has_compatible_keys(self, fingerprint: str) -> bool:
        """Return whether `fingerprint` is of this graph or an earlier version of it, whose keys are still valid."""
        ingest_fingerprint, *revision = fingerprint.split(" ")
        if ingest_fingerprint != self.manifest.fingerprint:
            return False
        return (
            not revision
            or compute_keys_digest(self.snapshot.terms, *map(int, revision[0].split(":")[:2])) == revision[0]
        )

    def create_resolver(self) -> Resolver:
        """Create a name resolver. Its errors describe ambiguous names by train facts, so they leak no held-out fact."""
        return Resolver(
            self.vocabulary, lambda keys: describe_distinguishing_facts(keys, self.get_index("train"), self.vocabulary)
        )

    def conclude(self, trees: Sequence[Hypothesis], graph: Graph, inferred_index: Index | None = None) -> list[Keys]:
        """Return the conclusion of each of `trees`, from the facts of `graph` in Kùzu and those in `inferred_index`."""
        evaluator = self._evaluators.get_or_build(
            (graph, inferred_index),
            lambda: BatchEvaluator(self.database, self._keys_by_offset, self.get_index(graph), graph, inferred_index),
        )
        conclusions, retired = evaluator.conclude(trees), self.snapshot.retired_entities
        return [subtract(keys, retired) for keys in conclusions] if len(retired) else conclusions

    def get_index(self, graph: Graph) -> Index:
        """Return the in-memory index of `graph`, building it on first use."""
        return self.snapshot.get_index(graph)


def create_index_cache(directory: Path, database_id: str, database_version: FileVersion | None = None) -> ArrayCache:
    """Create the array cache for `database_id` in the graph `directory`, with the database's file permissions."""
    file_mode = stat.S_IMODE((directory / DATABASE_FILE).stat().st_mode)
    return ArrayCache(directory.absolute() / INDEX_DIRECTORY, database_id, file_mode, database_version)


def compute_keys_digest(terms: Terms, entity_count: int, relation_count: int) -> str:
    """Return a digest of the ids of the first `entity_count` entities and `relation_count` relations in `terms`."""
    digest = compute_ids_checksum(terms.entity_ids[:entity_count] + terms.relation_ids[:relation_count])
    return f"{entity_count}:{relation_count}:{digest:08x}"
