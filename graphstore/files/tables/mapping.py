"""Settles the schema mapping of source tables: as stored, else as the user says, else as declared, else as inferred."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables import recovery
from abduce.graphstore.files.tables.catalog import UNKNOWN_KEY, UNKNOWN_LABEL, TableCatalog
from abduce.graphstore.files.tables.key_inference import infer_foreign_keys, infer_label_columns, infer_primary_key
from abduce.graphstore.files.tables.naming import find_name, get_table_stem, squeeze_name
from abduce.graphstore.files.tables.row_keys import KeyTexts, join_key_parts
from abduce.graphstore.files.tables.source_table import SourceTable
from abduce.graphstore.files.tables.stored_tables import StoredTables
from abduce.graphstore.files.tables.table_options import TableOptions, build_link_error, match_types
from abduce.graphstore.store.schema_mapping import ForeignKey, SchemaMapping, TableMapping
from abduce.option_names import format_option

_COMPOSITE_KEY_LENGTHS = (2, 3)


class MappingBuilder:
    """Maps `tables` under `options`, extending the mapping of the graph's `stored` tables if this is an update.

    Column formats are left to the conversion to facts, which has to parse the cells anyway.
    """

    def __init__(
        self, tables: Sequence[SourceTable], options: ReadOptions, report: IngestReport, stored: StoredTables | None
    ) -> None:
        self._options, self._report, self._stored = options, report, stored
        self._old_mapping = stored.mapping if stored else SchemaMapping()
        mappings = {name: mapping.model_copy(deep=True) for name, mapping in self._old_mapping.tables.items()}
        if stored:
            mappings |= {name: recovery.recover_relations(stored, name) for name in stored.unmapped_names}
        self._known_names = set(mappings)
        tables = [_adopt_stored_names(table, mappings) for table in tables]
        if repeated_names := [name for name, count in Counter(table.name for table in tables).items() if count > 1]:
            raise UserError(f"Two tables are called {repeated_names[0]}. Rename one, or join them into one file.")
        mappings |= {table.name: TableMapping() for table in tables if table.name not in mappings}
        self.catalog = TableCatalog(
            {table.name: KeyTexts(table, options.missing) for table in tables}, mappings, stored
        )
        self._columns_by_table = {name: list(mapping.columns) for name, mapping in mappings.items()}
        for table in tables:
            self._columns_by_table[table.name] = list(
                dict.fromkeys(table.data.column_names + mappings[table.name].columns)
            )
        self._table_options = TableOptions(options, self._columns_by_table)
        self.requested_types: dict[str, dict[str, str]] = {}  # by source table and column
        self.column_type_names = {  # the names in `options.types` that mean columns, and so not other relations
            name
            for table_name, columns in self._columns_by_table.items()
            for name in options.types
            if match_types({name: options.types[name]}, table_name, columns)
        }

    def build_mapping(self) -> SchemaMapping:
        """Settle every source table in `catalog`, and return the graph's whole mapping, which shares their objects."""
        names, mappings = list(self.catalog.texts), self.catalog.mappings
        # Each stage can need the results of the one before for every table.
        for settle in (self._settle_types, self._settle_primary_key, self._settle_labels, self._settle_foreign_keys):
            for name in names:
                settle(name)
        for name in names:
            self._settle_junction(name)
            self._record_columns(name)
        old_mapping, options = self._old_mapping, self._options
        return SchemaMapping(
            tables={name: mapping for name, mapping in mappings.items() if self._should_store(name)},
            types=old_mapping.types | {name: options.types[name] for name in sorted(self.column_type_names)},
            decimal=old_mapping.decimal if old_mapping.tables else options.decimal,
            day_first=old_mapping.day_first if old_mapping.tables else options.day_first,
            missing=options.missing,
        )

    def _should_store(self, name: str) -> bool:
        """Return whether the mapping of the table `name` is settled. A table with no rows supports no inference."""
        if name in self._old_mapping.tables or name not in self.catalog.texts:
            return name in self._old_mapping.tables
        table, options = self.catalog.texts[name].table, self._table_options
        has_options = name in (*options.primary_keys, *options.label_columns) or options.foreign_keys[name]
        return bool(
            len(table) or table.primary_key or has_options or self._is_referenced(name) or name in self._known_names
        )

    def _is_referenced(self, name: str) -> bool:
        """Return whether any foreign key refers to the table `name`."""
        return any(key.target_table == name for table in self.catalog.mappings.values() for key in table.foreign_keys)

    def _get_readable_columns(self, name: str) -> list[str]:
        """Return the columns of the source table `name` that are not skipped."""
        skipped_columns = self.catalog.mappings[name].skipped_columns
        return [column for column in self.catalog.texts[name].table.data.column_names if column not in skipped_columns]

    def _settle_types(self, name: str) -> None:
        """Record the requested type of each column of the table `name`, and which columns are skipped."""
        mapping, columns = self.catalog.mappings[name], self.catalog.texts[name].table.data.column_names
        old_types, types = self._old_mapping.types, self._options.types
        # An earlier option applies to a column until it has a format, and `skip` only until the column has been seen.
        requested_types = {
            column: old_types[type_name]
            for column, type_name in match_types(old_types, name, columns).items()
            if column not in (mapping.columns if old_types[type_name] == "skip" else mapping.formats)
        }
        for column, type_name in match_types(types, name, columns).items():
            type_ = requested_types[column] = types[type_name]
            old_type = mapping.formats[column].type if column in mapping.formats else None
            if old_type and type_ != "skip" and old_type != (type_ if type_ in ("number", "date") else "text"):
                raise UserError(f"{name}.{column} has the type {old_type}. Only `ingest` can change it to {type_}.")
            if old_type and type_ == "skip" and column not in mapping.skipped_columns:
                self._report.notes.append(f"{name}.{column} is skipped from now on. Its earlier values stay.")
        if name not in self._known_names:  # its rows may be those of another table, under a new name
            skipped_elsewhere = [
                column for table in self._old_mapping.tables.values() for column in table.skipped_columns
            ]
            requested_types = {
                column: "skip" for column in columns if find_name(column, skipped_elsewhere)
            } | requested_types
        mapping.skipped_columns = [column for column in mapping.skipped_columns if column not in requested_types]
        mapping.skipped_columns += [column for column, type_ in requested_types.items() if type_ == "skip"]
        self.requested_types[name] = requested_types

    def _settle_primary_key(self, name: str) -> None:
        """Set the primary key of the table `name`, and check that its source has the key's columns."""
        mapping, texts, columns = (
            self.catalog.mappings[name],
            self.catalog.texts[name],
            self._get_readable_columns(name),
        )
        requested_key, table = self._table_options.primary_keys.get(name), texts.table
        is_open = name not in self._known_names or mapping.primary_key == [UNKNOWN_KEY]
        if requested_key is not None and is_open:
            mapping.primary_key = requested_key
        elif requested_key not in (None, mapping.primary_key):
            description = f"the key {', '.join(mapping.primary_key)}" if mapping.primary_key else "no key"
            raise UserError(f"{name} has {description} in the graph. Only `ingest` can change that.")
        elif mapping.primary_key == [UNKNOWN_KEY] and self._stored:
            mapping.primary_key = recovery.recover_primary_key(self._stored, texts, mapping, columns)
        elif name not in self._known_names:
            mapping.primary_key = list(table.primary_key) or infer_primary_key(texts, columns, self.catalog.mappings)
        if self._stored and name in self._stored.unmapped_names:
            mapping.is_key_index = not mapping.primary_key and f"{name}:0" in self._stored.entities.key_by_id
        elif name not in self._known_names:
            is_index = table.is_key_index and mapping.primary_key == table.primary_key
            mapping.is_key_index = is_index if mapping.primary_key else table.is_numbered_by_index
            mapping.saved_index_column = table.find_saved_index_column()
        if mapping.is_junction:
            return
        if name in self._known_names and not mapping.primary_key and table.is_numbered_by_index != mapping.is_key_index:
            table.row_numbers = np.arange(len(table)) if mapping.is_key_index else None  # count as the graph does
        key_text = ", ".join(mapping.primary_key)
        if absent_columns := [column for column in mapping.primary_key if column not in table.data.column_names]:
            raise UserError(f"{name} has the key {key_text}, but this source of it has no column {absent_columns[0]}.")
        mapping.key_types = mapping.key_types or list(map(texts.infer_key_type, mapping.primary_key))
        if not mapping.primary_key:
            if name not in self._known_names and requested_key is None:
                self._suggest_primary_key(name, columns)
            return
        if anomaly_count := int(self.catalog.get_row_ids(name).is_positional.sum()):
            if requested_key and name not in self._known_names:
                raise UserError(f"{format_option('keys')}: {key_text} does not tell all rows of {name} apart.")
            self._report.notes.append(
                f"Rows of {name} whose key, {key_text}, is missing or repeated: {anomaly_count:,}. "
                "Their ids end in # and a number."
            )
        if name not in self._known_names and not set(mapping.primary_key).isdisjoint(mapping.skipped_columns):
            self._report.notes.append(
                f"A skipped column is in the key of {name}, so the rows' ids still contain it. "
                f"To leave it out, pass {format_option('keys', {name: ''})} or another key."
            )

    def _suggest_primary_key(self, name: str, columns: Sequence[str]) -> None:
        """Note that the row numbers of the table `name` may be mistaken for its first column, if that is unique.

        Or note that its first columns may be a composite key, if they are unique and another table has them too.
        """
        texts = self.catalog.texts[name]
        if columns and len(texts.table) > 2 and texts.is_unique(columns[:1]) and texts.has_whole_numbers(columns[0]):
            self._report.notes.append(
                f"The rows of {name} are numbered, and a number in a list means that row. "
                f"If {columns[0]} identifies them, pass {format_option('keys', {name: columns[0]})}."
            )
            return
        for key in (columns[:length] for length in _COMPOSITE_KEY_LENGTHS if length < len(columns)):
            # A table that also starts with these columns, and is unique in them, is a sibling and not a child.
            sibling_names = [
                other_name
                for other_name, other in self.catalog.texts.items()
                if other.table.data.column_names[: len(key)] == key and other_name != name and other.is_unique(key)
            ]
            other_names = [
                other_name
                for other_name, other_columns in self._columns_by_table.items()
                if other_name not in (name, *sibling_names) and all(find_name(column, other_columns) for column in key)
            ]
            if other_names and len(texts.table) > 1 and texts.is_unique(key):
                self._report.notes.append(
                    f"{' and '.join(key)} identify the rows of {name}, and {other_names[0]} has these columns too. "
                    f"If they refer to {name}, pass {format_option('keys', {name: ','.join(key)})} to link them."
                )
                return

    def _settle_labels(self, name: str) -> None:
        """Set the columns that label the rows of the table `name`."""
        mapping, texts, columns = (
            self.catalog.mappings[name],
            self.catalog.texts[name],
            self._get_readable_columns(name),
        )
        is_recovering = mapping.is_recovered and mapping.label_columns in ([], [UNKNOWN_LABEL])
        if (requested_columns := self._table_options.label_columns.get(name)) is not None:
            if skipped_columns := [column for column in requested_columns if column in mapping.skipped_columns]:
                raise UserError(f"{format_option('names')}: {name}.{skipped_columns[0]} is skipped.")
            mapping.label_columns = requested_columns
        elif self._stored and is_recovering:
            local_ids = self.catalog.get_row_ids(name).local_ids
            mapping.label_columns = recovery.recover_label_columns(self._stored, texts, mapping, columns, local_ids)
        elif not mapping.label_columns:
            # A column that an earlier source had was either not chosen then, or ruled out by the user.
            linked_columns = {column for foreign_key in texts.table.foreign_keys for column in foreign_key.columns}
            linked_columns.update(*self._table_options.foreign_keys[name])
            open_columns = [column for column in columns if column not in (*mapping.columns, *linked_columns)]
            mapping.label_columns = infer_label_columns(texts, open_columns)
        if not set(mapping.label_columns).isdisjoint(mapping.skipped_columns):
            mapping.label_columns = []

    def _settle_foreign_keys(self, name: str) -> None:
        """Add to the table `name` the foreign keys among its columns that the graph does not store yet."""
        mapping = self.catalog.mappings[name]
        if mapping.is_recovered:
            mapping.foreign_keys = [self._recover_target(name, key) for key in mapping.foreign_keys]
        self._add_requested_foreign_keys(name)
        self._add_declared_foreign_keys(name)
        is_new_table = name not in self._known_names
        columns = [
            column
            for column in self._list_unassigned_columns(name)
            if column not in self.requested_types[name] and (is_new_table or [column] != mapping.primary_key)
        ]
        has_declared_keys = any(other.table.foreign_keys for other in self.catalog.texts.values())
        mapping.foreign_keys += infer_foreign_keys(
            self.catalog, name, columns, self._report, by_name_only=has_declared_keys
        )
        is_label_linked = any(key.columns == tuple(mapping.label_columns) for key in mapping.foreign_keys)
        if is_label_linked and name not in self._table_options.label_columns:
            mapping.label_columns = []

    def _recover_target(self, name: str, foreign_key: ForeignKey) -> ForeignKey:
        """Return the recovered `foreign_key` of the table `name`, with the target columns that this update shows."""
        texts = self.catalog.texts[name]
        for stated_key in (*self._table_options.foreign_keys[name].values(), *texts.table.foreign_keys):
            resolved_key = stated_key and self._resolve_target(stated_key)
            if resolved_key and (resolved_key.columns, resolved_key.target_table) == (
                foreign_key.columns,
                foreign_key.target_table,
            ):
                return resolved_key
        if foreign_key.target_columns or not self._stored:
            return foreign_key
        target_columns = recovery.recover_target_columns(self._stored, texts, foreign_key)
        return foreign_key.model_copy(update={"target_columns": target_columns})

    def _list_unassigned_columns(self, name: str) -> list[str]:
        """Return the columns of the source table `name` that can still become foreign keys."""
        mapping = self.catalog.mappings[name]
        assigned_columns = set(mapping.formats).union(
            *(key.columns for key in mapping.foreign_keys), *self._table_options.foreign_keys[name]
        )
        return [
            column
            for column in self._get_readable_columns(name)
            if column not in assigned_columns and (column in mapping.columns or not mapping.is_recovered)
        ]

    def _add_requested_foreign_keys(self, name: str) -> None:
        """Apply the option `links` to the table `name`. It can only repeat what the graph already has for a column."""
        mapping = self.catalog.mappings[name]
        target_by_columns = {key.columns: key.target_table for key in mapping.foreign_keys}
        for columns, option in self._table_options.foreign_keys[name].items():
            foreign_key = self._resolve_target(option) if option else None
            if option and not foreign_key:
                raise build_link_error(f"{name}.{','.join(columns)}", option.target_table)
            if columns in target_by_columns or set(columns) <= set(mapping.formats):
                if target_by_columns.get(columns) != (foreign_key.target_table if foreign_key else None):
                    raise UserError(f"Only `ingest` can change what {name}.{','.join(columns)} refers to.")
            elif foreign_key:
                mapping.foreign_keys.append(foreign_key)

    def _add_declared_foreign_keys(self, name: str) -> None:
        """Add the foreign keys that the source of the table `name` declares, and note those with no target."""
        unassigned_columns = self._list_unassigned_columns(name)
        for declared_key in self.catalog.texts[name].table.foreign_keys:
            columns = tuple(find_name(column, unassigned_columns) or "" for column in declared_key.columns)
            if not all(columns):
                continue
            if foreign_key := self._resolve_target(declared_key.model_copy(update={"columns": columns})):
                self.catalog.mappings[name].foreign_keys.append(foreign_key)
            else:
                self._report.notes.append(
                    f"{name}.{columns[0]} was not linked: {declared_key.target_table} or its key is missing."
                )

    def _resolve_target(self, foreign_key: ForeignKey) -> ForeignKey | None:
        """Return `foreign_key` in its target's own spelling, or None if the target lacks the table or the columns."""
        if not (target_name := find_name(foreign_key.target_table, self.catalog.mappings)):
            return None
        primary_key = self.catalog.mappings[target_name].primary_key
        available_columns = self._columns_by_table[target_name]
        target_columns = [find_name(column, available_columns) for column in foreign_key.target_columns] or list(
            primary_key
        )
        if not all(target_columns) or len(target_columns) != len(foreign_key.columns):
            return None
        stored_columns = () if target_columns == primary_key else tuple(target_columns)
        return foreign_key.model_copy(update={"target_table": target_name, "target_columns": stored_columns})

    def _settle_junction(self, name: str) -> None:
        """Mark the new table `name` as a junction if it only says which pairs of rows are related."""
        mapping, catalog = self.catalog.mappings[name], self.catalog
        was_junction = self._stored is not None and name in self._stored.unmapped_junction_heads
        if name in self._known_names or len(mapping.foreign_keys) != 2:
            if was_junction:
                option = format_option("links", {f"{name}.COLUMN": "TABLE"})
                raise UserError(
                    f"{name} links two tables in the graph. Pass {option} for each of its two foreign keys."
                )
            return
        columns = catalog.texts[name].table.data.column_names
        foreign_keys = sorted(mapping.foreign_keys, key=lambda key: columns.index(key.columns[0]))
        linked_columns = [column for foreign_key in foreign_keys for column in foreign_key.columns]
        other_columns = [column for column in self._get_readable_columns(name) if column not in linked_columns]
        offsets = [squeeze_name(name).find(get_table_stem(key.target_table).removesuffix("y")) for key in foreign_keys]
        # An order of a product by a customer is an entity. A row that is named for a table that it joins is not.
        has_only_surrogate_key = other_columns == mapping.primary_key and len(other_columns) == 1 and max(offsets) >= 0
        if not was_junction:
            if self._is_referenced(name) or (other_columns and not has_only_surrogate_key):
                return
            pairs = join_key_parts([catalog.get_column(name, column) for column in linked_columns]).drop_null()
            if len(pairs.unique()) < len(pairs):  # the rows are events, whose counts matter
                return
        is_reversed = offsets[0] > offsets[1] >= 0
        if self._stored and was_junction and foreign_keys[0].target_table != foreign_keys[1].target_table:
            is_reversed = self._stored.unmapped_junction_heads[name] == foreign_keys[1].target_table
        mapping.is_junction, mapping.foreign_keys = True, foreign_keys[::-1] if is_reversed else foreign_keys

    def _record_columns(self, name: str) -> None:
        """Record the new columns of the table `name`. One that the graph cannot be assumed to want is skipped."""
        mapping = self.catalog.mappings[name]
        used_columns = {*mapping.primary_key, *mapping.label_columns}.union(
            *(key.columns for key in mapping.foreign_keys)
        )
        new_columns = [
            column for column in self.catalog.texts[name].table.data.column_names if column not in mapping.columns
        ]
        mapping.columns += new_columns
        for column in new_columns:
            if mapping.is_junction and column not in (*used_columns, *mapping.skipped_columns):
                mapping.skipped_columns.append(column)
                self._report.notes.append(f"{name}.{column} was skipped, because {name} is stored as links, not rows.")
            elif mapping.is_recovered and column not in used_columns and column not in self.requested_types[name]:
                mapping.skipped_columns.append(column)
                option = format_option("types", {f"{name}.{column}": "text"})
                self._report.notes.append(
                    f"{name}.{column} was skipped, because the graph does not have it. "
                    f"To store it, pass {option}, or number or date."
                )


def _adopt_stored_names(table: SourceTable, mappings: dict[str, TableMapping]) -> SourceTable:
    """Return `table` with its name and its columns spelled as in `mappings`, if it is among them."""
    if not (name := find_name(table.name, mappings)):
        return table
    columns = table.data.column_names
    absent_columns = [column for column in mappings[name].columns if column not in columns]
    new_names = {}
    for column in columns:
        stored_name = None if column in mappings[name].columns else find_name(column, absent_columns)
        new_names[column] = stored_name or column
        absent_columns = [absent_column for absent_column in absent_columns if absent_column != stored_name]
    return replace(
        table,
        name=name,
        data=table.data.rename_columns(list(new_names.values())),
        untyped_columns=frozenset(map(new_names.__getitem__, table.untyped_columns)),
        primary_key=[new_names[column] for column in table.primary_key],
    )
