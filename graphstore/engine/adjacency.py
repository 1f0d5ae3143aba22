"""The index's adjacency arrays, and the kernels that follow an edge type through them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys

Masks: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.floating[Any]]


class Adjacency(NamedTuple):
    """A graph in two-level CSR form: each fact as a forward and an inverse edge, sorted by (source, edge type, target).

    An *atom* is the run of edges with the same source, its anchor, and the same edge type. Its targets are the
    conclusion of a hypothesis with a single projection.
    """

    first_atom: Keys  # by entity, plus an end sentinel
    first_edge: Keys  # by atom, plus an end sentinel
    anchor: Keys  # by atom
    edge_type: Keys  # by atom
    target: Keys  # by edge
    reverse_atom: Keys  # by edge: the atom of the opposite edge, which concludes this edge's source
    anchors_by_edge_type: Keys  # made by `pack_anchors`; read it with `get_anchors` and `count_anchors`
    values: Floats  # a row of numbers and a row of dates, by entity, or NaN. Empty rows if the graph has no values


def pack_anchors(anchors: Keys, edge_types: Keys) -> Keys:
    """Group the atoms' `anchors` by their `edge_types`, as `Adjacency.anchors_by_edge_type`.

    The layout is the edge type count, then each group's offset plus an end sentinel, then the groups. It is a single
    array because each array in `Adjacency` adds to the cost of every kernel call.
    """
    group_sizes = np.bincount(edge_types)
    edge_type_count = len(group_sizes)
    # NumPy's stable sort is a radix sort if the dtype has at most 16 bits.
    order = np.argsort(edge_types.astype(np.min_scalar_type(edge_type_count)), kind="stable")
    offsets = edge_type_count + 2 + np.append(0, np.cumsum(group_sizes))
    return np.concatenate([[edge_type_count], offsets, anchors[order]], dtype=np.int32)


def get_edge_type_count(anchors_by_edge_type: Keys) -> int:
    """Return the number of groups in `anchors_by_edge_type`: the highest edge type that has an edge, plus 1."""
    return int(anchors_by_edge_type[0])


@jit
def get_anchors(anchors_by_edge_type: Keys, edge_type: int) -> Keys:
    """Return the entities that have an edge of `edge_type`, as a view of `anchors_by_edge_type`."""
    if edge_type >= anchors_by_edge_type[0]:
        return anchors_by_edge_type[:0]
    return anchors_by_edge_type[anchors_by_edge_type[1 + edge_type] : anchors_by_edge_type[2 + edge_type]]


@jit
def count_anchors(anchors_by_edge_type: Keys, edge_type: int) -> int:
    """Count the entities that have an edge of `edge_type`, which must be less than `get_edge_type_count`."""
    anchor_count: int = anchors_by_edge_type[2 + edge_type] - anchors_by_edge_type[1 + edge_type]
    return anchor_count


@jit
def count_set_bits(mask: int) -> int:
    """Return the population count of the 64-bit `mask`."""
    mask -= (mask >> 1) & 0x5555555555555555
    mask = (mask & 0x3333333333333333) + ((mask >> 2) & 0x3333333333333333)
    return (((mask + (mask >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


@jit
def find_atom(first_atom: Keys, edge_types: Keys, anchor: int, edge_type: int) -> int:
    """Return the atom with `anchor` and `edge_type`, or -1. `first_atom` and `edge_types` are from an `Adjacency`."""
    for atom in range(first_atom[anchor], first_atom[anchor + 1]):
        if edge_types[atom] >= edge_type:
            return atom if edge_types[atom] == edge_type else -1
    return -1


@jit
def create_bitset(graph: Adjacency) -> Masks:
    """Allocate a scratch buffer with a zero bit for each entity of `graph`. Kernels must leave it zeroed."""
    return np.zeros(len(graph.first_atom) // 64 + 1, np.int64)


@jit
def project(graph: Adjacency, sources: Keys, edge_type: int, bitset: Masks, max_size: int) -> Keys:
    """Return the targets of the edges of `edge_type` from `sources`, possibly as a view of `graph`.

    `bitset` is from `create_bitset`. A result larger than `max_size` may be truncated, but stays larger than it.
    """
    first_atom, first_edge, edge_types, target = graph.first_atom, graph.first_edge, graph.edge_type, graph.target
    if len(sources) == len(first_atom) - 1:  # from all entities, the targets are those with an opposite edge
        return get_anchors(graph.anchors_by_edge_type, invert_edge_type(edge_type))
    single_atom, count, min_word_index, max_word_index = -1, 0, len(bitset), 0
    for source in sources:
        atom = find_atom(first_atom, edge_types, source, edge_type)
        if atom < 0:
            continue
        start, end = first_edge[atom], first_edge[atom + 1]
        if len(sources) == 1 or end - start > max_size:
            single_atom = atom
            break
        min_word_index = min(min_word_index, target[start] >> 6)
        max_word_index = max(max_word_index, target[end - 1] >> 6)
        for edge in range(start, end):
            word = bitset[target[edge] >> 6]
            bitset[target[edge] >> 6] = word | 1 << (target[edge] & 63)
            count += ~word >> (target[edge] & 63) & 1
        if count > max_size:
            break
    if single_atom >= 0:
        bitset[min_word_index : max_word_index + 1] = 0
        return target[first_edge[single_atom] : first_edge[single_atom + 1]]
    # Scanning the bitset yields the keys in sorted order.
    keys = np.empty(count, np.int32)
    count = 0
    for word_index in range(min_word_index, max_word_index + 1):
        word, bitset[word_index] = bitset[word_index], 0
        while word:
            keys[count] = 64 * word_index + count_set_bits(~word & (word - 1))
            count += 1
            word &= word - 1
    return keys[:count]
