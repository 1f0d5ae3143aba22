"""Name normalization, and an index from normalized names to keys."""

import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.cache import decode_strings, encode_strings
from abduce.graphstore.engine.sets import Keys, sort_unique

_KEY_BITS = 31
_KEY_MASK = (1 << _KEY_BITS) - 1
# Latin and Greek accents, and the optional points of Hebrew and Arabic. In other scripts, marks are significant.
_ACCENTS = re.compile("(?<=[a-z\u0370-\u03ff\u00c0-\u024f])[\u0300-\u036f]+|[\u0591-\u05bd\u05c1\u05c2\u064b-\u0652]")
_ASCII_EQUIVALENTS = str.maketrans(
    {"\u0131": "i", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "þ": "th", "æ": "ae", "œ": "oe"}
    | dict.fromkeys("\u2018\u2019\u02bb\u02bc\u02bf", "'")
    | dict.fromkeys("\u2010\u2011\u2013\u2014", "-")
)
_WORD_SEPARATORS = re.compile(r"[-.](?<=[^\W\d].)(?=[^\W\d]|\s)")  # Guinea-Bissau and St. Louis, but not IL-2 or CD4-


def fold_name(name: str) -> str:
    """Return `name` in NFKC, case-folded, and without whitespace or underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def to_search_text(name: str) -> str:
    """Return `name` as lower-case words without accents, separated by single spaces."""
    name = name.casefold()
    if not name.isascii():
        name = (
            unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", name)))
            .casefold()
            .translate(_ASCII_EQUIVALENTS)
        )
    return " ".join(_WORD_SEPARATORS.sub(" ", name.replace("_", " ")).split())


def normalize_name(name: str) -> str:
    """Return the form shared by all spellings of `name`: its search text without spaces."""
    if name.isascii() and (letters := name.replace(" ", "")).isalnum():
        return letters.lower()
    return to_search_text(name).replace(" ", "")


class NameLookup(NamedTuple):
    """An index from normalized names to keys. It consists of arrays, to be cached on disk and updated incrementally."""

    id_order: Keys = np.zeros(0, np.int32)
    # Sorted. Each entry has a normalized name's hash in the high bits and a key in the low bits.
    entries: NDArray[np.int64] = np.zeros(0, np.int64)
    searchable_labels: NDArray[np.uint8] = np.zeros(0, np.uint8)

    def find_candidates(self, normalized_name: str) -> list[int]:
        """Return the keys indexed under the hash of `normalized_name`. Hash collisions are not filtered out."""
        first_entry = _hash_name(normalized_name)
        start, end = self.entries.searchsorted((first_entry, first_entry + (1 << _KEY_BITS)))
        return [entry - first_entry for entry in self.entries[start:end].tolist()]

    def iter_candidates(self, normalized_names: Iterable[str]) -> Iterator[list[int]]:
        """Yield the result of `find_candidates` for each of `normalized_names`, with one vectorized search."""
        first_entries = np.fromiter(map(_hash_name, normalized_names), np.int64)
        starts = self.entries.searchsorted(first_entries)
        counts = self.entries.searchsorted(first_entries + _KEY_MASK, "right") - starts
        ends = np.cumsum(counts)
        keys = (self.entries[np.repeat(starts + counts - ends, counts) + np.arange(counts.sum())] & _KEY_MASK).tolist()
        return (keys[start:end] for start, end in pairwise([0, *ends.tolist()]))

    def reindex_keys(
        self,
        ids: Sequence[str],
        labels: Sequence[str],
        keys: Collection[int],
        get_normalized_names: Callable[[int], Iterable[str]],
    ) -> "NameLookup":
        """Return a copy with the entries of `keys`, which may be new, rebuilt. A key with no names is never found."""
        old_count = len(self.id_order)
        order = self.id_order
        if len(ids) > old_count:
            order = np.array(sorted([*order.tolist(), *range(old_count, len(ids))], key=ids.__getitem__), np.int32)
        texts, new_entries = decode_strings(self.searchable_labels)[:old_count] + [""] * (len(ids) - old_count), []
        for key in keys:
            new_entries += (entries := [_hash_name(name) + key for name in get_normalized_names(key)])
            texts[key] = to_search_text(labels[key]) if entries else ""
        kept_entries = self.entries[~np.isin(self.entries & _KEY_MASK, list(keys))]
        return NameLookup(
            order, sort_unique(np.append(kept_entries, np.array(new_entries, np.int64))), encode_strings(texts)
        )


def _hash_name(normalized_name: str) -> int:
    """Return the CRC-32 of `normalized_name`, shifted into the high bits of an entry."""
    return zlib.crc32(normalized_name.encode(errors="surrogatepass")) << _KEY_BITS
