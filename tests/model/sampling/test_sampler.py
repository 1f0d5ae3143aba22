"""The sampler of observation-hypothesis pairs."""

from itertools import islice

import pytest

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.splits import GRAPHS, SPLITS
from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.graphstore.language.tree import And, Not, Project, walk_tree
from abduce.model.sampling.sampler import Sampler
from benchmarks.baseline import SetBaseline
from tests.support import build_store


@pytest.mark.parametrize("split", SPLITS)
def test_sampled_pairs_satisfy_the_rejection_rules(random_store, split):
    *smaller_graphs, split_graph = (SetBaseline(random_store, graph) for graph in GRAPHS[: SPLITS.index(split) + 1])
    sampler = Sampler.from_store(random_store, split, seed=0)
    for pattern in PATTERNS:
        pairs = list(islice(sampler.iter_pairs(pattern), 25))
        assert len(pairs) == 25
        for _, observation, reference in pairs:
            assert find_pattern(reference) == pattern
            assert set(observation.tolist()) == split_graph.compute_conclusion(reference)
            assert 1 <= len(observation) <= 32
            sizes = [len(graph.compute_conclusion(reference)) for graph in smaller_graphs]
            assert all(sizes) and sizes[-1:] != [len(observation)]
            for node in walk_tree(reference):
                if isinstance(node, Project) and isinstance(node.of, Project):
                    assert node.of.edge_type != invert_edge_type(node.edge_type)
                if isinstance(node, And):
                    left, right = (branch.of if isinstance(branch, Not) else branch for branch in node.of)
                    assert split_graph.compute_conclusion(left) & split_graph.compute_conclusion(right)
                    assert left != right


def test_samples_are_deterministic_for_a_seed(random_store):
    def sample_references(seed):
        return [pair.reference for pair in islice(Sampler.from_store(random_store, "test", seed).iter_pairs("pi"), 10)]

    assert sample_references(1) == sample_references(1) != sample_references(2)


def test_iteration_stops_for_a_pattern_that_cannot_be_sampled(tmp_path):
    with build_store(tmp_path, [("a", "r", "b"), ("c", "r", "d")]) as store:
        sampler = Sampler.from_store(store, "train", seed=0)
        assert next(sampler.iter_pairs("1p")).pattern == "1p"
        assert list(sampler.iter_pairs("2p")) == list(sampler.iter_pairs("2i")) == []
        assert list(Sampler.from_store(store, "test", seed=0).iter_pairs("1p")) == []
