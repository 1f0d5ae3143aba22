"""Sets of entities as sorted arrays of keys."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.jit import jit

Keys: TypeAlias = NDArray[np.int32]
Integer = TypeVar("Integer", bound=np.integer[Any])

UNLIMITED = 1 << 40  # a `max_size` that no set reaches


def to_keys(keys: Iterable[int]) -> Keys:
    """Return the distinct `keys` as a sorted array."""
    return np.array(sorted(set(keys)), dtype=np.int32)


def sort_unique(values: NDArray[Integer]) -> NDArray[Integer]:
    """Return the distinct `values` in sorted order. On integers it is several times faster than `np.unique`."""
    values = np.sort(values)
    is_first = np.ones(len(values), dtype=np.bool_)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return values[is_first]


def argsort_rows(*columns: Keys) -> NDArray[np.intp]:
    """Return the indices that sort the rows of `columns` lexicographically, with the first column as primary key."""
    dimensions = [int(column.max(initial=0)) + 1 for column in columns]
    if math.prod(dimensions) >= 1 << 63:
        return np.lexsort(columns[::-1])
    return np.argsort(np.ravel_multi_index(columns, dimensions))  # packed rows sort several times faster


def subsample_evenly(values: NDArray[Integer], max_count: int) -> NDArray[Integer]:
    """Return at most `max_count` elements of `values`, at evenly spaced indices and in their original order."""
    return values if len(values) <= max_count else values[np.arange(max_count) * len(values) // max_count]


def concatenate_ranges(starts: NDArray[Integer], ends: NDArray[Integer]) -> NDArray[np.intp]:
    """Concatenate `range(start, end)` for each pair of `starts` and `ends`."""
    lengths = ends - starts
    offsets: NDArray[np.intp] = np.repeat(ends - np.cumsum(lengths), lengths)
    return offsets + np.arange(len(offsets))


def intersect(left: Keys, right: Keys) -> Keys:
    """Return the keys that are in both `left` and `right`."""
    if len(left) > len(right):
        left, right = right, left
    return filter_by_membership(left, right, True, UNLIMITED)


def subtract(left: Keys, right: Keys) -> Keys:
    """Return the keys of `left` that are not in `right`."""
    return filter_by_membership(left, right, False, UNLIMITED)


@jit
def find_lower_bound(keys: Keys, low: int, high: int, key: int) -> int:
    """Return the first index from `low` up to `high` at which `keys` is at least `key`, or `high` if there is none."""
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@jit
def has_key(keys: Keys, key: int) -> bool:
    """Return whether the sorted array `keys` contains `key`."""
    index = find_lower_bound(keys, 0, len(keys), key)
    return bool(index < len(keys) and keys[index] == key)


@jit
def filter_by_membership(keys: Keys, other_keys: Keys, keep_members: bool, max_size: int) -> Keys:
    """Return the `keys` that are in `other_keys` if `keep_members` is true, or else those that are not.

    The result is truncated to `max_size + 1` keys.
    """
    selected = np.empty(min(len(keys), max_size + 1), np.int32)
    count = low = 0
    for key in keys:
        # Exponential search, then binary search: fast both for sets of similar size and for very unequal sets.
        stride = 1
        while low + stride < len(other_keys) and other_keys[low + stride] < key:
            low += stride
            stride *= 2
        low = find_lower_bound(other_keys, low, min(low + stride, len(other_keys)), key)
        if (low < len(other_keys) and other_keys[low] == key) == keep_members:
            selected[count] = key
            count += 1
            if count > max_size:
                break
    return selected[:count]
