"""The invariants that keep a p-value valid regardless of how many hypotheses are searched."""

import math
import random
from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import hypergeom

import abduce
from abduce.graphstore.edge_types import count_edge_types, make_edge_type
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.language import dates
from abduce.graphstore.language.programs import COUNT, RANGE, SUM, to_program
from abduce.graphstore.language.ranges import build_range, get_next_float
from abduce.graphstore.language.tree import (
    AGGREGATE_FUNCTIONS,
    Aggregate,
    And,
    Anything,
    Below,
    Entity,
    Not,
    Or,
    canonicalize,
    make_path_projection,
    make_projection,
)
from abduce.model.reasoner import Reasoner
from abduce.model.support.likelihood import log_factorials, log_likelihood, log_tail
from abduce.model.support.thresholds import Scale, bound_cost
from tests.support import build_store, generate_random_facts


@pytest.fixture(scope="module")
def tiny_store(tmp_path_factory):
    with build_store(tmp_path_factory.mktemp("tiny"), generate_random_facts(0, 9, 1, 16)) as store:
        yield store


def enumerate_trees(store):
    """Return every tree of up to three projections, in canonical form."""
    leaves, edge_types = [Anything(), *map(Entity, range(store.manifest.entity_count))], range(count_edge_types(1))
    by_size = {1: {make_projection(edge_type, leaf) for edge_type in edge_types for leaf in leaves}}
    for size in (2, 3):
        pairs = [pair for left in range(1, size) for pair in product(by_size[left], by_size[size - left])]
        combined = (tree for a, b in pairs if a != b for tree in (And((a, b)), Or((a, b)), And((a, Not(b)))))
        by_size[size] = {
            *map(canonicalize, combined),
            *(make_projection(edge_type, of) for edge_type in edge_types for of in by_size[size - 1]),
        }
    return [tree for trees in by_size.values() for tree in trees] + list(map(Not, by_size[1]))


def test_prior_probabilities_of_all_hypotheses_sum_to_at_most_one(tiny_store):
    population = Reasoner(tiny_store).build_population(
        to_keys([0]), "all", to_keys(range(tiny_store.manifest.entity_count))
    )
    trees = enumerate_trees(tiny_store)
    assert 0.5 < np.exp(-population.lengths(list(map(to_program, trees)))).sum() <= 1


def test_p_values_remain_valid_under_exhaustive_search(tiny_store):
    """Every observation of four entities is tested against the shortest hypothesis for every conclusion."""
    reasoner, all_entities, trees = (
        Reasoner(tiny_store),
        to_keys(range(tiny_store.manifest.entity_count)),
        enumerate_trees(tiny_store),
    )
    programs, shortest = list(map(to_program, trees)), {}
    lengths = reasoner.build_population(all_entities[:4], "all", all_entities).lengths(programs)
    for row, conclusion in zip(
        order := lengths.argsort(), tiny_store.get_index("all").run_programs([programs[n] for n in order]), strict=True
    ):
        shortest.setdefault(conclusion.tobytes(), (programs[row], conclusion))
    populations = (
        reasoner.build_population(to_keys(keys), "all", all_entities) for keys in combinations(all_entities, 4)
    )
    min_p_values = np.array(
        [min(population.test(*entry).p_value for entry in shortest.values()) for population in populations]
    )
    assert min_p_values.min() < 1 and all(np.mean(min_p_values <= level) <= level for level in min_p_values)


def test_tail_matches_fishers_exact_test_and_likelihoods_sum_to_less_than_one():
    rng, table = random.Random(0), log_factorials(500)
    for _ in range(200):
        population_size = rng.randint(2, 500)
        observed_count, concluded_count = rng.randint(1, population_size), rng.randint(1, population_size)
        overlap_sizes = range(
            max(0, observed_count + concluded_count - population_size), min(observed_count, concluded_count) + 1
        )
        if (k := rng.choice(overlap_sizes)) * population_size > observed_count * concluded_count:
            assert log_tail(table, population_size, observed_count, concluded_count, k) == pytest.approx(
                hypergeom.logsf(k - 1, population_size, concluded_count, observed_count), abs=1e-6
            )
        else:
            assert log_tail(table, population_size, observed_count, concluded_count, k) == 0
        combination_counts = {
            k: math.comb(concluded_count, k) * math.comb(population_size - concluded_count, observed_count - k)
            for k in overlap_sizes
        }
        assert (
            sum(
                math.exp(math.log(n) + log_likelihood(table, population_size, observed_count, concluded_count, k))
                for k, n in combination_counts.items()
            )
            < 1
        )


