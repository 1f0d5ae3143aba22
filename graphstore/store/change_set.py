"""The difference between a version of a graph and the next."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.cache import Arrays
from abduce.graphstore.engine.edges import Edges
from abduce.graphstore.engine.sets import Keys, concatenate_ranges, sort_unique, to_keys
from abduce.graphstore.store.graph_data import (
    HEAD,
    RELATION,
    SPLIT,
    TAIL,
    GraphData,
    Terms,
    WithdrawnFacts,
    add_withdrawn_facts,
    find_withdrawn_splits,
)
from abduce.graphstore.store.snapshot import Snapshot, assemble_snapshot_arrays
from abduce.graphstore.store.version import Version


@dataclass(frozen=True)
class ChangeSet:
    """The facts, labels and values that an update changes, relative to `old_snapshot`."""

    old_snapshot: Snapshot
    terms: Terms  # the existing terms, followed by the new terms
    edited_entities: Keys  # existing entities whose label or value changes
    added_facts: Keys  # rows of (head, relation, tail, split)
    removed_facts: Keys  # likewise

    @classmethod
    def from_triples(
        cls, old_snapshot: Snapshot, terms: Terms, edited_entities: Keys, triples_to_add: Keys, triples_to_remove: Keys
    ) -> "ChangeSet":
        """Build the change set from `triples_to_add` and `triples_to_remove`, each of which has distinct rows.

        A triple in both is kept. An added triple that already exists keeps its split. The terms that lose their last
        fact are erased from `terms`, as are the values that no relation gives any longer.
        """
        triples_to_remove = triples_to_remove[~np.isin(_pack_triples(triples_to_remove), _pack_triples(triples_to_add))]
        removed = np.column_stack([triples_to_remove, old_snapshot.edges.find_splits(triples_to_remove)])
        new_triples = triples_to_add[old_snapshot.edges.find_splits(triples_to_add) < 0]
        # A new fact goes to the train split, unless it was held out before its removal: then it returns to that split.
        splits = find_withdrawn_splits(old_snapshot.withdrawn_facts, new_triples)
        added_facts, removed_facts = np.column_stack([new_triples, splits]), removed[removed[:, SPLIT] >= 0]
        return cls(old_snapshot, terms, edited_entities, added_facts, removed_facts)._erase_unused_terms()

    def _erase_unused_terms(self) -> "ChangeSet":
        """Return this change set without the names, types and values that only `removed_facts` used."""
        if not len(self.removed_facts):
            return self
        retired_entities = self.affected_entities[~self.usage_masks[1]]
        terms = self.terms.erase(retired_entities, np.flatnonzero(self.relation_sizes == 0).astype(np.int32))
        if not terms.values.size:
            return replace(self, terms=terms)
        edges, tails = self.edges, sort_unique(self.removed_facts[:, TAIL])
        atoms = concatenate_ranges(edges.first_atom[tails], edges.first_atom[tails + 1])
        for row, value_type in enumerate(("number", "date")):
            relations = to_keys(key for key, type_ in enumerate(terms.relation_types) if type_ == value_type)
            value_atoms = atoms[np.isin(edges.edge_type[atoms], make_edge_type(relations, inverse=True))]
            terms.values[row, np.setdiff1d(tails, edges.anchor[value_atoms])] = np.nan  # `erase` made a copy
        return replace(self, terms=terms)

    @cached_property
    def affected_entities(self) -> Keys:
        """The entities that are edited, or that occur in an added or removed fact."""
        return sort_unique(
            np.concatenate([self.edited_entities, _get_endpoints(self.added_facts), _get_endpoints(self.removed_facts)])
        )

    @cached_property
    def usage_masks(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Two masks over `affected_entities`: whether each has any fact before the change, and after it."""
        degrees = self.old_snapshot.edges.get_degrees(self.affected_entities)
        added_counts, removed_counts = (
            np.bincount(np.searchsorted(self.affected_entities, _get_endpoints(facts)), minlength=len(degrees))
            for facts in (self.added_facts, self.removed_facts)
        )
        return degrees > 0, degrees + added_counts > removed_counts

    @cached_property
    def relation_sizes(self) -> Keys:
        """The number of facts of each relation after the change."""
        relation_count, sizes = len(self.terms.relation_ids), self.old_snapshot.relation_sizes
        added_counts, removed_counts = (
            np.bincount(facts[:, RELATION], minlength=relation_count)
            for facts in (self.added_facts, self.removed_facts)
        )
        return (np.pad(sizes, (0, relation_count - len(sizes))) + added_counts - removed_counts).astype(np.int32)

    @cached_property
    def relabeled_relations(self) -> Keys:
        """The existing relations whose label changes."""
        pairs = zip(self.old_snapshot.terms.relation_labels, self.terms.relation_labels, strict=False)
        return to_keys(key for key, (old_label, new_label) in enumerate(pairs) if old_label != new_label)

    @cached_property
    def edges(self) -> Edges:
        """The edges after the change."""
        edges = self.old_snapshot.edges.add_facts(self.added_facts, len(self.terms.entity_ids))
        return edges.remove_facts(self.removed_facts)

    @cached_property
    def withdrawn_facts(self) -> WithdrawnFacts:
        """The held-out facts that this change or an earlier one has removed."""
        held_out = self.removed_facts[self.removed_facts[:, SPLIT] > 0]
        return add_withdrawn_facts(self.old_snapshot.withdrawn_facts, held_out)

    @property
    def erases_data(self) -> bool:
        """Whether the change removes a fact, or replaces a value or a label other than the id itself."""
        old, new = self.old_snapshot.terms, self.terms
        valued_keys = self.edited_entities[self.edited_entities < min(old.values.shape[1], new.values.shape[1])]
        old_values, new_values = old.values[:, valued_keys], new.values[:, valued_keys]
        return bool(
            len(self.removed_facts)
            or _replaces_label(old.entity_ids, old.entity_labels, new.entity_labels, self.edited_entities)
            or _replaces_label(old.relation_ids, old.relation_labels, new.relation_labels, self.relabeled_relations)
            or (~np.isnan(old_values) & (old_values != new_values)).any()
        )

    @cached_property
    def version(self) -> Version:
        """The graph's version after the change, computed incrementally."""
        old_snapshot, (was_used, is_used) = self.old_snapshot, self.usage_masks
        old_relations, relations = (
            np.flatnonzero(sizes).astype(np.int32) for sizes in (old_snapshot.relation_sizes, self.relation_sizes)
        )
        removed_part = Version.from_facts(
            old_snapshot.terms, self.removed_facts, self.affected_entities[was_used], old_relations
        )
        added_part = Version.from_facts(self.terms, self.added_facts, self.affected_entities[is_used], relations)
        return old_snapshot.version.add(removed_part, -1).add(added_part)

    @property
    def size(self) -> int:
        """The number of changed facts, entities and relations."""
        return (
            len(self.added_facts) + len(self.removed_facts) + len(self.edited_entities) + len(self.relabeled_relations)
        )

    def build_graph_data(self) -> GraphData:
        """Build the whole contents of the next database."""
        return GraphData(**vars(self.terms), facts=self.edges.to_facts(), withdrawn_facts=self.withdrawn_facts)

    def build_snapshot_arrays(self) -> Arrays:
        """Build the arrays of the next snapshot from those of `old_snapshot`."""
        old_names, (was_used, is_used) = self.old_snapshot.vocabulary.entities, self.usage_masks
        changed_keys = np.union1d(self.edited_entities, self.affected_entities[was_used != is_used]).tolist()
        return assemble_snapshot_arrays(
            self.terms, self.edges, self.withdrawn_facts, self.relation_sizes, self.version, old_names, changed_keys
        )


def _replaces_label(ids: list[str], old_labels: list[str], new_labels: list[str], keys: Keys) -> bool:
    """Return whether any of `keys` has an old label that is neither its id nor its new label."""
    return any(old_labels[key] not in (ids[key], new_labels[key]) for key in keys.tolist())


def _get_endpoints(facts: Keys) -> Keys:
    """Return the heads of `facts`, followed by their tails."""
    return np.append(facts[:, HEAD], facts[:, TAIL])


def _pack_triples(facts: Keys) -> NDArray[np.void]:
    """View the triple of each of `facts` as a single scalar, for NumPy's set operations."""
    return np.ascontiguousarray(facts[:, :SPLIT], np.int32).view("V12").ravel()
