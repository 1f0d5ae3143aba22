"""The two transformers of Bai et al. (2024) and a lighter one, all with pre-norm blocks.

A backbone encodes an observation once, and then decodes actions against it: all at once, or incrementally.
Shapes: B observations, O entities in each, T actions, W width, H heads.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from abduce.model.generator.architecture import MAX_INPUT_ENTITIES, Architecture
from abduce.model.generator.tokens import MAX_ACTIONS
from abduce.model.training.stored_module import StoredModule


class KeyValueCache(NamedTuple):
    """The encoded observations and the decoder's keys and values so far. A tensor with B = 1 is broadcast."""

    padding_mask: Tensor  # (B, O): true for an entity, false for padding
    memory: list[Tensor]  # the encoded observations, in a layout that depends on the backbone
    keys_values: list[Tensor]  # by layer, (B, T, 2W): self-attention keys and values
    action_count: int = 0  # decoded so far

    def select_rows(self, rows: Tensor) -> "KeyValueCache":
        """Return the cache of the sequences at the batch indices `rows`."""

        def select(tensor: Tensor) -> Tensor:
            return tensor if len(tensor) == 1 else tensor[rows]

        return KeyValueCache(
            select(self.padding_mask), [*map(select, self.memory)], [*map(select, self.keys_values)], self.action_count
        )


def _attend(query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, head_count: int) -> Tensor:
    """Apply multi-head attention to `query` (B, queries, W), `key` and `value` (B or 1, keys, W).

    `attention_mask` broadcasts to (B, H, queries, keys), and is true where attention is allowed. Without it, attention
    is causal: a single query attends to every key, and several queries each to the keys up to their own position.
    """
    query, key, value = (
        torch.unflatten(tensor.expand(len(query), -1, -1), -1, (head_count, -1)).transpose(1, 2)
        for tensor in (query, key, value)
    )
    is_causal = bool(attention_mask is None and query.shape[2] > 1)
    if query.is_cpu and query.requires_grad:  # training on short sequences is ten times slower with the fused kernel
        mask = _build_causal_mask(query.shape[2], query.device) if is_causal else attention_mask
        attended = _attend_unfused(query, key, value, mask)
    else:
        attended = functional.scaled_dot_product_attention(query, key, value, attention_mask, is_causal=is_causal)
    return attended.transpose(1, 2).flatten(2)


def _attend_unfused(query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Compute scaled dot-product attention with explicit matrix products, in float32."""
    with torch.autocast("cpu", enabled=False):
        scores = query.float() @ key.float().mT / math.sqrt(query.shape[-1])
        if attention_mask is not None:
            scores = scores.masked_fill(~attention_mask, -math.inf)
        return scores.softmax(-1) @ value.float()


def _build_causal_mask(length: int, device: torch.device, past_length: int = 0) -> Tensor:
    """Return the (length, past_length + length) causal mask for `length` queries after `past_length` cached keys."""
    return torch.ones(length, past_length + length, dtype=torch.bool, device=device).tril(past_length)


class MultiHeadAttention(StoredModule):
    """Multi-head attention. The caller applies `norm` and `key_value`, so that it can cache the keys and values."""

    stored_names: ClassVar = {"output": "out"}

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.head_count = architecture.head_count
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)

    def forward(self, normalized: Tensor, keys_values: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Attend from `normalized` (B, T, W) to the projected `keys_values` (B, keys, 2W), and return (B, T, W)."""
        keys, values = keys_values.chunk(2, dim=-1)
        output: Tensor = self.output(_attend(self.query(normalized), keys, values, attention_mask, self.head_count))
        return output


class EmbeddingAttention(StoredModule):
    """Single-head cross-attention with the entity embeddings as keys and values, so that a large observation is cheap.

    The attended vector is also multiplied elementwise by the previous action's embedding. That unbinds an anchor from
    its edge type, in the sense of a vector-symbolic architecture: see training/initialization.py.
    """

    stored_names: ClassVar = {"output": "out", "unbinding_gain": "unbind"}

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.unbinding_gain = nn.Parameter(torch.zeros(width))

    def forward(self, normalized: Tensor, entities: Tensor, attention_mask: Tensor, actions: Tensor) -> Tensor:
        """Attend from `normalized` (B, T, W) to `entities` (B, O, W). `actions` (B, T, W) are the decoder's inputs."""
        attended = _attend(self.query(normalized), entities, entities, attention_mask, head_count=1)
        output: Tensor = self.output(attended) + self.unbinding_gain * actions * attended
        return output


class TransformerBlock(StoredModule):
    """A pre-norm block: self-attention, optional cross-attention, and a feed-forward network."""

    stored_names: ClassVar = {"self_attention": "own", "cross_attention": "cross"}

    def __init__(
        self,
        architecture: Architecture,
        cross_attention_class: type[MultiHeadAttention | EmbeddingAttention] | None = None,
    ) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(architecture)
        self.cross_attention = cross_attention_class(architecture) if cross_attention_class else None
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(architecture.width),
            nn.Linear(architecture.width, architecture.feed_forward_width),
            nn.ReLU(),
            nn.Linear(architecture.feed_forward_width, architecture.width),
        )
        self.dropout = nn.Dropout(architecture.dropout)

    def forward(
        self,
        hidden: Tensor,
        attention_mask: Tensor | None,
        past_keys_values: Tensor | None = None,
        cross_attention_inputs: tuple[Tensor, ...] = (),
    ) -> tuple[Tensor, Tensor]:
        """Transform `hidden` (B, T, W). Also return its self-attention keys and values, after `past_keys_values`."""
        normalized = self.self_attention.norm(hidden)
        keys_values = self.self_attention.key_value(normalized)
        if past_keys_values is not None:
            keys_values = torch.cat([past_keys_values.expand(len(hidden), -1, -1), keys_values], dim=1)
        hidden = hidden + self.dropout(self.self_attention(normalized, keys_values, attention_mask))
        if self.cross_attention is not None:
            attended = self.cross_attention(self.cross_attention.norm(hidden), *cross_attention_inputs)
            hidden = hidden + self.dropout(attended)
        return hidden + self.dropout(self.feed_forward(hidden)), keys_values


