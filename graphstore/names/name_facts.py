"""The queries on a graph's facts that name resolution needs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import get_relation, make_edge_type
from abduce.graphstore.engine.edges import Edges
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.names.terms import ROW_OF, is_name_relation


class NameFacts:
    """Finds entities through their literals, and provides the degrees by which suggestions are ranked.

    What a name refers to does not depend on the requested graph, so identity lookups use the facts of every split.
    """

    def __init__(self, edges: Edges, relation_ids: Sequence[str]) -> None:
        self._edges = edges
        self._row_of_edge_type = make_edge_type(relation_ids.index(ROW_OF)) if ROW_OF in relation_ids else -1
        self._name_edge_types = {
            make_edge_type(key, inverse=True) for key, id_ in enumerate(relation_ids) if is_name_relation(id_)
        }

    def find_named_entities(self, literals: Sequence[int]) -> list[int]:
        """Return the entities that have one of `literals` as a name; none if another relation also uses one of them."""
        edges = self._edges
        atoms = [atom for key in literals for atom in range(edges.first_atom[key], edges.first_atom[key + 1])]
        if not self._name_edge_types.issuperset(edges.edge_type[atoms].tolist()):
            return []
        return sorted(
            {key for atom in atoms for key in edges.target[slice(*edges.first_edge[atom : atom + 2])].tolist()}
        )

    @cached_property
    def table_keys(self) -> Keys:
        """For each entity, the key of the table that it is a row of, or -1. A missing row that is referenced has -1."""
        edges = self._edges
        atoms = np.flatnonzero(edges.edge_type == self._row_of_edge_type)
        table_keys = np.full(len(edges.first_atom) - 1, -1, np.int32)
        table_keys[edges.anchor[atoms]] = edges.target[edges.first_edge[atoms]]
        return table_keys

    def find_owners(self, literal: int) -> dict[int, Keys]:
        """Return, by relation, the heads of the facts whose tail is `literal`."""
        edges = self._edges
        get_offset = edges.first_edge.item
        return {
            get_relation(edges.edge_type.item(atom)): edges.target[get_offset(atom) : get_offset(atom + 1)]
            for atom in range(edges.first_atom.item(literal), edges.first_atom.item(literal + 1))
        }

    def get_unique_fraction(self, relation: int) -> float:
        """Return the fraction of the facts of `relation` whose tail is in no other fact of it."""
        return float(self._unique_fractions[make_edge_type(relation, inverse=True)])

    @cached_property
    def _unique_fractions(self) -> NDArray[np.float64]:
        """For each edge type, the fraction of its edges that are alone in their atom."""
        edge_types, atom_sizes = self._edges.edge_type, np.diff(self._edges.first_edge)
        return np.bincount(edge_types, atom_sizes == 1) / np.maximum(1, np.bincount(edge_types, atom_sizes))

    def compute_train_degrees(self) -> Keys:
        """Return each entity's degree in the train split only, so that suggestions leak no held-out facts."""
        cumulative_counts = np.append(0, np.cumsum(self._edges.split == 0, dtype=np.int32))
        return np.diff(cumulative_counts[self._edges.first_edge[self._edges.first_atom]]).astype(np.int32)
