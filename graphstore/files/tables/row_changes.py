"""The changes that an update's tables make: new rows, replaced values and deleted rows."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from abduce.errors import CorruptFileError, UserError
from abduce.graphstore.engine.sets import Keys, to_keys
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.catalog import TableCatalog, build_placeholder_ids
from abduce.graphstore.files.tables.conversion import ConvertedTables
from abduce.graphstore.files.tables.facts import list_present_foreign_keys, list_value_columns
from abduce.graphstore.files.tables.row_keys import build_default_labels, prepend_text
from abduce.graphstore.files.tables.stored_tables import StoredTables
from abduce.graphstore.names.terms import ROW_OF
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.row_index import read_row_indexes
from abduce.graphstore.store.schema_mapping import ForeignKey, SchemaMapping
from abduce.option_names import format_option

Fact: TypeAlias = tuple[str, str, str]


class RowChanges(NamedTuple):
    """The effect of an update's tables. A fact that is both added and removed stays."""

    added_facts: list[Fact]
    removed_facts: list[Fact]
    labels: dict[str, str]  # by id of a row that is now missing, which is an entity while another row refers to it
    mapping: SchemaMapping


def plan_row_changes(
    store: GraphStore, additions: ConvertedTables | None, removals: ConvertedTables | None, report: IngestReport
) -> RowChanges:
    """Plan to add and replace the rows of `additions` and remove those of `removals`, in the graph of `store`."""
    mapping = store.manifest.schema_mapping
    added_facts, deleted = list[Fact](), _RowRemovals([], {}, set())
    if removals and (stored := removals.catalog.stored):
        deleted = _plan_row_removals(stored, removals.catalog, removals.facts.list_facts(), report)
    removed_facts = deleted.facts
    if additions and (stored := additions.catalog.stored):
        mapping, added_facts = additions.mapping, additions.facts.list_facts()
        removed_facts += _list_replaced_facts(stored, additions.catalog, added_facts, deleted.default_labels, report)
    if (tables_read := additions or removals) and (stored := tables_read.catalog.stored):
        catalog = additions.catalog if additions else TableCatalog({}, tables_read.catalog.mappings, stored)
        relinker, outdated_facts = _Relinker(stored, catalog, deleted.default_labels), set(removed_facts)
        added_facts = [relinker.relink_new_fact(fact) for fact in added_facts]
        relinked_facts = relinker.relink_stored_facts()
        added_facts += [new_fact for old_fact, new_fact in relinked_facts.items() if old_fact not in outdated_facts]
        removed_facts += relinked_facts
        deleted.default_labels.update(relinker.placeholder_labels)
    # Positions in a frame no longer correspond to rows once some are deleted, or the frame has another order.
    outdated_names = deleted.table_names.union(_list_reindexed_tables(store, additions.catalog) if additions else ())
    tables = {
        name: table.model_copy(update={"has_row_index": False}) if name in outdated_names else table
        for name, table in mapping.tables.items()
    }
    return RowChanges(added_facts, removed_facts, deleted.default_labels, mapping.model_copy(update={"tables": tables}))


def _list_reindexed_tables(store: GraphStore, catalog: TableCatalog) -> list[str]:
    """Return the tables of which `catalog` has most rows of the row index in `store`, but under other index labels."""
    try:
        row_indexes = read_row_indexes(store.directory, store.manifest)
    except CorruptFileError:  # which only a query by index labels has to report
        return []
    names, key_by_id = [], store.vocabulary.entities.key_by_id
    for name in row_indexes.keys() & catalog.texts.keys():
        keys = [key_by_id.get(f"{name}:{id_}", -1) for id_ in catalog.get_row_ids(name).local_ids.to_pylist()]
        _, old_indices, new_indices = np.intersect1d(row_indexes[name].keys, keys, return_indices=True)
        old_labels, new_labels = row_indexes[name].labels, catalog.texts[name].table.index_labels
        if new_labels is not None and 2 * len(old_indices) > len(old_labels):
            names += [] if np.array_equal(old_labels[old_indices], new_labels[new_indices]) else [name]
    return names


class _RowRemovals(NamedTuple):
    """The effect of the tables that an update removes."""

    facts: list[Fact]
    default_labels: dict[str, str]  # by id of a deleted row
    table_names: set[str]  # the tables that lose whole rows


