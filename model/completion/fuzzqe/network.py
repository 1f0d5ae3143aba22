"""FuzzQE's network. The universe of entities is partitioned into D cells.

    entity       p ∝ sigmoid(θ), its probability of being in each cell
    query        S in [0, 1]^D, a fuzzy set: each cell's degree of membership
    membership   φ(S, p) = S · p
    projection   c × sigmoid(LayerNorm(W p + b)), where an edge type's W and b are linear combinations of shared bases

W is block diagonal, which keeps a large D cheap.

Shapes: N queries, G groups, B bases, D cells.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import ClassVar, Self, assert_never, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from abduce.errors import UserError
from abduce.graphstore.language.tree import (
    Aggregate,
    And,
    Anything,
    Below,
    Entity,
    Hypothesis,
    Not,
    Or,
    Project,
    Range,
    get_operands,
)
from abduce.model.completion.fuzzqe.logic import conjoin, disjoin, negate
from abduce.model.completion.fuzzqe.settings import FuzzQESettings
from abduce.model.completion.link_prediction.network import LinkNetwork
from abduce.model.training.checkpoints import Arrays

_EPSILON = 1e-9
# The factor c. Similar queries have most cells in common. If those cells had membership 1, `a and not b` would exclude
# every entity of the type that it asks for.
_MAX_MEMBERSHIP = {"product": 0.25, "godel": 0.7}


class FuzzQE(LinkNetwork):
    """Embeds entities as distributions over cells, and queries as fuzzy sets of cells."""

    stored_names: ClassVar = LinkNetwork.stored_names | {
        "basis_coefficients": "mixes",
        "basis_matrices": "matrices",
        "basis_biases": "biases",
        "log_logit_scale": "log_sharpness",
    }

    def __init__(self, settings: FuzzQESettings, entity_count: int, edge_type_count: int) -> None:
        super().__init__()
        cell_count, basis_count = settings.dimension, settings.basis_count
        block_size = math.gcd(cell_count, settings.max_block_size or cell_count)
        self.logic, self.edge_type_count, self._dropout = settings.logic, edge_type_count, settings.dropout
        self.entity_embeddings = nn.Embedding(entity_count, cell_count, sparse=True)
        nn.init.normal_(self.entity_embeddings.weight, std=0.01)
        coefficients = torch.randn(edge_type_count, basis_count) / basis_count**0.5
        matrices = 0.14 * torch.randn(basis_count, cell_count, block_size) / block_size**0.5
        # Every edge type's W starts with a multiple of the identity, since linked entities tend to be similar.
        coefficients[:, 0], matrices[0] = 1, 0.3 * torch.eye(block_size).repeat(cell_count // block_size, 1)
        self.basis_coefficients, self.basis_matrices = nn.Parameter(coefficients), nn.Parameter(matrices)
        self.basis_biases = nn.Parameter(torch.zeros(basis_count, cell_count))
        # Both scales are frozen: if trained, they would grow to cancel the L2 penalty on the entity embeddings.
        self.norm = nn.LayerNorm(cell_count).requires_grad_(False)
        nn.init.constant_(self.norm.weight, 0.5)
        self.log_logit_scale = nn.Parameter(torch.tensor(math.log(280 * cell_count**0.5)), requires_grad=False)

    @classmethod
    def from_arrays(cls, settings: FuzzQESettings, arrays: Arrays) -> Self:
        """Build a network from a checkpoint's `settings` and `arrays`, and clear `arrays`."""
        edge_type_count = len(arrays[cls.stored_names["basis_coefficients"]])
        return cls(settings, cls.get_stored_entity_count(arrays), edge_type_count).load_for_serving(arrays)

    def embed_entities(self, keys: Tensor) -> Tensor:
        """Return the distributions (..., D) of the entities `keys`; uniform for one that the train graph lacks."""
        is_known = keys < self.entity_embeddings.num_embeddings
        return _normalize_l1((self.entity_embeddings(keys * is_known) * is_known[..., None]).sigmoid())

    def compute_entity_table(self) -> Tensor:
        return _normalize_l1(self.entity_embeddings.weight.sigmoid())

    def project(self, sets: Tensor, edge_types: Tensor) -> Tensor:
        """Project each group of fuzzy `sets` (G, N, D) along its entry in `edge_types` (G), and return (G, N, D).

        Each set is first normalized to a distribution. An edge type that the train graph lacks gives the empty set.
        """
        is_known = edge_types < self.edge_type_count
        coefficients = self.basis_coefficients[edge_types * is_known]  # (G, B)
        # The probabilities are all near 1 / D, so center and scale them. W and b could absorb this affine map.
        inputs = _normalize_l1(sets) * sets.shape[-1] - 1
        inputs = functional.dropout(inputs, self._dropout, training=torch.is_grad_enabled())
        if (block_size := self.basis_matrices.shape[-1]) < sets.shape[-1] or sets.shape[1] > 1:
            blocks = torch.tensordot(coefficients, self.basis_matrices, dims=1)
            blocks = blocks.view(len(sets), -1, block_size, block_size)
            input_blocks = inputs.view(*sets.shape[:2], -1, block_size).transpose(1, 2)
            projected = (input_blocks @ blocks).transpose(1, 2).flatten(2)
        else:  # for a single set, applying the bases directly is cheaper than building a dense W
            projected = (coefficients[..., None] * inputs).flatten(1).matmul(self.basis_matrices.flatten(0, 1))[:, None]
        memberships = torch.sigmoid(self.norm(projected + (coefficients @ self.basis_biases)[:, None]))
        return _MAX_MEMBERSHIP[self.logic] * memberships * is_known[:, None, None]

    def embed_queries(self, trees: Sequence[Hypothesis]) -> Tensor:
        """Return the fuzzy sets (N, D) of `trees`, which may differ only in their entities and edge types."""
        node = trees[0]
        if isinstance(node, Entity):
            return self.embed_entities(torch.tensor([cast(Entity, tree).key for tree in trees], device=self.device))
        if isinstance(node, Anything):
            raise UserError("FuzzQE cannot rank the answers to a hypothesis with `any`. Replace it with an entity.")
        if isinstance(node, Range | Below | Aggregate):
            node_name = node.function if isinstance(node, Aggregate) else type(node).__name__.lower()
            raise UserError(
                f"FuzzQE cannot rank the answers to a hypothesis with `{node_name}`. Use /v1/conclusions to list them."
            )
        operands = [self.embed_queries(subtrees) for subtrees in zip(*map(get_operands, trees), strict=True)]
        if isinstance(node, Project):
            edge_types = torch.tensor([cast(Project, tree).edge_type for tree in trees], device=self.device)
            return self.project(operands[0][:, None], edge_types)[:, 0]
        if isinstance(node, Not):
            return negate(operands[0])
        combine = conjoin if isinstance(node, And) else disjoin if isinstance(node, Or) else assert_never(node)
        return reduce(lambda a, b: combine(a, b, self.logic), operands)

    def scale_queries(self, sets: Tensor) -> Tensor:
        """Scale each of `sets` (N, D) to a fixed L2 norm, so that its product with an entity's distribution is a logit.

        This preserves the order of the entities' memberships in a set.
        """
        return sets * (self.log_logit_scale.exp() / (sets.square().sum(-1, keepdim=True) + _EPSILON).sqrt())

    def compute_link_logits(self, sources: Tensor, edge_types: Tensor, entity_table: Tensor) -> Tensor:
        sets = self.project(self.embed_entities(sources)[:, None], edge_types)[:, 0]
        return self.scale_queries(sets) @ entity_table.T


def _normalize_l1(weights: Tensor) -> Tensor:
    """Scale the non-negative `weights` to sum to 1 along the last dimension."""
    return weights / (weights.sum(-1, keepdim=True) + _EPSILON)
