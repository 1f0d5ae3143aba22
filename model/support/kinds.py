"""Kinds of entity. Each step makes one: the entities that can take it. Some graphs also declare classes or tables."""

import re
from collections import defaultdict
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from abduce.graphstore.edge_types import count_relations, get_relation, invert_edge_type, make_edge_type
from abduce.graphstore.engine.cache import Arrays, decode_json, encode_json
from abduce.graphstore.engine.hierarchies import collect_descendants, make_upward_edge_types
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, concatenate_ranges, subtract, to_keys
from abduce.graphstore.language.programs import to_program, to_tree
from abduce.graphstore.language.tree import (
    Anything,
    Below,
    Entity,
    Hypothesis,
    Not,
    Project,
    collect_anchors,
    make_projection,
)
from abduce.graphstore.names.terms import ROW_OF, is_type_relation
from abduce.graphstore.names.vocabulary import Vocabulary

_TABLE = re.compile(r"([A-Z][a-z][A-Za-z _]*)::?[^\s:]")  # as in Customer:12
_ALIKE, _SNUG = 0.9, 1.25
_MANY_STEPS = 12
_DECLARED = 50  # how much more natural a class or a table is


class Kinds:
    """Kinds are numbered: the steps first, then the classes, and then the tables."""

    def __init__(self, index: Index, vocabulary: Vocabulary) -> None:
        self.steps, schema, names = index.known_edge_type_count, index.schema, vocabulary.relations
        relations = range(count_relations(self.steps))
        typing = [make_edge_type(key) for key in relations if is_type_relation(names.ids[key], names.labels[key])]
        row_of = [make_edge_type(key) for key in relations if names.ids[key] == ROW_OF]
        self.are_tables = bool(row_of)
        forward = make_edge_type(get_relation(np.arange(self.steps)))
        self.is_typing = np.isin(forward, [*typing, *row_of])  # by step, as is the next
        # Two things that have the same value, or are of the same table, are not thereby related.
        values = schema.get_value_edge_types()
        self.dead_ends = np.array([vocabulary.has_literal_sources(step) for step in range(self.steps)], dtype=np.bool_)
        self.dead_ends |= np.isin(np.arange(self.steps), [*values, *map(invert_edge_type, row_of)])

        is_choice = ~(self.dead_ends | self.is_typing)
        found = index.cache.get_or_build("kinds", lambda: _survey(index, vocabulary, typing, row_of, is_choice))
        programs, self._tables, self.branching = decode_json(found["about"])  # the last: the steps on from a fact's end
        self._nodes = [cast(Project, to_tree(tuple(program))) if program else None for program in programs]
        self.first_table = self.steps + len(self._nodes) - len(self._tables)
        self.everything: Keys = found["everything"]
        self._entity_starts, self._entity_kinds = found["entity_starts"], found["entity_kinds"]
        self._kind_starts, self._kind_members = found["kind_starts"], found["kind_members"]
        self.sizes = np.diff(self._kind_starts)
        # By two kinds: the entities of both.
        self.shared = csr_array(
            (found["shared"], found["shared_kinds"], found["shared_starts"]), (len(self.sizes),) * 2
        )
        to_values = [invert_edge_type(step) for step in values if step < self.steps]
        self.is_from_valued = self.shared[: self.steps, to_values].sum(1) > 0
        self.is_dense = self.branching > _MANY_STEPS and not self.are_tables

        # A natural kind, such as country, shows as several that nearly coincide: has a currency, has a capital.
        rows, columns = np.arange(len(self.sizes)).repeat(np.diff(self.shared.indptr)), self.shared.indices
        overlaps = self.shared.data / (self.sizes[rows] + self.sizes[columns] - self.shared.data)
        self.naturalness = np.bincount(rows, overlaps**4, minlength=len(self.sizes))
        self.naturalness[self.steps :] *= _DECLARED
        hidden = np.flatnonzero(np.isin(get_relation(np.arange(self.steps)), schema.hidden_relations)).tolist()
        self.naturalness[[*typing, *row_of, *hidden]] = 0.01  # "has a type" is no kind
        self._is_nameable = np.array([True] * self.steps + [node is not None for node in self._nodes], dtype=np.bool_)
        self._is_nameable[hidden] = False

    def members(self, kind: int) -> Keys:
        return np.asarray(self._kind_members[slice(*self._kind_starts[kind : kind + 2])], dtype=np.int32)

    def counts(self, entities: Keys) -> NDArray[np.intp]:
        """By kind: how many of the entities it has."""
        starts, kinds = self._entity_starts, self._entity_kinds
        return np.bincount(kinds[concatenate_ranges(starts[entities], starts[entities + 1])], minlength=len(self.sizes))

    def counts_within(self, kind: int) -> NDArray[np.intp]:
        """`counts` of its members."""
        counts, row = np.zeros(len(self.sizes), np.intp), slice(*self.shared.indptr[kind : kind + 2])
        counts[self.shared.indices[row]] = self.shared.data[row]
        return counts

    def widened(self, kind: int, counts: NDArray[np.intp]) -> int:
        """Of the steps that are much the same kind, and have as much of a list, the one with the fewest gaps."""
        if kind >= self.steps or self.naturalness[kind] < 1:
            return kind
        shared = self.counts_within(kind)
        alike = (shared >= _ALIKE * np.maximum(self.sizes, self.sizes[kind])) & (counts >= counts[kind])
        return int((self.sizes * (alike & (self.naturalness >= 1)))[: self.steps].argmax())

    def definition(self, kind: int) -> Project | str:
        """A hypothesis, or the name of a table."""
        return self._hypothesis(kind) if kind < self.first_table else self._tables[kind - self.first_table]

    def holding(self, counts: NDArray[np.intp], size: int, *, loosely: bool) -> tuple[Hypothesis, ...]:
        """Conditions that hold of all of a set with these counts and, unless loosely, of little else."""
        holders, most = np.flatnonzero((counts == size) & self._is_nameable), _SNUG * size
        if not size or not len(holders):
            return ()
        if len(snug := holders[loosely | (self.sizes[holders] <= most)]):
            return (self._hypothesis(int(snug[self.naturalness[snug].argmax()])),)
        # A kind may have no relation of its own: artists have a name and, unlike tracks, no album.
        kind = int(holders[self.sizes[holders].argmin()])
        others = self.counts_within(kind) * ((counts == 0) & self._is_nameable)
        is_snug = self.sizes[kind] - others.max() <= most
        return (self._hypothesis(kind), Not(self._hypothesis(int(others.argmax())))) if is_snug else ()

    def _hypothesis(self, kind: int) -> Project:
        declared = kind >= self.steps and self._nodes[kind - self.steps]
        return declared or make_projection(invert_edge_type(kind), Anything())


