"""Sampling SFT and PPO batches from the train graph.

A batch depends only on the seed and the step number, so a resumed run gets the same batches as an uninterrupted one.
A *synthetic* pair is sampled from the train graph plus random facts, which simulate the facts that the graph lacks.
"""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import sort_unique
from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.uniker.matrices import decode_triples, encode_triples
from abduce.model.generator.collation import BucketedBatch, Int64Array
from abduce.model.generator.guide import ActionOptions, Guide
from abduce.model.generator.guided_head import OptionBatch
from abduce.model.generator.tokens import ActionType, Tokenizer, move_negations_last, to_actions
from abduce.model.generator.training.relabeling import PairArrays, TargetRelabeler
from abduce.model.generator.training.settings import SftSettings, StageSettings
from abduce.model.sampling.sampler import WITHHELD_FRACTION, SampleBatch, SampledPair, Sampler

# The guided decoder must tolerate missing facts, so it is trained mostly on subsampled copies of the train graph.
_SUBSAMPLED_GRAPH_COUNT = 2
# Synthetic facts rarely contribute to an intersection, which makes those patterns up to 100 times slower to sample.
_SYNTHETIC_PATTERNS = [pattern for pattern in PATTERNS if pattern not in ("2i", "3i", "pi")]
# These determine how many pairs are sampled from a synthetic graph before it is replaced.
_PAIRS_PER_SYNTHETIC_FACT = 8
_MIN_PAIRS_PER_SYNTHETIC_GRAPH = 20_000
# The guided head's inputs are padded to these multiples, to limit the number of distinct tensor shapes.
_GUIDED_POSITION_MULTIPLE, _GUIDED_OPTION_MULTIPLE = 32, 16


class GuidedHeadTargets(NamedTuple):
    """The guided head's training examples: the guide's options at N positions of a batch, and the correct option."""

    positions: Tensor  # (N): positions in the `BucketedBatch`
    option_indices: Tensor  # (N): the option that is the reference's action
    weights: Tensor  # (N): loss weights that sum to 1, with 0 for padding
    options: OptionBatch


class SftBatch(NamedTuple):
    """The inputs of an SFT step. `guided_targets` is None if the guide offered none of the references' actions."""

    bucketed_batch: BucketedBatch
    guided_targets: GuidedHeadTargets | None


class PpoBatch(NamedTuple):
    """The observations of a PPO step, and the hypotheses that they were sampled from."""

    observations: Int64Array  # in the format of `pad_observations`
    references: Int64Array  # token sequences, padded with START


