"""A graph's contents as plain arrays, and their conversion to and from Kùzu's tables."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.schema import VALUE_TYPES, RelationType
from abduce.graphstore.engine.sets import Keys, argsort_rows
from abduce.graphstore.engine.splits import SPLITS, Split
from abduce.graphstore.language.dates import from_timestamps, to_timestamps
from abduce.graphstore.names.terms import is_hierarchy
from abduce.graphstore.store.database import Database
from abduce.graphstore.store.erasure import compute_fact_digests, make_tombstone
from abduce.graphstore.store.manifest import FORMAT_VERSION

HEAD, RELATION, TAIL, SPLIT = range(4)

WithdrawnFacts: TypeAlias = NDArray[np.int64]  # rows of (digest, split), sorted by digest


@dataclass(frozen=True)
class Terms:
    """The ids, labels, types and values of a graph's entities and relations, indexed by key."""

    entity_ids: list[str]
    entity_labels: list[str]
    relation_ids: list[str]
    relation_labels: list[str]
    relation_types: list[RelationType]
    values: Floats  # as in `Adjacency`

    def erase(self, entities: Keys, relations: Keys) -> Self:
        """Return a copy in which `entities` and `relations` have tombstones as ids and labels, and no value or type."""
        entity_ids, entity_labels = _erase_names(self.entity_ids, self.entity_labels, entities)
        relation_ids, relation_labels = _erase_names(self.relation_ids, self.relation_labels, relations)
        types = self.relation_types.copy()
        for key in relations.tolist():
            types[key] = "plain"
        values = np.zeros((2, 0)) if set(types).isdisjoint(VALUE_TYPES) else self.values.copy()
        if values.size:
            values[:, entities] = np.nan
        return replace(
            self,
            entity_ids=entity_ids,
            entity_labels=entity_labels,
            relation_ids=relation_ids,
            relation_labels=relation_labels,
            relation_types=types,
            values=values,
        )

    def build_entity_table(self, keys: Keys) -> pa.Table:
        """Build the rows of the `Entity` or `RetiredEntity` table for `keys`."""
        numbers, dates = self.values[:, keys] if self.values.size else np.full((2, len(keys)), np.nan)
        number, date = (
            pa.array(column, from_pandas=True) for column in (numbers, to_timestamps(dates).astype("M8[us]"))
        )
        return _build_node_table(keys, {"id": self.entity_ids, "label": self.entity_labels}, number=number, date=date)

    def build_relation_table(self, keys: Keys) -> pa.Table:
        """Build the rows of the `Relation` table for `keys`."""
        return _build_node_table(
            keys, {"id": self.relation_ids, "label": self.relation_labels, "type": self.relation_types}
        )


def _erase_names(ids: list[str], labels: list[str], keys: Keys) -> tuple[list[str], list[str]]:
    """Return `ids` and `labels` with tombstones at `keys`. The arguments are not modified."""
    if len(keys):
        ids, labels = ids.copy(), labels.copy()
    for key in keys.tolist():
        ids[key] = labels[key] = make_tombstone(ids[key])
    return ids, labels


def _build_node_table(keys: Keys, string_columns: Mapping[str, Sequence[str]], **other_columns: pa.Array) -> pa.Table:
    """Build a table of `keys`, their entries in each of `string_columns`, and `other_columns` unchanged."""
    columns = {
        name: pa.array(map(strings.__getitem__, keys.tolist()), pa.string()) for name, strings in string_columns.items()
    }
    return pa.table({"key": keys.astype(np.int64), **columns, **other_columns})


def add_withdrawn_facts(withdrawn_facts: WithdrawnFacts, facts: Keys) -> WithdrawnFacts:
    """Return a copy of `withdrawn_facts` with a row for each of the held-out `facts` that it lacks."""
    if not len(facts):
        return withdrawn_facts.copy()
    rows = np.concatenate([withdrawn_facts, np.column_stack([compute_fact_digests(facts), facts[:, SPLIT]])])
    return rows[np.unique(rows[:, 0], return_index=True)[1]]


def find_withdrawn_splits(withdrawn_facts: WithdrawnFacts, triples: Keys) -> Keys:
    """Return the split that `withdrawn_facts` records for each of `triples`, or 0, which is train."""
    if not len(withdrawn_facts):
        return np.zeros(len(triples), np.int32)
    digests = compute_fact_digests(triples)
    rows = withdrawn_facts.take(np.searchsorted(withdrawn_facts[:, 0], digests), axis=0, mode="clip")
    return np.where(rows[:, 0] == digests, rows[:, 1], 0).astype(np.int32)


