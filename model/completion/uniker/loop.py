"""UniKER's loop: drop the least likely facts, add the likely ones that complete a rule, chain, train, and repeat.

It trains on the train graph only, and on a copy: a stated fact that it excludes as noise stays in the graph.
The valid split only decides whether an iteration is kept.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from abduce.graphstore.edge_types import invert_edge_type, make_edge_type
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import sort_unique
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.link_prediction.batches import LinkBatch, LinkSampler
from abduce.model.completion.link_prediction.predictor import LinkPredictor
from abduce.model.completion.link_prediction.trainer import LinkTrainer
from abduce.model.completion.uniker.chaining import compute_max_inferred_count, run_forward_chaining
from abduce.model.completion.uniker.embeddings import FactEmbedding
from abduce.model.completion.uniker.evaluation import InferredFactScores, compute_valid_mrr
from abduce.model.completion.uniker.loop_state import LoopState, Snapshot
from abduce.model.completion.uniker.matrices import (
    FactCodes,
    FactMatrices,
    decode_triples,
    encode_triples,
    is_in_sorted,
)
from abduce.model.completion.uniker.rules import Rule
from abduce.model.completion.uniker.settings import UniKERSettings
from abduce.model.training.weights import export_module_state, load_module_state

_SCORING_BATCH_SIZE = 4096
_MAX_HIDDEN_FACTS_PER_BODY_ATOM = 20_000
# The fraction of the budget for all iterations. A reverted iteration's time is wasted, but unlearning noise is slow.
_ITERATIONS_FRACTION, _DENOISING_ITERATIONS_FRACTION = 0.06, 0.25
_ITERATION_RATE_SCALE = 0.3


class UniKERLoop:
    """Trains `network` with `trainer` and `rules`, and records its decisions in `state`, which `trainer` saves."""

    def __init__(
        self,
        store: GraphStore,
        rules: Sequence[Rule],
        network: FactEmbedding,
        trainer: LinkTrainer,
        settings: UniKERSettings,
        state: LoopState,
    ) -> None:
        self._store, self._rules, self._network = store, rules, network
        self._trainer, self._settings, self._state = trainer, settings, state
        train_index = store.get_index("train")
        self._entity_count = train_index.known_entity_count
        self._stated_facts = np.sort(encode_triples(train_index.to_triples(), self._entity_count))
        self._max_inferred_count = compute_max_inferred_count(len(self._stated_facts), settings.max_inferred_ratio)
        self._stated_sampler = self._build_sampler(train_index)

    def run(self) -> None:
        """Train on the stated facts, and then run the iterations, from wherever the trainer's progress is."""
        trainer, settings, state = self._trainer, self._settings, self._state
        iteration_count = settings.iteration_count if self._rules or settings.noise_fraction else 0
        fraction = _DENOISING_ITERATIONS_FRACTION if settings.noise_fraction else _ITERATIONS_FRACTION
        boundaries = [
            1 - fraction * later_count / max(iteration_count, 1) for later_count in range(iteration_count, -1, -1)
        ]
        trainer.train(partial(self._compute_loss, self._stated_sampler), 0, boundaries[0])
        for iteration, (start_progress, end_progress) in enumerate(pairwise(boundaries), 1):
            if state.active_iteration != iteration:
                if trainer.progress >= end_progress:
                    continue
                self._begin_iteration(iteration)
            base_facts, inferred_facts, rule_weights = self._infer_facts(state.revision.round_count)
            # An inferred fact is trained on with its rule's weight as the probability.
            is_selected = np.random.default_rng([settings.seed, iteration]).random(len(rule_weights)) < rule_weights
            triples = decode_triples(np.append(base_facts, inferred_facts[is_selected]), self._entity_count)
            sampler = self._build_sampler(Index.from_triples(triples, self._entity_count))
            trainer.train(partial(self._compute_loss, sampler), start_progress, end_progress, _ITERATION_RATE_SCALE)
            outcome = self._end_iteration()
            trainer.callback.log(
                f"Iteration {iteration} of {iteration_count}, with {is_selected.sum():,} facts from rules: {outcome}."
            )

    def _begin_iteration(self, iteration: int) -> None:
        """Take a snapshot if `iteration` will be validated, and revise the facts with one more round of chaining.

        Once an iteration has been reverted, later ones only continue training on the facts that were kept.
        """
        state = self._state
        if self._settings.validate_iterations:
            weights = {name: array.copy() for name, array in export_module_state(self._network).items()}
            state.snapshot = Snapshot(weights, state.revision, self._compute_valid_mrr())
        if not state.has_reverted:
            state.revision = state.revision._replace(round_count=state.revision.round_count + 1)
            base_facts, inferred_facts, _ = self._infer_facts(state.revision.round_count)
            all_facts = sort_unique(np.append(base_facts, inferred_facts))
            self._revise_facts(all_facts, np.append(inferred_facts, state.revision.added_facts))
        state.active_iteration = iteration

    def _end_iteration(self) -> str:
        """Revert the iteration if it has a snapshot and did not raise the valid MRR. Return the logged outcome."""
        state, revision, snapshot = self._state, self._state.revision, self._state.snapshot
        state.active_iteration, state.snapshot = 0, None
        kept_message = (
            f"kept. Facts so far: {len(revision.added_facts):,} added, {len(revision.dropped_facts):,} dropped, "
            f"{len(revision.noisy_facts):,} excluded as noise"
        )
        if not snapshot:
            return kept_message
        if (mrr := self._compute_valid_mrr()) > snapshot.valid_mrr:
            return f"valid MRR rose from {snapshot.valid_mrr:.3f} to {mrr:.3f}, so it is {kept_message}"
        load_module_state(self._network, snapshot.weights)
        state.revision, state.has_reverted = snapshot.revision, True
        return f"valid MRR went from {snapshot.valid_mrr:.3f} to {mrr:.3f}, so it is reverted"

    def _compute_valid_mrr(self) -> float:
        """Return the valid MRR of the model that would be stored if the loop ended now."""
        _, inferred_facts, rule_weights = self._infer_facts(None)
        triples = decode_triples(inferred_facts, self._entity_count)
        scores = InferredFactScores(triples, rule_weights, self._store.entity_count)
        return compute_valid_mrr(self._store, LinkPredictor(lambda: self._network), scores)

    def _infer_facts(self, max_rounds: int | None) -> tuple[FactCodes, FactCodes, NDArray[np.float32]]:
        """Return the revised base facts, the facts that follow within `max_rounds`, and the weights of their rules."""
        revision, stated_facts = self._state.revision, self._stated_facts
        trusted_facts = stated_facts[~is_in_sorted(stated_facts, revision.noisy_facts)]
        base_facts = sort_unique(np.append(trusted_facts, revision.added_facts))
        result = run_forward_chaining(
            base_facts,
            self._entity_count,
            self._rules,
            self._max_inferred_count,
            max_rounds=max_rounds,
            excluded_facts=sort_unique(np.append(revision.noisy_facts, revision.dropped_facts)),
            min_agreement=self._settings.min_agreement,
        )
        rule_weights = np.array([rule.weight for rule in self._rules], np.float32)
        return base_facts, result.codes, rule_weights[result.rule_indices]

    def _build_sampler(self, index: Index) -> LinkSampler:
        """Return a sampler of the links in `index`."""
        downweight_hubs = self._settings.downweight_hubs
        return LinkSampler(index, self._entity_count, self._network.device, downweight_hubs=downweight_hubs)

    def _compute_loss(self, sampler: LinkSampler, rng: np.random.Generator) -> Tensor:
        """Return the penalized negative log likelihood of a batch that `sampler` draws with `rng`."""
        settings = self._settings
        links = sampler.sample_links(settings.batch_size, 1, rng)
        negatives = sampler.sample_negatives(settings.negative_count, rng)
        logprobs, penalty = self._network.compute_logprobs_and_penalty(links, negatives)
        return -logprobs.mean() + (settings.penalty_weight * penalty if settings.penalty_weight else 0)

    def _revise_facts(self, all_facts: FactCodes, unstated_facts: FactCodes) -> None:
        """Select the noisy stated facts, drop unlikely `unstated_facts`, and add likely ones not in `all_facts`."""
        revision, settings, stated_facts = self._state.revision, self._settings, self._stated_facts
        scores = self._score_facts(stated_facts)
        noisy_facts = np.sort(stated_facts[np.argsort(scores)[: int(settings.noise_fraction * len(scores))]])
        is_trusted = ~is_in_sorted(stated_facts, noisy_facts)
        compute_percentiles = partial(
            self._compute_percentiles, trusted_facts=stated_facts[is_trusted], trusted_scores=scores[is_trusted]
        )

        unlikely_facts = unstated_facts[compute_percentiles(unstated_facts) < settings.drop_percentile]
        dropped_facts = sort_unique(np.append(revision.dropped_facts, unlikely_facts))
        hidden_facts = self._find_hidden_facts(all_facts)
        percentiles = compute_percentiles(hidden_facts)
        likely_count = min(np.sum(percentiles > settings.add_percentile), self._max_inferred_count // 10)
        likely_facts = hidden_facts[np.argsort(-percentiles, kind="stable")[:likely_count]]
        added_facts = sort_unique(np.append(revision.added_facts, likely_facts))
        added_facts = added_facts[~is_in_sorted(added_facts, dropped_facts)]
        self._state.revision = revision._replace(
            noisy_facts=noisy_facts,
            dropped_facts=dropped_facts,
            added_facts=added_facts,
            added_scores=compute_percentiles(added_facts).astype(np.float32),
        )

    def _compute_percentiles(
        self, facts: FactCodes, trusted_facts: FactCodes, trusted_scores: NDArray[np.float32]
    ) -> NDArray[np.float64]:
        """Return, for each of `facts`, the fraction of the `trusted_facts` of its relation that score lower.

        The fraction is smoothed toward 0.5, so that no fact of a rare relation is dropped by chance.
        """
        scores, percentiles = self._score_facts(facts), np.zeros(len(facts))
        relations, trusted_relations = (codes // self._entity_count**2 for codes in (facts, trusted_facts))
        for relation in sort_unique(relations):
            start, end = np.searchsorted(trusted_relations, [relation, relation + 1])
            mask = relations == relation
            ranks = np.searchsorted(np.sort(trusted_scores[start:end]), scores[mask])
            percentiles[mask] = (ranks + 0.5) / (end - start + 1)
        return percentiles

    def _find_hidden_facts(self, facts: FactCodes) -> FactCodes:
        """Return a sample of the absent facts that would complete a rule whose other atoms hold in `facts`."""
        matrices, candidates = FactMatrices(facts, self._entity_count), [facts[:0]]
        for rule in self._rules:
            head, body = make_edge_type(rule.head), rule.body
            # For each body atom: the path through the rule's other atoms that joins its ends, and its edge type.
            derivations: list[tuple[tuple[int, ...], int]] = [((head,), body[0])]
            if len(body) == 2:
                first, second = body
                derivations = [((head, invert_edge_type(second)), first), ((invert_edge_type(first), head), second)]
            for path, edge_type in derivations:
                codes = next(matrices.iter_derived_facts(path, edge_type))
                # Many bodies can imply one head, so an absent fact is evidence only if this body usually holds.
                if is_in_sorted(codes, self._stated_facts).sum() < self._settings.min_confidence * len(codes):
                    continue
                codes = codes[~is_in_sorted(codes, facts)]
                candidates.append(codes[:: 1 + len(codes) // _MAX_HIDDEN_FACTS_PER_BODY_ATOM])
        hidden_facts = sort_unique(np.concatenate(candidates))
        hidden_facts = hidden_facts[~is_in_sorted(hidden_facts, self._stated_facts)]
        return hidden_facts[:: 1 + len(hidden_facts) // self._max_inferred_count]

    @torch.no_grad()
    def _score_facts(self, facts: FactCodes) -> NDArray[np.float32]:
        """Return, for each of `facts`, the mean of the log probabilities of its tail and its head given the other."""
        network, settings = self._network, self._settings
        negatives = self._stated_sampler.sample_negatives(settings.negative_count, np.random.default_rng(settings.seed))
        triples = torch.from_numpy(decode_triples(facts, self._entity_count)).long().to(network.device)
        scores = []
        for batch in torch.split(triples, _SCORING_BATCH_SIZE):
            heads, relations, tails = batch.T
            forward_links = LinkBatch(heads, make_edge_type(relations), tails)
            inverse_links = LinkBatch(tails, make_edge_type(relations, inverse=True), heads)
            logprobs = [
                network.compute_logprobs_and_penalty(links, negatives)[0] for links in (forward_links, inverse_links)
            ]
            scores.append(torch.stack(logprobs).mean(0))
        return torch.cat(scores).numpy(force=True)
