"""Initializing the generator's embeddings from the train graph.

With random embeddings, a short run spends most of its steps memorizing which entities are adjacent. Instead, an
entity's anchor embedding starts as a random vector plus the embeddings of its outgoing edge types, and its observation
embedding as the sum of the anchors and edge types of its incoming edges. The last attention layer initially copies that
sum to the output, which raises the logits of those anchors.

For the direct backbone, each anchor in the sum is also *bound* to its edge type, as in a vector-symbolic architecture:
it is multiplied elementwise by the edge type's ±1 embedding. Multiplying by the same embedding again unbinds it.

The results are ordinary trainable weights: the network does not consult the graph at inference time.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.index import Index
from abduce.model.generator.backbones import EmbeddingAttention, MultiHeadAttention
from abduce.model.generator.network import GeneratorModel
from abduce.model.generator.tokens import ActionType

_EDGE_TYPE_WEIGHT_IN_ANCHORS = 0.6
_EDGE_TYPE_WEIGHT_IN_OBSERVATIONS = 0.8
_COPY_GAIN = 3.0
_ATOM_CHUNK_SIZE = 1 << 16


@torch.no_grad()
def initialize_from_graph(network: GeneratorModel, train_index: Index) -> None:
    """Overwrite the embeddings and the last attention layer of `network` with values derived from `train_index`."""
    graph, width = train_index.adjacency, network.architecture.width
    atom_count, entity_count = len(graph.edge_type), network.tokenizer.entity_count
    (edge_type_embeddings := network.symbol_embeddings[ActionType.PROJECT :]).sign_()
    shape = (entity_count, network.tokenizer.edge_type_count)
    outgoing = csr_array((np.ones(atom_count), (graph.anchor, graph.edge_type)), shape)
    outgoing_sums = _normalize(_multiply_sparse(outgoing, edge_type_embeddings))
    network.anchor_embeddings.copy_(
        _normalize(network.anchor_embeddings + _EDGE_TYPE_WEIGHT_IN_ANCHORS * outgoing_sums)
    )

    # An atom with a large conclusion carries little information about any single entity, so it is downweighted.
    edge_weights = np.repeat(train_index.atom_sizes**-0.5, train_index.atom_sizes)
    conclusions = csr_array((edge_weights, graph.target, graph.first_edge), (atom_count, entity_count))
    anchor_sums, bound_anchor_sums = torch.zeros(2, entity_count, width)
    for start in range(0, atom_count, _ATOM_CHUNK_SIZE):
        atoms = slice(start, start + _ATOM_CHUNK_SIZE)
        anchors, atoms_by_entity = network.anchor_embeddings[graph.anchor[atoms].tolist()], conclusions[atoms].T
        anchor_sums += _multiply_sparse(atoms_by_entity, anchors)
        bound_anchors = anchors * edge_type_embeddings[graph.edge_type[atoms].tolist()]
        bound_anchor_sums += _multiply_sparse(atoms_by_entity, bound_anchors)
    incoming = csr_array((np.ones(atom_count), (graph.anchor, invert_edge_type(graph.edge_type))), shape)
    incoming_sums = _normalize(_multiply_sparse(incoming, edge_type_embeddings))
    observation_embeddings = _normalize(anchor_sums) + _EDGE_TYPE_WEIGHT_IN_OBSERVATIONS * incoming_sums

    *_, last_attention = (
        module for module in network.backbone.modules() if isinstance(module, MultiHeadAttention | EmbeddingAttention)
    )
    last_attention.output.weight.copy_(_COPY_GAIN * torch.eye(width))
    if isinstance(last_attention, EmbeddingAttention):
        observation_embeddings += _normalize(bound_anchor_sums)
        last_attention.unbinding_gain.fill_(_COPY_GAIN)
        last_attention.query.weight.zero_()
    else:
        last_attention.key_value.weight[width:] = torch.eye(width)
    if network.observation_embeddings is not None:
        network.observation_embeddings[1:] = _normalize(observation_embeddings)


def _multiply_sparse(weights: csr_array, vectors: Tensor) -> Tensor:
    """Return the matrix product of the sparse `weights` and the dense `vectors`, in float32."""
    return torch.from_numpy(weights.astype(np.float32) @ vectors.numpy())


def _normalize(vectors: Tensor) -> Tensor:
    """Scale each row of `vectors` to a root mean square of 1."""
    return functional.rms_norm(vectors, vectors.shape[-1:])