def _survey(
    index: Index, vocabulary: Vocabulary, typing: list[int], row_of: list[int], is_choice: NDArray[np.bool_]
) -> Arrays:
    """All that takes a pass over the graph."""
    graph, steps = index.adjacency, index.known_edge_type_count
    everything = np.flatnonzero(np.diff(graph.first_atom)).astype(np.int32)
    classes, tables = _classes(index, typing), _tables(everything, vocabulary)
    atoms = map(index.get_atom_tree, np.flatnonzero(np.isin(invert_edge_type(graph.edge_type), row_of)).tolist())
    table_programs = {vocabulary.entities.ids[min(collect_anchors(atom))]: to_program(atom) for atom in atoms}
    members = [*index.conclude_all(classes), *tables.values()]
    sizes = np.array(list(map(len, members)), dtype=np.intp)
    entities = np.concatenate([graph.anchor, *members])
    kinds = np.append(graph.edge_type, steps + np.arange(len(sizes), dtype=np.int32).repeat(sizes))
    by_entity = csr_array(
        (np.ones(len(kinds), np.int32), (entities, kinds)), shape=(index.entity_count, steps + len(sizes))
    )
    by_kind = by_entity.T.tocsr()
    shared = (by_kind @ by_entity).sorted_indices()
    choices = np.bincount(graph.anchor, is_choice[invert_edge_type(graph.edge_type)], index.entity_count)
    branching = float((choices * np.diff(graph.first_edge[graph.first_atom])).sum() / max(1, len(graph.target)))
    return {
        "about": encode_json([[*map(to_program, classes), *map(table_programs.get, tables)], list(tables), branching]),
        "everything": everything,
        "entity_starts": by_entity.indptr,
        "entity_kinds": by_entity.indices,
        "kind_starts": by_kind.indptr,
        "kind_members": by_kind.indices,
        "shared": shared.data,
        "shared_starts": shared.indptr,
        "shared_kinds": shared.indices,
    }


def _classes(index: Index, typing: list[int]) -> list[Project]:
    """In a hierarchy, only those at the top: to be of a subclass is a finding."""
    graph, schema, hierarchies = index.adjacency, index.schema, tuple(index.schema.get_relations_of_type("hierarchy"))
    atoms = np.flatnonzero(
        np.isin(invert_edge_type(graph.edge_type), typing) & ~np.isin(graph.anchor, schema.hidden_entities)
    )
    if not hierarchies or not len(atoms):
        return list(map(index.get_atom_tree, atoms.tolist()))
    from scipy.sparse.csgraph import connected_components  # slow to import

    child, _, parent = (facts := index.to_triples())[np.isin(facts[:, 1], hierarchies)].T
    is_real = ~np.isin(parent, schema.hidden_entities) & (child != parent)
    links = csr_array((np.ones(is_real.sum()), (child[is_real], parent[is_real])), shape=(index.entity_count,) * 2)
    _, cycles = connected_components(links, connection="strong")  # the classes of a cycle are one
    is_lower = np.isin(cycles, cycles[child][is_real & (cycles[child] != cycles[parent])])
    found = []
    for step in map(invert_edge_type, typing):
        own = graph.anchor[atoms[graph.edge_type[atoms] == step]]
        tops = subtract(collect_descendants(graph, own, make_upward_edge_types(hierarchies)), schema.hidden_entities)
        tops = tops[~is_lower[tops]]
        tops = tops[np.unique(cycles[tops], return_index=True)[1]]
        for top, has_children in zip(tops.tolist(), np.isin(tops, parent).tolist(), strict=True):
            direct, whole = (make_projection(step, one) for one in (Entity(top), Below(hierarchies, Entity(top))))
            found.append(whole if has_children and len(index.conclude(whole)) > len(index.conclude(direct)) else direct)
    return found


def _tables(entities: Keys, vocabulary: Vocabulary) -> dict[str, Keys]:
    rows, ids, facts = defaultdict(list), vocabulary.entities.ids, vocabulary.entities.name_facts
    for key in entities.tolist():
        if ":" not in ids[key]:
            continue
        if table := vocabulary.entities.split_table_id(ids[key])[0]:
            if not facts or facts.table_keys[key] >= 0:  # otherwise the row is referenced, but missing
                rows[table].append(key)
        elif found := _TABLE.match(ids[key]):
            rows[found[1]].append(key)
    return {name: to_keys(keys) for name, keys in rows.items() if len(keys) > 2}
