"""A graph's facts as sorted edge arrays, which can be updated without sorting them again."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import get_relation, is_forward, make_edge_type
from abduce.graphstore.engine.sets import Keys, argsort_rows


class _EdgeLocations(NamedTuple):
    """The result of `Edges._locate`. An absent atom or edge gets the index at which it would be inserted."""

    atoms: Keys
    has_atom: NDArray[np.bool_]
    edges: Keys
    has_edge: NDArray[np.bool_]


class Edges(NamedTuple):
    """The structural arrays of an `Adjacency`, and the split of each edge. Methods never modify the arrays."""

    first_atom: Keys
    first_edge: Keys
    anchor: Keys
    edge_type: Keys
    target: Keys
    reverse_atom: Keys
    split: NDArray[np.int8]  # by edge

    @classmethod
    def from_facts(cls, facts: Keys, entity_count: int) -> "Edges":
        """Build the edges of `facts`: distinct rows of (head, relation, tail), with an optional column of splits."""
        source, edge_type, target = _to_directed_edges(facts)
        order = argsort_rows(source, edge_type, target)
        source, edge_type, target = source[order], edge_type[order], target[order]
        is_atom_start = np.ones(len(order), dtype=np.bool_)
        is_atom_start[1:] = (source[1:] != source[:-1]) | (edge_type[1:] != edge_type[:-1])
        starts = np.flatnonzero(is_atom_start)
        atom_before_sorting = np.empty(len(order), dtype=np.int32)
        atom_before_sorting[order] = np.cumsum(is_atom_start, dtype=np.int32) - 1
        splits = facts[:, 3].astype(np.int8) if facts.shape[1] > 3 else np.zeros(len(facts), np.int8)
        return cls(
            first_atom=_compute_offsets(np.bincount(source[starts], minlength=entity_count)),
            first_edge=np.append(starts, len(order)).astype(np.int32),
            anchor=source[starts],
            edge_type=edge_type[starts],
            target=target,
            reverse_atom=np.roll(atom_before_sorting, len(facts))[order],  # opposite edges were half the array apart
            split=np.tile(splits, 2)[order],
        )

    def to_facts(self) -> Keys:
        """Return sorted rows of (head, relation, tail, split)."""
        atom_sizes, is_forward_atom = np.diff(self.first_edge), is_forward(self.edge_type)
        heads, edge_types = (
            np.repeat(column[is_forward_atom], atom_sizes[is_forward_atom]) for column in (self.anchor, self.edge_type)
        )
        is_forward_edge = np.repeat(is_forward_atom, atom_sizes)
        tails, splits = self.target[is_forward_edge], self.split[is_forward_edge]
        return np.column_stack([heads, get_relation(edge_types), tails, splits])

    def get_degrees(self, entities: Keys) -> Keys:
        """Return the number of edges from each of `entities`, which is 0 for a key beyond this graph's."""
        start, end = (np.minimum(entities + offset, len(self.first_atom) - 1) for offset in (0, 1))
        return self.first_edge[self.first_atom[end]] - self.first_edge[self.first_atom[start]]

    def find_splits(self, triples: Keys) -> NDArray[np.int8]:
        """Return the split of each of `triples`, or -1 where it is not a fact."""
        heads, relations, tails = triples.T
        locations = self._locate(heads, make_edge_type(relations), tails)
        splits = np.full(len(triples), -1, np.int8)
        splits[locations.has_edge] = self.split[locations.edges[locations.has_edge]]
        return splits

    def remove_facts(self, facts: Keys) -> "Edges":
        """Return these edges without those of `facts`, all of which must be present."""
        is_kept = np.ones(len(self.target), np.bool_)
        is_kept[self._locate(*_to_directed_edges(facts)).edges] = False
        return self.filter_edges(is_kept)

    def filter_edges(self, is_kept: NDArray[np.bool_]) -> "Edges":
        """Return the edges selected by the mask `is_kept`, which must be equal for the two edges of a fact."""
        if not len(dropped_edges := np.flatnonzero(~is_kept).astype(np.int32)):
            return self
        atom_sizes = np.diff(self.first_edge)
        np.subtract.at(atom_sizes, np.searchsorted(self.first_edge, dropped_edges, "right") - 1, np.int32(1))
        is_atom_kept = atom_sizes > 0
        new_atom_indices = _compute_offsets(is_atom_kept)
        return Edges(
            first_atom=new_atom_indices[self.first_atom],
            first_edge=_compute_offsets(atom_sizes[is_atom_kept]),
            anchor=self.anchor[is_atom_kept],
            edge_type=self.edge_type[is_atom_kept],
            target=self.target[is_kept],
            reverse_atom=new_atom_indices[self.reverse_atom[is_kept]],
            split=self.split[is_kept],
        )

    def add_facts(self, facts: Keys, entity_count: int) -> "Edges":
        """Return these edges merged with those of `facts`, none of which may be present. `entity_count` may grow."""
        if not len(facts):
            return self
        added = Edges.from_facts(facts, entity_count)
        added_sizes, added_starts = np.diff(added.first_edge), added.first_edge[:-1]
        locations = self._locate(added.anchor.repeat(added_sizes), added.edge_type.repeat(added_sizes), added.target)
        atoms, is_new_atom = locations.atoms[added_starts], ~locations.has_atom[added_starts]
        insertion_points = atoms[is_new_atom]
        # The indices, after the merge, of the existing atoms and of the atoms of `added`.
        existing_indices = np.delete(
            np.arange(len(self.anchor) + len(insertion_points), dtype=np.int32),
            insertion_points + np.arange(len(insertion_points)),
        )
        added_indices = atoms + np.cumsum(is_new_atom) - is_new_atom
        atom_sizes = np.insert(np.diff(self.first_edge), insertion_points, 0)
        atom_sizes[added_indices] += added_sizes
        first_atom = np.pad(self.first_atom, (0, entity_count + 1 - len(self.first_atom)), "edge")
        return Edges(
            first_atom=first_atom + _compute_offsets(np.bincount(added.anchor[is_new_atom], minlength=entity_count)),
            first_edge=_compute_offsets(atom_sizes),
            anchor=np.insert(self.anchor, insertion_points, added.anchor[is_new_atom]),
            edge_type=np.insert(self.edge_type, insertion_points, added.edge_type[is_new_atom]),
            target=np.insert(self.target, locations.edges, added.target),
            reverse_atom=np.insert(
                existing_indices[self.reverse_atom], locations.edges, added_indices[added.reverse_atom]
            ),
            split=np.insert(self.split, locations.edges, added.split),
        )

    def _locate(self, sources: Keys, edge_types: Keys, targets: Keys) -> _EdgeLocations:
        """Look up the atom and the edge of each row of (`sources`, `edge_types`, `targets`)."""
        starts, ends = (self.first_atom.take(sources + offset, mode="clip") for offset in (0, 1))
        atoms, has_atom = _search_segments(self.edge_type, starts, ends, edge_types)
        starts, ends = self.first_edge[atoms], self.first_edge[atoms + has_atom]
        return _EdgeLocations(atoms, has_atom, *_search_segments(self.target, starts, ends, targets))


