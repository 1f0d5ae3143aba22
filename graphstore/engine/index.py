"""The in-memory index of one graph, for search and sampling. Replies report conclusions from Kùzu, never from it."""

import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import get_relation, is_forward
from abduce.graphstore.engine.adjacency import (
    Adjacency,
    Floats,
    create_bitset,
    get_edge_type_count,
    pack_anchors,
    project,
)
from abduce.graphstore.engine.aggregates import compute_aggregates
from abduce.graphstore.engine.cache import NO_CACHE, ArrayCache
from abduce.graphstore.engine.conclusions import ConclusionCache
from abduce.graphstore.engine.deadline import check_deadline
from abduce.graphstore.engine.edges import Edges
from abduce.graphstore.engine.interpreter import conclude_programs
from abduce.graphstore.engine.schema import Schema
from abduce.graphstore.engine.sets import UNLIMITED, Keys, concatenate_ranges
from abduce.graphstore.language.programs import COUNT, Program, to_padded_array, to_program
from abduce.graphstore.language.tree import AGGREGATE_FUNCTIONS, Aggregate, Entity, Hypothesis, Project, make_projection

# One subject can reach the whole graph, so aggregates are computed in chunks, with a deadline check between them.
_INITIAL_CHUNK_SIZE = 128
_FAST_CHUNK_SECONDS = 0.02  # the chunk size grows while a chunk takes less than this


class Index:
    """A graph's adjacency arrays and schema. `cache` stores the arrays that are derived from them."""

    def __init__(self, edges: Edges, schema: Schema | None = None, cache: ArrayCache = NO_CACHE) -> None:
        self.entity_count, self.schema, self.cache = len(edges.first_atom) - 1, schema or Schema(), cache
        self.fact_count = len(edges.target) // 2
        anchors_by_edge_type = cache.get_or_build(
            "anchors", lambda: {"anchors": pack_anchors(edges.anchor, edges.edge_type)}
        )["anchors"]
        self.adjacency = Adjacency(
            first_atom=edges.first_atom,
            first_edge=edges.first_edge,
            anchor=edges.anchor,
            edge_type=edges.edge_type,
            target=edges.target,
            reverse_atom=edges.reverse_atom,
            anchors_by_edge_type=anchors_by_edge_type,
            values=self.schema.values,
        )
        self.atom_sizes = np.diff(edges.first_edge)
        # The train split's keys come first, so on the train graph these counts do not depend on held-out facts.
        self.known_entity_count = int(edges.anchor[-1:].max(initial=-1)) + 1
        self.known_edge_type_count = get_edge_type_count(anchors_by_edge_type)

    @classmethod
    def from_triples(cls, triples: Keys, entity_count: int, schema: Schema | None = None) -> "Index":
        """Build an uncached index of `triples`: distinct rows of (head, relation, tail)."""
        return cls(Edges.from_facts(triples, entity_count), schema)

    @cached_property
    def fan_out(self) -> NDArray[np.float64]:
        """The mean atom size of each edge type."""
        edge_types = self.adjacency.edge_type
        return np.bincount(edge_types, self.atom_sizes) / np.maximum(1, np.bincount(edge_types))

    def to_triples(self) -> Keys:
        """Return sorted rows of (head, relation, tail)."""
        graph = self.adjacency
        heads, edge_types = (np.repeat(column, self.atom_sizes) for column in (graph.anchor, graph.edge_type))
        return np.column_stack([heads, get_relation(edge_types), graph.target]).compress(is_forward(edge_types), axis=0)

    def subsample_facts(self, drop_fraction: float, seed: str) -> "Index":
        """Return an index that drops each fact with probability `drop_fraction`, or this index if none would remain."""
        is_kept = np.random.default_rng(list(seed.encode())).random(self.fact_count) >= drop_fraction
        return Index.from_triples(self.to_triples()[is_kept], self.entity_count, self.schema) if is_kept.any() else self

    def get_atom_tree(self, atom: int) -> Project:
        """Return the single-projection hypothesis that `atom` stands for."""
        return make_projection(int(self.adjacency.edge_type[atom]), Entity(int(self.adjacency.anchor[atom])))

    def get_outgoing_edges(self, entities: Keys) -> NDArray[np.intp]:
        """Return the indices of all edges whose source is in `entities`."""
        first_atom, first_edge = self.adjacency.first_atom, self.adjacency.first_edge
        return concatenate_ranges(first_edge[first_atom[entities]], first_edge[first_atom[entities + 1]])

    def find_atoms_concluding(self, entities: Keys) -> tuple[Keys, NDArray[np.intp]]:
        """Return the atoms that conclude any of `entities`, and how many of them each atom concludes."""
        return np.unique(self.adjacency.reverse_atom[self.get_outgoing_edges(entities)], return_counts=True)

    def project(self, sources: Keys, edge_type: int) -> Keys:
        """Return the targets of the edges of `edge_type` from `sources`."""
        return project(self.adjacency, sources, edge_type, create_bitset(self.adjacency), UNLIMITED)

    def compute_aggregates(self, tree: Aggregate, subjects: Keys, allowed_items: Keys) -> Floats:
        """Return the aggregate `tree` for each of `subjects`, or NaN. `allowed_items` is its operand's conclusion."""
        edge_types, is_date = np.array(tree.edge_types, dtype=np.int32), int(tree.range.is_date)
        operation = COUNT + AGGREGATE_FUNCTIONS.index(tree.function)
        results, start, chunk_size = list[Floats]([np.zeros(0)]), 0, _INITIAL_CHUNK_SIZE
        while start < len(subjects):
            check_deadline()
            start_time = time.monotonic()
            chunk = subjects[start : start + chunk_size]
            results.append(compute_aggregates(self.adjacency, chunk, edge_types, allowed_items, operation, is_date))
            start += chunk_size
            if time.monotonic() - start_time < _FAST_CHUNK_SECONDS:
                chunk_size *= 4
        return np.concatenate(results)

    def create_conclusion_cache(self) -> ConclusionCache:
        """Create an evaluator on this index, for callers that also need the conclusions of subtrees."""
        return ConclusionCache(self.project, lambda _: self, self.entity_count)

    def conclude(self, tree: Hypothesis) -> Keys:
        """Return the entities that satisfy `tree`."""
        return self.conclude_all([tree])[0]

    def conclude_all(self, trees: Sequence[Hypothesis]) -> list[Keys]:
        """Return the conclusion of each of `trees`, with a single kernel call."""
        return self.run_programs(list(map(to_program, trees)))

    def run_programs(self, programs: Sequence[Program]) -> list[Keys]:
        """Return the conclusion of each of `programs`."""
        return conclude_programs(self.adjacency, to_padded_array(programs))