class Backbone(StoredModule, ABC):
    """A stack of decoder blocks that is conditioned on an observation."""

    stored_names: ClassVar = {"position_embeddings": "positions"}

    decoder: nn.ModuleList
    position_embeddings: Tensor  # (MAX_ACTIONS, W)

    @abstractmethod
    def encode(self, entities: Tensor, padding_mask: Tensor) -> KeyValueCache:
        """Encode the embedded observations `entities` (B, O, W), whose `padding_mask` (B, O) is false for padding."""

    def decode(self, cache: KeyValueCache, actions: Tensor) -> tuple[Tensor, KeyValueCache]:
        """Return the hidden states (B, T, W) for the embedded `actions` (B, T, W), and the extended `cache`.

        `actions` are either whole sequences, or one action that follows those in `cache`.
        """
        hidden, attention_mask = self._prepare_decoder_inputs(cache, actions)
        keys_values = []
        for layer, block in enumerate(self.decoder):
            past_keys_values = cache.keys_values[layer] if cache.keys_values else None
            cross_attention_inputs = self._get_cross_attention_inputs(cache, layer, actions)
            hidden, layer_keys_values = block(hidden, attention_mask, past_keys_values, cross_attention_inputs)
            keys_values.append(layer_keys_values)
        action_count = cache.action_count + hidden.shape[1]
        return hidden, KeyValueCache(cache.padding_mask, cache.memory, keys_values, action_count)

    def _prepare_decoder_inputs(self, cache: KeyValueCache, actions: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return `actions` plus their position embeddings, and the self-attention mask, or None for a causal one."""
        return actions + self.position_embeddings[cache.action_count : cache.action_count + actions.shape[1]], None

    def _get_cross_attention_inputs(self, cache: KeyValueCache, layer: int, actions: Tensor) -> tuple[Tensor, ...]:
        """Return the arguments, after the query input, of the cross-attention in decoder block `layer`."""
        return ()


class DirectBackbone(Backbone):
    """A decoder with no encoder. The observation's mean embedding and an embedding of its size are added to each input.

    The cache's `memory` is the entity embeddings (B, O, W) and that summary vector (B, 1, W).
    """

    stored_names: ClassVar = Backbone.stored_names | {"size_projection": "sizes"}

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.decoder = nn.ModuleList(
            TransformerBlock(architecture, EmbeddingAttention) for _ in range(architecture.decoder_layer_count)
        )
        self.position_embeddings = nn.Parameter(torch.randn(MAX_ACTIONS, architecture.width) / 2)
        self.size_projection = nn.Parameter(torch.randn(2, architecture.width) / 2)

    def encode(self, entities: Tensor, padding_mask: Tensor) -> KeyValueCache:
        sizes = padding_mask.sum(1, keepdim=True, dtype=entities.dtype)
        mean = (padding_mask / sizes)[:, None].to(entities.dtype) @ entities
        summary = mean + (torch.cat([sizes.log() - 1, 2 / sizes - 1], dim=1) @ self.size_projection)[:, None]
        return KeyValueCache(padding_mask, [entities, summary], [])

    def _prepare_decoder_inputs(self, cache: KeyValueCache, actions: Tensor) -> tuple[Tensor, Tensor | None]:
        _, summary = cache.memory
        return super()._prepare_decoder_inputs(cache, actions + summary)

    def _get_cross_attention_inputs(self, cache: KeyValueCache, layer: int, actions: Tensor) -> tuple[Tensor, ...]:
        entities, _ = cache.memory
        return entities, cache.padding_mask[:, None, None], actions


class EncoderDecoderBackbone(Backbone):
    """A standard encoder and decoder. The encoder has no position embeddings, so it is permutation invariant.

    The cache's `memory` is each decoder layer's cross-attention keys and values (B, O, 2W).
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        encoder_layer_count = architecture.encoder_layer_count or architecture.decoder_layer_count
        self.encoder = nn.ModuleList(TransformerBlock(architecture) for _ in range(encoder_layer_count))
        self.encoder_norm = nn.LayerNorm(architecture.width)
        self.decoder = nn.ModuleList(
            TransformerBlock(architecture, MultiHeadAttention) for _ in range(architecture.decoder_layer_count)
        )
        self.position_embeddings = nn.Parameter(torch.randn(MAX_ACTIONS, architecture.width))

    def encode(self, entities: Tensor, padding_mask: Tensor) -> KeyValueCache:
        for block in self.encoder:
            entities, _ = block(entities, padding_mask[:, None, None])
        entities = self.encoder_norm(entities)
        memory = [cast(MultiHeadAttention, block.cross_attention).key_value(entities) for block in self.decoder]
        return KeyValueCache(padding_mask, memory, [])

    def _get_cross_attention_inputs(self, cache: KeyValueCache, layer: int, actions: Tensor) -> tuple[Tensor, ...]:
        return cache.memory[layer], cache.padding_mask[:, None, None]


class DecoderOnlyBackbone(Backbone):
    """A single causal stack over the observation's entities, sorted by key, followed by the actions.

    The cache has no `memory`: the observation's keys and values precede the actions' in `keys_values`.
    """

    stored_names: ClassVar = Backbone.stored_names | {"entity_position_embeddings": "places"}

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.decoder = nn.ModuleList(TransformerBlock(architecture) for _ in range(architecture.decoder_layer_count))
        self.entity_position_embeddings = nn.Parameter(torch.randn(MAX_INPUT_ENTITIES, architecture.width) / 4)
        self.position_embeddings = nn.Parameter(torch.randn(MAX_ACTIONS, architecture.width))

    def encode(self, entities: Tensor, padding_mask: Tensor) -> KeyValueCache:
        hidden, keys_values = entities + self.entity_position_embeddings[: entities.shape[1]], []
        *blocks, last_block = self.decoder
        for block in blocks:
            hidden, layer_keys_values = block(hidden, None)  # padding comes last, so the causal mask hides it
            keys_values.append(layer_keys_values)
        # The last block's output at the observation's positions is never used, so compute only its keys and values.
        attention = cast(MultiHeadAttention, last_block.self_attention)
        return KeyValueCache(padding_mask, [], [*keys_values, attention.key_value(attention.norm(hidden))])

    def _prepare_decoder_inputs(self, cache: KeyValueCache, actions: Tensor) -> tuple[Tensor, Tensor | None]:
        batch_size, length, _ = actions.shape
        observation_mask = cache.padding_mask[:, None, None].expand(batch_size, 1, length, -1)
        causal_mask = _build_causal_mask(length, actions.device, cache.action_count).expand(batch_size, 1, -1, -1)
        return super()._prepare_decoder_inputs(cache, actions)[0], torch.cat([observation_mask, causal_mask], dim=-1)


BACKBONES: dict[str, type[DirectBackbone | EncoderDecoderBackbone | DecoderOnlyBackbone]] = {
    "direct": DirectBackbone,
    "encoder-decoder": EncoderDecoderBackbone,
    "decoder-only": DecoderOnlyBackbone,
}
