"""Builds a graph directory from files or tables of facts."""

import shlex
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from abduce.errors import OutputExistsError, StorageError, UserError
from abduce.graphstore.edge_types import count_edge_types
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.engine.splits import SPLITS
from abduce.graphstore.files.inputs import Source, to_sources
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.reader import SourceReader
from abduce.graphstore.files.sanity_checks import (
    describe_near_duplicates,
    reject_likely_column_order,
    reject_likely_headers,
)
from abduce.graphstore.files.tables.conversion import ConvertedTables
from abduce.graphstore.files.values.relation_types import infer_types_and_values, resolve_declared_types
from abduce.graphstore.language.programs import MAX_KEY_COUNT
from abduce.graphstore.names.vocabulary import Names
from abduce.graphstore.store.atomic_write import (
    check_output_directory,
    create_directory_atomically,
    recover_interrupted_writes,
)
from abduce.graphstore.store.commit import generate_database_id
from abduce.graphstore.store.database import DatabaseError, create_database
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.graph_data import HEAD, RELATION, SPLIT, TAIL, GraphData, flag_isolated_facts, sort_facts
from abduce.graphstore.store.manifest import (
    DATABASE_FILE,
    FORMAT_VERSION,
    INDEX_DIRECTORY,
    MANIFEST_FILE,
    MODEL_DIRECTORIES,
    NEXT_MANIFEST_FILE,
    ROW_INDEX_FILE,
    UPDATE_DIRECTORY,
    UPDATE_LOCK_FILE,
    Manifest,
    compute_file_checksum,
)
from abduce.graphstore.store.row_index import RowIndex, write_row_indexes
from abduce.option_names import format_option, get_option_style

_GRAPH_FILES = (
    DATABASE_FILE,
    MANIFEST_FILE,
    NEXT_MANIFEST_FILE,
    ROW_INDEX_FILE,
    INDEX_DIRECTORY,
    UPDATE_DIRECTORY,
    UPDATE_LOCK_FILE,
)
_ENTITY_COLUMNS = [HEAD, TAIL]


@dataclass(frozen=True)
class IngestResult:
    """The manifest of a new graph, and the messages for the user."""

    manifest: Manifest
    source_summaries: list[str]  # one line per source
    notes: list[str]  # what was skipped, and why


def check_destination(output_directory: Path, *, replace: bool) -> None:
    """Raise unless a graph may be written to `output_directory`. `replace` never overwrites trained models."""
    recover_interrupted_writes(output_directory)
    if (output_directory / MANIFEST_FILE).is_file() and (output_directory / DATABASE_FILE).is_file():
        models = ", ".join(f"{name}/" for name in MODEL_DIRECTORIES if (output_directory / name).exists())
        if models or not replace:
            raise OutputExistsError(
                f"{output_directory} already exists and contains a graph. "
                f"To add facts to it, run `{_format_update_command(output_directory)}`. "
                f"{format_option('force', True)} would destroy the whole graph: its facts, its updates and its split. "
                + (
                    f"Its trained models ({models}) would become unusable, so delete them first."
                    if models
                    else "Or choose a new output directory."
                )
            )
    check_output_directory(output_directory, replace=replace, replaceable_names=_GRAPH_FILES)


def _format_update_command(directory: Path) -> str:
    """Return the shell command or Python call that adds a file of facts to the graph in `directory`."""
    if get_option_style() == "cli":
        return f"abduce update {shlex.quote(str(directory))} --add FILE"
    return f"abduce.open_graph({str(directory)!r}).update(add='FILE')"


def check_graph_size(entity_count: int, relation_count: int) -> None:
    """Raise `UserError` if the keys of `entity_count` entities or `relation_count` relations overflow a token."""
    if max(entity_count, count_edge_types(relation_count)) > MAX_KEY_COUNT:
        raise UserError(
            f"The graph has {entity_count:,} entities and {relation_count:,} relations. "
            f"The limit is {MAX_KEY_COUNT:,} entities, and half as many relations."
        )


