"""Scoring the generator on the valid split, to select checkpoints. The test split is never read."""

import statistics
from itertools import islice

import torch

from abduce.graphstore.engine.splits import Split, get_smallest_graph
from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.language.tree import Hypothesis
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.checkpoints import ValidationMetrics
from abduce.model.generator.decoding import decode_hypotheses, get_sampling_batch_size, sample_unguided
from abduce.model.generator.network import GeneratorModel, pad_observations
from abduce.model.generator.proposers import GuidedProposer
from abduce.model.generator.training.rewards import compute_jaccards, compute_smatch_scores
from abduce.model.generator.training.settings import GeneratorSettings
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.scorers import ExpectedJaccardScorer
from abduce.model.ranking.strategy import Strategy
from abduce.model.sampling.sampler import SampledPair, Sampler

_SEED = 1 << 32  # outside the range of `evaluate --seed`, so that an evaluation never samples the same pairs


class Validator:
    """Scores a network on a fixed sample of pairs. `split` is "train" if the valid split yields no pairs."""

    def __init__(self, store: GraphStore, settings: GeneratorSettings) -> None:
        self._store = store
        self._scorer = ExpectedJaccardScorer()
        max_count = max(settings.raw_validation_count, settings.guided_validation_count)
        self.split: Split = "valid"
        if not any(by_pattern := self._sample_pairs(max_count)):
            self.split = "train"
            by_pattern = self._sample_pairs(max_count)
        self._unguided_pairs = [pair for pairs in by_pattern for pair in pairs[: settings.raw_validation_count]]
        self._guided_pairs = [pair for pairs in by_pattern for pair in pairs[: settings.guided_validation_count]]

    def __call__(self, network: GeneratorModel) -> ValidationMetrics:
        """Return the mean scores of `network` with each decoder. Hypotheses are generated on the train graph."""
        unguided_trees, guided_trees = self._generate_unguided(network), self._generate_guided(network)
        references = [pair.reference for pair in self._unguided_pairs]
        return ValidationMetrics(
            guided_jaccard=self._compute_mean_jaccard(guided_trees, self._guided_pairs),
            unguided_jaccard=self._compute_mean_jaccard(unguided_trees, self._unguided_pairs),
            unguided_smatch=statistics.fmean(compute_smatch_scores(unguided_trees, references)),
        )

    def _generate_unguided(self, network: GeneratorModel) -> list[Hypothesis | None]:
        """Return a seeded unguided sample from `network` for each unguided pair, or None where it is malformed."""
        rng = torch.Generator().manual_seed(0)
        observations = pad_observations([pair.observation for pair in self._unguided_pairs], network.tokenizer)
        return [
            tree
            for batch in torch.split(observations, get_sampling_batch_size(network.device))
            for tree in decode_hypotheses(*sample_unguided(network, batch, rng), network.tokenizer)
        ]

    def _generate_guided(self, network: GeneratorModel) -> list[Hypothesis | None]:
        """Return the top-ranked guided sample from `network` for each guided pair, or None where there is none."""
        strategy, index = Strategy((GuidedProposer(lambda: network),), self._scorer), self._store.get_index("train")
        top_candidates = (
            next(strategy.iter_candidates(SearchContext(pair.observation, "train", index)), None)
            for pair in self._guided_pairs
        )
        return [candidate.tree if candidate else None for candidate in top_candidates]

    def _compute_mean_jaccard(self, trees: list[Hypothesis | None], pairs: list[SampledPair]) -> float:
        """Return the mean Jaccard index of `trees` against the observations of `pairs`, on the graph of `split`."""
        observations = [pair.observation for pair in pairs]
        return statistics.fmean(compute_jaccards(self._store, trees, observations, get_smallest_graph(self.split)))

    def _sample_pairs(self, count_per_pattern: int) -> list[list[SampledPair]]:
        """Sample a list of up to `count_per_pattern` pairs from `split` for each pattern."""
        sampler = Sampler.from_store(self._store, self.split, _SEED)
        return [list(islice(sampler.iter_pairs(pattern), count_per_pattern)) for pattern in PATTERNS]
