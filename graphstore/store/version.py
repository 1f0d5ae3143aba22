"""A graph's version: the sum of the hashes of its facts and labels.

It does not depend on keys, splits or update history, and updating it takes time proportional to the change.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.store.graph_data import HEAD, RELATION, TAIL, Terms

_MODULUS = 1 << 64


class Version(NamedTuple):
    """The two sums of hashes, each modulo 2**64."""

    facts_hash: int = 0
    labels_hash: int = 0

    def __str__(self) -> str:
        return f"{(self.facts_hash + self.labels_hash) % _MODULUS:016x}"

    def add(self, other: "Version", sign: int = 1) -> "Version":
        """Return this version plus `other`, or minus it if `sign` is -1."""
        return Version(*((left + sign * right) % _MODULUS for left, right in zip(self, other, strict=True)))

    @classmethod
    def from_facts(cls, terms: Terms, facts: Keys, entities: Keys, relations: Keys) -> "Version":
        """Sum the hashes of `facts`, and of the labels that `entities` and `relations` have in `terms`."""
        entity_hashes = _hash_ids(terms.entity_ids, facts[:, [HEAD, TAIL]])
        relation_hashes = _hash_ids(terms.relation_ids, facts[:, RELATION])
        hashes = _mix_bits(entity_hashes[facts[:, HEAD]]) + relation_hashes[facts[:, RELATION]]
        hashes = _mix_bits(_mix_bits(hashes) + entity_hashes[facts[:, TAIL]])
        label_records = [f"entity\0{terms.entity_ids[key]}\0{terms.entity_labels[key]}" for key in entities.tolist()]
        label_records += [
            f"relation\0{terms.relation_ids[key]}\0{terms.relation_labels[key]}" for key in relations.tolist()
        ]
        return cls(int(hashes.sum()), int(_hash_strings(label_records).sum()))


def _hash_ids(ids: Sequence[str], used_keys: Keys) -> NDArray[np.uint64]:
    """Return the hash of each of `ids`, by key. Only `used_keys` are hashed, and the rest are 0."""
    hashes = np.zeros(len(ids), np.uint64)
    hashes[used_keys] = 1
    keys = np.flatnonzero(hashes)
    hashes[keys] = _hash_strings(map(ids.__getitem__, keys.tolist()))
    return hashes


def _hash_strings(strings: Iterable[str]) -> NDArray[np.uint64]:
    """Return a 64-bit BLAKE2b hash of each of `strings`."""
    return np.frombuffer(
        b"".join(hashlib.blake2b(string.encode(), digest_size=8).digest() for string in strings), "<u8"
    )


def _mix_bits(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the SplitMix64 finalizer to `hashes`."""
    hashes = (hashes ^ hashes >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ hashes >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(hashes ^ hashes >> 31, np.uint64)
