"""The network and its decoders, with random weights."""

import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from abduce.graphstore.engine.set_metrics import ConfusionCounts
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.graphstore.language.tree import And, Or, Project, walk_tree
from abduce.model.generator.architecture import Architecture
from abduce.model.generator.backbones import BACKBONES
from abduce.model.generator.collation import BucketedBatch
from abduce.model.generator.decoding import _sample_conditional_gumbels, sample_guided, sample_unguided
from abduce.model.generator.guide import Guide
from abduce.model.generator.network import GeneratorModel, pad_observations
from abduce.model.generator.proposers import GUIDED_SAMPLE_COUNT
from abduce.model.generator.tokens import (
    START,
    Action,
    ActionType,
    Tokenizer,
    is_admissible,
    move_negations_last,
    to_actions,
)
from abduce.model.sampling.sampler import Sampler
from tests.support import build_store, run_teacher_forcing


def build_network(tokenizer, backbone="encoder-decoder"):
    torch.manual_seed(0)
    return GeneratorModel(
        Architecture(backbone=backbone, width=16, head_count=2, decoder_layer_count=2, feed_forward_width=32), tokenizer
    )


@pytest.mark.parametrize("backbone", BACKBONES)
def test_only_decoder_only_backbone_depends_on_observation_order(backbone):
    states, _ = run_teacher_forcing(
        build_network(Tokenizer(4, 30), backbone), [[3, 9, 4, 20], [20, 4, 3, 9]], [[1, 6, 12, 7]] * 2
    )
    assert torch.allclose(*states, atol=1e-5) == (backbone != "decoder-only")


@pytest.mark.parametrize("backbone", BACKBONES)
def test_bucketed_teacher_forcing_equals_incremental_decoding(backbone):
    tokenizer, rng = Tokenizer(4, 60), random.Random(0)
    network = build_network(tokenizer, backbone)
    observations = [to_keys(rng.sample(range(70), rng.randint(1, 40))) for _ in range(150)] + [to_keys([65])]
    sequences = [rng.choices(range(1, tokenizer.symbol_count + 60), k=rng.randint(1, 9)) for _ in observations]
    states, _ = run_teacher_forcing(network, pad_observations(observations, tokenizer), sequences)
    with torch.no_grad():
        for row in range(0, len(observations), 10):
            cache = network.encode(pad_observations([observations[row]], tokenizer))
            for index, previous_token in enumerate([START, *sequences[row][:-1]]):
                [state], cache = network.decode_step(cache, torch.tensor([previous_token]))
                assert torch.allclose(state, states[row, index], atol=1e-5)


@torch.no_grad()
def test_sample_frequencies_match_logprobs_and_greedy_takes_argmax():
    tokenizer = Tokenizer(2, 5)
    all_tokens = [token for token in range(tokenizer.symbol_count + 5) if token != ActionType.ENTITY]
    states, logprobs = run_teacher_forcing(
        network := build_network(tokenizer), [[1, 2]] * len(all_tokens), [[token] for token in all_tokens]
    )
    assert (probabilities := logprobs[:, 0].exp()).sum().item() == pytest.approx(1)
    sampled = network.sample_tokens(states[0, 0].expand(50_000, -1), torch.rand(50_000, 2))
    assert torch.allclose(
        sampled.bincount(minlength=len(all_tokens) + 1)[all_tokens] / len(sampled), probabilities, atol=0.01
    )
    assert network.sample_tokens(network.symbol_embeddings[6:7], None).tolist() == [6]


@torch.no_grad()
def test_sampled_softmax_approximates_full_softmax_without_double_counting():
    tokenizer, rng = Tokenizer(2, 4000), np.random.default_rng(0)
    network, observations = build_network(tokenizer), rng.integers(1, 4000, (200, 3))
    network.norm.weight /= 2
    targets = rng.integers(4000, size=(200, 1))
    hard_negatives = np.column_stack([targets, (targets + np.arange(1, 4)) % 4000, np.full(200, -1)])

    def compute_logprobs(random_negatives):
        batch = BucketedBatch.from_rows(
            observations,
            tokenizer.symbol_count + targets,
            np.ones(200, int),
            tokenizer,
            random_negatives,
            hard_negatives,
        )
        return batch.gather_by_row(network(batch)[1])

    assert torch.allclose(compute_logprobs(rng.permutation(4000)[:1000]), compute_logprobs(None), atol=0.2)
    assert torch.allclose(compute_logprobs(rng.permutation(4000)), compute_logprobs(None), atol=1e-5)


