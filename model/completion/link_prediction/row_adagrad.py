"""Adagrad with one accumulator per embedding row (Lerer et al., 2019). A step takes a tenth of SparseAdam's time."""

from typing import Any

import torch
from torch import Tensor

_ACCUMULATOR_KEY = "sums"  # stored in resume files


class RowAdagrad(torch.optim.Optimizer):
    """Optimizes `embeddings`, which must have sparse gradients. The caller sets the learning rate before each step."""

    def __init__(self, embeddings: Tensor) -> None:
        super().__init__([embeddings], {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the rows that have a gradient, and overwrite the gradient's values. `closure` is ignored."""
        [group] = self.param_groups
        [embeddings] = group["params"]
        accumulators = self.state[embeddings].setdefault(_ACCUMULATOR_KEY, embeddings.new_zeros(len(embeddings)))
        # A row can occur several times, and each occurrence is accumulated separately. The public `indices()` and
        # `values()` need a coalesced tensor, which would change the update; test_torch_internals.py covers these.
        [rows], gradients = embeddings.grad._indices(), embeddings.grad._values()
        accumulators.index_add_(0, rows, torch.linalg.vector_norm(gradients, dim=1).square() / embeddings.shape[1])
        embeddings.index_add_(0, rows, gradients.mul_(-group["lr"] / (accumulators[rows, None].sqrt() + 1e-10)))
