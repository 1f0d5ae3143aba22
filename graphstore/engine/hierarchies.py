"""Traversal of hierarchies on demand, so that their transitive closure is never stored."""

from collections.abc import Sequence

import numpy as np

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, find_atom
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys


@jit
def expand_breadth_first(graph: Adjacency, queue: Keys, size: int, edge_types: Keys, distances: Keys) -> int:
    """Append to `queue[:size]` every entity reachable from it along `edge_types`, and return the new size.

    `distances` is updated too. It is 0 for an entity that is not in the queue, and at least 1 for an entity that is.
    """
    first_atom, first_edge, atom_edge_types, target = graph.first_atom, graph.first_edge, graph.edge_type, graph.target
    index = 0
    while index < size:
        for edge_type in edge_types:
            atom = find_atom(first_atom, atom_edge_types, queue[index] + 0, edge_type + 0)
            if atom >= 0:
                for edge in range(first_edge[atom], first_edge[atom + 1]):
                    if not distances[target[edge]]:
                        distances[target[edge]], queue[size] = distances[queue[index]] + 1, target[edge]
                        size += 1
        index += 1
    return size


@jit
def compute_distances(graph: Adjacency, sources: Keys, edge_types: Keys) -> Keys:
    """Return, by entity, 1 plus its shortest distance from `sources` along `edge_types`, or 0 if it is unreachable."""
    queue, distances = np.empty(len(graph.first_atom) - 1, np.int32), np.zeros(len(graph.first_atom) - 1, np.int32)
    for index, source in enumerate(sources):
        queue[index], distances[source] = source, 1
    expand_breadth_first(graph, queue, len(sources), edge_types, distances)
    return distances


@jit
def collect_descendants(graph: Adjacency, roots: Keys, edge_types: Keys) -> Keys:
    """Return `roots` and every entity reachable from them along `edge_types`."""
    return np.flatnonzero(compute_distances(graph, roots, edge_types)).astype(np.int32)


def make_upward_edge_types(relations: Sequence[int]) -> Keys:
    """Return the edge types of the hierarchy `relations` that lead from a child to its parents."""
    return make_edge_type(np.array(relations, dtype=np.int32))


def make_downward_edge_types(relations: tuple[int, ...]) -> Keys:
    """Return the edge types of the hierarchy `relations` that lead from a parent to its children."""
    return make_edge_type(np.array(relations, dtype=np.int32), inverse=True)
