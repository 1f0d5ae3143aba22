"""Collating observations and token sequences into length buckets.

All indices are computed on the host and padded to a few fixed sizes, so that a training step has few distinct tensor
shapes and never synchronizes with the device. A *position* is an index into all buckets' sequences, flattened and
concatenated.

Shapes: B rows, R rows in a bucket, O entities in an observation, T actions, N positions, E positions that hold an
entity, K random negatives, V hard negatives.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from abduce.model.generator.tokens import MAX_ACTIONS, Tokenizer

Int64Array = NDArray[np.int64]

# A bucket's observations and sequences are padded to the smallest of these that fits.
_PADDED_OBSERVATION_SIZES = (2, 4, 8, 16, 32)
_PADDED_SEQUENCE_LENGTHS = (2, 3, 5, 7, MAX_ACTIONS)
_BUCKET_BOUNDARIES = (6 / 16, 10 / 16, 13 / 16, 15 / 16)  # as fractions of the sorted rows; few rows are long
_MIN_ROWS_FOR_BUCKETING = 128
_ENTITY_PADDING_DIVISOR = 8  # E is padded to a multiple of B divided by this


class NegativeSamples(NamedTuple):
    """The entities that approximate the full softmax over entities in a sampled softmax."""

    random_keys: Tensor  # (K): drawn uniformly, and shared by all positions
    hard_keys: Tensor  # (E, V): the most likely wrong entities, which a uniform sample would usually miss
    hard_mask: Tensor  # (E, V): false for padding, and where a hard negative is the target
    duplicate_indices: Tensor  # (E, 1 + V): the index in `random_keys` of the target and each hard negative, or K


class BucketedBatch(NamedTuple):
    """A teacher-forcing batch whose rows are grouped by length, since most observations and sequences are short."""

    observations: list[Tensor]  # by bucket, (R, O): key + 1, padded with 0
    sequences: list[Tensor]  # by bucket, (R, T)
    action_positions: Tensor  # (B, MAX_ACTIONS): each action's position, or N past the end of its sequence
    entity_positions: Tensor  # (E): the positions that hold an entity, padded with N
    negatives: NegativeSamples | None  # None for a full softmax

    @classmethod
    def from_rows(
        cls,
        observations: Int64Array,
        sequences: Int64Array,
        lengths: Int64Array,
        tokenizer: Tokenizer,
        random_negatives: Int64Array | None = None,
        hard_negatives: Int64Array | None = None,
    ) -> "BucketedBatch":
        """Collate the padded `observations` (B, O) and `sequences` (B, T), whose unpadded lengths are `lengths` (B).

        `random_negatives` (K) selects a sampled softmax, to which `hard_negatives` (B, V), padded with -1, are added.
        """
        sizes, row_count = np.count_nonzero(observations, axis=1), len(sequences)
        order = np.lexsort((sizes, np.searchsorted(_PADDED_SEQUENCE_LENGTHS, lengths)))
        boundaries = [int(fraction * row_count) for fraction in _BUCKET_BOUNDARIES]
        observation_buckets, sequence_buckets = [], []
        positions, position_count = np.zeros((row_count, MAX_ACTIONS), np.int64), 0
        for rows in np.split(order, boundaries if row_count >= _MIN_ROWS_FOR_BUCKETING else []):
            padded_size = _round_up(sizes[rows].max(), _PADDED_OBSERVATION_SIZES)
            padded_length = _round_up(lengths[rows].max(), _PADDED_SEQUENCE_LENGTHS)
            observation_buckets.append(_pad_or_truncate(observations[rows], padded_size))
            sequence_buckets.append(bucket := _pad_or_truncate(sequences[rows], padded_length))
            positions[rows, :padded_length] = position_count + np.arange(bucket.size).reshape(bucket.shape)
            position_count += bucket.size
        positions[np.arange(MAX_ACTIONS) >= lengths[:, None]] = position_count

        rows, columns = np.nonzero(sequences >= tokenizer.symbol_count)
        multiple = max(2, row_count // _ENTITY_PADDING_DIVISOR)
        padding = (0, multiple - len(rows) % multiple)
        entity_positions = np.pad(positions[rows, columns], padding, constant_values=position_count)
        negatives = None
        if random_negatives is not None:
            hard_keys = np.zeros((len(rows), 0), np.int64) if hard_negatives is None else hard_negatives[rows]
            keys = np.column_stack([sequences[rows, columns] - tokenizer.symbol_count, hard_keys])
            negatives = _collate_negatives(np.pad(keys, (padding, (0, 0))), random_negatives, tokenizer.entity_count)
        return cls(
            [*map(torch.from_numpy, observation_buckets)],
            [*map(torch.from_numpy, sequence_buckets)],
            torch.from_numpy(positions),
            torch.from_numpy(entity_positions),
            negatives,
        )

    def gather_by_row(self, values: Tensor) -> Tensor:
        """Rearrange per-position `values` (N) as (B, MAX_ACTIONS), with 0 past the end of each sequence."""
        return torch.nn.functional.pad(values, (0, 1))[self.action_positions]

    @property
    def action_mask(self) -> Tensor:
        """(B, MAX_ACTIONS): true for an action, and false past the end of its sequence."""
        return self.action_positions < sum(bucket.numel() for bucket in self.sequences)


def _collate_negatives(keys: Int64Array, random_keys: Int64Array, entity_count: int) -> NegativeSamples:
    """Combine `random_keys` (K) with `keys` (E, 1 + V), whose rows are a target entity and its hard negatives."""
    target_keys, hard_keys = keys[:, :1], keys[:, 1:]
    index_by_key = np.full(entity_count + 1, len(random_keys))  # the last element is for the padding key, -1
    index_by_key[random_keys] = np.arange(len(random_keys))
    arrays = random_keys, hard_keys.clip(0), (hard_keys >= 0) & (hard_keys != target_keys), index_by_key[keys]
    return NegativeSamples(*map(torch.from_numpy, arrays))


def _round_up(size: int, allowed_sizes: tuple[int, ...]) -> int:
    """Return the first of the ascending `allowed_sizes` that is at least `size`."""
    return next(allowed_size for allowed_size in allowed_sizes if allowed_size >= size)


def _pad_or_truncate(rows: Int64Array, width: int) -> Int64Array:
    """Return `rows` with exactly `width` columns, padded with 0."""
    return np.pad(rows[:, :width], ((0, 0), (0, max(0, width - rows.shape[1]))))
