"""Maps the names in an update to the graph's ids, so that an existing entity or relation is not duplicated."""

from collections.abc import Iterator

from abduce.errors import UserError
from abduce.graphstore.engine.schema import VALUE_TYPES
from abduce.graphstore.files.name_cleaning import normalize_unicode
from abduce.graphstore.files.rdf import derive_label
from abduce.graphstore.files.statements import Statements
from abduce.graphstore.files.values.literals import text_literal, value_literal
from abduce.graphstore.files.values.relation_types import parse_new_values
from abduce.graphstore.names.terms import ROW_OF, is_literal
from abduce.graphstore.names.vocabulary import Names
from abduce.graphstore.store.directory import GraphStore

_MAX_IDS_IN_ERROR = 5


class NameMatcher:
    """Matches each name in `statements` to an id, or else to an exact label. Any other name is new.

    A new value gets an id in the same form as the existing values of its relation.
    """

    def __init__(self, store: GraphStore, statements: Statements) -> None:
        self._store, self._vocabulary, self._statements = store, store.vocabulary, statements
        self._entities, self._relations = store.vocabulary.entities, store.vocabulary.relations
        self._new_row_ids = {head for head, relation, _ in statements.facts if relation == ROW_OF}
        self._id_by_matched_label: dict[str, str] = {}

    def iter_facts(self) -> Iterator[tuple[str, str, str]]:
        """Yield each fact as the ids of its head, relation and tail, and report the labels that were matched."""
        for head, relation, tail in self._statements.facts:
            key = self._relations.key_by_id.get(relation := self._match_id(relation, self._relations))
            yield self._match_id(head, self._entities), relation, self._match_tail(tail, key)
        if self._id_by_matched_label:
            label, id_ = next(iter(self._id_by_matched_label.items()))
            note = (
                f"Labels taken for what they name, such as {label!r} for {id_!r}: {len(self._id_by_matched_label):,}."
            )
            self._statements.report.notes.append(note)

    def _match_id(self, name: str, names: Names, *, literal: bool = False) -> str:
        """Return the id in `names` for `name`, or `name` itself if it is new. `literal` matches literals' labels."""
        stated_labels = self._statements.entity_labels if names is self._entities else self._statements.relation_labels
        if name in names.key_by_id or name in stated_labels or self._statements.is_rdf:
            return name
        keys = names.find_candidates(name)
        # The graph may store the name in a Unicode form that the reader has just normalized.
        ids = [names.ids[key] for key in keys if normalize_unicode(names.ids[key]) == name]
        ids = ids or [
            names.ids[key]
            for key in keys
            if normalize_unicode(names.labels[key]) == name and is_literal(names.ids[key]) == literal
        ]
        if len(ids) > 1:
            plural = "entities" if names is self._entities else "relations"
            examples = ", ".join(map(repr, ids[:_MAX_IDS_IN_ERROR]))
            raise UserError(f"{name!r} is the label of several {plural}. Use an id, such as {examples}.")
        return self._id_by_matched_label.setdefault(name, ids[0]) if ids else name

    def _match_tail(self, name: str, relation: int | None) -> str:
        """Return the id for the tail `name`: a row, a literal or an entity, like the existing tails of `relation`."""
        if relation is None or not (example_tail := self._vocabulary.example_endpoints[relation][1]):
            return self._match_id(name, self._entities)
        table, _ = self._entities.split_table_id(example_tail)
        if table and (is_literal(name) or f"{table}:{name}" in self._entities.key_by_id):
            return self._resolve_foreign_key(table, self._statements.entity_labels.get(name, name), relation)
        is_text = (
            not derive_label(name)
            if self._store.manifest.is_rdf
            else self._relations.split_table_id(self._relations.ids[relation])[0]
        )
        if is_literal(name) or not (is_text and is_literal(example_tail)):
            return self._match_id(name, self._entities)
        if (matched_id := self._match_id(name, self._entities, literal=True)) != name:
            return matched_id
        id_, label = text_literal(name), name
        if (type_ := self._vocabulary.relation_types[relation]) in VALUE_TYPES:
            table, column = self._relations.split_table_id(self._relations.ids[relation])
            mapping = self._store.manifest.schema_mapping.tables.get(table)
            stored_format = mapping.formats.get(column) if mapping else None
            values = parse_new_values(self._store.snapshot, relation, [name], self._statements.options, stored_format)
            id_, label = value_literal(values[name], is_date=type_ == "date") if values else (id_, label)
        self._statements.fallback_labels[id_] = label
        return id_

    def _resolve_foreign_key(self, table: str, row_key: str, relation: int) -> str:
        """Return the id of the row `row_key` of `table`, for a foreign key whose table was not among the sources."""
        if (id_ := f"{table}:{row_key}") in self._entities.key_by_id or id_ in self._new_row_ids:
            return id_
        raise UserError(
            f"{self._relations.ids[relation]} refers to {table}, which has no row {row_key!r}. Add that row first."
        )