def _to_directed_edges(facts: Keys) -> tuple[Keys, Keys, Keys]:
    """Return the columns (source, edge type, target) of the forward edges of `facts`, followed by the inverse edges."""
    heads, relations, tails = facts.T[:3]
    edge_types = np.append(make_edge_type(relations), make_edge_type(relations, inverse=True))
    return np.append(heads, tails), edge_types, np.append(tails, heads)


def _compute_offsets(counts: NDArray[Any]) -> Keys:
    """Return the cumulative sums of `counts`, preceded by 0."""
    offsets = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, dtype=np.int32, out=offsets[1:])
    return offsets


def _search_segments(values: Keys, starts: Keys, ends: Keys, query_values: Keys) -> tuple[Keys, NDArray[np.bool_]]:
    """Binary-search for each of `query_values` in its sorted segment of `values`, from `starts` up to `ends`.

    Return the insertion points, and whether each value is present.
    """
    if not len(values):
        return starts, starts < ends
    low, high = starts, ends
    while (is_active := low < high).any():
        middle = low + (high - low >> 1)
        is_above = is_active & (values.take(middle, mode="clip") < query_values)
        low, high = np.where(is_above, middle + 1, low), np.where(is_above, high, middle)
    return low, (low < ends) & (values.take(low, mode="clip") == query_values)
