"""The interface through which a link prediction network is trained, evaluated and served."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from abduce.model.training.checkpoints import Arrays
from abduce.model.training.stored_module import StoredModule
from abduce.model.training.weights import load_module_state


class LinkNetwork(StoredModule, ABC):
    """A network that scores links. Its vocabulary is the train graph's entities and edge types: the lowest keys."""

    stored_names: ClassVar = {"entity_embeddings": "entities"}

    entity_embeddings: nn.Embedding  # with sparse gradients
    edge_type_count: int

    @abstractmethod
    def compute_entity_table(self) -> Tensor:
        """Return every entity's representation (entities, dimension), as `compute_link_logits` takes it."""

    @abstractmethod
    def compute_link_logits(self, sources: Tensor, edge_types: Tensor, entity_table: Tensor) -> Tensor:
        """Return each entity's logit (N, entities) as the target of a link from `sources` (N) by `edge_types` (N)."""

    @property
    def device(self) -> torch.device:
        return self.entity_embeddings.weight.device

    @classmethod
    def get_stored_entity_count(cls, arrays: Arrays) -> int:
        """Return the number of entity embeddings in a checkpoint's `arrays`."""
        return len(arrays[cls.stored_names["entity_embeddings"] + ".weight"])

    def load_for_serving(self, arrays: Arrays) -> Self:
        """Load the weights from `arrays`, and clear `arrays` so that the weights are not held in memory twice."""
        load_module_state(self, arrays)
        arrays.clear()
        return self
