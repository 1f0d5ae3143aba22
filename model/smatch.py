"""Smatch (Cai and Knight, 2013) between two hypotheses, as Bai et al. (2024) apply it.

The `smatch` package supplies the candidate pool and the F-score, which are pure functions. Its hill
climbing is random, inexact and shares a cache between threads, so this module finds the optimal mapping.
"""

import math
import threading
from collections import defaultdict
from itertools import product, starmap
from typing import TypeAlias

import numpy as np
import smatch as reference_implementation

from abduce.errors import TimeLimitError
from abduce.graphstore.engine.deadline import check_deadline, get_remaining_seconds
from abduce.graphstore.language.ranges import to_comparisons
from abduce.graphstore.language.tree import (
    Aggregate,
    And,
    Below,
    Entity,
    Hypothesis,
    Or,
    Project,
    Range,
    canonicalize,
    get_operands,
    replace_operands,
    transform_tree,
    walk_tree,
)

_Triple: TypeAlias = tuple[str, str, str]
_VariablePair: TypeAlias = tuple[int, int]  # a variable of one tree, mapped to a variable of the other
# The number of triples that a pair matches: by itself (under the key _UNARY), and together with each other pair.
_Weights: TypeAlias = dict[_VariablePair, dict[_VariablePair | int, int]]
_UNARY = -1

_MAX_ENUMERATED_MAPPINGS = 100_000
_SOLVER_TIMEOUT_SECONDS = 30
_solver_lock = threading.Lock()  # SciPy does not guarantee that its solver is thread-safe


def compute_smatch(hypothesis: Hypothesis, reference: Hypothesis) -> float:
    """Return the Smatch F-score of `hypothesis` and `reference`, regardless of the order and grouping of operands."""
    left, right = canonicalize(hypothesis), canonicalize(reference)
    if left == right:
        return 1.0
    common_subtrees = set(walk_tree(left)) & set(walk_tree(right))
    ordering_pairs = product(_list_orderings(left, common_subtrees), _list_orderings(right, common_subtrees))
    return max(starmap(compute_ordered_smatch, ordering_pairs))


def _list_orderings(tree: Hypothesis, common_subtrees: set[Hypothesis]) -> list[Hypothesis]:
    """Return the operand orderings of `tree` to compare.

    If its only non-binary node has three operands, as in 3i and 3in, these are its three distinct left folds.
    Otherwise there is one ordering, with `common_subtrees` first.
    """
    match [node for node in walk_tree(tree) if isinstance(node, And | Or) and len(node.of) > 2]:
        case [And((a, b, c)) | Or((a, b, c)) as ternary]:
            orders = (a, b, c), (a, c, b), (b, c, a)
            return [_replace_subtree(tree, ternary, type(ternary)(operands)) for operands in orders]
    return [_sort_common_first(tree, common_subtrees)]


def _replace_subtree(tree: Hypothesis, old: Hypothesis, new: Hypothesis) -> Hypothesis:
    """Return `tree` with each occurrence of `old` replaced by `new`."""
    return transform_tree(tree, lambda node: new if node == old else node)


def _sort_common_first(tree: Hypothesis, common_subtrees: set[Hypothesis]) -> Hypothesis:
    """Return `tree` with the operands that are in `common_subtrees` moved to the front, at every node."""
    operands = sorted(get_operands(tree), key=lambda operand: operand not in common_subtrees)
    return replace_operands(tree, [_sort_common_first(operand, common_subtrees) for operand in operands])


def compute_ordered_smatch(hypothesis: Hypothesis, reference: Hypothesis) -> float:
    """Return the paper's Smatch of `hypothesis` and `reference`, which folds operands from the left as ordered."""
    if hypothesis == reference:  # this also covers a bare entity, which has no triples
        return 1.0
    check_deadline()
    left, right = _SmatchGraph(hypothesis), _SmatchGraph(reference)
    candidates, weights = reference_implementation.compute_pool(
        *left.to_triple_lists(), *right.to_triple_lists(), "v", "v", doinstance=False
    )
    if math.prod(len(options) + 1 for options in candidates) <= _MAX_ENUMERATED_MAPPINGS:
        edge_match_count = _solve_by_enumeration(candidates, weights, {})
    else:
        edge_match_count = _solve_integer_program(weights)
    # Instance triples are all equal, so any mapping can be extended to match every one in the smaller tree.
    match_count = edge_match_count + min(len(left.instances), len(right.instances))
    return float(reference_implementation.compute_f(match_count, len(left), len(right))[2])


