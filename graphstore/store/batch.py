"""Batched evaluation of hypotheses in Kùzu, with one query per level of projections and direction."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import get_relation, is_inverse
from abduce.graphstore.engine.conclusions import ConclusionCache
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, concatenate_ranges, sort_unique
from abduce.graphstore.engine.splits import Graph, get_last_split_index
from abduce.graphstore.language.tree import Anything, Entity, Hypothesis, Project, Range, get_operands
from abduce.graphstore.store.database import Database, to_integer_array
from abduce.graphstore.store.queries import build_neighbors_query, build_relation_facts_query, build_targets_query

_MAX_KEYS_PER_CHUNK = 1 << 21  # bounds the memory of one query
_INDEX_CACHE_SIZE = 64
_MAX_PREFETCH_TREE_COUNT = 100  # up to this, the number of queries costs more than their size

# Projections, as ordered sets, by (number of projections beneath them, whether they are inverse).
_Levels: TypeAlias = defaultdict[tuple[int, bool], dict[Project, None]]


def fetch_keys_by_offset(database: Database) -> Keys:
    """Return a table from Kùzu's internal node offsets to entity keys. A retired entity leaves an unused offset."""
    offsets, keys = map(to_integer_array, database.query("MATCH (n:Entity) RETURN offset(id(n)), n.key").columns)
    keys_by_offset = np.zeros(offsets.max(initial=0) + 1, np.int32)
    keys_by_offset[offsets] = keys
    return keys_by_offset


