"""A version of a graph in memory: its names and indexes, mapped from cache files that are derived from Kùzu."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from abduce.graphstore.edge_types import count_edge_types, get_relation, is_forward, make_edge_type
from abduce.graphstore.engine.cache import (
    NO_CACHE,
    ArrayCache,
    Arrays,
    decode_json,
    decode_strings,
    encode_json,
    encode_strings,
)
from abduce.graphstore.engine.edges import Edges
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.lazy import KeyedCache
from abduce.graphstore.engine.schema import Schema
from abduce.graphstore.engine.sets import Keys, concatenate_ranges, sort_unique, to_keys
from abduce.graphstore.engine.splits import SPLITS, Graph, get_last_split_index
from abduce.graphstore.names.lookup import NameLookup
from abduce.graphstore.names.name_facts import NameFacts
from abduce.graphstore.names.terms import ONTOLOGY_PREFIXES, ROW_OF, is_hidden_relation
from abduce.graphstore.names.vocabulary import Names, Vocabulary
from abduce.graphstore.store.graph_data import RELATION, GraphData, Terms, WithdrawnFacts
from abduce.graphstore.store.version import Version

GRAPH_ARRAYS = "graph"  # the name of a snapshot's arrays in its cache


class Snapshot:
    """A view of `arrays` from `assemble_snapshot_arrays`. `cache` stores the indexes that are derived from them."""

    def __init__(self, arrays: Arrays, cache: ArrayCache = NO_CACHE) -> None:
        metadata, ids = decode_json(arrays["metadata"]), decode_strings(arrays["ids"])
        labels = [label or id_ for id_, label in zip(ids, decode_strings(arrays["labels"]), strict=True)]
        self.terms = terms = Terms(
            ids,
            labels,
            metadata["relation_ids"],
            metadata["relation_labels"],
            metadata["relation_types"],
            arrays["values"],
        )
        self.edges, self.version = Edges(*map(arrays.__getitem__, Edges._fields)), Version(*metadata["version"])
        self.withdrawn_facts: WithdrawnFacts = arrays["withdrawn_facts"]
        self.relation_sizes: Keys = arrays["relation_sizes"]
        self.retired_entities = _find_retired_entities(self.edges)
        lookup, tables = NameLookup(*map(arrays.__getitem__, NameLookup._fields)), set(metadata["tables"])
        unused_relations = np.flatnonzero(self.relation_sizes == 0).tolist()
        self.vocabulary = Vocabulary(
            Names("entity", ids, labels, tables, self.retired_entities.tolist(), lookup),
            Names("relation", terms.relation_ids, terms.relation_labels, tables, unused_relations),
            metadata["train_relation_count"],
            terms.relation_types,
            metadata["example_endpoints"],
        )
        self.vocabulary.entities.name_facts = NameFacts(self.edges, terms.relation_ids)
        self.cache, self._indexes, self._ontology_terms = cache, KeyedCache[Index](), arrays["ontology_terms"]

    @classmethod
    def from_graph_data(cls, graph_data: GraphData) -> "Snapshot":
        """Build a snapshot of `graph_data` that has no on-disk cache."""
        return cls(build_snapshot_arrays(graph_data))

    @cached_property
    def graph_data(self) -> GraphData:
        """A verified copy of the mapped terms and facts, from which an export can be written."""
        terms, withdrawn = replace(self.terms, values=self.terms.values.copy()), self.withdrawn_facts.copy()
        graph_data = GraphData(**vars(terms), facts=self.edges.to_facts(), withdrawn_facts=withdrawn)
        self.cache.verify_mapped_files()
        return graph_data

    def get_index(self, graph: Graph) -> Index:
        """Return the index of `graph`, building it on first use."""
        return self._indexes.get_or_build(graph, lambda: self._build_index(graph))

    def _build_index(self, graph: Graph) -> Index:
        """Index the edges of the splits that `graph` contains."""
        edges, cache = self.edges, self.cache.create_namespace(graph)
        if graph != "all":
            last_split = get_last_split_index(graph)
            arrays = cache.get_or_build(
                "edges", lambda: self.edges.filter_edges(self.edges.split <= last_split)._asdict()
            )
            edges = Edges(**arrays)
        return Index(edges, self._build_schema(edges), cache)

    def _build_schema(self, edges: Edges) -> Schema:
        """Build the schema for `edges`, which hides ontology terms, axioms and retired entities."""
        terms = self.terms
        hidden_relations = to_keys(key for key, id_ in enumerate(terms.relation_ids) if is_hidden_relation(id_))
        # A blank node that is the head of a hidden relation is a restriction, a list or an axiom.
        edge_types = make_edge_type(hidden_relations)
        described_entities = edges.anchor[np.isin(edges.edge_type, edge_types)].tolist() if len(edge_types) else []
        axioms = to_keys(key for key in described_entities if terms.entity_ids[key].startswith("_:"))
        hidden_entities = sort_unique(np.concatenate([self._ontology_terms, axioms, self.retired_entities]))
        return Schema(terms.relation_types, terms.values, hidden_entities, hidden_relations)


def build_snapshot_arrays(graph_data: GraphData) -> Arrays:
    """Build all arrays of a snapshot of `graph_data` from scratch."""
    entities, relations = (np.flatnonzero(is_used).astype(np.int32) for is_used in graph_data.compute_usage_masks())
    return assemble_snapshot_arrays(
        graph_data,
        Edges.from_facts(graph_data.facts, len(graph_data.entity_ids)),
        graph_data.withdrawn_facts,
        np.bincount(graph_data.facts[:, RELATION], minlength=len(graph_data.relation_ids)).astype(np.int32),
        Version.from_facts(graph_data, graph_data.facts, entities, relations),
    )


def assemble_snapshot_arrays(
    terms: Terms,
    edges: Edges,
    withdrawn_facts: WithdrawnFacts,
    relation_sizes: Keys,
    version: Version,
    old_names: Names | None = None,
    changed_keys: Collection[int] = (),
) -> Arrays:
    """Combine `terms`, `edges` and the other parts with a name lookup into the arrays of a `Snapshot`.

    If `old_names` has the entities of an earlier version, its lookup is updated for `changed_keys` instead of rebuilt.
    """
    ids, labels = terms.entity_ids, terms.entity_labels
    table_to_row_edge_type = (
        make_edge_type(terms.relation_ids.index(ROW_OF), inverse=True) if ROW_OF in terms.relation_ids else -1
    )
    tables = {ids[key] for key in edges.anchor[edges.edge_type == table_to_row_edge_type].tolist()}
    names = Names("entity", ids, labels, tables, _find_retired_entities(edges).tolist())
    lookup = (
        names.update_lookup(old_names.lookup, changed_keys)
        if old_names and old_names.tables == tables
        else names.lookup
    )
    if old_names and any(key < len(old_names) and ids[key] != old_names.ids[key] for key in changed_keys):
        # An id has been replaced by its tombstone, or restored. The sort is fast, since the order is nearly right.
        lookup = lookup._replace(id_order=np.array(sorted(lookup.id_order.tolist(), key=ids.__getitem__), np.int32))
    train_relation_count, example_endpoints = _summarize_relations(edges, ids, len(terms.relation_ids))
    metadata = {
        "relation_ids": terms.relation_ids,
        "relation_labels": terms.relation_labels,
        "relation_types": terms.relation_types,
        "example_endpoints": example_endpoints,
        "tables": sorted(tables),
        "train_relation_count": train_relation_count,
        "version": version,
    }
    return {
        **edges._asdict(),
        **lookup._asdict(),
        "metadata": encode_json(metadata),
        "ids": encode_strings(ids),
        "labels": encode_strings(["" if label == id_ else label for id_, label in zip(ids, labels, strict=True)]),
        "values": terms.values,
        "withdrawn_facts": withdrawn_facts,
        "relation_sizes": relation_sizes,
        "ontology_terms": to_keys(key for key, id_ in enumerate(ids) if id_.startswith(ONTOLOGY_PREFIXES)),
    }


def _find_retired_entities(edges: Edges) -> Keys:
    """Return the entities that have no edge in `edges`."""
    return np.flatnonzero(np.diff(edges.first_atom) == 0).astype(np.int32)


def _summarize_relations(edges: Edges, ids: list[str], relation_count: int) -> tuple[int, list[tuple[str, str]]]:
    """Return the number of relations in the train split, and an example (head id, tail id) for each relation.

    The example is the relation's last fact in the earliest split that has any.
    """
    example_endpoints, train_relation_count = [("", "")] * relation_count, 0
    edge_type_count = count_edge_types(relation_count)
    needs_example = is_forward(np.arange(edge_type_count))
    for split in range(len(SPLITS)):
        atoms, last_edges = np.flatnonzero(needs_example[edges.edge_type]), np.full(edge_type_count, -1)
        starts, stops = edges.first_edge[atoms], edges.first_edge[atoms + 1]
        edge_indices = concatenate_ranges(starts, stops)
        is_in_split = edges.split[edge_indices] == split
        last_edges[edges.edge_type[atoms].repeat(stops - starts)[is_in_split]] = edge_indices[is_in_split]
        edge_types = np.flatnonzero(last_edges >= 0)
        example_edges = last_edges[edge_types].astype(np.int32)
        heads = edges.anchor[np.searchsorted(edges.first_edge, example_edges, "right") - 1]
        tails = edges.target[example_edges]
        for edge_type, head, tail in zip(edge_types.tolist(), heads.tolist(), tails.tolist(), strict=True):
            example_endpoints[get_relation(edge_type)] = ids[head], ids[tail]
        needs_example[edge_types] = False
        if SPLITS[split] == "train":  # its relations have the lowest keys
            train_relation_count = int(get_relation(edge_types).max(initial=-1)) + 1
        if not needs_example.any():
            break
    return train_relation_count, example_endpoints
