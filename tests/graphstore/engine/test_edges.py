import numpy as np
import pytest

from abduce.graphstore.engine.adjacency import count_anchors, get_anchors, get_edge_type_count, pack_anchors
from abduce.graphstore.engine.edges import Edges


@pytest.mark.parametrize("seed", range(20))
def test_incrementally_updated_edges_equal_rebuilt_edges(seed):
    rng = np.random.default_rng(seed)
    triples = np.unique(rng.integers(0, (12, 3, 12), (80, 3), dtype=np.int32), axis=0)
    facts = np.column_stack([triples, rng.integers(3, size=len(triples), dtype=np.int32)])
    is_old = (rng.random(len(facts)) < rng.random()) & (facts[:, [0, 2]] < 9).all(1) & (facts[:, 1] < 2)
    is_kept = rng.random(len(facts)) < rng.random()
    updated = Edges.from_facts(facts[is_old], 9).add_facts(facts[~is_old], 12).remove_facts(facts[~is_kept])
    for actual, expected in zip(updated, Edges.from_facts(facts[is_kept], 12), strict=True):
        assert actual.dtype == expected.dtype and actual.tolist() == expected.tolist()
    assert updated.to_facts().tolist() == facts[is_kept].tolist()
    expected_splits = np.where(is_old, facts[:, 3], -1)
    assert Edges.from_facts(facts[is_old], 9).find_splits(triples).tolist() == expected_splits.tolist()


def test_packed_anchors_are_grouped_by_edge_type():
    packed = pack_anchors(np.array([0, 1, 1, 4], np.int32), np.array([2, 0, 2, 3], np.int32))
    assert get_edge_type_count(packed) == 4
    assert [get_anchors(packed, edge_type).tolist() for edge_type in range(6)] == [[1], [], [0, 1], [4], [], []]
    assert [count_anchors(packed, edge_type) for edge_type in range(4)] == [1, 0, 2, 1]
