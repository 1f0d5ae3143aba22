"""The guide: it lists the candidate next actions of a partial hypothesis, with features computed from the graph.

Actions are generated in prefix order, so the subtree being generated always has a *goal*: the target entities that it
should conclude, and the true and false positives that each would add to the whole hypothesis. A projection moves the
goal one edge back. A complete first branch sets the goal of the second: to remove its false positives under `and`,
or to cover the rest of the observation under `or`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.adjacency import Floats, Masks
from abduce.graphstore.engine.conclusions import ConclusionCache
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, subsample_evenly
from abduce.graphstore.language.tree import And, Entity, Hypothesis, Not, Or, make_projection
from abduce.model.generator import guide_kernels as kernels
from abduce.model.generator.architecture import MAX_INPUT_ENTITIES
from abduce.model.generator.decoding_constraints import ALLOWED, DISALLOWED, PREFERRED, DecodingConstraints
from abduce.model.generator.grammar import TRANSITIONS
from abduce.model.generator.guide_kernels import AtomScores, CandidateAtoms, ProbeWeights, TargetEntities
from abduce.model.generator.tokens import Action, ActionType
from abduce.model.search.context import MOST_PROBES

_MAX_OPTIONS = 24  # per action type
_MAX_EDGES_PER_GOAL = 20_000
_COUNTEREXAMPLE_COST = 4  # a counterexample counts as this many false positives per observed entity

# Maps keys to their priorities, as `DecodingConstraints.classify_actions` does, or to None without constraints.
_KeyClassifier = Callable[[Keys], NDArray[np.int64] | None]


class ActionOptions(NamedTuple):
    """The candidate next actions of a decoding state, with a row for each."""

    action_types: NDArray[np.int64]
    keys: NDArray[np.int64]
    next_prefixes: NDArray[np.int64]  # the index in PREFIXES after the action
    features: NDArray[np.float32]  # (options, FEATURE_COUNT)
    is_preferred: NDArray[np.bool_]  # whether it leads to a required entity or relation


class Guide:
    """Builds decoding states on the graph `index`. It is reusable but not thread-safe, since they share a buffer."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._scratch = np.zeros(len(index.atom_sizes), dtype=np.int32)

    def build_initial_state(
        self, observation: Keys, counterexamples: Keys | None = None, constraints: DecodingConstraints | None = None
    ) -> "DecodingState":
        """Return the state before any action, whose goal is to conclude `observation` and no `counterexamples`."""
        probes = subsample_evenly(np.arange(len(observation)), MAX_INPUT_ENTITIES)
        bits = 1 << np.arange(len(probes))
        masks = np.zeros(len(observation), dtype=np.int64)
        masks[probes] = bits
        weights = ProbeWeights(
            coverage_masks=bits,
            false_positives=np.zeros(len(bits)),
            is_negated=False,
            sibling_coverage=0,
            sibling_false_positives=0.0,
            entities_per_probe=len(observation) / len(bits),
            observation_size=len(observation),
        )
        targets = TargetEntities(observation, masks, np.zeros(len(masks)), (masks != 0) / len(bits))
        if counterexamples is not None and (count := len(counterexamples)):
            costs = np.full(count, float(_COUNTEREXAMPLE_COST * len(observation)))
            order = np.argsort(entities := np.append(observation, counterexamples))
            targets = TargetEntities(
                entities[order],
                np.pad(masks, (0, count))[order],
                np.append(targets.false_positives, costs)[order],
                np.pad(targets.walk_probabilities, (0, count))[order],
            )
        conclusions = self._index.create_conclusion_cache()
        inputs = _GuideInputs(self._index, conclusions, observation, targets.entities, self._scratch, constraints)
        return DecodingState(0, _Goal(inputs, targets, weights, non_target_cost=1.0), ())


@dataclass(frozen=True)
class _GuideInputs:
    """What all goals for an observation have in common."""

    index: Index
    conclusions: ConclusionCache
    observation: Keys
    root_targets: Keys  # the observation and the counterexamples; the same object as `observation` if there are none
    scratch: Keys  # by atom, and all zero between kernel calls
    constraints: DecodingConstraints | None


