"""The tables of one version of a graph: where their columns lead, and how their source identifies each row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from abduce.errors import CorruptFileError
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.files.tables.catalog import UNKNOWN_KEY
from abduce.graphstore.language.tree import And, Hypothesis, Or, Project
from abduce.graphstore.names.list_matching import Column
from abduce.graphstore.names.lookup import fold_name
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.row_index import RowIndex, read_row_indexes
from abduce.graphstore.store.schema_mapping import TableMapping
from abduce.schema.name_conversion import split_key
from abduce.schema.table_rows import KeyColumn, TableRows


class TableCatalog:
    """Looks up the tables of `store`. A table of an older format has an empty mapping, and no row index."""

    def __init__(self, store: GraphStore) -> None:
        self._store, self.entities = store, store.vocabulary.entities
        # A mapping that was recovered from the facts says nothing of the source until it has the name of the key.
        stored_mappings = store.manifest.schema_mapping.tables.items()
        self._stored_mappings = {name: table for name, table in stored_mappings if table.primary_key != [UNKNOWN_KEY]}
        self.mappings = {name: self._stored_mappings.get(name, TableMapping()) for name in sorted(self.entities.tables)}

    @cached_property
    def row_indexes(self) -> dict[str, RowIndex]:
        """The row index of each table that has one, and that still has all of its rows."""
        row_indexes = read_row_indexes(self._store.database_path.parent, self._store.manifest)
        facts = self.entities.name_facts
        return {name: rows for name, rows in row_indexes.items() if facts and (facts.table_keys[rows.keys] >= 0).all()}

    @cached_property
    def tables_by_column(self) -> dict[str, list[str]]:
        """The tables that have each column, by the column's folded name. It includes junction tables."""
        tables = defaultdict(list)
        for table, mapping in self._stored_mappings.items():
            for name in set(map(fold_name, mapping.columns)):
                tables[name].append(table)
        return dict(tables)

    def lacks_column(self, name: str) -> bool:
        """Return whether it is certain that no table has a column called `name`."""
        are_all_mapped = bool(self.mappings) and self.mappings.keys() <= self._stored_mappings.keys()
        return are_all_mapped and fold_name(name) not in self.tables_by_column

    def find_unmapped_tables(self, key_name: str) -> list[str]:
        """Return the tables without a mapping for which the column `key_name`, such as `customer_id`, is named."""
        return [
            table
            for table in self.mappings.keys() - self._stored_mappings.keys()
            if fold_name(key_name) in (f"{fold_name(table)}id", f"{fold_name(table).removesuffix('s')}id")
        ]

    def has_keys(self, table: str, numbers: Iterable[int]) -> bool:
        """Return whether each of `numbers` is the key in the id of a row of `table`."""
        return all(self.entities.find_id(f"{table}:{number}") is not None for number in numbers)

    def has_labels(self, table: str, labels: Iterable[int]) -> bool:
        """Return whether the ids of the rows of `table` are their index labels, and include all of `labels`."""
        return _is_numbered_by_index(self.mappings[table]) and self.has_keys(table, labels)

    def count_rows(self, table: str) -> int:
        """Return the number of rows of `table`."""
        facts = self.entities.name_facts
        return int(np.count_nonzero(facts.table_keys == self.entities.key_by_id[table])) if facts else 0

    def find_table(self, name: str) -> str | None:
        """Return the table that is called `name`, exactly or else in any case, or None."""
        matches = [table for table in self.mappings if fold_name(table) == fold_name(name)]
        return name if name in matches else matches[0] if len(matches) == 1 else None

    def find_columns(self, name: str, table: str | None = None) -> list[Column]:
        """Return where the values of the columns called `name` are looked up, in `table` or else in all tables.

        Those of a foreign key are looked up in its target. A composite key's name has commas.
        """
        for normalize in (str, fold_name):
            columns = [
                column
                for owner, mapping in self._stored_mappings.items()
                for names in self._list_column_groups(mapping)
                if normalize(",".join(names)) == normalize(name) and (column := self._locate(owner, names))
                if table in (None, owner, column.table)
            ]
            if columns:
                return list(dict.fromkeys(columns))
        return []

    def find_candidate_keys(self, table: str) -> dict[str, Column]:
        """Return, by name, the columns of `table` whose values are distinct. There are none if it has a primary key."""
        mapping, facts = self._stored_mappings.get(table), self.entities.name_facts
        if mapping is None or mapping.primary_key or not facts:
            return {}
        columns = {name: self._locate(table, [name]) for name in mapping.columns}
        return {
            name: column
            for name, column in columns.items()
            if column and column.table == table and column.role == "value"
            if facts.get_unique_fraction(column.relation) == 1
        }

    def find_key_order(self, name: str) -> list[str] | None:
        """Return the composite primary key whose columns `name` has in another order, or None."""
        names = name.split(",")
        keys = [table.primary_key for table in self.mappings.values() if sorted(table.primary_key) == sorted(names)]
        return keys[0] if keys and names not in keys else None

    def describe_rows(self, keys: Sequence[int], tree: Hypothesis) -> TableRows | None:
        """Return how their source identifies the entities `keys` that `tree` concludes, or None if none is a row."""
        if not self.mappings or not self.entities.name_facts:
            return None
        table_keys = self.entities.name_facts.table_keys[list(keys)].tolist()
        tables = {self.entities.ids[key] for key in set(table_keys) - {-1}} if keys else self._infer_tables(tree)
        if len(tables) != 1:
            return (
                TableRows(table=None, index=[None] * len(keys), primary_key=[], is_key_index=False) if tables else None
            )
        mapping = self.mappings[table := tables.pop()]
        column_count = len(mapping.primary_key)
        row_keys = [
            split_key(self.entities.ids[key][len(table) + 1 :], column_count) if table_key >= 0 else []
            for key, table_key in zip(keys, table_keys, strict=True)
        ]
        key_columns = [
            KeyColumn(
                name=name,
                type=[*mapping.key_types[position:], "text"][0],
                values=[parts[position] if len(parts) == column_count else None for parts in row_keys],
            )
            for position, name in enumerate(mapping.primary_key)
        ]
        is_key_index = mapping.is_key_index and bool(mapping.primary_key)
        has_labels = not is_key_index and not mapping.saved_index_column
        labels = self._find_labels(table, np.array(keys, np.int32)) if has_labels else [None] * len(keys)
        return TableRows(table=table, index=labels, primary_key=key_columns, is_key_index=is_key_index)

    def _find_labels(self, table: str, keys: Keys) -> list[int | None]:
        """Return the index label of each of `keys` in `table`, or None if it has none that is its own."""
        if _is_numbered_by_index(self.mappings[table]):  # this holds for the rows of updates too
            id_parts = (self.entities.split_table_id(self.entities.ids[key]) for key in keys.tolist())
            return [int(text) if name == table and text.lstrip("-").isdecimal() else None for name, text in id_parts]
        with suppress(CorruptFileError):  # a reply is still right without labels
            if table in self.row_indexes and len((lookup := self._label_lookups[table])[0]):
                sorted_keys, labels = lookup
                positions = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
                pairs = zip(labels[positions].tolist(), (sorted_keys[positions] == keys).tolist(), strict=True)
                return [label if is_found else None for label, is_found in pairs]
        return [None] * len(keys)

    @cached_property
    def _label_lookups(self) -> dict[str, tuple[Keys, NDArray[np.int64]]]:
        """For each table, the sorted keys of the rows whose index label is unique, and those labels."""
        lookups = {}
        for table, row_index in self.row_indexes.items():
            labels, positions, counts = np.unique(row_index.labels, return_index=True, return_counts=True)
            keys, labels = row_index.keys[positions[counts == 1]], labels[counts == 1]
            order = np.argsort(keys)
            lookups[table] = keys[order], labels[order]
        return lookups

    def _infer_tables(self, tree: Hypothesis) -> set[str]:
        """Return the tables whose rows `tree` can conclude, so that an empty result still has the key's columns."""
        if isinstance(tree, And | Or):
            return set[str]().union(*map(self._infer_tables, tree.of))
        if isinstance(tree, Project):
            endpoint = self._store.vocabulary.example_endpoints[tree.relation][not tree.inverse]
            return {self.entities.split_table_id(endpoint)[0]} - {""}
        return set(self.mappings) if len(self.mappings) == 1 else set()

    @staticmethod
    def _list_column_groups(mapping: TableMapping) -> list[Sequence[str]]:
        """Return each column of `mapping` on its own, and the columns of each of its keys together."""
        keys = [mapping.primary_key, *(foreign_key.columns for foreign_key in mapping.foreign_keys)]
        return [*([name] for name in mapping.columns), *(key for key in keys if len(key) > 1)]

    def _locate(self, table: str, names: Sequence[str], *, follow_links: bool = True) -> Column | None:
        """Return where the values of the columns `names` of `table` are looked up, or None if they are not stored."""
        mapping, names = self._stored_mappings[table], list(names)
        if names == mapping.primary_key and table in self.mappings:
            return Column(table, "key")
        for link in mapping.foreign_keys if follow_links else ():
            if list(link.columns) == names and (target := self._stored_mappings.get(link.target_table)):
                return self._locate(link.target_table, link.target_columns or target.primary_key, follow_links=False)
        if names == mapping.label_columns:
            return Column(table, "label")
        relation = self._store.vocabulary.relations.key_by_id.get(f"{table}.{','.join(names)}")
        return None if relation is None else Column(table, "value", relation)


def _is_numbered_by_index(mapping: TableMapping) -> bool:
    """Return whether the table of `mapping` has no key, and its rows' ids have the labels of a DataFrame's index."""
    return mapping.is_key_index and not mapping.primary_key
