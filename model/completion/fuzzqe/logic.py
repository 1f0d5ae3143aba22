"""Operators on fuzzy sets, which are vectors in [0, 1]. They have no parameters, and satisfy the laws of logic."""

import torch
from torch import Tensor

from abduce.model.completion.fuzzqe.settings import Logic


def conjoin(a: Tensor, b: Tensor, logic: Logic) -> Tensor:
    """Return the fuzzy intersection of `a` and `b`: the t-norm of `logic`, elementwise."""
    return a * b if logic == "product" else torch.minimum(a, b)


def disjoin(a: Tensor, b: Tensor, logic: Logic) -> Tensor:
    """Return the fuzzy union of `a` and `b`: the t-conorm of `logic`, elementwise."""
    return a + b - a * b if logic == "product" else torch.maximum(a, b)


def negate(a: Tensor) -> Tensor:
    """Return the fuzzy complement of `a`."""
    return 1 - a
