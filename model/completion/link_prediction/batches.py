"""Sampling links and negative entities from a graph, and the sampled softmax over them.

Shapes: G groups, N links, K negatives.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from abduce.graphstore.engine.index import Index


class LinkBatch(NamedTuple):
    """Links in groups, each of which has a single edge type."""

    sources: Tensor  # (G, group size)
    edge_types: Tensor  # (G)
    targets: Tensor  # (G, group size)


class NegativeBatch(NamedTuple):
    """The negative entities that all links of a batch are contrasted with."""

    entities: Tensor  # (K)
    log_weights: Tensor  # (K): the log importance weight, which is the number of entities that each represents


class LinkSampler:
    """Samples the facts of `index` in both directions, as tensors on `device`.

    With `downweight_hubs`, a link's probability is proportional to 1 / √(4 + its atom's size) instead of uniform.
    """

    def __init__(self, index: Index, entity_count: int, device: torch.device, *, downweight_hubs: bool) -> None:
        self._graph, self._atom_sizes, self._device = index.adjacency, index.atom_sizes, device
        self._sorted_atoms = np.argsort(self._graph.edge_type, kind="stable")
        sizes = self._atom_sizes[self._sorted_atoms]
        atom_weights = sizes / np.sqrt(4 + sizes) if downweight_hubs else sizes
        self._cumulative_atom_weights = np.append(0, np.cumsum(atom_weights, dtype=np.float64))
        # Negatives are an equal mixture of uniform and degree-proportional: frequent entities are the likeliest errors.
        degrees = np.bincount(self._graph.target, minlength=entity_count)
        self._negative_probabilities = (degrees / degrees.sum() + 1 / entity_count) / 2
        self._negative_cdf = np.append(0, np.cumsum(self._negative_probabilities))
        self._edge_type_offsets = np.searchsorted(
            self._graph.edge_type[self._sorted_atoms], np.arange(index.known_edge_type_count + 1)
        )

    def sample_links(self, group_count: int, group_size: int, rng: np.random.Generator) -> LinkBatch:
        """Sample `group_count` edge types, and `group_size` links of each, with replacement."""
        graph, cumulative = self._graph, self._cumulative_atom_weights
        group_atoms = self._sorted_atoms[_find_intervals(cumulative, rng.random(group_count) * cumulative[-1])]
        edge_types = graph.edge_type[group_atoms]
        start, end = self._edge_type_offsets[edge_types, None], self._edge_type_offsets[edge_types + 1, None]
        indices = _find_intervals(
            cumulative, rng.uniform(cumulative[start], cumulative[end], (group_count, group_size))
        )
        atoms = self._sorted_atoms[indices.clip(start, end - 1)]
        targets = graph.target[graph.first_edge[atoms] + rng.integers(self._atom_sizes[atoms])]
        return LinkBatch(*(self._to_tensor(keys).long() for keys in (graph.anchor[atoms], edge_types, targets)))

    def sample_negatives(self, sample_size: int, rng: np.random.Generator) -> NegativeBatch:
        """Draw `sample_size` entities and merge duplicates, or return all entities if there are no more than that."""
        probabilities = self._negative_probabilities
        if sample_size >= len(probabilities):
            entities, weights = np.arange(len(probabilities)), np.ones(len(probabilities))
        else:
            entities, counts = np.unique(
                _find_intervals(self._negative_cdf, rng.random(sample_size)), return_counts=True
            )
            weights = counts / (sample_size * probabilities[entities])
        return NegativeBatch(self._to_tensor(entities), self._to_tensor(np.log(weights)).float())

    def _to_tensor(self, array: NDArray[np.generic]) -> Tensor:
        """Convert `array` to a tensor on this sampler's device."""
        return torch.from_numpy(array).to(self._device)


def _find_intervals(boundaries: NDArray[np.float64], values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the index i with `boundaries[i] <= value < boundaries[i + 1]` for each of `values`, or the last one."""
    return np.minimum(np.searchsorted(boundaries, values, "right"), len(boundaries) - 1) - 1


def estimate_logprobs(
    positive_logits: Tensor, negative_logits: Tensor, targets: Tensor, negatives: NegativeBatch
) -> Tensor:
    """Estimate the log probabilities (N) of `targets` under a softmax over all entities, by importance sampling.

    `positive_logits` (N) are those of `targets`, and `negative_logits` (N, K) those of `negatives`. A negative that
    equals a row's target is masked.
    """
    is_target = targets[:, None] == negatives.entities
    weighted_logits = (negative_logits + negatives.log_weights).masked_fill_(is_target, -1e4)
    return functional.logsigmoid(positive_logits - weighted_logits.logsumexp(1))
