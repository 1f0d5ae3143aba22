"""Single Cypher queries, batched evaluation and the index all match the baseline that uses Python sets."""

import random

import numpy as np
import pytest

from abduce.graphstore.engine.sets import intersect, subtract, to_keys
from abduce.graphstore.engine.splits import GRAPHS
from abduce.graphstore.language.tree import And, Entity, Not, Project
from abduce.graphstore.render.cypher import to_cypher
from benchmarks.baseline import SetBaseline
from tests.support import build_store, generate_random_facts, generate_random_tree


@pytest.fixture(params=["random_store", "hub_store"])
def store(request):
    return request.getfixturevalue(request.param)


def generate_trees(store, seed, tree_count):
    rng = random.Random(seed)
    keys = list(range(store.manifest.entity_count))
    hubs = store.vocabulary.entities.find_matching_keys("hub") * len(keys)
    return [
        generate_random_tree(rng, keys + hubs, store.manifest.relation_count, rng.randint(1, 5))
        for _ in range(tree_count)
    ]


@pytest.mark.parametrize("graph", GRAPHS)
def test_single_cypher_query_matches_the_baseline(store, graph):
    baseline, entity_ids = SetBaseline(store, graph), store.vocabulary.entities.ids
    for tree in generate_trees(store, graph, 120):
        query = to_cypher(tree, store.vocabulary, graph, store.manifest.macro_relation_count)
        actual = store.database.query(query)[0].to_pylist()
        assert sorted(actual) == sorted(entity_ids[key] for key in baseline.compute_conclusion(tree)), tree


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(("batch_size", "use_bitset"), [(1, False), (7, False), (400, False), (400, True)])
def test_batched_evaluation_matches_the_baseline(store, graph, batch_size, use_bitset, monkeypatch):
    monkeypatch.setattr("abduce.graphstore.store.queries._MAX_IN_LIST_SIZE", 0 if use_bitset else 10_000)
    baseline, trees = SetBaseline(store, graph), generate_trees(store, f"{graph} {batch_size}", max(batch_size, 84))
    for start in range(0, len(trees), batch_size):
        batch = trees[start : start + batch_size]
        actual = [keys.tolist() for keys in store.conclude(batch, graph)]
        assert actual == [sorted(baseline.compute_conclusion(tree)) for tree in batch]


@pytest.mark.parametrize("graph", GRAPHS)
def test_index_matches_the_baseline(store, graph):
    baseline, trees = SetBaseline(store, graph), generate_trees(store, f"{graph} index", 400)
    expected = [sorted(baseline.compute_conclusion(tree)) for tree in trees]
    assert [store.get_index(graph).conclude(tree).tolist() for tree in trees] == expected
    assert sum(0 < len(keys) < store.manifest.entity_count for keys in expected) > 200


def test_batch_split_into_chunks_matches_the_baseline(random_store, monkeypatch):
    monkeypatch.setattr("abduce.graphstore.store.batch._MAX_KEYS_PER_CHUNK", 500)
    baseline, trees = SetBaseline(random_store, "all"), generate_trees(random_store, 0, 100)
    actual = random_store.conclude(trees, "all")
    assert [set(keys.tolist()) for keys in actual] == [baseline.compute_conclusion(tree) for tree in trees]


def test_projection_of_the_empty_set_is_empty_and_its_complement_is_all_entities(random_store):
    empty_tree = Project(0, False, And((Entity(0), Entity(1))))
    empty, everything = random_store.conclude([empty_tree, Not(empty_tree)], "train")
    assert (len(empty), len(everything)) == (0, random_store.manifest.entity_count)
    assert random_store.conclude([], "all") == []


def test_intersect_and_subtract_match_python_sets_of_unequal_sizes():
    rng = random.Random(0)
    for _ in range(300):
        left, right = (set(rng.sample(range(600), rng.choice([0, 1, 5, 500]))) for _ in range(2))
        assert intersect(to_keys(left), to_keys(right)).tolist() == sorted(left & right)
        assert subtract(to_keys(left), to_keys(right)).tolist() == sorted(left - right)


def test_conclusions_are_exact_on_a_large_sparse_graph(tmp_path):
    """Kùzu's relation filter returned wrong rows when entities span several vectors and many have only one fact."""
    with build_store(
        tmp_path,
        generate_random_facts(0, entity_count=12_000, relation_count=80, fact_count=16_000),
        valid=generate_random_facts(1, 12_000, 80, 3000),
    ) as store:
        rng, index = np.random.default_rng(0), store.get_index("all")
        baselines = {graph: SetBaseline(store, graph) for graph in ("train", "all")}
        for size in [3, 10, 30, 100, 400, 3000] * 8:
            graph, atoms = rng.choice(list(baselines)), rng.integers(len(index.atom_sizes), size=size)
            atoms = atoms[index.adjacency.edge_type[atoms] < rng.choice([10, 60, 160])]
            trees = list(map(index.get_atom_tree, atoms))
            expected = list(map(baselines[graph].compute_conclusion, trees))
            assert [set(keys.tolist()) for keys in store.conclude(trees, graph)] == expected
