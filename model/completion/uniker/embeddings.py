"""Four scoring functions for a fact (h, r, t). Each applies the relation to one entity, and compares with the other.

    ComplEx (Trouillon et al., 2016)   Re ⟨h, r, conj(t)⟩, with an r for each direction (Lacroix et al., 2018)
    TransE (Bordes et al., 2013)       −‖h + r − t‖
    DistMult (Yang et al., 2015)       ⟨h, r, t⟩
    RotatE (Sun et al., 2019)          −‖h ∘ r − t‖, over complex numbers with |r| = 1

Norms are Euclidean, so that scoring many entities is a single matrix product. A complex vector is stored as its real
parts followed by its imaginary parts. Shapes: N links, K entities, D dimension.
"""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from abduce.graphstore.edge_types import count_edge_types, count_relations, get_relation, is_inverse
from abduce.model.completion.link_prediction.batches import LinkBatch, NegativeBatch, estimate_logprobs
from abduce.model.completion.link_prediction.network import LinkNetwork
from abduce.model.completion.uniker.settings import UniKERSettings
from abduce.model.training.checkpoints import Arrays

_EPSILON = 1e-6
_BILINEAR_MODELS = ("complex", "distmult")


class FactEmbedding(LinkNetwork):
    """A knowledge graph embedding, with the scoring function that `settings.model` selects."""

    stored_names: ClassVar = LinkNetwork.stored_names | {"relation_embeddings": "relations"}

    def __init__(self, settings: UniKERSettings, entity_count: int, edge_type_count: int) -> None:
        super().__init__()
        self.model_name, self.edge_type_count = settings.model, edge_type_count
        self.entity_embeddings = nn.Embedding(entity_count, settings.dimension, sparse=True)
        nn.init.normal_(self.entity_embeddings.weight, std=0.01 if self.model_name == "complex" else 0.1)
        row_count = edge_type_count if self.model_name == "complex" else count_relations(edge_type_count)
        if self.model_name == "rotate":
            phases = torch.pi * (2 * torch.rand(row_count, settings.dimension // 2) - 1)
            self.relation_embeddings = nn.Parameter(phases)
        else:
            self.relation_embeddings = nn.Parameter(0.1 * torch.randn(row_count, settings.dimension))

    @classmethod
    def from_arrays(cls, settings: UniKERSettings, arrays: Arrays) -> Self:
        """Build a network from a checkpoint's `settings` and `arrays`, and clear `arrays`."""
        row_count = len(arrays[cls.stored_names["relation_embeddings"]])
        edge_type_count = row_count if settings.model == "complex" else count_edge_types(row_count)
        return cls(settings, cls.get_stored_entity_count(arrays), edge_type_count).load_for_serving(arrays)

    def compute_entity_table(self) -> Tensor:
        return self.entity_embeddings.weight

    def compute_link_logits(self, sources: Tensor, edge_types: Tensor, entity_table: Tensor) -> Tensor:
        queries = self._apply_relations(entity_table[sources], edge_types, self._embed_relations(edge_types))
        return self._score_all_pairs(queries, entity_table)

    def compute_logprobs_and_penalty(self, links: LinkBatch, negatives: NegativeBatch) -> tuple[Tensor, Tensor]:
        """Return the sampled-softmax log probabilities (N) of the targets of `links`, and the mean N3 penalty per link.

        The N3 penalty (Lacroix et al., 2018) is the sum of the cubed magnitudes of a link's embeddings.
        """
        target_keys = links.targets.flatten()
        lookup_keys = [links.sources.flatten(), target_keys, negatives.entities]
        entities = self.entity_embeddings(torch.cat(lookup_keys))
        sources, targets, negative_entities = entities.split([len(keys) for keys in lookup_keys])
        relations = self._embed_relations(links.edge_types)
        queries = self._apply_relations(sources, links.edge_types, relations)
        if self.model_name in _BILINEAR_MODELS:
            positive_logits = (queries * targets).sum(1)
        else:
            positive_logits = -((queries - targets).square().sum(1) + _EPSILON).sqrt()
        penalized = [sources, targets] + ([] if self.model_name == "rotate" else [relations])
        penalty = torch.stack(list(map(self._compute_n3_penalty, penalized))).sum() / len(sources)
        negative_logits = self._score_all_pairs(queries, negative_entities)
        return estimate_logprobs(positive_logits, negative_logits, target_keys, negatives), penalty

    def _embed_relations(self, edge_types: Tensor) -> Tensor:
        """Return the relation embeddings of `edge_types` (N). Only ComplEx has a separate one for each direction."""
        rows = edge_types if self.model_name == "complex" else get_relation(edge_types)
        return nn.functional.embedding(rows, self.relation_embeddings)

    def _compute_n3_penalty(self, vectors: Tensor) -> Tensor:
        """Return the sum of the cubed magnitudes of the elements of `vectors` (N, D), which are complex for ComplEx."""
        if self.model_name != "complex":
            return (vectors.square() * vectors.abs()).sum()
        penalty: Tensor = _ComplexN3Penalty.apply(vectors)  # type: ignore[no-untyped-call]
        return penalty

    def _apply_relations(self, sources: Tensor, edge_types: Tensor, relations: Tensor) -> Tensor:
        """Transform `sources` (N, D) by `relations`, in the directions of `edge_types`, into query vectors (N, D)."""
        if self.model_name == "complex":
            return _multiply_complex(sources, *relations.chunk(2, dim=1))
        if self.model_name == "distmult":
            return sources * relations
        relations = relations * (1 - 2 * is_inverse(edge_types))[:, None]  # negating inverts a translation or rotation
        if self.model_name == "transe":
            return sources + relations
        return _multiply_complex(sources, relations.cos(), relations.sin())

    def _score_all_pairs(self, queries: Tensor, entities: Tensor) -> Tensor:
        """Return the logits (N, K) of `entities` (K, D) for `queries` (N, D): dot products, or negated distances."""
        if self.model_name in _BILINEAR_MODELS:
            return queries @ entities.T
        squared_norms = queries.square().sum(1, keepdim=True) + entities.square().sum(1)
        with torch.autocast(self.device.type, enabled=False):  # in bfloat16, cancellation would ruin small distances
            return -torch.addmm(squared_norms, queries, entities.T, alpha=-2).clamp(min=_EPSILON).sqrt()


def _multiply_complex(vectors: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
    """Multiply the complex `vectors` (N, D) elementwise by the numbers with parts `real` and `imaginary` (N, D / 2)."""
    vector_real, vector_imaginary = vectors.chunk(2, dim=1)
    product_real = (vector_real * real).addcmul_(vector_imaginary, imaginary, value=-1)
    product_imaginary = (vector_real * imaginary).addcmul_(vector_imaginary, real)
    return torch.cat([product_real, product_imaginary], dim=1)


class _ComplexN3Penalty(torch.autograd.Function):
    """The sum of the cubed moduli of complex vectors. With autograd's gradient, it would take a third of a step."""

    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        real, imaginary = vectors.chunk(2, dim=1)
        moduli = (squared_moduli := (real * real).addcmul_(imaginary, imaginary)).sqrt()
        context.save_for_backward(vectors, moduli)
        return squared_moduli.mul_(moduli).sum()

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> Tensor:
        vectors, moduli = context.saved_tensors
        gradient: Tensor = vectors.view(len(vectors), 2, -1) * (3 * output_gradient * moduli)[:, None]
        return gradient.flatten(1)
