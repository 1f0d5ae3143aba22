"""Smatch between hypotheses."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from abduce.errors import TimeLimitError
from abduce.graphstore.engine.set_metrics import ConfusionCounts
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.language.tree import And, Entity, Not, Or, Project, get_operands
from abduce.model.smatch import compute_ordered_smatch, compute_smatch
from tests.support import generate_random_tree


def project(relation, of):
    return Project(relation, False, Entity(of) if isinstance(of, int) else of)


def make_inp(excluded):
    return project(0, And((Not(project(1, excluded)), project(2, 20))))


@pytest.mark.parametrize(
    ("a", "b", "score"),
    [
        (project(0, 30), make_inp(10), 2 / 13),
        (make_inp(11), make_inp(10), 20 / 22),
        (And((project(1, 1), project(0, project(0, 2)))), project(0, And((project(0, 3), project(1, 1)))), 14 / 18),
        (project(0, project(2, 20)), make_inp(10), 6 / 15),
    ],
    ids=["1p-inp", "inp-inp", "pi-ip", "2p-inp"],
)
def test_scores_match_the_papers_case_studies(a, b, score):
    assert compute_smatch(a, b) == pytest.approx(score)
    assert compute_smatch(b, a) == pytest.approx(score)


def test_ordered_smatch_folds_operands_from_the_left_and_edge_direction_matters():
    a, b, c = project(0, 0), project(1, 1), project(2, 2)
    assert compute_ordered_smatch(And((a, b, c)), And((And((b, a)), c))) == 1
    assert compute_ordered_smatch(And((a, b, c)), And((a, And((b, c))))) == pytest.approx(10 / 12)
    assert compute_smatch(a, Project(0, True, Entity(0))) == 0.5


def test_smatch_is_the_maximum_over_operand_orders():
    a, b, c, d = (project(key, key) for key in range(4))
    for first, second in (((a, b, Not(c)), (a, b, Not(c))), ((a, b, c), (d, c, b)), ((a, b, c, d), (b, c, d))):
        pairs = list(itertools.product(*(map(And, itertools.permutations(operands)) for operands in (first, second))))
        best = max(itertools.starmap(compute_ordered_smatch, pairs))
        assert set(itertools.starmap(compute_smatch, pairs)) == {best} and (best == 1) == (first == second)


def test_identical_trees_score_one_and_a_bare_entity_otherwise_scores_zero():
    for tree in (*PATTERNS.values(), Entity(0), Or((Entity(0), Entity(0)))):
        assert compute_smatch(tree, tree) == 1
    assert compute_smatch(Entity(0), Entity(1)) == compute_smatch(Entity(0), project(0, 0)) == 0


def extract_edges(tree):
    """Return the (label, parent, child) edges of `tree`, with variables as integers, and the number of variables."""
    edges, numbers = set(), itertools.count()

    def visit(node):
        if isinstance(node, Entity):
            return node
        number, children = next(numbers), get_operands(node)
        if len(children) > 2:
            children = (type(node)(children[:-1]), children[-1])
        edges.update((node.edge_type if isinstance(node, Project) else type(node), number, visit(c)) for c in children)
        return number

    visit(tree)
    return edges, next(numbers)


def compute_brute_force_smatch(a, b):
    (small, small_variable_count), (large, large_variable_count) = sorted(
        (extract_edges(a), extract_edges(b)), key=lambda graph: graph[1]
    )
    match_count = max(
        sum(
            (label, mapping[parent], mapping[child] if isinstance(child, int) else child) in large
            for label, parent, child in small
        )
        for mapping in itertools.permutations(range(large_variable_count), small_variable_count)
    )
    return (
        2
        * (match_count + small_variable_count)
        / (len(small) + small_variable_count + len(large) + large_variable_count)
    )


def generate_small_pairs(count):
    rng = random.Random(0)
    trees = (generate_random_tree(rng, [0, 1], 1, 3) for _ in itertools.count())
    small = (tree for tree in trees if 1 <= extract_edges(tree)[1] <= 6)
    return [(next(small), next(small)) for _ in range(count)]


def test_enumeration_matches_brute_force():
    for a, b in generate_small_pairs(300):
        assert compute_ordered_smatch(a, b) == pytest.approx(compute_brute_force_smatch(a, b))


def test_integer_program_matches_brute_force(monkeypatch):
    monkeypatch.setattr("abduce.model.smatch._MAX_ENUMERATED_MAPPINGS", 1)
    for a, b in generate_small_pairs(150):
        assert compute_ordered_smatch(a, b) == pytest.approx(compute_brute_force_smatch(a, b))


def test_solver_timeout_raises_time_limit_error(monkeypatch):
    monkeypatch.setattr("abduce.model.smatch._MAX_ENUMERATED_MAPPINGS", 0)
    monkeypatch.setattr("scipy.optimize.milp", lambda *_, **__: SimpleNamespace(success=False))
    with pytest.raises(TimeLimitError, match="smaller reference"):
        compute_smatch(make_inp(10), make_inp(11))


def test_smatch_is_exact_for_trees_at_the_size_limit():
    wide = Or(tuple(project(key % 3, key) for key in range(49)))
    changed = Or((*wide.of[:-1], project(0, 99)))
    triple_count = 49 * 2 + 48 * 3
    assert compute_smatch(wide, changed) == pytest.approx((triple_count - 1) / triple_count)


def test_results_are_thread_safe_and_the_global_random_state_is_unchanged():
    pairs, state = generate_small_pairs(200), random.getstate()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda pair: compute_smatch(*pair), pairs)) == [compute_smatch(a, b) for a, b in pairs]
    assert random.getstate() == state


def test_confusion_counts_give_jaccard_precision_and_recall():
    counts = ConfusionCounts.from_sets(to_keys([1, 2, 3, 4]), to_keys([3, 4, 5]))
    assert (counts.jaccard, counts.precision, counts.recall) == (2 / 5, 2 / 4, 2 / 3)
    empty_counts = ConfusionCounts.from_sets(to_keys([]), to_keys([]))
    assert (empty_counts.jaccard, empty_counts.precision, empty_counts.recall) == (0, 0, 0)