def _plan_row_removals(
    stored: StoredTables, catalog: TableCatalog, listed_facts: Collection[Fact], report: IngestReport
) -> _RowRemovals:
    """Plan the removal of the source tables of `catalog`, whose cells give `listed_facts`.

    Rows are deleted whole. Only a source with some but not all of its table's columns removes just the values it lists.
    """
    removals = _RowRemovals([], {}, set())
    for name in _list_row_tables(catalog):
        mapping, row_ids = catalog.mappings[name], catalog.get_row_ids(name)
        rows = _find_stored_rows(stored, name, row_ids.local_ids.to_pylist())
        all_relations = [f"{name}.{column}" for column in stored.list_relations(name)]
        old_facts = _list_stored_facts(stored, [ROW_OF, *all_relations], rows)
        positional_ids = {f"{name}:{id_}" for id_ in row_ids.local_ids.filter(row_ids.is_positional).to_pylist()}
        positional_ids &= {head for head, _, _ in old_facts}
        unknown_facts = {fact for fact in listed_facts if fact[0] in positional_ids}.difference(old_facts)
        if mapping.is_recovered:  # earlier versions dropped some cells, such as references to missing rows
            stored_cells = {fact[:2] for fact in old_facts}
            unknown_facts = {fact for fact in unknown_facts if fact[:2] in stored_cells}
        if unknown_facts:
            raise UserError(
                f"The rows of {name} to remove have no key, and differ from the graph's rows with the same numbers. "
                f"Pass the table as it was ingested as {format_option('remove')}, "
                f"and the rows to keep as {format_option('add')}."
            )
        if not _has_whole_rows(stored, catalog, name):
            row_columns = {*mapping.primary_key, *mapping.label_columns}  # which only say what row is meant
            columns = set(catalog.texts[name].table.data.column_names) - row_columns
            relation_ids = set(_list_source_relations(catalog, name)) - {f"{name}.{column}" for column in row_columns}
            removals.facts.extend(fact for fact in listed_facts if fact[1] in relation_ids)
            # A skipped column is not converted, but may have values from before it was skipped.
            skipped_ids = {f"{name}.{column}" for column in columns.intersection(mapping.skipped_columns)}
            removals.facts.extend(fact for fact in old_facts if fact[1] in skipped_ids)
            report.notes.append(
                f"The rows of {name} to remove have only some of its columns, so just those values were removed. "
                "To delete rows, give only their key, or all of their columns."
            )
            continue
        labels = build_default_labels(name, mapping.primary_key, stored.get_local_ids(rows)).to_pylist()
        removals.default_labels.update(zip(map(stored.entities.ids.__getitem__, rows.tolist()), labels, strict=True))
        removals.facts.extend(old_facts)
        removals.table_names.update([name] if len(rows) else [])
        if absent_count := len(row_ids.local_ids) - len(rows):
            report.notes.append(f"Rows to remove that {name} lacks: {absent_count:,}.")
    junction_names = {name for name in catalog.texts if catalog.mappings[name].is_junction}
    removals.facts.extend(fact for fact in listed_facts if fact[1] in junction_names)
    return removals


def _has_whole_rows(stored: StoredTables, catalog: TableCatalog, name: str) -> bool:
    """Return whether the source of the table `name` has just its key and label, or else every stored column."""
    mapping, columns = catalog.mappings[name], set(catalog.texts[name].table.data.column_names)
    if columns <= {*mapping.primary_key, *mapping.label_columns}:
        return True
    if mapping.is_recovered and not mapping.label_columns:  # the source may lack a label column that is not known yet
        rows = stored.get_rows(name)
        default_labels = build_default_labels(name, mapping.primary_key, stored.get_local_ids(rows))
        if not stored.get_labels(rows).equals(default_labels):
            return False
    return columns >= {*mapping.label_columns, *set(mapping.columns).intersection(stored.list_relations(name))}


