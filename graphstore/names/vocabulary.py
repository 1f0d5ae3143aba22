"""A graph's ids and labels, and the keys that a user-supplied name can refer to."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Literal
from urllib.parse import unquote

import numpy as np

from abduce.graphstore.edge_types import get_relation, is_inverse
from abduce.graphstore.engine.cache import decode_strings
from abduce.graphstore.engine.schema import RelationType
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.names.iris import expand_prefixed_name, extract_local_name
from abduce.graphstore.names.lookup import NameLookup, fold_name, normalize_name, to_search_text
from abduce.graphstore.names.name_facts import NameFacts
from abduce.graphstore.names.phrases import Phrase, build_phrases
from abduce.graphstore.names.suggestions import Suggester
from abduce.graphstore.names.terms import is_literal


class Names:
    """The ids and labels of the entities, or of the relations, indexed by key.

    A name whose last fact was removed is *retired*: lookups skip it, but it keeps its key in case it is added again.
    Only a digest of its id remains.
    """

    def __init__(
        self,
        namespace: Literal["entity", "relation"],
        ids: list[str],
        labels: list[str],
        tables: Collection[str] = (),
        retired: Iterable[int] = (),
        lookup: NameLookup | None = None,
    ) -> None:
        self.namespace, self.ids, self.labels, self.tables, self.retired = (
            namespace,
            ids,
            labels,
            tables,
            frozenset(retired),
        )
        self.name_facts: NameFacts | None = None
        if lookup:
            self.lookup = lookup

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def key_by_id(self) -> dict[str, int]:
        """The key of each id, including retired ones."""
        return dict(zip(self.ids, range(len(self)), strict=True))

    @cached_property
    def lookup(self) -> NameLookup:
        """The index of normalized names, built on first use unless one was passed to the constructor."""
        return self.update_lookup(NameLookup(), range(len(self)))

    def update_lookup(self, old_lookup: NameLookup, keys: Collection[int]) -> NameLookup:
        """Return the lookup for these names, given an `old_lookup` that is out of date only for `keys`."""
        return old_lookup.reindex_keys(self.ids, self.labels, keys, self._compute_normalized_names)

    def split_table_id(self, id_: str) -> tuple[str, str]:
        """Split `id_` into its table and its row key or column name. Both are empty if it belongs to no table."""
        table, _, local_id = id_.partition(":" if self.namespace == "entity" else ".")
        return (table, local_id) if local_id and table in self.tables else ("", "")

    def find_matching_keys(self, name: str, *, literal: bool = False) -> list[int]:
        """Return the keys that `name` can refer to, by the first rule that matches: id, normalized name, prefixed name.

        Literals are preferred if `literal` is true. Otherwise a name refers to the entity that has it, rather than to
        the literal that spells it.
        """
        if (key := self.find_id(name)) is not None:
            return [key]
        return self.select_matches(name := name.strip(), self.find_candidates(name), literal=literal)

    def find_id(self, name: str) -> int | None:
        """Return the key whose id is `name`, ignoring padding and enclosing angle brackets, or None."""
        if (key := self.key_by_id.get(name)) is not None and key not in self.retired:
            return key
        if (text := name.strip()) == name and not name.startswith("<"):
            return None
        for spelling in (text, text[1:-1] if text[:1] + text[-1:] == "<>" else text):
            if (key := self.key_by_id.get(spelling)) is not None and key not in self.retired:
                return key
        return None

    def select_matches(self, name: str, candidates: list[int], *, literal: bool = False) -> list[int]:
        """Return the keys that `name`, which is not an id, can refer to, given the result of `find_candidates`."""
        keys = candidates or self._match_prefixed_name(name)
        preferred = [key for key in keys if is_literal(self.ids[key]) == literal]
        if len(keys := preferred or keys) > 1:
            keys = self.select_closest(name, keys)
        return (not preferred and not literal and self.name_facts and self.name_facts.find_named_entities(keys)) or keys

    def find_candidates(self, name: str) -> list[int]:
        """Return the keys whose id, label or short name normalizes to the same as `name`, sorted by id."""
        normalized = normalize_name(name)
        return self._drop_collisions(name, normalized, self.lookup.find_candidates(normalized))

    def iter_candidates(self, names: Sequence[str]) -> Iterator[list[int]]:
        """Yield the result of `find_candidates` for each of `names`. It is faster for a long list."""
        normalized_names = list(map(normalize_name, names))
        return map(self._drop_collisions, names, normalized_names, self.lookup.iter_candidates(normalized_names))

    def _drop_collisions(self, name: str, normalized: str, keys: list[int]) -> list[int]:
        """Return those of `keys` that have a name that normalizes to `normalized`, as `name` does, sorted by id."""
        keys = [
            key
            for key in keys
            if self.labels[key] == name
            or self._get_short_name(key) == name
            or normalized in self._compute_normalized_names(key)
        ]
        return keys if len(keys) < 2 else sorted(keys, key=self.ids.__getitem__)

    def select_closest(self, name: str, keys: list[int]) -> list[int]:
        """Return those of `keys` that match `name` under the strictest normalization that matches any."""
        for normalize in (partial(unicodedata.normalize, "NFC"), fold_name, normalize_name):
            expected, columns = (
                normalize(name),
                (self.labels, self.ids) if normalize in (fold_name, normalize_name) else (self.ids, self.labels),
            )
            for texts in columns:
                if matches := [key for key in keys if normalize(texts[key]) == expected]:
                    return matches
            if matches := [
                key for key in keys if normalize is fold_name and fold_name(self._get_short_name(key)) == expected
            ]:
                return matches
        return keys

    def _match_prefixed_name(self, name: str) -> list[int]:
        """Return the keys of the IRIs that a prefixed `name` such as `wd:Q42` can abbreviate."""
        for local, namespace_suffix in expand_prefixed_name(name):
            iri_suffix = fold_name(namespace_suffix + local)
            keys = (
                key
                for key in self.find_candidates(local)
                if fold_name(extract_local_name(self.ids[key])) == fold_name(local)
            )
            if matches := [key for key in keys if fold_name(unquote(self.ids[key]).rstrip("/#>")).endswith(iri_suffix)]:
                return [key for key in matches if extract_local_name(self.ids[key]) == local] or matches
        return []

    def search(self, query: str, limit: int) -> list[int]:
        """Return at most `limit` keys for `query`: its matches, then suggestions. An empty query lists keys by id."""
        if not to_search_text(query):
            return list(islice((key for key in map(int, self.lookup.id_order) if key not in self.retired), limit))
        matches = dict.fromkeys(self.find_matching_keys(query))
        for keys in self._suggester.iter_tiers(query, limit):
            if len(matches := matches | dict.fromkeys(keys)) >= limit:
                break
        return list(matches)[:limit]

    def sort_by_id(self, keys: Keys) -> Keys:
        """Sort `keys` by id, the order of every list in a reply. Unlike key order, it is independent of the split."""
        return keys[np.argsort(self._id_rank[keys])]

    def _get_short_name(self, key: int) -> str:
        """Return the row key, the column name or the local name of the IRI of `key`, or "" if it has none."""
        return (self.split_table_id(self.ids[key])[1] if self.tables else "") or extract_local_name(self.ids[key])

    def _compute_normalized_names(self, key: int) -> set[str]:
        """Return the normalized label, id and short name of `key`; an empty set if it is retired."""
        if key in self.retired:
            return set()
        return set(map(normalize_name, {self.labels[key], self.ids[key], self._get_short_name(key)} - {""})) - {""}

    @cached_property
    def _suggester(self) -> Suggester:
        degrees = self.name_facts.compute_train_degrees() if self.name_facts else np.zeros(len(self), np.int32)
        return Suggester(decode_strings(self.lookup.searchable_labels), degrees, self._id_rank)

    @cached_property
    def _id_rank(self) -> Keys:
        """The position of each key in id order."""
        rank = np.empty(len(self), np.int32)
        rank[self.lookup.id_order] = np.arange(len(self))
        return rank


class Vocabulary:
    """The entity names and relation names of a graph, with each relation's type and phrase.

    `example_endpoints` has the head id and the tail id of one fact of each relation.
    """

    def __init__(
        self,
        entities: Names,
        relations: Names,
        train_relation_count: int,
        relation_types: Sequence[RelationType] = (),
        example_endpoints: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.entities = entities
        self.relations = relations
        self.relation_types, self.example_endpoints = relation_types, example_endpoints
        self._train_relation_count = train_relation_count

    @cached_property
    def phrases(self) -> list[Phrase]:
        """The phrase of each relation, built on first use, since an update needs none."""
        entities, relations = self.entities, self.relations
        tables = [
            (entities.split_table_id(head)[0], entities.split_table_id(tail)[0])
            for head, tail in self.example_endpoints
        ]
        return build_phrases(relations.ids, relations.labels, self._train_relation_count, tables)

    def has_literal_sources(self, edge_type: int) -> bool:
        """Return whether edges of `edge_type` start at literals, judging by the relation's example fact."""
        endpoints = self.example_endpoints
        return bool(is_inverse(edge_type) and endpoints and is_literal(endpoints[get_relation(edge_type)][1]))
