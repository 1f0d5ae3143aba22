"""Applying a small change set that erases nothing to a copy of the database."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.store.change_set import ChangeSet
from abduce.graphstore.store.database import open_for_writing

_ENTITY_ASSIGNMENTS = "n.label = label, n.number = number, n.date = date"


def write_updated_copy(old_path: Path, new_path: Path, change_set: ChangeSet) -> None:
    """Copy the database at `old_path` to `new_path`, and apply `change_set`, which removes no fact, to the copy."""
    old_snapshot, terms, (was_used, is_used) = change_set.old_snapshot, change_set.terms, change_set.usage_masks
    activated_entities = change_set.affected_entities[is_used & ~was_used]
    new_relations = np.arange(len(old_snapshot.terms.relation_ids), len(terms.relation_ids), dtype=np.int32)
    appended_tables = {
        "Entity": terms.build_entity_table(activated_entities),
        "Relation": terms.build_relation_table(new_relations),
    }
    edited_rows = terms.build_entity_table(
        np.intersect1d(change_set.edited_entities, change_set.affected_entities[was_used])
    )
    relabeled_rows = terms.build_relation_table(change_set.relabeled_relations)
    load_bytes = sum(rows.nbytes for rows in (*appended_tables.values(), edited_rows, relabeled_rows))
    shutil.copyfile(old_path, new_path)
    with open_for_writing(new_path, int(change_set.relation_sizes.sum()), load_bytes) as database:
        # Append first, because each bulk load ends with a checkpoint of all changes so far.
        database.append_tables(appended_tables)
        for table, rows, assignments in (
            ("Entity", edited_rows, _ENTITY_ASSIGNMENTS),
            ("Relation", relabeled_rows, "n.label = label"),
        ):
            if len(rows):
                database.write([f"LOAD FROM $rows MATCH (n:{table}) WHERE n.key = key SET {assignments}"], rows)
        restored_entities = activated_entities[activated_entities < len(old_snapshot.terms.entity_ids)]
        statements = _iter_statements(change_set.added_facts, restored_entities)
        database.write(["BEGIN TRANSACTION", *statements, "COMMIT", "CHECKPOINT"])


def _iter_statements(added_facts: Keys, restored_entities: Keys) -> Iterator[str]:
    """Yield the statements that create `added_facts`, and delete the tombstones of `restored_entities`.

    Each row gets a statement: Kùzu uses its primary index only for a constant, and scans every fact for a list.
    """
    for head, relation, tail, split in added_facts.tolist():
        yield (
            f"MATCH (a:Entity {{key: {head:d}}}), (b:Entity {{key: {tail:d}}}) "
            f"CREATE (a)-[:Fact {{relation: {relation:d}, split: {split:d}}}]->(b)"
        )
    yield from (f"MATCH (n:RetiredEntity {{key: {key:d}}}) DELETE n" for key in restored_entities.tolist())
