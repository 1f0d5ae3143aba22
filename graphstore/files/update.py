"""Converts the facts to add and remove, by name, into a change set of keys."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.schema import VALUE_TYPES, RelationType
from abduce.graphstore.engine.sets import Keys, sort_unique, to_keys
from abduce.graphstore.files.extended_names import ExtendedNames
from abduce.graphstore.files.ingest import check_graph_size
from abduce.graphstore.files.name_matching import NameMatcher
from abduce.graphstore.files.rdf import derive_label
from abduce.graphstore.files.sanity_checks import reject_likely_headers
from abduce.graphstore.files.statements import Statements
from abduce.graphstore.files.tables.row_changes import plan_row_changes
from abduce.graphstore.files.values.relation_types import (
    infer_types_and_values,
    parse_new_values,
    resolve_declared_types,
)
from abduce.graphstore.names.terms import is_literal
from abduce.graphstore.names.vocabulary import Names
from abduce.graphstore.store.change_set import ChangeSet
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.graph_data import RELATION, TAIL, Terms, flag_isolated_facts
from abduce.graphstore.store.schema_mapping import SchemaMapping

_Fact = tuple[str, str, str]


class UpdatePlan(NamedTuple):
    """A change set that is ready to commit, and the notes for the reply."""

    change: ChangeSet
    is_rdf: bool  # whether all ids are still RDF terms after the change
    schema_mapping: SchemaMapping
    notes: list[str]


def plan_update(store: GraphStore, additions: Statements, removals: Statements) -> UpdatePlan:
    """Compute the change that `additions` and `removals` make to the graph in `store`, without applying it."""
    facts_to_add, facts_to_remove = (
        dict.fromkeys(NameMatcher(store, side).iter_facts()) for side in (additions, removals)
    )
    rows = plan_row_changes(store, additions.tables, removals.tables, additions.report)
    stated_count = len(facts_to_add)  # the facts that follow these are from tables, which report on whole rows
    facts_to_add |= dict.fromkeys(rows.added_facts)
    facts_to_remove |= dict.fromkeys(rows.removed_facts)
    vocabulary, is_rdf = store.vocabulary, store.manifest.is_rdf
    entities = ExtendedNames(vocabulary.entities, (id_ for head, _, tail in facts_to_add for id_ in (head, tail)))
    relations = ExtendedNames(vocabulary.relations, (relation for _, relation, _ in facts_to_add))
    check_graph_size(len(entities.ids), len(relations.ids))
    entities.relabel(
        rows.labels | additions.entity_labels, removals.entity_labels, additions.fallback_labels, is_rdf=is_rdf
    )
    relations.relabel(
        additions.relation_labels, removals.relation_labels, additions.fallback_relation_labels, is_rdf=is_rdf
    )

    def encode_facts(facts: Iterable[_Fact]) -> Keys:
        rows = [
            (entities.get_key(head), relations.get_key(relation), entities.get_key(tail))
            for head, relation, tail in facts
        ]
        return np.array(rows, np.int32).reshape(-1, 3)

    triples_to_add, triples_to_remove = encode_facts(facts_to_add), encode_facts(facts_to_remove)
    if additions.report.header_candidates:
        heads, relation_keys, tails = triples_to_add.T
        is_new = entities.is_new[heads] & relations.is_new[relation_keys] & entities.is_new[tails]
        isolated_triples = triples_to_add[is_new & flag_isolated_facts(triples_to_add)]
        reject_likely_headers(
            additions.report.header_candidates, entities.ids, relations.ids, isolated_triples, len(triples_to_add)
        )
    types, values, newly_valued_keys = _extend_types_and_values(store, entities, relations, triples_to_add, additions)
    terms = Terms(entities.ids, entities.labels, relations.ids, relations.labels, types, values)
    is_present = (triples_to_remove >= 0).all(axis=1) & (
        store.snapshot.edges.find_splits(np.maximum(triples_to_remove, 0)) >= 0
    )
    edited_keys = sort_unique(np.append(to_keys(entities.relabeled_keys), newly_valued_keys))
    change = ChangeSet.from_triples(store.snapshot, terms, edited_keys, triples_to_add, triples_to_remove[is_present])

    notes = [line for side in (removals, additions) for line in (*side.report.source_summaries, *side.report.notes)]
    notes = list(dict.fromkeys(notes))  # `remove` and `add` often have the same tables
    if existing_count := int((store.snapshot.edges.find_splits(triples_to_add[:stated_count]) >= 0).sum()):
        notes.append(f"Facts to add that the graph already has: {existing_count:,}.")
    if absent_facts := [fact for fact, exists in zip(facts_to_remove, is_present, strict=True) if not exists]:
        example = " | ".join(name[:80] for name in absent_facts[0])
        notes.append(f"Facts to remove that the graph lacks, such as {example}: {len(absent_facts):,}.")
    if unused_ids := [
        id_
        for id_ in additions.entity_labels
        if not is_literal(id_) and entities.get_key(id_) < 0 > relations.get_key(id_)
    ]:
        notes.append(f"Labels skipped because no fact has the id, such as {unused_ids[0][:80]!r}: {len(unused_ids):,}.")
    return UpdatePlan(
        change,
        is_rdf and (additions.is_rdf or all(map(derive_label, [*entities.new_key_by_id, *relations.new_key_by_id]))),
        rows.mapping,
        notes,
    )


def _extend_types_and_values(
    store: GraphStore, entities: ExtendedNames, relations: ExtendedNames, facts: Keys, additions: Statements
) -> tuple[list[RelationType], Floats, Keys]:
    """Return the relation types and entity values after adding `facts`, and the existing entities that gain a value.

    Existing types and values never change.
    """
    old_terms, ids = store.snapshot.terms, entities.ids
    types = list(old_terms.relation_types)
    types += ["plain" for _ in relations.ids[relations.old_count :]]
    parsed_values = np.full((2, len(ids)), np.nan)
    requested_types = resolve_declared_types(
        Names("relation", relations.ids, relations.labels, store.vocabulary.entities.tables), additions.requested_types
    )
    for key, type_ in requested_types.items():
        if not relations.is_new[key] and types[key] != ("plain" if type_ == "text" else type_):
            raise UserError(
                f"The relation {relations.ids[key]!r} has the type {types[key]}. "
                f"Only `ingest` can change it to {type_}."
            )
    if new_keys := np.flatnonzero(relations.is_new).tolist():
        names = Names("relation", [relations.ids[key] for key in new_keys], [relations.labels[key] for key in new_keys])
        declared_types = {
            index: declared_type
            for index, key in enumerate(new_keys)
            if (declared_type := requested_types.get(key) or additions.source_types.get(relations.ids[key]))
        }
        new_facts = facts[relations.is_new[facts[:, RELATION]]]
        new_facts[:, RELATION] = np.searchsorted(new_keys, new_facts[:, RELATION])
        new_types, values = infer_types_and_values(
            ids, names, new_facts, declared_types, additions.options, additions.report, is_rdf=store.manifest.is_rdf
        )
        parsed_values = values if values.size else parsed_values
        for key, new_type in zip(new_keys, new_types, strict=True):
            types[key] = new_type
    if set(types).isdisjoint(VALUE_TYPES):
        return types, old_terms.values, to_keys([])
    values = np.pad(old_terms.values, ((0, 0), (0, len(ids) - old_terms.values.shape[1])), constant_values=np.nan)
    for relation in sort_unique(facts[:, RELATION]).tolist():
        if not relations.is_new[relation] and types[relation] in VALUE_TYPES:
            row, tails = int(types[relation] == "date"), facts[facts[:, RELATION] == relation, TAIL]
            unvalued_keys = {ids[key]: key for key in tails[np.isnan(values[row, tails])].tolist()}
            parsed = parse_new_values(store.snapshot, relation, unvalued_keys, additions.options)
            parsed_values[row, [unvalued_keys[id_] for id_ in parsed]] = list(parsed.values())
            unparsed_ids = [id_ for id_ in unvalued_keys if id_ not in parsed]
            if unparsed_ids and relations.ids[relation] not in additions.source_types:  # a table has reported its own
                description = f"{relations.ids[relation]} that are not {types[relation]}s"
                additions.report.notes.append(
                    f"Values of {description}, such as {unparsed_ids[0][:40]!r}: {len(unparsed_ids):,}."
                )
    is_gained = np.isnan(values) & ~np.isnan(parsed_values)
    return (
        types,
        np.where(is_gained, parsed_values, values),
        np.flatnonzero(is_gained.any(0)[: entities.old_count]).astype(np.int32),
    )
