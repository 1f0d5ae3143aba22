"""The tables of one ingest or update together with those of the graph, and the lookup of rows by a foreign key."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from abduce.graphstore.files.tables.row_keys import (
    KeyTexts,
    RowIds,
    build_row_ids,
    flag_missing_words,
    join_key_parts,
    normalize_keys,
    prepend_text,
)
from abduce.graphstore.files.tables.stored_tables import StoredTables
from abduce.graphstore.files.values.arrow_types import is_number_type
from abduce.graphstore.store.schema_mapping import ForeignKey, TableMapping

# Stand-ins for column names that a recovered mapping lacks, until a source of the table shows them.
UNKNOWN_KEY, UNKNOWN_LABEL = "(key)", "(label)"


class References(NamedTuple):
    """The rows that a foreign key refers to."""

    local_ids: pa.Array  # by referring row; null where it has no reference
    dangling_count: int  # references to rows that do not exist


class TableCatalog:
    """The source tables, by name in `texts`, and the `mappings` of those and of the `stored` tables."""

    def __init__(
        self, texts: dict[str, KeyTexts], mappings: dict[str, TableMapping], stored: StoredTables | None
    ) -> None:
        self.texts, self.mappings, self.stored = texts, mappings, stored
        self._row_ids: dict[str, RowIds] = {}
        self._targets: dict[tuple[str, tuple[str, ...]], tuple[pa.Array, pa.Array]] = {}

    def get_row_ids(self, table_name: str) -> RowIds:
        """Return the ids of the rows of the source table `table_name`, whose primary key must be settled."""
        if table_name not in self._row_ids:
            primary_key = self.mappings[table_name].primary_key
            local_ids, is_positional = build_row_ids(self.texts[table_name], primary_key)
            if self.stored and primary_key:  # a stored row keeps its id, however this source spells its key
                stored_ids = self.stored.get_local_ids(self.stored.get_rows(table_name))
                other_ids = stored_ids.filter(pc.invert(pc.is_in(stored_ids, local_ids)))
                matches = other_ids.take(self._match_normalized_keys(table_name, primary_key, local_ids, other_ids))
                matches = pc.if_else(pc.is_in(local_ids, stored_ids), None, matches)
                if len(matches.drop_null().unique()) == len(matches) - matches.null_count:
                    local_ids = pc.coalesce(matches, local_ids)
            self._row_ids[table_name] = RowIds(local_ids, is_positional)
        return self._row_ids[table_name]

    def get_column(self, table_name: str, column: str) -> pa.Array:
        """Return the text of `column` for each source row of `table_name`, from the graph if the source lacks it."""
        texts = self.texts[table_name]
        if column in texts.table.data.column_names:
            return texts.get_text(column)
        stored_texts, stored_ids = self._list_stored_targets(table_name, (column,))
        return stored_texts.take(pc.index_in(self.get_row_ids(table_name).local_ids, stored_ids))

    def get_targets(self, table_name: str, columns: tuple[str, ...] = ()) -> tuple[pa.Array, pa.Array]:
        """Return the text of `columns`, or else of the key, and the local id of every row of `table_name`."""
        if columns == (UNKNOWN_LABEL,):
            columns = tuple(self.mappings[table_name].label_columns) or columns
        if (table_name, columns) not in self._targets:
            target_texts, local_ids = self._list_stored_targets(table_name, columns)
            if table_name in self.texts:
                source_texts = source_ids = self.get_row_ids(table_name).local_ids
                if columns:
                    source_texts = join_key_parts([self.get_column(table_name, column) for column in columns])
                is_kept = pc.invert(pc.is_in(local_ids, source_ids))
                target_texts = pa.concat_arrays([source_texts, target_texts.filter(is_kept)])
                local_ids = pa.concat_arrays([source_ids, local_ids.filter(is_kept)])
            self._targets[table_name, columns] = target_texts, local_ids
        return self._targets[table_name, columns]

    def compute_containment(self, texts: pa.Array, table_name: str, columns: tuple[str, ...] = ()) -> float:
        """Return the fraction of the distinct `texts` that `columns`, or else the key, of `table_name` has."""
        is_contained = pc.is_in(texts, self.get_targets(table_name, columns)[0])
        is_counted = pc.or_(is_contained, pc.invert(flag_missing_words(texts)))
        return int(is_contained.true_count) / max(int(is_counted.true_count), 1)

    def resolve_references(self, table_name: str, foreign_key: ForeignKey) -> References:
        """Find the row that `foreign_key` refers to in each source row of `table_name`.

        A reference to a row that does not exist gets the id that the row would have, so that the link is not lost.
        """
        references = join_key_parts([self.get_column(table_name, column) for column in foreign_key.columns])
        target_texts, local_ids = self.get_targets(foreign_key.target_table, foreign_key.target_columns)
        matches = [local_ids.take(pc.index_in(references, target_texts, skip_nulls=True))]
        if (exact_matches := self._match_padded_keys(table_name, foreign_key)) is not None:
            matches.insert(0, exact_matches)
        if foreign_key.ignores_case:
            indices = pc.index_in(pc.ascii_lower(references), pc.ascii_lower(target_texts), skip_nulls=True)
            matches.append(local_ids.take(indices))
        matched_ids = pc.coalesce(*matches)
        if matched_ids.null_count == references.null_count:
            return References(matched_ids, 0)
        indices = self._match_normalized_keys(table_name, foreign_key.columns, references, target_texts)
        matched_ids = pc.coalesce(matched_ids, local_ids.take(indices))
        placeholders = pc.if_else(flag_missing_words(references), None, build_placeholder_ids(foreign_key, references))
        resolved_ids = pc.coalesce(matched_ids, placeholders)
        return References(resolved_ids, matched_ids.null_count - resolved_ids.null_count)

    def _match_normalized_keys(
        self, table_name: str, columns: Sequence[str], keys: pa.Array, targets: pa.Array
    ) -> pa.Array:
        """Return the index in `targets` of each of `keys`, from `columns` of `table_name`, in any source's spelling."""
        schema = self.texts[table_name].table.data.schema
        ignores_padding = any(is_number_type(field.type) for field in schema if field.name in columns)
        encoded = keys.dictionary_encode()
        keys, targets = (
            normalize_keys(texts, ignores_padding=ignores_padding) for texts in (encoded.dictionary, targets)
        )
        return pc.index_in(keys, targets, skip_nulls=True).take(encoded.indices)

    def _match_padded_keys(self, table_name: str, foreign_key: ForeignKey) -> pa.Array | None:
        """Match `foreign_key` by uncleaned text if cleaning has made keys of its target equal, as 'a' and 'a '."""
        target_name = foreign_key.target_table
        if foreign_key.target_columns or target_name not in self.texts:
            return None
        row_ids, primary_key = self.get_row_ids(target_name), self.mappings[target_name].primary_key
        if not (primary_key and row_ids.is_positional.any()):
            return None
        references, keys = (
            join_key_parts(list(map(self.texts[name].get_raw_text, columns)))
            for name, columns in ((table_name, foreign_key.columns), (target_name, primary_key))
        )
        return row_ids.local_ids.take(pc.index_in(references, keys, skip_nulls=True))

    def _list_stored_targets(self, table_name: str, columns: Sequence[str]) -> tuple[pa.Array, pa.Array]:
        """Return the text of `columns`, or else of the key, and the local id of each stored row of `table_name`."""
        if not (stored := self.stored):
            return pa.array([], pa.string()), pa.array([], pa.string())
        rows, mapping = stored.get_rows(table_name), self.mappings[table_name]
        local_ids = stored.get_local_ids(rows)

        def get_stored_column(column: str) -> pa.Array:
            if [column] == mapping.primary_key:
                return local_ids
            is_label = [column] in (mapping.label_columns, [UNKNOWN_LABEL])
            return stored.get_labels(rows) if is_label else stored.get_column(table_name, column, rows)

        return join_key_parts(list(map(get_stored_column, columns)) or [local_ids]), local_ids


def build_placeholder_ids(foreign_key: ForeignKey, references: pa.Array) -> pa.Array:
    """Return the local ids that stand for the missing rows to which `foreign_key` has `references`."""
    if not foreign_key.target_columns:
        return references
    return prepend_text(f"{','.join(foreign_key.target_columns)}=", references)
