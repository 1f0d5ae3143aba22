"""Prefix, substring and fuzzy search over labels."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.names.lookup import to_search_text

_MAX_FUZZY_QUERY_LENGTH = 64
_MIN_SIMILARITY = 70
_INITIALS = re.compile(r"([A-Z]\.?){2,5}")
_STOP_WORDS = {"of", "the", "and", "for", "&"}


class Suggester:
    """Suggests keys for a query. `labels` are in the form of `to_search_text`, and all arguments are indexed by key."""

    def __init__(self, labels: list[str], degrees: Keys, id_ranks: Keys) -> None:
        self._labels, self._label_array = labels, np.array(labels, np.dtypes.StringDType())
        self._degrees, self._id_ranks = degrees, id_ranks

    def iter_tiers(self, query: str, limit: int) -> Iterator[list[int]]:
        """Lazily yield lists of at most `limit` keys that match `query`, from the best type of match to the worst.

        The order is initials, prefix, word prefix, small edit distance, substring and similarity. So "Rusia" suggests
        Russia before Belarusian.
        """
        text, label_array = to_search_text(query), self._label_array
        if _INITIALS.fullmatch(query.strip()):
            yield self._select_top(self._match_initials(query.strip().replace(".", "").lower()), limit)
        offsets = np.strings.find(label_array, text)
        yield self._select_top(np.flatnonzero(offsets == 0), limit)
        substring_keys = np.flatnonzero(offsets > 0)
        starts_word = np.strings.find(label_array[substring_keys], f" {text}") >= 0
        yield self._select_top(substring_keys[starts_word], limit)
        text, max_distance = text[:_MAX_FUZZY_QUERY_LENGTH], (len(text) > 2) + (len(text) > 5)
        [distances] = process.cdist([text], self._labels, scorer=OSA.distance, score_cutoff=max_distance)
        for distance in range(1, max_distance + 1):
            yield self._select_top(np.flatnonzero(distances == distance), limit)
        yield self._select_top(substring_keys[~starts_word], limit)
        similar = process.extract(text, self._labels, scorer=fuzz.ratio, limit=limit, score_cutoff=_MIN_SIMILARITY)
        yield [key for _, _, key in similar]

    def _match_initials(self, letters: str) -> NDArray[np.intp]:
        """Return the keys whose label has the initials `letters`, or all but the last (USA for United States)."""
        keys = np.flatnonzero(
            np.strings.startswith(self._label_array, letters[0])
            & (np.strings.find(self._label_array, f" {letters[1]}") > 0)
        )
        initials = (
            "".join(word[0] for word in self._labels[key].split() if word not in _STOP_WORDS) for key in keys.tolist()
        )
        return keys[
            np.fromiter((label_initials in (letters, letters[:-1]) for label_initials in initials), np.bool_, len(keys))
        ]

    def _select_top(self, keys: NDArray[Any], limit: int) -> list[int]:
        """Return the first `limit` of `keys` by descending degree, then by label length, then by id."""
        order = np.lexsort((self._id_ranks[keys], np.strings.str_len(self._label_array[keys]), -self._degrees[keys]))
        return list(map(int, keys[order[:limit]]))