def _list_replaced_facts(
    stored: StoredTables,
    catalog: TableCatalog,
    new_facts: Collection[Fact],
    deleted_ids: Collection[str],
    report: IngestReport,
) -> list[Fact]:
    """Return the facts that the source rows of `catalog` have in the graph, in the columns that their source has.

    `new_facts` replace them. The update also deletes the rows with `deleted_ids`, so those ids are free.
    """
    for name in catalog.texts:
        mapping = catalog.mappings[name]
        if mapping.is_junction and name in stored.names and len(mapping.primary_key) == 1:
            report.notes.append(
                f"{name}.{mapping.primary_key[0]} is not stored, so these rows replace no links. "
                f"If a row has changed, also pass the old one as {format_option('remove')}."
            )
    replaced_facts = []
    for name in _list_row_tables(catalog):
        row_ids = catalog.get_row_ids(name)
        relation_ids = _list_source_relations(catalog, name)
        rows = _find_stored_rows(stored, name, row_ids.local_ids.to_pylist())
        if len(rows):
            report.notes.append(
                f"Rows of {name} that the graph already had, whose values were replaced: {len(rows):,}."
            )
        old_facts = _list_stored_facts(stored, relation_ids, rows)
        replaced_facts += old_facts
        if name in stored.names and row_ids.is_positional.any():
            own_relations = {f"{name}.{column}" for column in stored.list_relations(name)}
            differences = set(old_facts).symmetric_difference(fact for fact in new_facts if fact[1] in own_relations)
            _check_positional_rows(stored, catalog, name, {head for head, _, _ in differences}, deleted_ids)
    return replaced_facts


def _check_positional_rows(
    stored: StoredTables, catalog: TableCatalog, name: str, changed_ids: set[str], deleted_ids: Collection[str]
) -> None:
    """Raise if a row of `name` that only its position identifies would overwrite, or be mistaken for, another row."""
    row_ids, primary_key = catalog.get_row_ids(name), catalog.mappings[name].primary_key
    positional_ids = [f"{name}:{id_}" for id_ in row_ids.local_ids.filter(row_ids.is_positional).to_pylist()]
    old_ids = set(map(stored.entities.ids.__getitem__, stored.get_rows(name).tolist())).difference(deleted_ids)
    replacement_hint = (
        f"replace the whole table: pass the old one as {format_option('remove')} "
        f"and the new one as {format_option('add')}"
    )
    if primary_key:
        if old_ids and (invalid_ids := [id_ for id_ in positional_ids if id_ not in old_ids or id_ in changed_ids]):
            key = invalid_ids[0].partition(":")[2].rpartition("#")[0]
            problem = f"has the key {key!r} in several rows" if key else f"has a row with no {', '.join(primary_key)}"
            raise UserError(f"The update of {name} {problem}. Give each row its own key, or {replacement_hint}.")
    elif not old_ids.isdisjoint(positional_ids):
        # The numbers mean the same rows if the source is the whole table with few changes, or a DataFrame's selection.
        is_whole_table = old_ids.issubset(positional_ids) and 2 * len(old_ids & changed_ids) < len(old_ids)
        if not (is_whole_table or _has_meaningful_index(catalog, name)):
            raise UserError(
                f"The rows of {name} have no key, so they would get the ids of existing rows. "
                f"Add the whole table with the new rows at its end, or {replacement_hint}."
            )


def _has_meaningful_index(catalog: TableCatalog, name: str) -> bool:
    """Return whether a DataFrame's index is the key of `name`, and its source's index is not pandas' default."""
    table = catalog.texts[name].table
    is_default_index = np.array_equal(table.index_labels, np.arange(len(table)))  # type: ignore[arg-type]
    return catalog.mappings[name].is_key_index and table.is_numbered_by_index and not is_default_index


