"""Proofs that a hypothesis holds for an entity, or that it does not."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, assert_never

import numpy as np

from abduce.graphstore.edge_types import invert_edge_type, make_edge_type
from abduce.graphstore.engine.hierarchies import compute_distances, make_downward_edge_types
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, has_key, intersect, to_keys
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
    make_projection,
)

_MAX_EXISTING_FACTS = 3  # per failed branch
_MAX_AGGREGATE_ITEMS = 20  # the items of a count or a sum whose facts are listed


class Triple(NamedTuple):
    """A fact, as keys."""

    head: int
    relation: int
    tail: int

    @classmethod
    def from_projection(cls, projection: Project, source: int, target: int) -> "Triple":
        """Return the fact by which `projection` leads from `source` to `target`."""
        head, tail = (target, source) if projection.inverse else (source, target)
        return cls(head, projection.relation, tail)


class FailedBranch(NamedTuple):
    """A `branch` that is false for `entity`, which is the observed entity or lies on a path from it to an anchor."""

    entity: int
    branch: Hypothesis
    existing_facts: list[Triple]  # some facts that the entity does have with the branch's relation


@dataclass
class Proof:
    """Whether a hypothesis holds for an entity, with the facts and the false branches that establish it."""

    holds: bool
    facts: list[Triple] = field(default_factory=list)
    negated_branches: list[FailedBranch] = field(default_factory=list)  # false, as an enclosing negation requires
    failed_branches: list[FailedBranch] = field(default_factory=list)
    # By entity and aggregate; NaN if the entity has no items.
    aggregate_values: dict[tuple[int, Aggregate], float] = field(default_factory=dict)


def compute_depths(index: Index, tree: Below) -> Keys:
    """Return each entity's depth under `tree`: 1 for its operand, 2 for their children and so on, and 0 outside."""
    return compute_distances(
        index.adjacency, index.create_conclusion_cache()[tree.of], make_downward_edge_types(tree.relations)
    )


class ProofBuilder:
    """Builds proofs from the facts of `index`, and caches the conclusions of subtrees between them."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._conclusions = index.create_conclusion_cache()
        self._get_depths = cache(partial(compute_depths, index))

    def build_proof(self, tree: Hypothesis, entity: int) -> Proof:
        """Prove or refute that `tree` concludes `entity`."""
        proof = Proof(self._is_true(tree, entity))
        if proof.holds:
            self._prove(tree, entity, proof)
        else:
            self._refute(tree, entity, proof, proof.failed_branches)
        proof.facts = list(dict.fromkeys(proof.facts))
        return proof

    def _is_true(self, tree: Hypothesis, entity: int) -> bool:
        """Return whether `tree` holds for `entity`, without computing the complement for a negation."""
        if isinstance(tree, Not):
            return not self._is_true(tree.of, entity)
        return has_key(self._conclusions[tree], entity)

    def _prove(self, tree: Hypothesis, entity: int, proof: Proof) -> None:
        """Add to `proof` the evidence for `tree`, which must hold for `entity`."""
        match tree:
            case Entity() | Anything() | Range():
                pass
            case Below(relations, operand):
                depths = self._get_depths(tree)
                while depths[entity] > 1:
                    parent_facts = self._list_outgoing_facts(relations, entity)
                    proof.facts.append(next(fact for fact in parent_facts if depths[fact.tail] == depths[entity] - 1))
                    entity = proof.facts[-1].tail
                self._prove(operand, entity, proof)
            case Aggregate():
                self._add_aggregate_evidence(tree, entity, proof)
            case Project(of=operand):
                sources = self._index.project(to_keys([entity]), invert_edge_type(tree.edge_type))
                source = int(intersect(sources, self._conclusions[operand])[0])
                proof.facts.append(Triple.from_projection(tree, source, entity))
                self._prove(operand, source, proof)
            case And(branches):
                for branch in branches:
                    self._prove(branch, entity, proof)
            case Or(branches):
                self._prove(next(branch for branch in branches if self._is_true(branch, entity)), entity, proof)
            case Not(Not(operand)):
                self._prove(operand, entity, proof)
            case Not(operand):
                self._refute(operand, entity, proof, proof.negated_branches)
            case _:
                assert_never(tree)

    def _list_outgoing_facts(self, relations: tuple[int, ...], head: int) -> list[Triple]:
        """Return the facts with this `head` and one of `relations`."""
        return [
            Triple(head, relation, tail)
            for relation in relations
            for tail in self._index.project(to_keys([head]), make_edge_type(relation)).tolist()
        ]

    def _add_aggregate_evidence(self, tree: Aggregate, entity: int, proof: Proof) -> None:
        """Add to `proof` the value of `tree` for `entity`, and the facts for its first items.

        For a minimum or a maximum, only the item that attains it is included.
        """
        index, allowed, frontiers = self._index, self._conclusions[tree.of], [to_keys([entity])]
        proof.aggregate_values[entity, tree] = value = float(index.compute_aggregates(tree, frontiers[0], allowed)[0])
        for edge_type in tree.path:
            frontiers.append(index.project(frontiers[-1], invert_edge_type(edge_type)))
        items = intersect(frontiers[-1], allowed)
        if tree.function != "count":
            item_values = index.compute_aggregates(replace(tree, edge_types=tree.edge_types[-1:]), items, items)
            items = items[~np.isnan(item_values)] if tree.function == "sum" else items[item_values == value][:1]
        for item in items[:_MAX_AGGREGATE_ITEMS].tolist():
            path_facts, source = list[Triple](), item
            for edge_type, frontier in zip(reversed(tree.path), reversed(frontiers[:-1]), strict=True):
                target = int(intersect(index.project(to_keys([source]), edge_type), frontier)[0])
                path_facts.insert(0, Triple.from_projection(make_projection(edge_type, tree.of), source, target))
                source = target
            proof.facts += path_facts + self._list_outgoing_facts(get_node_relations(tree)[len(tree.path) :], item)
            self._prove(tree.of, item, proof)

    def _refute(self, tree: Hypothesis, entity: int, proof: Proof, failures: list[FailedBranch]) -> None:
        """Append to `failures` the branches that make `tree` false for `entity`, and add their evidence to `proof`."""
        match tree:
            case Entity() | Anything() | Range():
                failures.append(FailedBranch(entity, tree, []))
            case Below(relations):
                facts = self._list_outgoing_facts(relations, entity)[:_MAX_EXISTING_FACTS]
                failures.append(FailedBranch(entity, tree, facts))
            case Aggregate():
                failures.append(FailedBranch(entity, tree, []))
                self._add_aggregate_evidence(tree, entity, proof)
            case Project():
                sources = self._index.project(to_keys([entity]), invert_edge_type(tree.edge_type))[:_MAX_EXISTING_FACTS]
                facts = [Triple.from_projection(tree, source, entity) for source in sources.tolist()]
                failures.append(FailedBranch(entity, tree, facts))
            case Not(operand):
                failures.append(FailedBranch(entity, tree, []))
                self._prove(operand, entity, proof)
            case And(branches) | Or(branches):
                for branch in branches:
                    if not self._is_true(branch, entity):
                        self._refute(branch, entity, proof, failures)
            case _:
                assert_never(tree)