def ingest_sources(
    source: Any,
    output_directory: Path,
    *,
    valid: Any = None,
    test: Any = None,
    seed: int = 0,
    labels: Any = None,
    relation_labels: Any = None,
    relation_types: Any = None,
    known_only: bool = False,
    force: bool = False,
    label_columns: str | Sequence[str | int] = (),
    **options: Any,
) -> IngestResult:
    """Build a graph in `output_directory` from the facts of `source`. The keywords are those of `abduce.ingest`.

    The facts are split 8:1:1 at random by `seed`; or, if `valid` or `test` is given, they are the train split.
    `known_only` drops each fact with an entity or relation that the first file lacks. `options` are the fields of
    `ReadOptions`.
    """
    check_destination(output_directory, replace=force)
    read_options = ReadOptions.from_keywords(**options)
    reader = SourceReader(
        read_options,
        ReadOptions.from_keywords("label_columns", columns=label_columns).columns,
    )
    notes, sources = reader.report.notes, to_sources(source, "the table")
    held_out_sources = [
        (split_source, split)
        for split, argument in ((1, valid), (2, test))
        for split_source in to_sources(argument, f"the {SPLITS[split]} table")
    ]
    entities, relations, facts, tables = _read_facts(
        [(train_source, 0) for train_source in sources] + held_out_sources, known_only, reader
    )
    if not (facts[:, SPLIT] == 0).any():
        raise UserError(" ".join([f"There are no facts in {', '.join(map(str, sources))}.", *notes]))
    check_graph_size(len(entities), len(relations))

    # Assign keys by id first, so that the split does not depend on the order of files or rows.
    entities, relations, facts = _assign_keys(entities, relations, facts)
    facts = _drop_duplicates(facts, notes)
    reject_likely_headers(
        reader.report.header_candidates, entities, relations, facts[flag_isolated_facts(facts)], len(facts)
    )
    reject_likely_column_order(reader.report.headerless_sources, entities, relations, facts)
    notes += [] if reader.is_all_rdf or tables.mapping.tables else describe_near_duplicates(entities)
    if not held_out_sources:
        _assign_random_splits(facts, seed)
        entities, relations, facts = _assign_keys(entities, relations, facts)

    entity_labels = reader.resolve_labels("entity", entities, labels)
    relation_names = Names(
        "relation", relations, reader.resolve_labels("relation", relations, relation_labels), tables.mapping.tables
    )
    listed_types = ReadOptions.from_keywords(
        "relation_types", types=reader.read_mapping(relation_types, relations, "Types")
    ).types
    types_by_id = reader.source_types | listed_types
    declared_types = {key: types_by_id[id_] for key, id_ in enumerate(relations) if id_ in types_by_id}
    declared_types |= resolve_declared_types(relation_names, reader.requested_types)
    types, values = infer_types_and_values(
        entities, relation_names, facts, declared_types, read_options, reader.report, is_rdf=reader.is_all_rdf
    )
    graph_data = GraphData(entities, entity_labels, relations, relation_names.labels, types, values, facts)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        entity_count=len(entities),
        relation_count=len(relations),
        fact_counts=graph_data.count_facts_by_split(),
        split_seed=None if held_out_sources else seed,
        fingerprint=graph_data.compute_fingerprint(),
        values_fingerprint=graph_data.compute_values_fingerprint(),
        is_rdf=reader.is_all_rdf,
        database_id=generate_database_id(),
        macro_relation_count=len(relations),
        schema_mapping=tables.mapping,
    )
    row_indexes = _build_row_indexes(tables, entities)
    for name in row_indexes:
        manifest.schema_mapping.tables[name].has_row_index = True
    with create_directory_atomically(output_directory, replace=force, replaceable_names=_GRAPH_FILES) as directory:
        try:
            create_database(directory / DATABASE_FILE, graph_data.to_tables())
        except DatabaseError as error:
            raise StorageError(f"Could not write the database for {output_directory}: {error}") from error
        manifest.database_checksum = compute_file_checksum(directory / DATABASE_FILE)
        manifest.write(directory)
        write_row_indexes(directory, row_indexes)
        GraphStore(directory).close()  # the first open verifies the facts' fingerprint, and builds the index
    return IngestResult(manifest, reader.report.source_summaries, notes)


