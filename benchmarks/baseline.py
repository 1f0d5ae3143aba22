"""The speed baseline and the tests' oracle: pure Python over a dict of sets."""

import math
import random
from collections import defaultdict
from decimal import Decimal
from typing import assert_never

from abduce.graphstore.edge_types import get_relation, invert_edge_type, is_inverse, make_edge_type
from abduce.graphstore.engine.splits import Graph, get_last_split_index
from abduce.graphstore.language.tree import Aggregate, And, Anything, Below, Entity, Hypothesis, Not, Or, Project, Range
from abduce.graphstore.store.directory import GraphStore
from abduce.model.sampling.sampler import MAX_SAMPLED_OBSERVATION_SIZE

_Atom = tuple[int, int, bool]  # anchor, relation, inverse


class _SampleRejectedError(Exception):
    """A grounding is degenerate, so sampling has to start again."""


class SetBaseline:
    """The facts of `graph` in `store` as Python sets, with direct implementations of the paper's algorithms."""

    def __init__(self, store: GraphStore, graph: Graph) -> None:
        self._all_entities = set(range(store.entity_count)).difference(store.snapshot.retired_entities.tolist())
        self._values = store.graph_data.values.tolist()
        self.targets_by_atom: defaultdict[_Atom, set[int]] = defaultdict(set)
        self._atoms_by_target: defaultdict[int, list[_Atom]] = defaultdict(list)
        for head, relation, tail, split in store.graph_data.facts.tolist():
            if split <= get_last_split_index(graph):
                for atom, target in (((head, relation, False), tail), ((tail, relation, True), head)):
                    self.targets_by_atom[atom].add(target)
                    self._atoms_by_target[target].append(atom)
        self._entities_with_facts = list(self._atoms_by_target)

    def compute_conclusion(self, tree: Hypothesis) -> set[int]:
        """Return the entity keys that satisfy `tree`, by the definition of each node type."""
        match tree:
            case Entity(key):
                return {key}
            case Anything():
                return self._all_entities
            case Project(relation, inverse, of):
                return set().union(
                    *(self.targets_by_atom.get((key, relation, inverse), ()) for key in self.compute_conclusion(of))
                )
            case Range(low, high, is_date):
                return {key for key, value in enumerate(self._values[is_date]) if low <= value <= high}
            case Below(relations, of):
                descendants, previous_size = set(self.compute_conclusion(of)), -1
                while previous_size < (previous_size := len(descendants)):
                    descendants |= {
                        child
                        for relation in relations
                        for child in self._follow_edges(descendants, make_edge_type(relation, inverse=True))
                    }
                return descendants
            case Aggregate():
                allowed_items = self.compute_conclusion(tree.of)
                return {key for key in self._all_entities if self._is_aggregate_in_range(tree, key, allowed_items)}
            case Not(of):
                return self._all_entities - self.compute_conclusion(of)
            case Or(branches):
                return set().union(*map(self.compute_conclusion, branches))
            case And(branches):
                included = [self.compute_conclusion(branch) for branch in branches if not isinstance(branch, Not)]
                excluded = [self.compute_conclusion(branch.of) for branch in branches if isinstance(branch, Not)]
                return set.intersection(*(included or [self._all_entities])).difference(*excluded)
        assert_never(tree)

    def _follow_edges(self, keys: set[int], edge_type: int) -> set[int]:
        """Return the targets of the edges of `edge_type` that start at any of `keys`."""
        relation, inverse = get_relation(edge_type), is_inverse(edge_type)
        return set().union(*(self.targets_by_atom.get((key, relation, inverse), ()) for key in keys))

    def _is_aggregate_in_range(self, tree: Aggregate, key: int, allowed_items: set[int]) -> bool:
        """Return whether the aggregate `tree` of entity `key`, over its items in `allowed_items`, is in its range."""
        items = {key}
        for edge_type in tree.path:
            items = self._follow_edges(items, invert_edge_type(edge_type))
        items &= allowed_items
        if tree.function == "count":
            return bool(items) and tree.range.low <= len(items) <= tree.range.high
        tails = [tail for item in items for tail in self._follow_edges({item}, invert_edge_type(tree.edge_types[-1]))]
        values = [value for tail in tails if not math.isnan(value := self._values[tree.range.is_date][tail])]
        if not values:
            return False
        exact_sum = sum(Decimal(repr(value)) for value in values)
        aggregate = {"sum": float(exact_sum), "min": min(values), "max": max(values)}[tree.function]
        return bool(tree.range.low <= aggregate <= tree.range.high)

    def find_best_atom(self, observation: set[int]) -> _Atom | None:
        """Return the atom whose targets have the highest Jaccard with `observation` (Bai et al., 2024, Algorithm 4)."""

        def compute_jaccard(atom: _Atom) -> float:
            return len(self.targets_by_atom[atom] & observation) / len(self.targets_by_atom[atom] | observation)

        candidates = {atom for entity in observation for atom in self._atoms_by_target[entity]}
        return max(candidates, key=compute_jaccard, default=None)

    def sample_pair(self, template: Hypothesis, rng: random.Random) -> tuple[set[int], Hypothesis]:
        """Sample an observation and its hypothesis, of the pattern `template` (Bai et al., 2024, Algorithm 1)."""
        while True:
            try:
                tree, _ = self._sample_grounding(template, rng.choice(self._entities_with_facts), rng)
            except _SampleRejectedError:
                continue
            if 0 < len(conclusion := self.compute_conclusion(tree)) <= MAX_SAMPLED_OBSERVATION_SIZE:
                return conclusion, tree

    def _sample_grounding(self, template: Hypothesis, target: int, rng: random.Random) -> tuple[Hypothesis, int | None]:
        """Return a grounding of `template` that reaches `target`, and the source of its last edge if that is unique."""
        match template:
            case Entity() | Anything() | Range() | Below() | Aggregate():
                return Entity(target), None
            case Project(of=of):
                source, relation, inverse = rng.choice(self._atoms_by_target[target])
                operand, _ = self._sample_grounding(of, source, rng)
                if isinstance(operand, Project) and (operand.relation, operand.inverse) == (relation, not inverse):
                    raise _SampleRejectedError
                return Project(relation, inverse, operand), source
            case Not(of):
                operand, operand_source = self._sample_grounding(of, target, rng)
                return Not(operand), operand_source
            case Or(branches):
                targets = rng.sample([target, rng.choice(self._entities_with_facts)], 2)
                pairs = zip(branches, targets, strict=True)
                return Or(tuple(self._sample_grounding(*pair, rng)[0] for pair in pairs)), None
        (left, left_source), (right, right_source) = (
            self._sample_grounding(branch, target, rng) for branch in template.of
        )
        if left_source == right_source:
            raise _SampleRejectedError
        return And((left, right)), None
