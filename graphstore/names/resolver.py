"""The resolution of a request's names to keys, with one error for all that are unknown or ambiguous."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Self

from abduce.errors import UnresolvedNamesError
from abduce.graphstore.engine.sets import Keys, to_keys
from abduce.graphstore.names.list_matching import Match, match_names
from abduce.graphstore.names.lookup import fold_name
from abduce.graphstore.names.spellings import diagnose_unknown_name
from abduce.graphstore.names.vocabulary import Names, Vocabulary
from abduce.schema.replies import Suggestion, UnresolvedName

_MAX_SUGGESTIONS = 5
_MAX_AMBIGUOUS_MATCHES = 20
# Suggestions cost a pass over every label, so only the first unresolved names of a request get them.
_MAX_NAMES_WITH_SUGGESTIONS = 50


class Resolver:
    """Resolves the names of one request to keys. Exiting its `with` block raises one error for all unresolved names.

    `describe_entities` returns a distinguishing description of each of several entities that share a name.
    `column_names` has the folded names of the tables' columns, by which a heading in a list is recognized.
    """

    def __init__(
        self, vocabulary: Vocabulary, describe_entities: Callable[[list[int]], list[str]] | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.column_names: Collection[str] = ()
        self._describe_entities = describe_entities
        self._unresolved_names: dict[tuple[str, Names], Match] = {}
        self._listed_names = set[str]()  # those of `_unresolved_names` that are from a list

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None and self._unresolved_names:
            entries, hints = [], set[str | None]()
            for index, ((name, names), match) in enumerate(self._unresolved_names.items()):
                entry = self._describe_unresolved(name, names, match, with_details=index < _MAX_NAMES_WITH_SUGGESTIONS)
                entries.append(entry.model_copy(update={"hint": None}) if entry.hint in hints else entry)
                hints.add(entry.hint)
            raise UnresolvedNamesError(entries)

    @property
    def has_unresolved_names(self) -> bool:
        """Whether exiting the `with` block will raise."""
        return bool(self._unresolved_names)

    def resolve_entity(self, name: str, *, literal: bool = False) -> int:
        """Return the key of the entity `name`, or -1 after recording it as unresolved. `literal` prefers literals."""
        entities = self.vocabulary.entities
        return self._get_only_key(name, entities, Match(entities.find_matching_keys(name, literal=literal)))

    def resolve_relation(self, name: str) -> int:
        """Return the key of the relation `name`, or -1 after recording it as unresolved."""
        relations = self.vocabulary.relations
        return self._get_only_key(name, relations, Match(relations.find_matching_keys(name)))

    def resolve_observation(self, names: Iterable[str], *, drop_unknown: bool = False) -> tuple[Keys, list[str]]:
        """Match `names` as one list, and return the result of `resolve_matches`."""
        return self.resolve_matches(match_names(self.vocabulary.entities, names), drop_unknown=drop_unknown)

    def resolve_matches(self, matches: Mapping[str, Match], *, drop_unknown: bool = False) -> tuple[Keys, list[str]]:
        """Return the keys of `matches`, and the unknown or ambiguous names that `drop_unknown` dropped."""
        unresolved = [name for name, match in matches.items() if len(match.keys) != 1]
        if not drop_unknown:
            self._listed_names.update(unresolved)
            for name in unresolved:
                self._get_only_key(name, self.vocabulary.entities, matches[name])
        keys = to_keys(match.keys[0] for match in matches.values() if len(match.keys) == 1)
        return keys, sorted(unresolved) if drop_unknown else []

    def _get_only_key(self, name: str, names: Names, match: Match) -> int:
        """Return the only key of `match`, or -1 after recording `name` as unresolved in `names`."""
        if len(match.keys) == 1:
            return match.keys[0]
        self._unresolved_names.setdefault((name, names), match)
        return -1  # placeholder: `__exit__` raises before it is used

    def _describe_unresolved(self, name: str, names: Names, match: Match, *, with_details: bool) -> UnresolvedName:
        """Build the error entry for `name`. `with_details` enables fuzzy suggestions and entity descriptions."""
        keys, hint = match.keys[:_MAX_AMBIGUOUS_MATCHES], match.hint
        if not keys and with_details and fold_name(name):
            if not hint and name in self._listed_names and names.namespace == "entity":
                hint, keys = diagnose_unknown_name(name, names, self.column_names)
            if not keys and not (match.hint and names.find_matching_keys(name)):  # the list has ruled those out
                keys = names.search(name, _MAX_SUGGESTIONS)
        descriptions = [""] * len(keys)
        if match.keys and with_details and self._describe_entities and names.namespace == "entity":
            descriptions = self._describe_entities(keys)
        return UnresolvedName(
            name=name,
            kind=names.namespace,
            reason="ambiguous" if match.keys else "unknown",
            suggestions=[
                Suggestion(id=names.ids[key], label=names.labels[key], description=text)
                for key, text in zip(keys, descriptions, strict=True)
            ],
            hint=hint,
        )
