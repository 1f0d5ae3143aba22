"""The reference semantics of a hypothesis tree as a set of entities."""

from collections.abc import Callable
from typing import Protocol, assert_never

import numpy as np

from abduce.graphstore.engine.adjacency import Adjacency, Floats
from abduce.graphstore.engine.aggregates import find_in_range, get_effective_bounds
from abduce.graphstore.engine.deadline import check_deadline
from abduce.graphstore.engine.hierarchies import collect_descendants, make_downward_edge_types
from abduce.graphstore.engine.sets import Keys, intersect, sort_unique, subtract
from abduce.graphstore.language.tree import (
    Aggregate,
    And,
    Anything,
    Below,
    Entity,
    Hypothesis,
    Not,
    Or,
    Project,
    Range,
    get_node_relations,
)


class _Index(Protocol):
    """The part of `Index` that evaluation uses. `Index` depends on this module."""

    adjacency: Adjacency

    def project(self, sources: Keys, edge_type: int) -> Keys: ...
    def compute_aggregates(self, tree: Aggregate, subjects: Keys, allowed_items: Keys) -> Floats: ...


class ConclusionCache(dict[Hypothesis, Keys]):
    """A mapping from any tree to its conclusion, which evaluates each distinct subtree once, on first access.

    `project` takes sources and an edge type. `get_index` returns an index with at least the facts of some relations.
    """

    def __init__(
        self, project: Callable[[Keys, int], Keys], get_index: Callable[[tuple[int, ...]], _Index], entity_count: int
    ) -> None:
        self._project, self._get_index, self._entity_count = project, get_index, entity_count

    def __missing__(self, tree: Hypothesis) -> Keys:
        check_deadline()
        self[tree] = conclusion = self._evaluate(tree)
        return conclusion

    def _evaluate(self, tree: Hypothesis) -> Keys:
        """Compute the conclusion of `tree` from the cached conclusions of its operands."""
        match tree:
            case Project(of=Range()):
                return self._get_index(get_node_relations(tree)).project(self[tree.of], tree.edge_type)
            case Project():
                return self._project(self[tree.of], tree.edge_type)
            case Entity(key):
                return np.array([key], dtype=np.int32)
            case Anything():
                return np.arange(self._entity_count, dtype=np.int32)
            case Or(branches):
                return sort_unique(np.concatenate([self[branch] for branch in branches]))
            case And(branches):
                return self._intersect_branches(branches)
            case Not():
                return self._intersect_branches((tree,))
            case Range(low, high, is_date):
                return find_in_range(self._get_index(()).adjacency.values[int(is_date)], low, high)
            case Below(relations, of):
                return collect_descendants(
                    self._get_index(relations).adjacency, self[of], make_downward_edge_types(relations)
                )
            case Aggregate():
                index, subjects = self._get_index(get_node_relations(tree)), self[tree.of]
                for edge_type in reversed(tree.path):
                    subjects = index.project(subjects, edge_type)
                bounds = get_effective_bounds(tree)
                aggregates = index.compute_aggregates(tree, subjects, self[tree.of])
                return np.take(subjects, find_in_range(aggregates, bounds.low, bounds.high))
        assert_never(tree)

    def _intersect_branches(self, branches: tuple[Hypothesis, ...]) -> Keys:
        """Intersect the positive `branches`, or start from all entities if there are none, and subtract the negated."""
        positive_conclusions = [self[branch] for branch in branches if not isinstance(branch, Not)]
        keys = positive_conclusions.pop() if positive_conclusions else np.arange(self._entity_count, dtype=np.int32)
        for other_keys in positive_conclusions:
            keys = intersect(keys, other_keys)
        for branch in branches:
            if isinstance(branch, Not):
                keys = subtract(keys, self[branch.of])
        return keys