class _Relinker:
    """Keeps the foreign keys to columns other than a primary key correct as their target rows come and go.

    A reference to a missing row moves to the row of `catalog` that now has its value. A reference to one of the
    `deleted_ids` does so too, or else becomes a reference to a missing row.
    """

    def __init__(self, stored: StoredTables, catalog: TableCatalog, deleted_ids: Collection[str]) -> None:
        self._stored, self._catalog, self._deleted_ids = stored, catalog, deleted_ids
        self.placeholder_labels: dict[str, str] = {}
        self._source_ids: set[str] = set()
        self._redirects: dict[str, list[dict[str, str]]] = {}  # by relation id: for its heads and for its tails
        for name, mapping in catalog.mappings.items():
            for index, foreign_key in enumerate(mapping.foreign_keys):
                if foreign_key.target_columns and (redirects := self._build_redirects(foreign_key)):
                    relation_id = name if mapping.is_junction else f"{name}.{','.join(foreign_key.columns)}"
                    self._redirects.setdefault(relation_id, [{}, {}])[index if mapping.is_junction else 1] = redirects

    def relink_stored_facts(self) -> dict[Fact, Fact]:
        """Map each stored fact that has to change to its replacement."""
        old_facts = _list_stored_facts(self._stored, self._redirects)
        return {fact: new_fact for fact in old_facts if (new_fact := self._relink(fact, ())) != fact}

    def relink_new_fact(self, fact: Fact) -> Fact:
        """Return the added `fact`, whose references were resolved before any row was deleted, corrected."""
        return self._relink(fact, self._source_ids) if fact[1] in self._redirects else fact

    def _relink(self, fact: Fact, kept_ids: Collection[str]) -> Fact:
        """Return `fact` with its head and its tail redirected, unless they are among `kept_ids`."""
        head, tail = (
            id_ if id_ in kept_ids else redirects.get(id_, id_)
            for id_, redirects in zip(fact[::2], self._redirects[fact[1]], strict=True)
        )
        return head, fact[1], tail

    def _build_redirects(self, foreign_key: ForeignKey) -> dict[str, str]:
        """Return the new id for each id to which `foreign_key` must no longer refer."""
        catalog, name, redirects = self._catalog, foreign_key.target_table, {}

        def list_placeholders(texts: pa.Array, local_ids: pa.Array) -> list[tuple[str, str]]:
            pairs = zip(build_placeholder_ids(foreign_key, texts).to_pylist(), local_ids.to_pylist(), strict=True)
            return [(f"{name}:{placeholder}", f"{name}:{id_}") for placeholder, id_ in pairs if placeholder]

        if name in catalog.texts:
            row_count = len(catalog.texts[name].table)
            texts, local_ids = catalog.get_targets(name, foreign_key.target_columns)  # the source's rows come first
            redirects = dict(reversed(list_placeholders(texts[:row_count], local_ids[:row_count])))
            self._source_ids.update(f"{name}:{id_}" for id_ in local_ids[:row_count].to_pylist())
        if self._deleted_ids:
            old_targets = TableCatalog({}, catalog.mappings, self._stored).get_targets(name, foreign_key.target_columns)
            for placeholder, id_ in list_placeholders(*old_targets):
                if id_ in self._deleted_ids:
                    redirects[id_] = redirects.get(placeholder, placeholder)
        local_ids = pa.array(
            [id_.partition(":")[2] for id_ in redirects.values() if id_ not in self._source_ids], "str"
        )
        labels = build_default_labels(name, catalog.mappings[name].primary_key, local_ids)
        self.placeholder_labels.update(
            zip(prepend_text(f"{name}:", local_ids).to_pylist(), labels.to_pylist(), strict=True)
        )
        return redirects


def _list_row_tables(catalog: TableCatalog) -> list[str]:
    """Return the source tables of `catalog` whose rows are entities."""
    return [name for name in catalog.texts if not catalog.mappings[name].is_junction]


def _list_source_relations(catalog: TableCatalog, name: str) -> list[str]:
    """Return the ids of the relations that the source of the table `name` has columns for."""
    mapping, columns = catalog.mappings[name], catalog.texts[name].table.data.column_names
    foreign_keys = [",".join(foreign_key.columns) for foreign_key in list_present_foreign_keys(mapping, columns)]
    return [f"{name}.{column}" for column in (*foreign_keys, *list_value_columns(mapping, columns, {}))]


def _find_stored_rows(stored: StoredTables, name: str, local_ids: Iterable[str]) -> Keys:
    """Return the stored rows of the table `name` that have `local_ids`."""
    keys = to_keys(stored.entities.key_by_id.get(f"{name}:{id_}", -1) for id_ in local_ids)
    return np.intersect1d(keys, stored.get_rows(name))


def _list_stored_facts(stored: StoredTables, relation_ids: Iterable[str], heads: Keys | None = None) -> list[Fact]:
    """Return the facts of `relation_ids` by id: all of them, or those whose head is among `heads`."""
    facts, ids = [], stored.entities.ids
    for relation_id in relation_ids:
        pairs = np.column_stack(stored.get_facts(relation_id))
        pairs = pairs if heads is None else pairs[np.isin(pairs[:, 0], heads)]
        facts += [(ids[head], relation_id, ids[tail]) for head, tail in pairs.tolist()]
    return facts