@dataclass(frozen=True)
class _Goal:
    """The entities that a subtree should conclude, and how its conclusion affects the whole hypothesis's score."""

    inputs: _GuideInputs
    targets: TargetEntities
    weights: ProbeWeights
    non_target_cost: float  # the false positives expected from concluding an entity that is not a target
    parent_edge_type: int | None = None  # of the projection applied to the targets; None if they are the probes
    cached_candidates: CandidateAtoms | None = None  # from an earlier goal with the same targets

    @cached_property
    def candidates(self) -> CandidateAtoms:
        """The atoms that conclude some target."""
        if self.cached_candidates:
            return self.cached_candidates
        # At the root, the budget covers every edge of the graph.
        is_root = self.targets.entities is self.inputs.root_targets
        edge_budget = 2 * self.inputs.index.fact_count if is_root else _MAX_EDGES_PER_GOAL
        return kernels.find_candidate_atoms(self.inputs.index.adjacency, self.targets, edge_budget, self.inputs.scratch)

    @cached_property
    def candidate_scores(self) -> AtomScores:
        return kernels.score_atoms(self.candidates, self.non_target_cost, self.weights)

    @cached_property
    def candidate_edge_types(self) -> Keys:
        """By candidate atom: its edge type, or -1 if it leads to no probe."""
        graph, candidates = self.inputs.index.adjacency, self.candidates
        return np.where(candidates.probe_masks != 0, graph.edge_type[candidates.atoms], np.int32(-1))

    @cached_property
    def pooled_features(self) -> NDArray[np.float32]:
        """(1, FEATURE_COUNT): the features of all candidate atoms as one group, for an `and`, `or` or `not` action."""
        groups = np.minimum(self.candidate_edge_types, 0)
        return self._compute_features(self.candidates, self.candidate_scores, groups, 1)

    @cached_property
    def edge_type_features(self) -> tuple[Keys, NDArray[np.float32]]:
        """The distinct edge types of the candidate atoms, and a row of features for each."""
        by_atom = self.candidate_edge_types
        edge_types = np.flatnonzero(np.bincount(by_atom + 1)[1:]).astype(np.int32)
        groups = np.where(by_atom < 0, -1, np.searchsorted(edge_types, by_atom)).astype(np.int32)
        return edge_types, self._compute_features(self.candidates, self.candidate_scores, groups, len(edge_types))

    def select_edge_types(self, classify: _KeyClassifier) -> tuple[Keys, NDArray[np.float32]]:
        """Return the best edge types that `classify` allows for a projection, and their features."""
        edge_types, features = self.edge_type_features
        rows = _select_top_options(features[:, kernels.HEURISTIC_FEATURES].sum(1), classify(edge_types))
        return edge_types[rows], features[rows]

    def select_anchors(self, edge_type: int, classify: _KeyClassifier) -> tuple[Keys, NDArray[np.float32]]:
        """Return the best anchors that `classify` allows for a projection along `edge_type`, and their features."""
        graph, candidates, scores = self.inputs.index.adjacency, self.candidates, self.candidate_scores
        rows = np.flatnonzero(self.candidate_edge_types == edge_type)
        recall_per_probe = self.weights.entities_per_probe / self.weights.observation_size
        recalls = np.bitwise_count(scores.coverage_masks[rows]) * recall_per_probe
        heuristic_scores = scores.jaccards[rows] + recalls + 1e-3 * candidates.walk_probabilities[rows]
        rows = rows[_select_top_options(heuristic_scores, classify(graph.anchor[candidates.atoms[rows]]))]
        selected = CandidateAtoms._make(column[rows] for column in candidates)
        if self.parent_edge_type is not None and self.non_target_cost:
            # Few atoms remain, so their non-targets' edges are counted instead of assuming `non_target_cost` for each.
            false_positives = selected.false_positives + kernels.estimate_non_target_false_positives(
                graph, selected.atoms, self.targets.entities, self.parent_edge_type
            )
            selected_scores = kernels.score_atoms(selected._replace(false_positives=false_positives), 0.0, self.weights)
        else:
            selected_scores = AtomScores._make(column[rows] for column in scores)
        groups = np.arange(len(rows), dtype=np.int32)
        return graph.anchor[selected.atoms], self._compute_features(selected, selected_scores, groups, len(rows))

    def build_operand_goal(self, edge_type: int) -> "_Goal":
        """Return the goal of the operand of a projection along `edge_type`. Its targets are the candidates' anchors."""
        index, candidates = self.inputs.index, self.candidates
        rows = np.flatnonzero(index.adjacency.edge_type[candidates.atoms] == edge_type)
        rows = rows[np.argsort(candidates.atoms[rows])]
        atoms = candidates.atoms[rows]
        targets = TargetEntities(
            index.adjacency.anchor[atoms],
            candidates.probe_masks[rows],
            candidates.false_positives[rows] + self.non_target_cost * candidates.non_target_counts[rows],
            candidates.walk_probabilities[rows],
        )
        # Assume that half of the non-target entities have an edge of this type.
        non_target_cost = self.non_target_cost * index.atom_sizes[atoms].mean() / 2
        return _Goal(self.inputs, targets, self.weights, non_target_cost, edge_type)

    @cached_property
    def negation(self) -> "_Goal":
        """The goal of the operand of a `not`."""
        return replace(self, weights=self.weights._replace(is_negated=True), cached_candidates=self.candidates)

    def build_union_goal(self, first_branch: Hypothesis) -> "_Goal":
        """Return the goal of the second branch of an `or`, which is to cover what `first_branch` does not."""
        _, masks, costs = self._evaluate_branch(first_branch)
        weights = self.weights._replace(
            sibling_coverage=int(np.bitwise_or.reduce(masks)), sibling_false_positives=float(costs.sum())
        )
        return replace(self, weights=weights, cached_candidates=self.candidates)

    def build_intersection_goal(self, first_branch: Hypothesis) -> "_Goal":
        """Return the goal of the second branch of an `and`. Its probes are sampled from `first_branch`'s conclusion."""
        entities, masks, costs = self._evaluate_branch(first_branch)
        positives, negatives = np.flatnonzero(masks), np.flatnonzero((masks == 0) & (costs > 0))
        positive_count = min(len(positives), max(MOST_PROBES // 2 + 1, MOST_PROBES - len(negatives)))
        negative_count = min(len(negatives), MOST_PROBES - positive_count)
        sampled_negatives = subsample_evenly(negatives, negative_count)
        if self.inputs.root_targets is not self.inputs.observation:
            # Entities that lead to a counterexample are sampled first, so that the sample cannot miss them.
            is_costly = costs[negatives] >= _COUNTEREXAMPLE_COST * self.weights.observation_size
            costly = subsample_evenly(negatives[is_costly], negative_count)
            remainder = subsample_evenly(np.setdiff1d(negatives, costly), negative_count - len(costly))
            sampled_negatives = np.append(costly, remainder)
        rows = np.sort(np.append(subsample_evenly(positives, positive_count), sampled_negatives))
        is_positive = masks[rows] != 0
        sample_weights = np.where(
            is_positive, len(positives) / max(1, positive_count), len(negatives) / max(1, negative_count)
        )
        weights = self.weights._replace(coverage_masks=masks[rows], false_positives=costs[rows] * sample_weights)
        walk_probabilities = np.where(is_positive, 1.0, 0.25) / len(rows)
        targets = TargetEntities(entities[rows], 1 << np.arange(len(rows)), np.zeros(len(rows)), walk_probabilities)
        return _Goal(self.inputs, targets, weights, non_target_cost=0.0)

    def _evaluate_branch(self, branch: Hypothesis) -> tuple[Keys, Masks, Floats]:
        """Return the conclusion of `branch`, and the probe mask and the false positives that each entity leads to.

        The masks are over the observation's probes: in the 13 patterns, no other goal has an `and` or `or` under it.
        """
        graph, entities, targets = self.inputs.index.adjacency, self.inputs.conclusions[branch], self.targets
        rows = np.minimum(np.searchsorted(targets.entities, entities), len(targets.entities) - 1)
        is_target = targets.entities[rows] == entities
        costs = 1.0 if self.parent_edge_type is None else kernels.count_edges(graph, entities, self.parent_edge_type)
        return (
            entities,
            targets.probe_masks[rows] * is_target,
            np.where(is_target, targets.false_positives[rows], costs),
        )

    def _compute_features(
        self, candidates: CandidateAtoms, scores: AtomScores, groups: Keys, group_count: int
    ) -> NDArray[np.float32]:
        """Return a row of features for each of `group_count` groups of `candidates`, under this goal's weights."""
        graph, observation = self.inputs.index.adjacency, self.inputs.observation
        return kernels.compute_features(graph, candidates, scores, self.weights, groups, group_count, observation)


def _select_top_options(scores: NDArray[np.floating], priorities: NDArray[np.int64] | None) -> NDArray[np.intp]:
    """Return the indices of up to _MAX_OPTIONS options, by descending `scores`.

    With `priorities`, disallowed options are left out, and preferred ones come first and can take at least half.
    """
    order = np.argsort(-scores, kind="stable")
    if priorities is None:
        return order[:_MAX_OPTIONS]
    preferred, allowed = order[priorities[order] == PREFERRED], order[priorities[order] == ALLOWED]
    return np.append(preferred[: max(_MAX_OPTIONS // 2, _MAX_OPTIONS - len(allowed))], allowed)[:_MAX_OPTIONS]


class _PendingOperator(NamedTuple):
    """An operator that still lacks an operand, and the goal of the subtree that it is the root of."""

    action: Action
    goal: _Goal
    first_branch: Hypothesis | None = None


@dataclass(frozen=True)
class DecodingState:
    """A partial hypothesis. Following any of its `options` keeps it a prefix of a well-formed tree."""

    prefix_index: int  # in PREFIXES
    goal: _Goal  # of the innermost subtree; directly after a projection, it is still the projection's goal
    pending_operators: tuple[_PendingOperator, ...]  # outermost first
    actions: tuple[Action, ...] = ()
    tree: Hypothesis | None = None  # set once the hypothesis is complete

    @cached_property
    def options(self) -> ActionOptions | None:
        """The next actions that lead to some probe and that the constraints allow, or None if there are none."""
        if not len(self.goal.candidate_edge_types) or self.goal.candidate_edge_types.max() < 0:
            return None
        parts = []
        for action_type, next_prefix in TRANSITIONS[self.prefix_index].items():
            classify = partial(self._classify_actions, action_type)
            if action_type == ActionType.ENTITY:
                keys, features = self.goal.select_anchors(self.pending_operators[-1].action.key, classify)
            elif action_type == ActionType.PROJECT:
                keys, features = self._next_subtree_goal.select_edge_types(classify)
            else:
                goal = self._next_subtree_goal.negation if action_type == ActionType.NOT else self._next_subtree_goal
                keys, features = np.zeros(1, dtype=np.int32), goal.pooled_features
            priorities, count = classify(keys), len(keys)
            if count and (priorities is None or DISALLOWED not in priorities):
                is_preferred = np.zeros(count, dtype=np.bool_) if priorities is None else priorities == PREFERRED
                parts.append((np.full(count, action_type), keys, np.full(count, next_prefix), features, is_preferred))
        return ActionOptions(*(np.concatenate(column) for column in zip(*parts, strict=True))) if parts else None

    def _classify_actions(self, action_type: ActionType, keys: Keys) -> NDArray[np.int64] | None:
        """Return the priority of the next action of `action_type` with each of `keys`, or None without constraints."""
        constraints = self.goal.inputs.constraints
        return constraints.classify_actions(self.actions, action_type, keys) if constraints else None

    def apply_action(self, action: Action) -> "DecodingState":
        """Return the state after `action`. An entity completes pending operators, up to one that needs a branch."""
        prefix_index, actions = TRANSITIONS[self.prefix_index][action.type], (*self.actions, action)
        if action.type != ActionType.ENTITY:
            goal = self._next_subtree_goal
            operators = (*self.pending_operators, _PendingOperator(action, goal))
            next_goal = goal.negation if action.type == ActionType.NOT else goal
            return DecodingState(prefix_index, next_goal, operators, actions)
        tree: Hypothesis = Entity(action.key)
        pending = list(self.pending_operators)
        while pending:
            (action_type, key), goal, first_branch = operator = pending.pop()
            if action_type == ActionType.PROJECT:
                tree = make_projection(key, tree)
            elif action_type == ActionType.NOT:
                tree = Not(tree)
            elif first_branch is not None:
                tree = (And if action_type == ActionType.AND else Or)((first_branch, tree))
            else:
                is_intersection = action_type == ActionType.AND
                next_goal = goal.build_intersection_goal(tree) if is_intersection else goal.build_union_goal(tree)
                return DecodingState(prefix_index, next_goal, (*pending, operator._replace(first_branch=tree)), actions)
        return DecodingState(prefix_index, self.goal, (), actions, tree)

    @cached_property
    def _next_subtree_goal(self) -> _Goal:
        """The goal of a subtree that starts at the next action."""
        parent = self.pending_operators[-1].action if self.pending_operators else None
        return self.goal.build_operand_goal(parent.key) if parent and parent.type == ActionType.PROJECT else self.goal