@dataclass(frozen=True)
class GraphData(Terms):
    """Everything that the database stores: the terms and the facts."""

    facts: Keys  # rows of (head, relation, tail, split), in the order of `sort_facts`
    # Held-out facts that were ever removed. They return to their split if they are added again.
    withdrawn_facts: WithdrawnFacts = field(default_factory=lambda: np.zeros((0, 2), np.int64))

    def count_facts_by_split(self) -> dict[Split, int]:
        """Return the number of facts in each split, including the empty splits."""
        return dict(zip(SPLITS, np.bincount(self.facts[:, SPLIT], minlength=len(SPLITS)).tolist(), strict=True))

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 digest of the ids, the facts and their splits. It does not cover the labels."""
        digest = hashlib.sha256(json.dumps([self.entity_ids, self.relation_ids]).encode())
        digest.update(self.facts.astype("<i4").tobytes())
        return digest.hexdigest()

    def compute_values_fingerprint(self) -> str:
        """Return a SHA-256 digest of the values and the relation types, on which no trained model depends."""
        digest = hashlib.sha256(json.dumps(self.relation_types).encode())
        digest.update(np.nan_to_num(self.values, nan=np.inf).astype("<f8").tobytes())
        return digest.hexdigest()

    def compute_usage_masks(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return a mask of the entities and a mask of the relations that occur in any fact."""
        entities, relations = np.zeros(len(self.entity_ids), np.bool_), np.zeros(len(self.relation_ids), np.bool_)
        entities[self.facts[:, HEAD]] = entities[self.facts[:, TAIL]] = relations[self.facts[:, RELATION]] = True
        return entities, relations

    def to_tables(self) -> dict[str, pa.Table]:
        """Return the rows of every Kùzu table, by table name. An entity without facts goes to `RetiredEntity`."""
        keys, (is_used, _) = np.arange(len(self.entity_ids), dtype=np.int32), self.compute_usage_masks()
        heads, relations, tails, splits = self.facts.T.astype(np.int64)
        facts = {"head": heads, "tail": tails, "relation": relations.astype(np.int32), "split": splits.astype(np.int8)}
        return {
            "Entity": self.build_entity_table(keys[is_used]),
            "Relation": self.build_relation_table(np.arange(len(self.relation_ids), dtype=np.int32)),
            "Fact": pa.table(facts),
            "RetiredEntity": self.build_entity_table(keys[~is_used]),
            "WithdrawnFact": pa.table(list(self.withdrawn_facts.T), names=["digest", "split"]),
        }

    @classmethod
    def from_database(cls, database: Database, format_version: int = FORMAT_VERSION) -> "GraphData":
        """Read all tables of `database`, whose schema is that of `format_version`.

        Format 3 stores what was removed as text and keys, which are replaced by their digests here.
        """

        def read_nodes(*tables: str) -> pa.Table:
            parts = [database.query(f"MATCH (n:{table}) RETURN n.*") for table in tables]
            return pa.concat_tables(parts).sort_by("n.key")

        def read_matrix(cypher: str, dtype: type[np.integer]) -> NDArray[Any]:
            return np.column_stack([column.to_numpy().astype(dtype) for column in database.query(cypher).columns])

        entities, relations = read_nodes("Entity", *["RetiredEntity"] * (format_version > 2)), read_nodes("Relation")
        names = [table[f"n.{column}"].to_pylist() for table in (entities, relations) for column in ("id", "label")]
        types: list[RelationType] = (
            relations["n.type"].to_pylist()
            if format_version > 1
            else ["hierarchy" if is_hierarchy(id_) else "plain" for id_ in names[2]]
        )
        values = np.zeros((2, 0))
        if not set(types).isdisjoint(VALUE_TYPES):
            values = np.stack([entities["n.number"].to_numpy(), from_timestamps(entities["n.date"].to_numpy())])
        facts = read_matrix("MATCH (h:Entity)-[f:Fact]->(t:Entity) RETURN h.key, f.relation, t.key, f.split", np.int32)
        graph_data = cls(names[0], names[1], names[2], names[3], types, values, sort_facts(facts))
        if format_version < 3:
            return graph_data
        if format_version == 3:
            held_out = read_matrix("MATCH (n:WithdrawnFact) RETURN n.head, n.relation, n.tail, n.split", np.int32)
            withdrawn = add_withdrawn_facts(graph_data.withdrawn_facts, held_out)
            retired_keys = (np.flatnonzero(~is_used).astype(np.int32) for is_used in graph_data.compute_usage_masks())
            return replace(graph_data.erase(*retired_keys), withdrawn_facts=withdrawn)
        withdrawn = read_matrix("MATCH (n:WithdrawnFact) RETURN n.digest, n.split", np.int64)
        return replace(graph_data, withdrawn_facts=withdrawn[np.argsort(withdrawn[:, 0])])


def sort_facts(facts: Keys) -> Keys:
    """Return `facts` sorted by head, relation, tail and split."""
    return facts[argsort_rows(*facts.T)]


def flag_isolated_facts(facts: Keys) -> NDArray[np.bool_]:
    """Return a mask of the `facts` whose head, relation and tail each occur only once, as a misread header does."""
    endpoints = facts[:, [HEAD, TAIL]]
    use_counts = np.column_stack(
        [np.bincount(endpoints.ravel())[endpoints], np.bincount(facts[:, RELATION])[facts[:, RELATION]]]
    )
    return np.asarray((use_counts == 1).all(axis=1))