class BatchEvaluator:
    """Evaluates trees on the facts of `graph` in `database`, plus those of `inferred_index`.

    `keys_by_offset` is from `fetch_keys_by_offset`. `index` supplies the schema and predicts which facts to prefetch.
    """

    def __init__(
        self, database: Database, keys_by_offset: Keys, index: Index, graph: Graph, inferred_index: Index | None
    ) -> None:
        self._database, self._keys_by_offset, self._graph = database, keys_by_offset, graph
        self._index, self._inferred_index = index, inferred_index
        self._entity_count, self._relation_count = index.entity_count, len(index.schema.relation_types)
        # These are cached because each call scans every fact. The weak proxy avoids a reference cycle.
        self._get_relation_index = lru_cache(_INDEX_CACHE_SIZE)(
            partial(BatchEvaluator._fetch_relation_index, weakref.proxy(self))
        )
        self._get_all_targets = cache(partial(BatchEvaluator._fetch_all_targets, weakref.proxy(self)))

    def conclude(self, trees: Sequence[Hypothesis]) -> list[Keys]:
        """Return the conclusion of each of `trees`."""
        # The cache only has to project from all entities: the loop below fills in the other projections.
        conclusions = ConclusionCache(
            lambda _, edge_type: self._get_all_targets(edge_type), self._get_relation_index, self._entity_count
        )
        levels: _Levels = defaultdict(dict)
        for tree in trees:
            _group_by_level(tree, levels)
        should_prefetch = len(levels) > 2 and len(trees) <= _MAX_PREFETCH_TREE_COUNT and not self._inferred_index
        prefetched = self._prefetch_projections(levels) if should_prefetch else {}
        for level in sorted(levels):
            for node in filter(prefetched.__contains__, levels[level]):
                predicted_sources, targets = prefetched[node]
                if np.array_equal(predicted_sources, conclusions[node.of]):
                    conclusions[node] = targets
            conclusions.update(
                self._iter_projections([node for node in levels[level] if node not in conclusions], conclusions)
            )
        return [conclusions[tree] for tree in trees]

    def _prefetch_projections(self, levels: _Levels) -> dict[Project, tuple[Keys, Keys]]:
        """Evaluate all `levels` with one query per direction, from the sources that the index predicts.

        Return each projection's predicted sources and their targets, which are valid only if the prediction was right.
        """
        predicted, results = self._index.create_conclusion_cache(), dict[Project, tuple[Keys, Keys]]()
        for direction in (False, True):
            nodes = [node for (_, inverse), level in levels.items() if inverse == direction for node in level]
            results |= {node: (predicted[node.of], keys) for node, keys in self._iter_projections(nodes, predicted)}
        return results

    def _iter_projections(self, nodes: Iterable[Project], operands: ConclusionCache) -> Iterator[tuple[Project, Keys]]:
        """Yield each of `nodes`, which have the same direction, with its conclusion. `operands` has their sources."""
        for chunk in _iter_chunks(nodes, operands):
            sources = [operands[node.of] for node in chunk]
            yield from zip(chunk, self._project(sources, [node.edge_type for node in chunk]), strict=True)

    def _fetch_all_targets(self, edge_type: int) -> Keys:
        """Fetch every entity that is the target of an edge of `edge_type`."""
        rows = self._database.query(build_targets_query(edge_type, self._graph))
        stored_targets = self._keys_by_offset[to_integer_array(rows[0])]
        all_entities = np.arange(self._entity_count, dtype=np.int32)
        inferred_targets = (
            self._inferred_index.project(all_entities, edge_type) if self._inferred_index else stored_targets[:0]
        )
        return sort_unique(np.append(stored_targets, inferred_targets))

    def _fetch_relation_index(self, relations: tuple[int, ...]) -> Index:
        """Fetch and index every fact of `relations`, for ranges, hierarchies and aggregates."""
        parts = [np.zeros((0, 3), np.int32)]
        for relation in set(relations):
            rows = self._database.query(build_relation_facts_query(relation, self._graph))
            heads, tails = (self._keys_by_offset[to_integer_array(column)] for column in rows.columns)
            parts.append(np.column_stack([heads, np.full_like(heads, relation), tails]))
        if self._inferred_index:
            inferred = self._inferred_index.to_triples()
            parts = [np.unique(np.concatenate([*parts, inferred[np.isin(inferred[:, 1], relations)]]), axis=0)]
        return Index.from_triples(np.concatenate(parts), self._entity_count, self._index.schema)

    def _project(self, sources: Sequence[Keys], edge_types: Sequence[int]) -> list[Keys]:
        """Project each set in `sources` along its entry in `edge_types`, which all have the same direction."""
        sizes = [len(keys) for keys in sources]
        relations = np.repeat(get_relation(np.array(edge_types)), sizes)
        query_pairs = np.concatenate(sources).astype(np.int64) * self._relation_count + relations
        pairs, targets = self._fetch_edges(query_pairs, inverse=is_inverse(edge_types[0]))
        order = np.argsort(query_pairs)  # a search for sorted values is several times faster
        starts, ends = np.empty((2, len(query_pairs)), dtype=np.intp)
        starts[order], ends[order] = (np.searchsorted(pairs, query_pairs[order] + offset) for offset in (0, 1))

        projected = []
        position = 0
        for size in sizes:
            if size == 1:
                projected.append(targets[starts[position] : ends[position]])
            else:
                span = slice(position, position + size)
                projected.append(sort_unique(targets[concatenate_ranges(starts[span], ends[span])]))
            position += size
        if self._inferred_index:
            inferred_targets = map(self._inferred_index.project, sources, edge_types)
            return [sort_unique(np.append(*parts)) for parts in zip(projected, inferred_targets, strict=True)]
        return projected

    def _fetch_edges(self, pairs: NDArray[np.int64], *, inverse: bool) -> tuple[NDArray[np.int64], Keys]:
        """Fetch the edges of at least `pairs`, as sorted columns of (pair, target).

        A pair is `source * relation_count + relation`.
        """
        if not len(pairs):
            return pairs, np.empty(0, dtype=np.int32)
        sources, relations = np.divmod(pairs, self._relation_count)
        rows = self._database.query(
            build_neighbors_query(sort_unique(sources).astype(np.int32), inverse, self._entity_count)
        )
        source, relation, split, offset = map(to_integer_array, rows.columns)
        is_used = np.bincount(relations, minlength=self._relation_count) > 0
        kept_rows = np.flatnonzero(is_used[relation] & (split <= get_last_split_index(self._graph)))
        # Sorting packed integers is several times faster than sorting by two columns.
        packed = np.sort(
            (source[kept_rows] * self._relation_count + relation[kept_rows]) * self._entity_count
            + self._keys_by_offset[offset[kept_rows]]
        )
        edge_pairs, targets = np.divmod(packed, self._entity_count)
        return edge_pairs, targets.astype(np.int32)


def _group_by_level(tree: Hypothesis, levels: _Levels) -> int:
    """Add each projection in `tree` to `levels`, and return the tree's height in projections.

    A projection from all entities or from a range is fetched separately, so it is in no level and has height 0.
    """
    if not isinstance(tree, Project):
        return max([_group_by_level(operand, levels) for operand in get_operands(tree)], default=0)
    if isinstance(tree.of, (Anything, Range)):
        return 0
    height = 0 if isinstance(tree.of, Entity) else _group_by_level(tree.of, levels)
    levels[height, tree.inverse][tree] = None
    return height + 1


def _iter_chunks(nodes: Iterable[Project], conclusions: ConclusionCache) -> Iterator[list[Project]]:
    """Split `nodes` into chunks, ending a chunk once its operands have `_MAX_KEYS_PER_CHUNK` keys in total."""
    key_count, chunk = 0, []
    for node in nodes:
        chunk.append(node)
        key_count += len(conclusions[node.of])
        if key_count >= _MAX_KEYS_PER_CHUNK:
            yield chunk
            key_count, chunk = 0, []
    if chunk:
        yield chunk
