"""Inference of the facts that were most likely withheld from a graph, by rules between pairs of edge types.

If entity pairs that have one edge type nearly always have another too (a symmetric relation, or two inverse
relations), an exception is more likely a withheld fact than a false one.
"""

from weakref import WeakKeyDictionary

import numpy as np

from abduce.graphstore.edge_types import get_relation, is_forward
from abduce.graphstore.engine.cache import Arrays
from abduce.graphstore.engine.edges import Edges
from abduce.graphstore.engine.index import Index

# With 20% of the facts withheld, an exact rule has a confidence of 0.8. Well below that, a fact that the rule implies
# is more likely false than withheld.
_MIN_CONFIDENCE = 0.6
_PSEUDO_FAILURE_COUNT = 3  # smoothing, so that a few coincidences do not make a rule

# None means that no fact is implied. Storing the key itself as the value would keep it alive.
_implied_indexes: "WeakKeyDictionary[Index, Index | None]" = WeakKeyDictionary()


def add_implied_facts(index: Index) -> Index:
    """Return an index of `index` plus its implied facts, or `index` if it has none. Cached while `index` is alive."""
    if index not in _implied_indexes:
        edges = index.cache.get_or_build("implied", lambda: _build_edges(index))
        _implied_indexes[index] = Index(Edges(**edges), index.schema) if edges else None
    return _implied_indexes[index] or index


def _build_edges(index: Index) -> Arrays:
    """Return the `Edges` arrays of the stated and implied facts of `index`, or an empty dict if none is implied."""
    from scipy.sparse import csr_array  # slow to import, and not needed for the default graph

    graph = index.adjacency
    sources = np.repeat(graph.anchor, index.atom_sizes).astype(np.int64)
    edge_types = np.repeat(graph.edge_type, index.atom_sizes)
    pairs, pair_by_edge = np.unique(sources * index.entity_count + graph.target, return_inverse=True)
    incidence = csr_array((np.ones(len(edge_types), dtype=np.int32), (pair_by_edge, edge_types)))  # pairs × edge types

    rules = (incidence.T @ incidence).tocoo()  # edge types × edge types: the number of pairs that have both
    is_confident = rules.data >= _MIN_CONFIDENCE * (np.bincount(edge_types)[rules.row] + _PSEUDO_FAILURE_COUNT)
    rules.data = (is_confident | (rules.row == rules.col)).astype(np.int32)
    pair_indices, all_edge_types = (incidence @ rules.tocsr()).nonzero()
    if len(all_edge_types) == len(edge_types):
        return {}

    forward_mask = is_forward(all_edge_types)
    heads, tails = np.divmod(pairs[pair_indices[forward_mask]], index.entity_count)
    facts = np.column_stack([heads, get_relation(all_edge_types[forward_mask]), tails]).astype(np.int32)
    return Edges.from_facts(facts, index.entity_count)._asdict()
