"""SFT's targets: references, relabeled hypotheses and synthetic pairs."""

import numpy as np
import pytest

from abduce.graphstore.engine.set_metrics import ConfusionCounts
from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.graphstore.language.tree import Or, count_projections
from abduce.model.generator.network import pad_observations
from abduce.model.generator.tokens import START, Tokenizer, move_negations_last
from abduce.model.generator.training.batches import BatchFactory
from abduce.model.generator.training.relabeling import PairArrays, TargetRelabeler
from abduce.model.generator.training.settings import build_preset
from abduce.model.sampling.sampler import Sampler
from tests.support import encode_tree


@pytest.fixture(scope="module")
def sampled_pairs(demo_store):
    batches = [Sampler.from_store(demo_store, "train", 0).sample_batch(pattern, 15, 0) for pattern in PATTERNS]
    return PairArrays.from_samples(batches), [pair for batch in batches for pair in batch.to_pairs()]


def test_pair_arrays_encode_observations_and_references(demo_store, sampled_pairs):
    (arrays, pairs), tokenizer = sampled_pairs, Tokenizer.from_index(index := demo_store.get_index("train"))
    assert np.array_equal(arrays.pad_observations(), pad_observations([pair.observation for pair in pairs], tokenizer))
    for pair, sequence in zip(pairs, TargetRelabeler(index).relabel(arrays, None, 0)[0], strict=True):
        assert sequence[sequence != START].tolist() == encode_tree(tokenizer, move_negations_last(pair.reference))


@pytest.mark.parametrize("margin", [0.01, 0.3, 1])
def test_longer_target_is_chosen_only_if_its_jaccard_gain_exceeds_margin(demo_store, sampled_pairs, margin):
    (arrays, pairs), tokenizer = sampled_pairs, Tokenizer.from_index(index := demo_store.get_index("train"))
    sequences, hard_negatives = TargetRelabeler(index).relabel(arrays, margin, 3)
    target_patterns = set()
    for pair, sequence, anchors in zip(pairs, sequences, hard_negatives, strict=True):
        atoms, true_positives = index.find_atoms_concluding(pair.observation)
        jaccards = true_positives / (len(pair.observation) + index.atom_sizes[atoms] - true_positives)
        tree = tokenizer.decode(sequence[sequence != START].tolist())
        score = (
            ConfusionCounts.from_sets(index.conclude(tree), pair.observation).jaccard
            - margin * (0, 0, 1, 1.5)[count_projections(tree)]
        )
        assert score >= max(jaccards.max(), 1 - margin * (0, 0, 1, 1.5)[count_projections(pair.reference)]) - 1e-3
        by_anchor = [jaccards[index.adjacency.anchor[atoms] == key].max() for key in set(index.adjacency.anchor[atoms])]
        anchor_jaccards = [jaccards[index.adjacency.anchor[atoms] == key].max() for key in anchors[anchors >= 0]]
        assert anchor_jaccards == pytest.approx(sorted(by_anchor, reverse=True)[:3], abs=1e-3)
        target_patterns.add("relabeled union" if isinstance(tree, Or) and pair.pattern != "2u" else find_pattern(tree))
    assert target_patterns == {"1p"} if margin == 1 else {"1p", "2p", "2in", "relabeled union"} <= target_patterns


def test_synthetic_observations_differ_from_train_conclusions_of_their_references(demo_store):
    tokenizer = Tokenizer.from_index(index := demo_store.get_index("train"))
    for fraction in (0, 0.5):
        settings = build_preset("cpu", None, 1).ppo.model_copy(update={"synthetic_fraction": fraction})
        observations, references = BatchFactory(demo_store, "").build_ppo_batch(0, settings, 200)
        conclusions = (index.conclude(tokenizer.decode(row[row > 0].tolist())) for row in references)
        is_different = [set(row[row > 0] - 1) != set(keys) for row, keys in zip(observations, conclusions, strict=True)]
        assert np.mean(is_different) == fraction
