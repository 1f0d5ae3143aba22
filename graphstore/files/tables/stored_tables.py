"""The tables that a graph already holds, read back from its facts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.sets import Keys, concatenate_ranges, to_keys
from abduce.graphstore.files.inputs import DEFAULT_TABLE_NAME
from abduce.graphstore.files.tables.naming import find_name
from abduce.graphstore.names.terms import ROW_OF
from abduce.graphstore.store.schema_mapping import SchemaMapping
from abduce.graphstore.store.snapshot import Snapshot

_MIN_DISTINCTIVE_COLUMNS = 3  # many tables have the two columns id and name


class StoredTables:
    """A view of the rows and columns in `snapshot`, whose stored schema mapping is `mapping`."""

    def __init__(self, snapshot: Snapshot, mapping: SchemaMapping) -> None:
        self.mapping, self.vocabulary, self._edges = mapping, snapshot.vocabulary, snapshot.edges
        self.entities, self._relations = snapshot.vocabulary.entities, snapshot.vocabulary.relations
        # The tables of a graph that was built without a mapping. Any relation between rows may have been a junction.
        self.unmapped_names = sorted(set(self.entities.tables) - set(mapping.tables))
        self.unmapped_junction_heads = {  # the table from which each such relation leads
            id_: self.entities.split_table_id(endpoints[0])[0]
            for id_, endpoints in zip(self._relations.ids, self.vocabulary.example_endpoints, strict=True)
            if self.unmapped_names
            and all(self.entities.split_table_id(endpoint)[0] for endpoint in endpoints)
            and not (id_ in mapping.tables or self._relations.split_table_id(id_)[0])
        }
        self.names = [*mapping.tables, *self.unmapped_names, *self.unmapped_junction_heads]

    def find_tables(self, columns: Sequence[str]) -> list[str]:
        """Return the tables that a source with `columns` has to hold rows of, if its name says nothing."""
        if DEFAULT_TABLE_NAME in self.names and self._count_shared_columns(DEFAULT_TABLE_NAME, columns):
            return [DEFAULT_TABLE_NAME]

        def has_columns(name: str) -> bool:
            # The key, label and skipped columns of an unmapped table are not known.
            expected_columns = self._list_columns(name) if name in self.unmapped_names else columns
            return self._count_shared_columns(name, columns) == len(expected_columns) > 0

        return list(filter(has_columns, self.names))

    def find_similar_tables(self, columns: Sequence[str], *, is_unnamed: bool) -> list[str]:
        """Return the tables that a source with `columns` may hold rows of, also with new or unrecorded columns.

        A source that `is_unnamed`, as a lone DataFrame is, is less likely to be a new table than a file is.
        """

        def is_similar(name: str) -> bool:
            shared_count, stored_count = self._count_shared_columns(name, columns), len(self._list_columns(name))
            if name in self.unmapped_names or (name in self.mapping.tables and self.mapping.tables[name].is_recovered):
                return 2 * shared_count >= stored_count
            if is_unnamed:
                return 2 * shared_count >= len(columns)
            return shared_count == len(columns) or shared_count == stored_count >= _MIN_DISTINCTIVE_COLUMNS

        return list(filter(is_similar, self.names))

    def _list_columns(self, table_name: str) -> list[str]:
        """Return the known columns of `table_name`."""
        if mapping := self.mapping.tables.get(table_name):
            return mapping.columns
        return list(dict.fromkeys(column for name in self.list_relations(table_name) for column in name.split(",")))

    def _count_shared_columns(self, table_name: str, columns: Sequence[str]) -> int:
        """Return how many of `columns` the table `table_name` is known to have."""
        stored_columns = self._list_columns(table_name)
        return sum(bool(find_name(column, stored_columns)) for column in columns)

    def get_facts(self, relation_id: str) -> tuple[Keys, Keys]:
        """Return the heads, in ascending order, and the tails of the facts of `relation_id`, which need not exist."""
        if (relation := self._relations.key_by_id.get(relation_id)) is None:
            return to_keys([]), to_keys([])
        edges = self._edges
        atoms = np.flatnonzero(edges.edge_type == make_edge_type(relation))
        starts, stops = edges.first_edge[atoms], edges.first_edge[atoms + 1]
        return edges.anchor[atoms].repeat(stops - starts), edges.target[concatenate_ranges(starts, stops)]

    def get_rows(self, table_name: str) -> Keys:
        """Return the entities that are rows of `table_name`, in ascending order."""
        rows, tables = self.get_facts(ROW_OF)
        return np.asarray(rows[tables == self.entities.key_by_id.get(table_name, -1)])

    def get_local_ids(self, entities: Keys) -> pa.Array:
        """Return the ids of the rows `entities`, without their table's name."""
        return pa.array([self.entities.ids[key].partition(":")[2] for key in entities.tolist()], pa.string())

    def get_labels(self, entities: Keys) -> pa.Array:
        """Return the labels of `entities`."""
        return pa.array([self.entities.labels[key] for key in entities.tolist()], pa.string())

    def list_relations(self, table_name: str) -> dict[str, int]:
        """Return the key of each relation that holds a column or a foreign key of `table_name`, by column name."""
        prefix, relations = f"{table_name}.", self._relations
        return {
            id_.removeprefix(prefix): key
            for key, id_ in enumerate(relations.ids)
            if id_.startswith(prefix) and key not in relations.retired
        }

    def get_column(self, table_name: str, column: str, rows: Keys) -> pa.Array:
        """Return the text that `column` has in each of `rows`: a value's label, a referenced row's key, or a null."""
        heads, tails = self.get_facts(f"{table_name}.{column}")
        names, tail_by_head = self.entities, dict(zip(heads.tolist(), tails.tolist(), strict=True))
        texts = (
            None
            if (tail := tail_by_head.get(row)) is None
            else names.split_table_id(names.ids[tail])[1] or names.labels[tail]
            for row in rows.tolist()
        )
        return pa.array(texts, pa.string())