class BatchFactory:
    """Builds the batches of one of a run's `process_count` training processes."""

    def __init__(self, store: GraphStore, seed: str, process_count: int = 1) -> None:
        self.store, self._seed, self._process_count = store, seed, process_count
        self._train_index = store.get_index("train")
        self._tokenizer, self._relabeler = Tokenizer.from_index(self._train_index), TargetRelabeler(self._train_index)
        self._train_sampler = _PatternMixtureSampler(Sampler.from_store(store, "train", 0))
        self._get_synthetic_sampler = lru_cache(maxsize=1)(self._build_synthetic_sampler)

    def build_sft_batch(self, step: int, settings: SftSettings) -> SftBatch:
        """Build this process's part of the SFT batch for `step`, with relabeled targets and sampled negatives."""
        rng, size = random.Random(f"{self._seed} {step}"), max(1, settings.batch_size // self._process_count)
        # The guided head's pairs come first. They are not relabeled, since it must learn every pattern.
        guided_size = min(size, max(1, settings.guided_pair_count // self._process_count))
        guided_samples = self._train_sampler.sample(guided_size, rng)
        guided_count = _count_pairs(guided_samples)
        pairs = PairArrays.from_samples(guided_samples + self._sample_pairs(size - guided_count, step, settings, rng))
        sequences, hard_negatives = self._relabeler.relabel(
            pairs, settings.relabeling_margin, settings.hard_negative_count
        )
        sequences[:guided_count] = self._relabeler.encode_references(pairs)[:guided_count]
        random_negatives, entity_count = None, self._tokenizer.entity_count
        if 0 < settings.random_negative_count < entity_count:
            random_negatives = _spawn_numpy_rng(rng).choice(entity_count, settings.random_negative_count, replace=False)
        lengths = np.count_nonzero(sequences, axis=1)
        batch = BucketedBatch.from_rows(
            pairs.pad_observations(), sequences, lengths, self._tokenizer, random_negatives, hard_negatives
        )
        guided_pairs = [pair for samples in guided_samples for pair in samples.to_pairs()]
        return SftBatch(batch, self._build_guided_targets(guided_pairs, batch, rng))

    def build_ppo_batch(self, step: int, settings: StageSettings, size: int) -> PpoBatch:
        """Build the PPO batch for `step`, with `size` pairs in random order."""
        rng = random.Random(f"{self._seed} {step}")
        pairs = PairArrays.from_samples(self._sample_pairs(size, step, settings, rng))
        order = _spawn_numpy_rng(rng).permutation(size)
        return PpoBatch(pairs.pad_observations()[order], self._relabeler.encode_references(pairs)[order])

    def _sample_pairs(self, size: int, step: int, settings: StageSettings, rng: random.Random) -> list[SampleBatch]:
        """Sample `size` pairs, of which `settings.synthetic_fraction` come from the synthetic graph for `step`."""
        fact_count = self._train_index.fact_count
        pairs_per_graph = max(_MIN_PAIRS_PER_SYNTHETIC_GRAPH, _PAIRS_PER_SYNTHETIC_FACT * fact_count // 4)
        samples = []
        if synthetic_count := round(size * settings.synthetic_fraction):
            graph_number = step * synthetic_count // pairs_per_graph
            samples = self._get_synthetic_sampler(graph_number).sample(synthetic_count, rng)
        return samples + self._train_sampler.sample(size - _count_pairs(samples), rng)

    def _build_synthetic_sampler(self, graph_number: int) -> "_PatternMixtureSampler":
        """Return a sampler on synthetic graph `graph_number`: the train graph plus as many facts as it should lack.

        A synthetic fact is a train fact with the tail of another fact of the same relation.
        """
        rng = _spawn_numpy_rng(random.Random(f"{self._seed} imagined {graph_number}"))  # the text is part of the seed
        facts, entity_count = self._train_index.to_triples(), self._train_index.entity_count
        facts = facts[np.argsort(facts[:, 1], kind="stable")]
        synthetic_facts = facts.copy()
        synthetic_facts[:, 2] = facts[np.argsort(facts[:, 1] + rng.random(len(facts))), 2]
        is_added = rng.random(len(facts)) < WITHHELD_FRACTION / (1 - WITHHELD_FRACTION)
        codes = sort_unique(encode_triples(np.concatenate([facts, synthetic_facts[is_added]]), entity_count))
        index = Index.from_triples(decode_triples(codes, entity_count), entity_count)
        sampler = Sampler(index, [self._train_index], f"{self._seed} {graph_number}")
        return _PatternMixtureSampler(sampler, _SYNTHETIC_PATTERNS)

    @cached_property
    def _guides(self) -> list[Guide]:
        """A guide on the train graph, and one on each subsampled copy."""
        subsampled_indexes = (
            self._train_index.subsample_facts(WITHHELD_FRACTION, f"{self._seed} {graph_number}")
            for graph_number in range(_SUBSAMPLED_GRAPH_COUNT)
        )
        return [Guide(index) for index in (self._train_index, *subsampled_indexes)]

    def _build_guided_targets(
        self, pairs: list[SampledPair], batch: BucketedBatch, rng: random.Random
    ) -> GuidedHeadTargets | None:
        """Build the guided head's examples for `pairs`, the first rows of `batch`, with a random guide for each."""
        examples = [
            (row, *example)
            for row, pair in enumerate(pairs)
            for example in _iter_guided_examples(rng.choice(self._guides), pair)
        ]
        if not (example_count := len(examples)):
            return None
        examples += examples[:1] * (-example_count % _GUIDED_POSITION_MULTIPLE)
        rows, action_indices, option_indices = torch.tensor([example[:3] for example in examples]).T
        options = OptionBatch.from_options(
            [example[3] for example in examples], self._tokenizer, _GUIDED_OPTION_MULTIPLE
        )
        weights = (torch.arange(len(examples)) < example_count) / example_count
        positions = batch.action_positions[rows, action_indices]
        return GuidedHeadTargets(positions, option_indices.contiguous(), weights, options)


class _PatternMixtureSampler:
    """Samples pairs from a uniform mixture of those `patterns` that `sampler` can produce."""

    def __init__(self, sampler: Sampler, patterns: Iterable[str] = PATTERNS) -> None:
        self._sampler = sampler
        self._patterns = [pattern for pattern in patterns if len(sampler.sample_batch(pattern, 1, 0).keys)]

    def sample(self, size: int, rng: random.Random) -> list[SampleBatch]:
        """Sample `size` pairs in total, grouped by pattern. The result is empty if no pattern can be produced."""
        samples: list[SampleBatch] = []
        while self._patterns and (remaining_count := size - _count_pairs(samples)):
            counts = Counter(rng.choices(self._patterns, k=remaining_count))
            samples += (self._sampler.sample_batch(pattern, count, rng.random()) for pattern, count in counts.items())
        return samples


def _count_pairs(samples: Iterable[SampleBatch]) -> int:
    """Return the total number of pairs in `samples`."""
    return sum(len(batch.keys) for batch in samples)


def _spawn_numpy_rng(rng: random.Random) -> np.random.Generator:
    """Return a NumPy generator that is seeded from `rng`."""
    return np.random.default_rng(rng.getrandbits(64))


def _iter_guided_examples(guide: Guide, pair: SampledPair) -> Iterator[tuple[int, int, ActionOptions]]:
    """Yield (action index, option index, options) for each action of the reference of `pair` that `guide` offers.

    An entity that is not offered is skipped. Any other action that is not offered ends the iteration.
    """
    state = guide.build_initial_state(pair.observation)
    for action_index, action in enumerate(to_actions(move_negations_last(pair.reference))):
        if not (options := state.options):
            return
        if len(matches := np.flatnonzero((options.action_types == action.type) & (options.keys == action.key))):
            yield action_index, int(matches[0]), options
        elif action.type != ActionType.ENTITY:
            return
        state = state.apply_action(action)