def _read_facts(
    sources: Sequence[tuple[Source, int]], known_only: bool, reader: SourceReader
) -> tuple[list[str], list[str], Keys, ConvertedTables]:
    """Read each (source, split) of `sources` into entity ids, relation ids, and (head, relation, tail, split) rows.

    Also returns the entity tables among the sources, whose facts are in the train split.
    """
    entities: dict[str, int] = {}
    relations: dict[str, int] = {}
    cells = array("i")

    def read_source(position: int, source: Source, split: int) -> None:
        dropped_count, drops_unknown = 0, known_only and position > 0
        for head, relation, tail in reader.read_facts(source, held_out=split > 0):
            if drops_unknown and not (head in entities and relation in relations and tail in entities):
                dropped_count += 1
                continue
            cells.append(entities.setdefault(head, len(entities)))
            cells.append(relations.setdefault(relation, len(relations)))
            cells.append(entities.setdefault(tail, len(entities)))
            cells.append(split)
        if dropped_count:
            note = f"Facts in {source} dropped for a name that {sources[0][0]} lacks: {dropped_count:,}."
            reader.report.notes.append(note)

    reader.register_sources(source for source, _ in sources)
    train_count = sum(not split for _, split in sources)
    for position, (source, split) in enumerate(sources[:train_count]):
        read_source(position, source, split)
    tables = reader.convert_tables()
    entity_keys = _intern_ids(tables.facts.entity_ids, entities)
    heads, relation_indices, tails = tables.facts.triples.T
    table_relations = _intern_ids(tables.facts.relation_labels, relations)[relation_indices]
    table_facts = np.column_stack([entity_keys[heads], table_relations, entity_keys[tails], np.zeros_like(heads)])
    for position, (source, split) in enumerate(sources[train_count:], train_count):
        read_source(position, source, split)

    facts = np.concatenate([np.frombuffer(cells, np.int32).reshape(-1, 4), table_facts])
    aliases = reader.report.aliases
    if used_aliases := sorted(aliases.keys() & entities.keys()):
        example = f"{used_aliases[0]!r} for {aliases[used_aliases[0]]!r}"
        reader.report.notes.append(
            f"Alternative ids replaced by their terms, such as {example}: {len(used_aliases):,}."
        )
        ids, entities = [aliases.get(id_, id_) for id_ in entities], {}
        facts[:, _ENTITY_COLUMNS] = _intern_ids(ids, entities)[facts[:, _ENTITY_COLUMNS]]
    return list(entities), list(relations), facts, tables


def _intern_ids(ids: Iterable[str], key_by_id: dict[str, int]) -> Keys:
    """Return the key of each of `ids`, adding the new ones to `key_by_id`."""
    return np.array([key_by_id.setdefault(id_, len(key_by_id)) for id_ in ids], np.int32)


def _build_row_indexes(tables: ConvertedTables, entity_ids: list[str]) -> dict[str, RowIndex]:
    """Return, for each of `tables` that has index labels, the key of each row among `entity_ids`."""
    if not tables.facts.rows:
        return {}
    keys = pc.index_in(pa.array(tables.facts.entity_ids), pa.array(entity_ids)).fill_null(-1).to_numpy()
    return {
        name: RowIndex(labels, keys[rows])
        for name, rows in tables.facts.rows.items()
        if len(rows) and (labels := tables.catalog.texts[name].table.index_labels) is not None
    }


def _assign_keys(entities: list[str], relations: list[str], facts: Keys) -> tuple[list[str], list[str], Keys]:
    """Reassign keys by earliest split and then by id, so that held-out facts change no key of the train graph."""
    facts = facts.copy()
    sorted_ids = []
    for ids, columns in ((entities, _ENTITY_COLUMNS), (relations, [RELATION])):
        first_split = np.full(len(ids), len(SPLITS))
        np.minimum.at(first_split, facts[:, columns], facts[:, [SPLIT]])
        order = [key for _, _, key in sorted(zip(first_split.tolist(), ids, range(len(ids)), strict=True))]
        facts[:, columns] = np.argsort(order)[facts[:, columns]]
        sorted_ids.append([ids[key] for key in order])
    return sorted_ids[0], sorted_ids[1], sort_facts(facts)


def _drop_duplicates(facts: Keys, notes: list[str]) -> Keys:
    """Drop duplicates from the sorted `facts`, keeping the copy in the earliest split, and add the count to `notes`."""
    is_first = np.ones(len(facts), dtype=np.bool_)
    is_first[1:] = (facts[1:, :SPLIT] != facts[:-1, :SPLIT]).any(axis=1)
    if duplicate_count := len(facts) - int(is_first.sum()):
        notes.append(f"Duplicate facts skipped: {duplicate_count:,}.")
    return facts[is_first]


def _assign_random_splits(facts: Keys, seed: int) -> None:
    """Move a random tenth of `facts` to the valid split and another to the test split, in place."""
    # NumPy guarantees that RandomState's stream never changes, but not Generator's.
    permutation = np.random.RandomState(seed).permutation(len(facts))
    held_out_count = len(facts) // 10
    facts[permutation[:held_out_count], SPLIT] = SPLITS.index("valid")
    facts[permutation[held_out_count : 2 * held_out_count], SPLIT] = SPLITS.index("test")