class _SmatchGraph:
    """The triples of `tree`. Labels are built from keys, because the package ignores case and trailing underscores."""

    def __init__(self, tree: Hypothesis) -> None:
        self.instances: list[_Triple] = []
        self._attributes: set[_Triple] = set()
        self._relations: list[_Triple] = []
        if not isinstance(tree, Entity):
            self._add_subtree(tree)

    def __len__(self) -> int:
        return len(self.instances) + len(self._attributes) + len(self._relations)

    def to_triple_lists(self) -> tuple[list[_Triple], list[_Triple], list[_Triple]]:
        """Return the instance, attribute and relation triples, as `smatch.compute_pool` takes them."""
        return self.instances, sorted(self._attributes), self._relations

    def _add_subtree(self, tree: Hypothesis) -> str:
        """Add the triples of `tree`, and return the variable of its root."""
        variable = f"v{len(self.instances)}"
        self.instances.append(("instance", variable, "node"))
        label = f"step{tree.edge_type}" if isinstance(tree, Project) else type(tree).__name__
        self._attributes.update((name, variable, value) for name, value in _list_attributes(tree))
        children = get_operands(tree)
        if isinstance(tree, And | Or) and len(children) > 2:
            children = (type(tree)(children[:-1]), children[-1])
        for child in children:
            if isinstance(child, Entity):
                self._attributes.add((label, variable, str(child.key)))
            else:
                self._relations.append((label, variable, self._add_subtree(child)))
        return variable


def _list_attributes(node: Hypothesis) -> list[tuple[str, str]]:
    """Return the (name, value) pairs of `node`, other than its operands and its label."""
    if isinstance(node, Range):
        return [(f"{name}{node.is_date:d}", repr(bound)) for name, bound in to_comparisons(node).items()]
    if isinstance(node, Aggregate):
        path = [(f"path{position}", str(edge_type)) for position, edge_type in enumerate(node.edge_types)]
        return [("function", node.function), *path, *_list_attributes(node.range)]
    return [("relation", str(relation)) for relation in node.relations] if isinstance(node, Below) else []


def _solve_by_enumeration(
    candidates: list[set[int]], weights: _Weights, inverse_mapping: dict[int, int], variable: int = 0
) -> int:
    """Return the maximum number of matches that mapping `variable` and all later variables can add.

    `candidates` has each variable's possible images, and `inverse_mapping` maps used images to the earlier variables.
    """
    if variable == len(candidates):
        return 0
    best = _solve_by_enumeration(candidates, weights, inverse_mapping, variable + 1)
    for image in candidates[variable] - inverse_mapping.keys():
        pair_weights = weights[variable, image]
        gain = pair_weights[_UNARY]
        gain += sum(pair_weights.get((earlier, used_image), 0) for used_image, earlier in inverse_mapping.items())
        extended_mapping = {**inverse_mapping, image: variable}
        best = max(best, gain + _solve_by_enumeration(candidates, weights, extended_mapping, variable + 1))
    return best


def _solve_integer_program(weights: _Weights) -> int:
    """Return the maximum number of matches under `weights`, for trees that are too large to enumerate.

    The program has a binary column for each pair, and for each *link*: two pairs that together match a triple.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import, and seldom needed
    from scipy.sparse import coo_array

    column_by_pair = {pair: column for column, pair in enumerate(weights)}
    gains = [pair_weights[_UNARY] for pair_weights in weights.values()]
    rows: defaultdict[tuple[int, ...], dict[int, int]] = defaultdict(dict)  # each maps columns to coefficients
    for pair, pair_weights in weights.items():
        for side in (0, 1):  # a variable is in at most one pair
            rows[side, pair[side]][column_by_pair[pair]] = 1
        for other_pair, gain in pair_weights.items():
            if isinstance(other_pair, tuple) and pair < other_pair:
                for endpoint, opposite in ((pair, other_pair), (other_pair, pair)):
                    for side in (0, 1):  # links that compete for a variable sum to at most their common endpoint
                        rows[side, opposite[side], *endpoint] |= {len(gains): 1, column_by_pair[endpoint]: -1}
                gains.append(gain)

    entries = np.array([(row, *entry) for row, columns in enumerate(rows.values()) for entry in columns.items()])
    matrix = coo_array((entries[:, 2], (entries[:, 0], entries[:, 1])), shape=(len(rows), len(gains)))
    upper_bounds = [int(len(row_key) == 2) for row_key in rows]
    while not _solver_lock.acquire(timeout=min(get_remaining_seconds(), 1)):
        pass
    try:
        result = milp(
            -np.array(gains),
            constraints=LinearConstraint(matrix, ub=upper_bounds),
            integrality=np.ones(len(gains)),
            bounds=Bounds(0, 1),
            options={"time_limit": min(get_remaining_seconds() + 0.01, _SOLVER_TIMEOUT_SECONDS), "mip_rel_gap": 0},
        )
    finally:
        _solver_lock.release()
    if not result.success:
        check_deadline()  # if the request's limit is the one that expired, report that
        raise TimeLimitError(
            f"The exact Smatch of hypothesis and reference takes more than {_SOLVER_TIMEOUT_SECONDS} seconds. "
            "Send a smaller reference, or none."
        )
    return round(-float(result.fun))
