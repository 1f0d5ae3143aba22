"""The generator's network: embeddings, a backbone, and a factored distribution over the next token.

    P(symbol) = softmax(state · symbol_embeddings)
    P(entity) = P(ENTITY) × softmax(state · anchor_embeddings)

With this factorization, the softmax over all entities is needed only at the positions that hold an entity.
Shapes: B observations, O entities in each, N positions, E positions that hold an entity, K options or random
negatives, V hard negatives, W width.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from abduce.graphstore.engine.sets import Keys, subsample_evenly
from abduce.model.generator.architecture import MAX_INPUT_ENTITIES, Architecture
from abduce.model.generator.backbones import BACKBONES, KeyValueCache
from abduce.model.generator.collation import BucketedBatch, NegativeSamples
from abduce.model.generator.guided_head import GuidedHead, OptionBatch
from abduce.model.generator.tokens import START, ActionType, Tokenizer
from abduce.model.training.stored_module import StoredModule

_MASKED_LOGIT = -1e4


class GeneratorModel(StoredModule):
    """An autoregressive model of a hypothesis's tokens, conditioned on an observation."""

    stored_names: ClassVar = {
        "observation_embeddings": "observed",
        "anchor_embeddings": "anchors",
        "symbol_embeddings": "symbols",
        "guided_head": "chooser",
        "log_logit_scale": "log_sharpness",
    }

    def __init__(self, architecture: Architecture, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.architecture = architecture
        self.tokenizer = tokenizer
        width = architecture.width
        self.observation_embeddings = (
            None if architecture.tie_embeddings else nn.Parameter(torch.randn(1 + tokenizer.entity_count, width))
        )
        self.anchor_embeddings = nn.Parameter(torch.randn(tokenizer.entity_count, width))
        self.symbol_embeddings = nn.Parameter(torch.randn(tokenizer.symbol_count, width))
        self.backbone = BACKBONES[architecture.backbone](architecture)
        self.norm = nn.LayerNorm(width)
        self.guided_head = GuidedHead(width)
        self.log_logit_scale = nn.Parameter(torch.zeros(())) if architecture.has_learned_temperature else None
        self.eval()  # only SFT uses dropout, and it switches to training mode itself

    @property
    def device(self) -> torch.device:
        return self.symbol_embeddings.device

    def encode(self, observations: Tensor) -> KeyValueCache:
        """Encode `observations` (B, O), as `pad_observations` returns them, into the initial decoding cache."""
        return self.backbone.encode(self._embed_observations(observations), _build_padding_mask(observations))

    def decode_step(self, cache: KeyValueCache, previous_tokens: Tensor) -> tuple[Tensor, KeyValueCache]:
        """Return the states (B, W) that predict the tokens after `previous_tokens` (B), and the extended `cache`.

        In the first step, `previous_tokens` are START.
        """
        hidden, cache = self.backbone.decode(cache, self._embed_tokens(previous_tokens[:, None]))
        return self._normalize_states(hidden[:, 0]), cache

    def forward(self, batch: BucketedBatch) -> tuple[Tensor, Tensor]:
        """Run teacher forcing on `batch`. Return each position's state (N, W) and its token's log probability (N)."""
        symbol_count = self.tokenizer.symbol_count
        tokens = _flatten_all(batch.sequences)
        input_tokens = _flatten_all([functional.pad(bucket[:, :-1], (1, 0), value=START) for bucket in batch.sequences])
        # Every lookup allocates a gradient as large as its table, so each table is looked up only once.
        target_keys = functional.pad(tokens, (0, 1))[batch.entity_positions] - symbol_count
        lookup_keys = [input_tokens - symbol_count, target_keys]
        if batch.negatives:
            lookup_keys += [batch.negatives.random_keys, batch.negatives.hard_keys]
        anchors = functional.embedding(_flatten_all(lookup_keys).clamp(min=0), self.anchor_embeddings)
        input_anchors, target_anchors, *negative_anchors = _unflatten_like(lookup_keys, anchors)
        observations = _unflatten_like(batch.observations, self._embed_observations(_flatten_all(batch.observations)))
        inputs = _unflatten_like(batch.sequences, self._embed_tokens(input_tokens, input_anchors))
        hidden_by_bucket = [
            self.backbone.decode(self.backbone.encode(entities, _build_padding_mask(keys)), actions)[0].flatten(0, 1)
            for keys, entities, actions in zip(batch.observations, observations, inputs, strict=True)
        ]
        states = self._normalize_states(torch.cat(hidden_by_bucket))

        symbols = torch.where(tokens >= symbol_count, ActionType.ENTITY.value, tokens)
        symbol_logits = (states @ self.symbol_embeddings.T).float()
        symbol_logprobs = -functional.cross_entropy(symbol_logits, symbols, reduction="none")
        entity_states = states.index_select(0, batch.entity_positions.clamp(max=len(states) - 1))
        if batch.negatives:
            random_anchors, hard_anchors = negative_anchors
            entity_logprobs = self._estimate_entity_logprobs(
                entity_states, target_anchors, random_anchors, hard_anchors, batch.negatives
            )
        else:
            entity_logits = (entity_states @ self.anchor_embeddings.T).float()
            entity_logprobs = -functional.cross_entropy(entity_logits, target_keys.clamp(min=0), reduction="none")
        logprobs = functional.pad(symbol_logprobs, (0, 1)).index_add(0, batch.entity_positions, entity_logprobs)
        return states, logprobs[:-1]

    def _estimate_entity_logprobs(
        self,
        states: Tensor,
        target_anchors: Tensor,
        random_anchors: Tensor,
        hard_anchors: Tensor,
        negatives: NegativeSamples,
    ) -> Tensor:
        """Estimate the target entities' log probabilities (E) from `states` (E, W) with a sampled softmax.

        `target_anchors` (E, W), `random_anchors` (K, W) and `hard_anchors` (E, V, W) are the embeddings of the targets
        and of `negatives`. A random negative is masked where it duplicates the target or a hard negative.
        """
        random_logits = (states @ functional.pad(random_anchors, (0, 0, 0, 1)).T).float()
        random_logits.scatter_(1, negatives.duplicate_indices, _MASKED_LOGIT)
        log_sample_weight = math.log(self.tokenizer.entity_count / len(random_anchors))
        random_total = random_logits[:, :-1].logsumexp(1, keepdim=True) + log_sample_weight
        hard_logits = (hard_anchors * states[:, None]).sum(2).masked_fill(~negatives.hard_mask, _MASKED_LOGIT)
        target_logits = (states * target_anchors).sum(1)
        return functional.logsigmoid(target_logits - torch.cat([random_total, hard_logits], dim=1).logsumexp(1))

    def sample_tokens(self, states: Tensor, uniforms: Tensor | None) -> Tensor:
        """Sample a token (N) from each of `states` (N, W), or choose it greedily if `uniforms` is None.

        `uniforms` (N, 2) are random numbers in [0, 1): the first chooses the symbol, and the second the entity.
        """
        tokens = _sample_categorical(states @ self.symbol_embeddings.T, None if uniforms is None else uniforms[:, :1])
        is_entity = tokens == ActionType.ENTITY
        # Skipping the other rows saves most of the work on a CPU, but would synchronize a GPU with the host.
        rows = is_entity if self.device.type == "cpu" else slice(None)
        keys = torch.zeros_like(tokens)
        entity_logits = states[rows] @ self.anchor_embeddings.T
        keys[rows] = _sample_categorical(entity_logits, None if uniforms is None else uniforms[rows, 1:])
        return torch.where(is_entity, self.tokenizer.symbol_count + keys, tokens)

    def compute_guided_logprobs(self, states: Tensor, options: OptionBatch) -> Tensor:
        """Return the log probabilities (N, K) of `options` at `states` (N, W). Only the guided head gets a gradient."""
        with torch.no_grad():
            logits = torch.einsum("nw,nkw->nk", states, self._embed_tokens(options.tokens)).float()
            # The entity options divide the probability of the ENTITY symbol among themselves.
            is_entity = options.tokens >= self.tokenizer.symbol_count
            entity_logprobs = logits - logits.masked_fill(~is_entity, -math.inf).logsumexp(1, keepdim=True)
            entity_symbol_logits = (states @ self.symbol_embeddings[ActionType.ENTITY.value])[:, None]
            logits = torch.where(is_entity, entity_logprobs + entity_symbol_logits, logits)
        logprobs: Tensor = self.guided_head(states.detach(), logits, options)
        return logprobs

    def _embed_observations(self, observations: Tensor) -> Tensor:
        """Return the input embeddings (..., W) of `observations`, whose elements are key + 1, or 0 for padding."""
        if self.observation_embeddings is None:
            return functional.embedding((observations - 1).clamp(min=0), self.anchor_embeddings)
        return functional.embedding(observations, self.observation_embeddings)

    def _embed_tokens(self, tokens: Tensor, anchors: Tensor | None = None) -> Tensor:
        """Return the embeddings (..., W) of `tokens`. `anchors` are those of its entities, if already looked up."""
        is_entity = tokens >= self.tokenizer.symbol_count
        if anchors is None:
            anchors = functional.embedding((tokens - self.tokenizer.symbol_count).clamp(min=0), self.anchor_embeddings)
        symbols = functional.embedding(tokens * ~is_entity, self.symbol_embeddings)
        return torch.where(is_entity[..., None], anchors, symbols)

    def _normalize_states(self, hidden: Tensor) -> Tensor:
        """Normalize and scale the backbone's output `hidden`, so that its product with an embedding is a logit.

        Embeddings start with unit variance, so the logits start with a standard deviation of about 2.
        """
        states: Tensor = self.norm(hidden) * (2 / math.sqrt(self.architecture.width))
        return states if self.log_logit_scale is None else states * self.log_logit_scale.exp()


def pad_observations(observations: Sequence[Keys], tokenizer: Tokenizer) -> Tensor:
    """Convert `observations` to the network's input (B, O): rows of key + 1, padded with 0.

    Entities outside the vocabulary of `tokenizer` are dropped, and each row is subsampled to MAX_INPUT_ENTITIES.
    """
    known_keys = [subsample_evenly(keys[keys < tokenizer.entity_count], MAX_INPUT_ENTITIES) for keys in observations]
    padded = np.zeros((len(known_keys), max(1, *map(len, known_keys))), dtype=np.int64)
    for row, keys in zip(padded, known_keys, strict=True):
        row[: len(keys)] = keys + 1
    return torch.from_numpy(padded)


def _flatten_all(tensors: Sequence[Tensor]) -> Tensor:
    """Flatten `tensors` and concatenate them."""
    return torch.cat([tensor.flatten() for tensor in tensors])


def _unflatten_like(tensors: Sequence[Tensor], vectors: Tensor) -> list[Tensor]:
    """Split `vectors`, which has a row per element of `_flatten_all(tensors)`, into the shapes (*tensor.shape, W)."""
    chunks = torch.split(vectors, [tensor.numel() for tensor in tensors])
    return [chunk.view(*tensor.shape, vectors.shape[1]) for tensor, chunk in zip(tensors, chunks, strict=True)]


def _build_padding_mask(observations: Tensor) -> Tensor:
    """Return a mask (B, O) that is false for the padding in `observations`.

    The first column is always true, since attention needs at least one key, even for an empty observation.
    """
    return functional.pad(observations[:, 1:] > 0, (1, 0), value=True)


def _sample_categorical(logits: Tensor, uniforms: Tensor | None) -> Tensor:
    """Sample a column from each row of `logits` by inverting its CDF at `uniforms` (N, 1), or else take the argmax.

    This needs one random number per row, whereas `torch.multinomial` draws one per element.
    """
    if uniforms is None:
        return logits.argmax(1)
    cumulative = logits.float().softmax(1).cumsum(1)
    columns = torch.searchsorted(cumulative, uniforms * cumulative[:, -1:], right=True)
    return columns.squeeze(1).clamp(max=logits.shape[1] - 1)