def test_description_length_is_independent_of_operand_order_and_grouping(random_store):
    population = Reasoner(random_store).build_population(to_keys(range(9)), "all")
    a, b, c = map(random_store.get_index("all").get_atom_tree, (0, 7, 400))
    for equivalent_trees in (
        [And((a, b, c)), And((c, And((b, a))))],
        [And((Not(a), b, c)), And((And((c, Not(a))), b))],
    ):
        assert np.ptp(population.lengths(list(map(to_program, equivalent_trees)))) < 1e-9


def test_prior_probabilities_of_all_bounds_sum_to_at_most_one():
    rng = np.random.default_rng(0)
    numbers = [float(f"{sign}{digits}e{power}") for sign in "+-" for digits in range(1000) for power in range(-5, 6)]
    days = np.arange("1999-01-01", "2003-01-01", dtype="datetime64[D]")
    for values in (rng.lognormal(3, 2, 500).round(1), rng.normal(0, 50, 500), np.arange(1.0, 6).repeat(9)):
        for operation in (RANGE, COUNT, SUM):
            scale = Scale(np.sort(values), operation, False, len(set(values)))
            lower_bounds = {*numbers, *map(get_next_float, numbers)}
            assert 0.3 < sum(math.exp(-bound_cost(scale, low, -math.inf)) for low in lower_bounds) <= 1
    scale = Scale(np.sort(dates.from_timestamps(rng.choice(days, 300))), RANGE, True, 300)
    assert 0.3 < sum(math.exp(-bound_cost(scale, low, -math.inf)) for low in dates.from_timestamps(days)) <= 1


def test_prior_probabilities_of_all_condition_types_sum_to_at_most_one():
    """Enumerates every condition of up to two edges, with each round bound of non-negligible probability."""
    facts = [(f"e{n}", "size", str(1 + n * n % 7)) for n in range(9)] + [
        (f"e{n}", "is_a", f"e{n // 2}") for n in range(9)
    ]
    with abduce.ingest(facts + generate_random_facts(0, 9, 1, 16)) as graph:
        all_entities = to_keys(range(graph.graph().entities))
        population = graph.reasoner.build_population(all_entities[:1], "all", all_entities)
    schema = population.index.schema
    [size_relation], hierarchy = (
        schema.get_relations_of_type("number"),
        tuple(schema.get_relations_of_type("hierarchy")),
    )
    value_edge_type = make_edge_type(size_relation, inverse=True)
    numbers = [*range(10), *range(10, 100, 5), *range(100, 1000, 100)]
    ranges = [build_range({name: number}, is_date=False) for name in ("gt", "gte", "lt", "lte") for number in numbers]
    paths = [path for length in (1, 2) for path in product(range(count_edge_types(3)), repeat=length)]
    leaves = [Anything(), *map(Entity, all_entities.tolist())]
    leaves += [Below(hierarchy, leaf) for leaf in leaves] + [
        make_projection(value_edge_type, bounds) for bounds in ranges
    ]
    trees = {make_path_projection(path, leaf) for path in [(), *paths] for leaf in leaves}
    for path, bounds in product(paths, ranges):
        trees |= {
            Aggregate(name, path if name == "count" else (*path[1:], value_edge_type), bounds, Anything())
            for name in AGGREGATE_FUNCTIONS
        }
    assert 0.3 < np.exp(-population.lengths(list(map(to_program, trees)))).sum() <= 0.65  # set operators have the rest
