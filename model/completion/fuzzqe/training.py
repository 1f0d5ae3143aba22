"""The entry point of `abduce embed`: train FuzzQE on the train graph's links and, optionally, on sampled queries."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from abduce.errors import UserError
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.fuzzqe.embedding import FuzzQEMetadata, QueryPredictor
from abduce.model.completion.fuzzqe.network import FuzzQE
from abduce.model.completion.fuzzqe.queries import MAX_QUERY_ANSWERS
from abduce.model.completion.fuzzqe.settings import EMBED_COMMAND, FuzzQESettings, get_embedding_path, select_state_path
from abduce.model.completion.link_prediction.batches import LinkSampler, estimate_logprobs
from abduce.model.completion.link_prediction.settings import LinkState
from abduce.model.completion.link_prediction.trainer import LinkTrainer
from abduce.model.sampling.sampler import SampledPair, Sampler
from abduce.model.training.checkpoints import acquire_training_lock, get_resume_path, write_checkpoint
from abduce.model.training.loop import TrainerCallback
from abduce.model.training.resume import RunFiles, plan_resume
from abduce.model.training.weights import export_module_state

_TRAINER_NAME = "fuzzqe"
# As in the literature, pi, ip, 2u and up are held out to test generalization.
_TRAINING_QUERY_TYPES = ("2p", "3p", "2i", "3i", "2in", "3in", "inp", "pin", "pni")


def train_fuzzqe(
    store: GraphStore, settings: FuzzQESettings, callback: TrainerCallback, *, restart: bool = False
) -> QueryPredictor:
    """Train FuzzQE on `store` and return it. An earlier embedding is replaced only when this one is finished."""
    train_index, model_path = store.get_index("train"), get_embedding_path(store.directory)
    entity_count = train_index.known_entity_count
    with acquire_training_lock(model_path.parent, EMBED_COMMAND):
        files = RunFiles(EMBED_COMMAND, select_state_path(store.directory), LinkState)
        torch.manual_seed(settings.seed)
        network = FuzzQE(settings, entity_count, train_index.known_edge_type_count)
        trainer = LinkTrainer(
            _TRAINER_NAME,
            network,
            settings,
            plan_resume(_TRAINER_NAME, store, files, callback.log, restart=restart),
            fingerprint=store.fingerprint,
            state_path=get_resume_path(model_path),
            callback=callback,
        )
        trainer.log_start()
        link_sampler = LinkSampler(train_index, entity_count, network.device, downweight_hubs=settings.downweight_hubs)
        query_sampler = _QuerySampler(store, settings.query_count) if settings.query_count else None
        trainer.train(partial(_compute_loss, network, settings, link_sampler, query_sampler))
        trainer.save()
        metadata = FuzzQEMetadata(fingerprint=store.fingerprint, settings=settings, step=trainer.state.step)
        write_checkpoint(model_path, metadata, export_module_state(network))
    return QueryPredictor(lambda: network)


class _QuerySampler:
    """Samples batches of `query_count` training queries from the train graph of `store`."""

    def __init__(self, store: GraphStore, query_count: int) -> None:
        self._sampler, self._query_count = Sampler.from_store(store, "train", 0, MAX_QUERY_ANSWERS), query_count
        self._query_types = [name for name in _TRAINING_QUERY_TYPES if next(self._sampler.iter_pairs(name), None)]
        if not self._query_types:
            raise UserError(
                f"queries={query_count}, but the train graph yields no queries other than single links. "
                "Pass --queries 0."
            )

    def sample_batch(self, network: FuzzQE, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries of one random type as `network` embeds them, with one answer and a loss weight for each."""
        query_type, pairs = self._query_types[rng.integers(len(self._query_types))], list[SampledPair]()
        while len(pairs) < self._query_count:
            pairs += self._sampler.sample_batch(query_type, self._query_count - len(pairs), rng.random()).to_pairs()
        answers = torch.tensor([int(rng.choice(pair.observation)) for pair in pairs], device=network.device)
        weights = torch.tensor([(4 + len(pair.observation)) ** -0.5 for pair in pairs], device=network.device)
        return network.embed_queries([pair.reference for pair in pairs]), answers, weights / weights.mean()


def _compute_loss(
    network: FuzzQE,
    settings: FuzzQESettings,
    link_sampler: LinkSampler,
    query_sampler: _QuerySampler | None,
    rng: np.random.Generator,
) -> Tensor:
    """Return the penalized sampled-softmax loss of `network` on a batch that the samplers draw with `rng`."""
    links = link_sampler.sample_links(max(1, settings.batch_size // settings.group_size), settings.group_size, rng)
    queries = network.project(network.embed_entities(links.sources), links.edge_types).flatten(0, 1)
    answers, weights = links.targets.flatten(), queries.new_ones(len(queries))
    if query_sampler:
        query_batch = query_sampler.sample_batch(network, rng)
        queries, answers, weights = map(torch.cat, zip((queries, answers, weights), query_batch, strict=True))
    negatives, queries = link_sampler.sample_negatives(settings.negative_count, rng), network.scale_queries(queries)
    # Centering does not change the softmax, and keeps the common offset from using up bfloat16's precision.
    answer_vectors, negative_vectors = (
        network.embed_entities(keys) - 1 / settings.dimension for keys in (answers, negatives.entities)
    )
    positive_logits, negative_logits = (queries * answer_vectors).sum(1), queries @ negative_vectors.T
    penalty = network.entity_embeddings(torch.cat([answers, links.sources.flatten()])).square().mean()
    weighted_penalty: Tensor = settings.penalty_weight * penalty
    logprobs = estimate_logprobs(positive_logits, negative_logits, answers, negatives)
    return weighted_penalty - (weights * logprobs).mean()
