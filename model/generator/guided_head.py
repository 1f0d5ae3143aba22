"""The output head of guided decoding, which combines each option's graph features with the network's own logit.

Shapes: N decoding states, K options for each, F features, W width.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from abduce.model.generator.grammar import PREFIXES
from abduce.model.generator.guide import ActionOptions
from abduce.model.generator.guide_kernels import FEATURE_COUNT
from abduce.model.generator.tokens import Tokenizer
from abduce.model.training.stored_module import StoredModule

_HIDDEN_WIDTH = 64
_MIN_PRIOR_LOGPROB = -12.0  # so that the network alone cannot rule out an entity that it was never trained on


class OptionBatch(NamedTuple):
    """The options of several decoding states, as padded tensors."""

    tokens: Tensor  # (N, K)
    next_prefixes: Tensor  # (N, K): the index in PREFIXES after each option, and 0 for padding
    features: Tensor  # (N, K, F)

    @classmethod
    def from_options(
        cls, rows: Sequence[ActionOptions], tokenizer: Tokenizer, pad_to_multiple_of: int = 1
    ) -> "OptionBatch":
        """Collate `rows`, the options of N states, with K rounded up to a multiple of `pad_to_multiple_of`."""
        counts = np.array([len(row.keys) for row in rows])
        option_mask = np.arange(counts.max() + -counts.max() % pad_to_multiple_of) < counts[:, None]
        options = ActionOptions._make(np.concatenate(column) for column in zip(*rows, strict=True))
        tokens, next_prefixes = np.zeros((2, *option_mask.shape), dtype=np.int64)
        features = np.zeros((*option_mask.shape, FEATURE_COUNT), dtype=np.float32)
        tokens[option_mask] = tokenizer.encode(options.action_types, options.keys)
        next_prefixes[option_mask] = options.next_prefixes
        features[option_mask] = options.features
        return cls(torch.from_numpy(tokens), torch.from_numpy(next_prefixes), torch.from_numpy(features))


class GuidedHead(StoredModule):
    """An MLP that gives each option a bias, and a gate on its log probability under the network (the prior)."""

    stored_names: ClassVar = {
        "feature_projection": "evidence",
        "state_projection": "state",
        "prefix_embeddings": "shape",
        "mlp": "score",
    }

    def __init__(self, width: int) -> None:
        super().__init__()
        self.feature_projection = nn.Linear(2 * FEATURE_COUNT + 1, _HIDDEN_WIDTH)
        self.state_projection = nn.Linear(width, _HIDDEN_WIDTH, bias=False)
        self.prefix_embeddings = nn.Embedding(len(PREFIXES), _HIDDEN_WIDTH)
        self.mlp = nn.Sequential(
            nn.ReLU(), nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH), nn.ReLU(), nn.Linear(_HIDDEN_WIDTH, 2)
        )
        nn.init.normal_(self.prefix_embeddings.weight, std=0.3)

    def forward(self, states: Tensor, logits: Tensor, options: OptionBatch) -> Tensor:
        """Return log probabilities (N, K) of `options`, from the network's `states` (N, W) and `logits` (N, K)."""
        option_mask = options.next_prefixes > 0
        prior = logits.masked_fill(~option_mask, -math.inf).log_softmax(1).clamp(min=_MIN_PRIOR_LOGPROB)
        max_features = options.features.masked_fill(~option_mask[..., None], -math.inf).amax(1, keepdim=True)
        inputs = torch.cat([options.features, 3 * (max_features - options.features), prior[..., None] / 4], dim=-1)
        hidden = (
            self.feature_projection(inputs)
            + self.state_projection(states)[:, None]
            + self.prefix_embeddings(options.next_prefixes)
        )
        bias, gate = self.mlp(hidden).float().unbind(2)
        scores: Tensor = 4 * bias + gate.sigmoid() * prior
        return scores.masked_fill(~option_mask, -math.inf).log_softmax(1)
