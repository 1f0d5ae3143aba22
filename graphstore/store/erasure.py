"""The digests that replace removed ids and removed held-out facts.

A digest confirms a guess, which is how an id regains its key and a fact its split, but it does not contain the text.
"""

import hashlib
import re
import zlib

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.sets import Keys

_ID_DIGEST_BYTES, _FACT_DIGEST_BYTES, _TRIPLE_BYTES = 12, 8, 12
# The groups are the id's length in bytes and its CRC term. The lookarounds match a whole id in a NUL-separated list.
_TOMBSTONE = re.compile(rb"erased:(?<![^\0]erased:)(\d{1,9}):([0-9a-f]{8}):[0-9a-f]{24}(?![^\0])")


def is_tombstone(id_: str) -> bool:
    """Return whether `id_` has the form of a result of `make_tombstone`."""
    return id_.startswith("erased:") and bool(_TOMBSTONE.fullmatch(id_.encode()))


def make_tombstone(id_: str) -> str:
    """Return the string that is stored instead of the retired `id_`. A tombstone is returned unchanged.

    Its BLAKE2b digest identifies the id. Its length and CRC term are for `compute_ids_checksum`.
    """
    if is_tombstone(id_):
        return id_
    encoded = id_.encode()
    crc_term = zlib.crc32(encoded) ^ zlib.crc32(bytes(len(encoded)))
    return f"erased:{len(encoded)}:{crc_term:08x}:{hashlib.blake2b(encoded, digest_size=_ID_DIGEST_BYTES).hexdigest()}"


def compute_ids_checksum(ids: list[str]) -> int:
    """Return the CRC-32 of `ids` joined by NUL, as it was before any of them was replaced by its tombstone.

    Checkpoints record this checksum, so erasure must not change it. CRC-32 is affine: appending an id has the same
    effect as appending that many zero bytes and XORing the result with the id's CRC term.
    """
    first_text, *parts = _TOMBSTONE.split("\0".join(ids).encode())
    checksum = zlib.crc32(first_text)
    for length, crc_term, next_text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        checksum = zlib.crc32(next_text, zlib.crc32(bytes(int(length)), checksum) ^ int(crc_term, 16))
    return checksum


def compute_fact_digests(facts: Keys) -> NDArray[np.int64]:
    """Return a 64-bit BLAKE2b digest of the head, relation and tail keys in each row of `facts`."""
    packed = facts[:, :3].astype("<i4").tobytes()
    digests = (
        hashlib.blake2b(packed[start : start + _TRIPLE_BYTES], digest_size=_FACT_DIGEST_BYTES).digest()
        for start in range(0, len(packed), _TRIPLE_BYTES)
    )
    return np.frombuffer(b"".join(digests), "<i8")