def test_unguided_sequence_ends_when_its_tree_is_complete():
    tokenizer = Tokenizer(2, 5)
    network = build_network(tokenizer)
    with torch.no_grad():
        network.symbol_embeddings /= 10  # makes the distribution nearly uniform
    sequences, lengths = sample_unguided(network, torch.randint(1, 6, (500, 3)))
    well_formed_count = 0
    for row, length in zip(sequences.tolist(), lengths.tolist(), strict=True):
        assert not any(tokenizer.decode(row[:end]) for end in range(length)) and not any(row[length:])
        well_formed_count += bool(tree := tokenizer.decode(row[:length]))
        assert tree or length == 9 or row[length - 1] == 0
    assert 50 < well_formed_count < 500


@pytest.mark.parametrize("graph", ["train", "all"])
def test_guided_samples_are_well_formed_with_random_weights(random_store, hub_store, graph):
    rng, patterns = random.Random(0), set()
    for store in (random_store, hub_store):
        index, network = store.get_index(graph), build_network(Tokenizer.from_index(store.get_index("train")))
        for size in [1, 2, 5, 20, 33, 64, 250] * 2:
            observation = to_keys(rng.sample(range(network.tokenizer.entity_count), size))
            trees = sample_guided(
                network,
                Guide(index).build_initial_state(observation),
                observation,
                np.random.default_rng(size),
                GUIDED_SAMPLE_COUNT,
            )
            assert len(trees) == GUIDED_SAMPLE_COUNT and all(map(is_admissible, trees))
            assert all(
                len(index.conclude(node))
                for tree in trees
                for node in walk_tree(tree)
                if isinstance(node, Project) and not isinstance(node.of, And)
            )
            patterns |= set(map(find_pattern, trees))
    assert None not in patterns and len(patterns) > 6


def test_guided_decoding_supports_out_of_vocabulary_entities_and_relations(tmp_path):
    with build_store(tmp_path, [("a", "r", "b")], test=[("x", "s", "y"), ("x", "s", "z")]) as store:
        network, observation = build_network(Tokenizer.from_index(store.get_index("train"))), to_keys([3, 4])

        def sample_on(graph):
            state = Guide(store.get_index(graph)).build_initial_state(observation)
            return sample_guided(network, state, observation, np.random.default_rng(0), GUIDED_SAMPLE_COUNT)

        assert sample_on("train") == []
        trees = sample_on("all")
        assert any(store.get_index("all").conclude(tree).tolist() == [3, 4] for tree in trees)


def test_guide_features_predict_recall_and_jaccard_of_final_action(random_store):
    """The guide's false-positive count is only an estimate when two paths can reach the same entity."""
    index, check_counts = random_store.get_index("train"), Counter()
    sampler = Sampler.from_store(random_store, "valid", 0)
    for pattern in PATTERNS:
        for pair in islice(sampler.iter_pairs(pattern), 15):
            state = Guide(index).build_initial_state(pair.observation)
            for action in list(to_actions(move_negations_last(pair.reference)))[:-1]:
                options = state.options
                if not ((options.action_types == action.type) & (options.keys == action.key)).any():
                    break
                state = state.apply_action(action)
            else:
                action_types, keys, _, features, _ = state.options
                for key, (jaccard, recall, *_) in zip(
                    keys[action_types == ActionType.ENTITY], features[action_types == ActionType.ENTITY], strict=True
                ):
                    tree = state.apply_action(Action(ActionType.ENTITY, int(key))).tree
                    confusion_counts = ConfusionCounts.from_sets(index.conclude(tree), pair.observation)
                    assert recall == pytest.approx(confusion_counts.recall)
                    if pattern == "1p" or (pattern in ("2i", "2in") and len(index.conclude(tree.of[0])) < 60):
                        assert jaccard == pytest.approx(confusion_counts.jaccard)
                    elif isinstance(tree, Or):
                        assert jaccard <= confusion_counts.jaccard + 1e-6
                    check_counts[pattern] += 1
    assert check_counts.keys() == PATTERNS.keys()


def test_conditional_gumbel_argmax_follows_sequence_probabilities():
    rng, argmax_counts = np.random.default_rng(0), Counter()
    parent_logprobs, child_logprobs, parents = np.log([0.7, 0.3]), np.log([0.5, 0.2, 0.2, 0.1]), np.array([0, 0, 1, 1])
    for _ in range(4000):
        parent_scores = _sample_conditional_gumbels(np.zeros(1), parent_logprobs, np.zeros(2, dtype=int), rng)
        child_scores = _sample_conditional_gumbels(parent_scores, child_logprobs, parents, rng)
        assert child_scores.max() == pytest.approx(0)
        argmax_counts[child_scores.argmax()] += 1
    assert [argmax_counts[row] / 4000 for row in range(4)] == pytest.approx(np.exp(child_logprobs), abs=0.03)
