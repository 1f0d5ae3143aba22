"""Two representations of a set of facts: sorted integer codes for set operations, and sparse matrices for joins."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from abduce.graphstore.edge_types import get_relation, is_inverse, make_edge_type
from abduce.graphstore.engine.sets import Keys

FactCodes: TypeAlias = NDArray[np.int64]  # (relation × entity_count + head) × entity_count + tail

_PATHS_PER_CHUNK = 2_000_000


def encode_triples(triples: Keys, entity_count: int) -> FactCodes:
    """Encode each (head, relation, tail) row of `triples` as an integer. Codes sort by relation, head and tail."""
    heads, relations, tails = triples.astype(np.int64).T
    codes: FactCodes = (relations * entity_count + heads) * entity_count + tails
    return codes


def decode_triples(codes: FactCodes, entity_count: int) -> Keys:
    """Decode `codes`, which were encoded with `entity_count`, into (head, relation, tail) rows."""
    quotients, tails = np.divmod(codes, entity_count)
    relations, heads = np.divmod(quotients, entity_count)
    return np.column_stack([heads, relations, tails]).astype(np.int32)


def is_in_sorted(codes: FactCodes, sorted_codes: FactCodes) -> NDArray[np.bool_]:
    """Return whether each of `codes` is in `sorted_codes`, by binary search."""
    if not len(sorted_codes):
        return np.zeros(len(codes), dtype=np.bool_)
    return np.asarray(sorted_codes[np.minimum(np.searchsorted(sorted_codes, codes), len(sorted_codes) - 1)] == codes)


class FactMatrices(dict[int, csr_array]):
    """Maps an edge type to its boolean adjacency matrix, which is built on first access from the sorted `codes`."""

    def __init__(self, codes: FactCodes, entity_count: int) -> None:
        self.codes, self.entity_count = codes, entity_count

    def get_relation_codes(self, relation: int) -> FactCodes:
        """Return the sorted codes of the facts of `relation`."""
        start, end = np.searchsorted(self.codes, np.array([relation, relation + 1]) * self.entity_count**2)
        return self.codes[start:end]

    def __missing__(self, edge_type: int) -> csr_array:
        heads, _, tails = decode_triples(self.get_relation_codes(get_relation(edge_type)), self.entity_count).T
        coordinates = (tails, heads) if is_inverse(edge_type) else (heads, tails)
        self[edge_type] = csr_array((np.ones(len(heads), dtype=np.bool_), coordinates), shape=(self.entity_count,) * 2)
        return self[edge_type]

    def iter_derived_facts(self, body: Sequence[int], head_edge_type: int) -> Iterator[FactCodes]:
        """Yield the facts that link, by `head_edge_type`, the two ends of each path along the edge types `body`.

        `body` has one or two edge types. Each fact is yielded once, in sorted chunks that bound memory use. Self-loops
        are omitted unless the head relation already has one, so that, for example, nobody becomes their own sibling.
        """
        first_matrix, head_relation = self[body[0]], get_relation(head_edge_type)
        boundaries = [0, self.entity_count]
        if len(body) == 2:
            cumulative_paths = np.cumsum(first_matrix @ np.diff(self[body[1]].indptr).astype(np.int64))
            thresholds = np.arange(_PATHS_PER_CHUNK, cumulative_paths[-1], _PATHS_PER_CHUNK)
            boundaries[1:1] = np.searchsorted(cumulative_paths, thresholds).tolist()
        has_self_loops = self[make_edge_type(head_relation)].diagonal().any()
        for start, end in pairwise(boundaries):
            chunk = first_matrix if len(boundaries) == 2 else first_matrix[start:end]
            rows, columns = (chunk @ self[body[1]] if len(body) == 2 else chunk).nonzero()
            sources, targets = rows.astype(np.int64) + start, columns.astype(np.int64)
            heads, tails = (targets, sources) if is_inverse(head_edge_type) else (sources, targets)
            codes = (head_relation * self.entity_count + heads) * self.entity_count + tails
            yield np.sort(codes if has_self_loops else codes[heads != tails])
